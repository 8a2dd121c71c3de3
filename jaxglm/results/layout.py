"""Lines, tables and numbers, as text and as HTML."""

import html
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np


class Table(NamedTuple):
    """Columns with a heading are numbers, which align to the right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def lines(self) -> Iterator[str]:
        """As text."""
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        for row in (self.header, *self.rows):
            cells = (
                cell.rjust(width) if heading else cell.ljust(width)
                for cell, width, heading in zip(row, widths, self.header, strict=True)
            )
            yield "  ".join(cells).rstrip()

    def markup(self) -> str:
        """As HTML."""

        def row(cells: Sequence[str], tag: str) -> str:
            aligned = zip(cells, ("right" if heading else "left" for heading in self.header), strict=True)
            return "".join(f'<{tag} style="text-align: {side}">{_escaped(cell)}</{tag}>' for cell, side in aligned)

        body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in self.rows)
        return f"<table><thead><tr>{row(self.header, 'th')}</tr></thead><tbody>{body}</tbody></table>"


def _escaped(text: str) -> str:
    """A notebook would typeset whatever lies between two dollar signs of one element."""
    return html.escape(text).replace("$", "<span>$</span>")


class Summary(str):
    """Text that an interactive prompt shows without quotes, and a notebook with a table."""

    parts: Sequence[str | Table] = ()

    @classmethod
    def of(cls, parts: Sequence[str | Table]) -> Self:
        """From lines and tables."""
        summary = cls("\n".join(part if isinstance(part, str) else "\n".join(part.lines()) for part in parts))
        summary.parts = parts
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        blocks = (f"<div>{_escaped(part)}</div>" if isinstance(part, str) else part.markup() for part in self.parts)
        return f"<div>{''.join(blocks)}</div>"


def formatted(value: float, digits: int = 5) -> str:
    """A number as summaries show it."""
    if np.isnan(value):
        return "NA"
    return f"{value:,.1f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"


def aligned(values: np.ndarray) -> list[str]:
    """Numbers with the same decimals, enough for the smallest."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    smallest, largest = (sizes.min(), sizes.max()) if len(sizes) else (1, 1)
    form = ".3e" if smallest < 1e-5 or largest >= 1e7 else f".{max(3 - int(np.floor(np.log10(smallest))), 2)}f"
    return ["NA" if np.isnan(value) else format(value, form) for value in values]
