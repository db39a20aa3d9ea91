"""The Python reference matches the code, and its examples, the guides' and the notebook all run."""

import doctest
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import labelsieve
from docs import make_reference

ROOT = Path(__file__).resolve().parents[2]
PAGES = [page for page in sorted(ROOT.glob("docs/**/*.md")) if "```pycon" in page.read_text()]


def test_the_reference_is_what_the_code_makes():
    page = make_reference.PAGE.read_text()
    assert make_reference.render(page) == page, "run: python -m docs.make_reference"
    assert "`Loop(task, state=None, *, clock=time.time, exclusive=False)`" in page
    functions = [name for name in labelsieve.__all__ if name.islower()]
    assert [name for name in functions if f"`{name}(" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_example_prints_what_the_page_says(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testfile(str(page), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert (failed, attempted) == (0, page.read_text().count(">>> "))


def test_the_notebook_runs_and_shows_its_status_and_its_report(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.read(ROOT / "examples/first_hour.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    pages = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert "Can we route on it?" in pages
    assert "Fields that matter" in pages
