"""The code in a formula: Python, in which a column's name may stand in backticks."""

import ast
import enum
import keyword
import re
import unicodedata
from collections.abc import Iterator

QUOTED = re.compile(
    r"""`(?P<name>[^`]*)`
      | ((\b[rbfu]{1,2})? ("(\\.|[^"\\])*" | '(\\.|[^'\\])*') \s*)+  # adjacent strings are one""",
    re.IGNORECASE | re.VERBOSE,
)


class Use(enum.Enum):
    """How code uses a name."""

    QUOTED = enum.auto()
    """In backticks or in `Q`, so that it can only be a column."""
    CALLED = enum.auto()
    PLAIN = enum.auto()


def syntax_tree(code: str) -> tuple[ast.Expression, dict[str, str]]:
    """The tree of some code, and the name in backticks that each alias in it stands for."""
    words = set(re.findall(r"\w+", QUOTED.sub(" ", code)))
    aliases: dict[str, str] = {}

    def unquoted(match: re.Match[str]) -> str:
        if (name := match["name"]) is None:
            return match[0]
        alias = _identifier(name)
        while aliases.get(alias, name) != name or keyword.iskeyword(alias) or (alias != name and alias in words):
            alias += "_"
        aliases[alias] = name
        return f" {alias} "

    return ast.parse(QUOTED.sub(unquoted, code).strip(), mode="eval"), aliases


def _identifier(name: str) -> str:
    """Saved files hold these within the keys of their transforms' states, so the spelling must not change."""
    if not name.isidentifier():
        name = "".join(letter if letter.isalnum() and f"_{letter}".isidentifier() else "_" for letter in name)
    return unicodedata.normalize("NFKC", name if name.isidentifier() else f"_{name}")  # as Python's parser does


def names_in(tree: ast.AST, aliases: dict[str, str]) -> Iterator[tuple[str, Use]]:
    """Each name that the code does not define for itself, as a lambda or a comprehension does."""
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in nodes:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
                yield str(name), Use.QUOTED
            case ast.Name(name) if name in aliases:
                yield aliases[name], Use.QUOTED
            case ast.Name(name) if name not in local:
                yield name, Use.CALLED if node in called else Use.PLAIN


def lone_column(code: str) -> str | None:
    """The column that some code gives as it is, or through `C`."""
    tree, aliases = syntax_tree(code)
    match node := tree.body:
        case ast.Call(ast.Name("C"), [first, *_]):
            node = first
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
            return str(name)
        case ast.Name(name):
            return aliases.get(name, name)
    return None
