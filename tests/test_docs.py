"""The examples in the README and the manual run, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import noisefit as nf
from noisefit.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)  # noqa: S102
        for line in re.findall(r"(?m)^noisefit (.*)", code) if language == "sh" else ():
            assert main(shlex.split(line, comments=True)) == 0, line


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_reference_names_everything_public():
    text = (ROOT / "docs" / "reference.md").read_text()
    public = [*nf.__all__, *(name for name in dir(nf.Fit) if not name.startswith("_"))]
    assert [name for name in public if not re.search(rf"\b{name}\b", text)] == []
    assert all(getattr(nf, name) for name in nf.__all__)


def test_the_readme_shows_the_real_output():
    assert (
        str(nf.fit("foodexp ~ income", ROOT / "examples" / "engel.csv", scale="power"))
        in PAGES[0].read_text()
    )
