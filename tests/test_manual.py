"""The API reference is complete, and the manual names nothing that does not exist."""

import functools
import inspect
import re
from pathlib import Path

import pytest

import jaxglm as jg
import jaxglm.sklearn

ROOT = Path(__file__).parents[1]
API = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
RESULTS = [jg.Fit, jg.Fits, jg.Path, jg.CrossValidation, jg.Solution, jg.Bootstrap, jg.Status]
CONSTRUCTED = [jg.Family, jg.Extra, jaxglm.sklearn.GLMRegressor, jaxglm.sklearn.GLMClassifier]


def members(kind):
    names = {*dir(kind), *(name for base in kind.__mro__ for name in inspect.get_annotations(base))}
    return {name for name in names - {*dir(tuple), *dir(int)} if not name.startswith("_")}


def assert_listed(name, value, text):
    """A function must come with its parameters, in their order."""
    if inspect.isfunction(value) or value in CONSTRUCTED:
        wanted = [parameter for parameter in inspect.signature(value).parameters if parameter != "self"]
        listed = re.findall(rf"`{name}\((.*?)\)`", text)
        assert wanted in [re.findall(r"(?:^|, )\**(\w+)", signature) for signature in listed], (name, wanted)
    else:
        assert re.search(rf"`(jg\.)?{name}`", text), name


def test_every_public_name_and_option_is_listed():
    for module in (jg, jg.families, jaxglm.sklearn):
        for name in module.__all__:
            assert_listed(name, getattr(module, name), API)
    for name in jg.PathOptions.__annotations__:
        assert_listed(name, None, section("Options"))


def section(word):
    (text,) = [text for text in API.split("\n## ") if word in re.findall(r"\w+", text.partition("\n")[0])]
    return text


@pytest.mark.parametrize("kind", RESULTS)
def test_every_member_of_a_result_is_listed(kind):
    for name in members(kind):
        assert_listed(name, getattr(kind, name, None), section(kind.__name__))


def test_translations_use_names_that_exist():
    text = (ROOT / "docs" / "translations.md").read_text(encoding="utf-8")
    for name in re.findall(r"\bjg\.([\w.]+)", text):
        assert callable(functools.reduce(getattr, name.split("."), jg))
    for variable, kind in {"m": jg.Fit, "fits": jg.Path, "chosen": jg.CrossValidation}.items():
        assert set(re.findall(rf"\b{variable}\.(\w+)", text)) <= members(kind)


def test_links_lead_to_pages_and_headings():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, file, anchor)
