"""The manual's code is run, page by page. A fence that starts with a `# name.ext` comment is a file to write."""

import re
import runpy
from pathlib import Path

import pytest
from conftest import ROOT

import vsrx.recipe.case
from vsrx.recipe import loading

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED = sorted((ROOT / "tests" / "released").glob("*.md"))
FENCE = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def briefly(monkeypatch, coarsely):
    """Every recipe trains for two steps, with the least validation and in this process."""

    def load(*arguments, **options):
        recipe = loading.validated(*arguments, **options)
        changes = {
            "train": {"steps": 2, "points": 200, "compile": False},
            "validation": {"folds": min(recipe.validation.folds, 1)},
        }
        changes |= {"scenario.grid": [20, 20], "scenario.cells": 100} if recipe.scenario else {}
        changes |= {"residual.cells": 40} if recipe.domain.region and recipe.residual["name"] == "scheme" else {}
        return loading.load_recipe(recipe, changes)

    monkeypatch.setattr(vsrx.recipe.case, "validated", load)
    further = vsrx.Run.further
    monkeypatch.setattr(vsrx.Run, "further", lambda run, _, **options: further(run, 1, **options))
    monkeypatch.setattr("vsrx.runs.train.MAPS", 3)
    monkeypatch.setattr("loky.cpu_count", lambda **_: 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES + RELEASED if FENCE.search(page.read_text())],
    ids=lambda page: f"{page.parent.name}/{page.name}",
)
def test_the_code_of_a_page_runs(page, cli, briefly):
    Path("recipes").symlink_to(ROOT / "recipes")
    names = {}
    for language, code in FENCE.findall(page.read_text()):
        if file := re.match(r"# (\S+\.\w+)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for command in re.findall(r"(?:^|&& )vsrx (.*?)(?:  #.*)?$", code.replace("\\\n", ""), re.MULTILINE):
                assert cli(command)


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


def test_links_to_sections_find_them():
    for page in PAGES:
        for target, section in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text()):
            titles = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], page.name


def test_the_gallery_has_every_shipped_recipe():
    gallery = (ROOT / "docs" / "gallery.md").read_text()
    assert [name for name in loading.shipped() if f"`{name}`" not in gallery] == []


def test_the_reference_is_current():
    generated = runpy.run_path(str(ROOT / "docs" / "generate_reference.py"))["reference"]()
    assert generated == (ROOT / "docs" / "reference.md").read_text(), "run python docs/generate_reference.py"
