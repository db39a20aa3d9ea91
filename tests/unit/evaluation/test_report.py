"""The report that `simulate --report` writes."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from labelsieve_services.cli import main

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def answered(tmp_path: Path) -> Path:
    """Two far-apart classes, and one labeller who is wrong about every fifth row."""
    names, path = ("low", "high"), tmp_path / "rows.jsonl"
    rows = [
        {
            "size": 100 * (row % 2) + row / 10,
            "label": names[row % 2],
            "answers": [{"labeller": MARKUP, "label": names[(row + (row % 5 == 0)) % 2]}],
        }
        for row in range(80)
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def simulate(file: Path, *options: str) -> tuple[dict, str]:
    report = file.with_name("report.html")
    result = CliRunner().invoke(main, ["simulate", str(file), "--json", "--report", str(report), *options])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), report.read_text(encoding="utf-8")


def test_the_report_shows_the_figures_of_its_run(answered: Path) -> None:
    result, page = simulate(answered, "--labels", "40", "--expert-labels", "2", "--test", str(answered))
    sifting = result["sifting"]
    assert sifting["wrong"] > 0
    assert f"<b>{result['test_accuracy']:.1%}</b>accuracy on the test set" in page
    assert f"<b>{sifting['corrected'] + sifting['suspected']} of {sifting['wrong']}</b>wrong" in page
    assert f"<b>{result['cost']:g}</b>cost" in page


def test_names_stay_text_and_nothing_is_fetched(answered: Path) -> None:
    _, page = simulate(answered, "--labels", "20")
    assert MARKUP not in page
    assert "&lt;img src=x onerror=alert(1)&gt;" in page
    assert re.findall(r'(?:src|href)="([^,"]*)', page) == ["data:image/svg+xml;base64"]
    assert "accuracy on the test set" not in page


def test_a_run_with_no_labels_still_has_a_report(answered: Path) -> None:
    _, page = simulate(answered, "--labels", "0", "--examples-per-class", "0", "--expert-labels", "0")
    assert "No labeller answered." in page


def test_an_unwritable_path_fails_before_the_run(answered: Path, tmp_path: Path) -> None:
    options = ["--report", str(tmp_path / "absent" / "report.html"), "--state", str(tmp_path / "state")]
    result = CliRunner().invoke(main, ["simulate", str(answered), *options])
    assert result.exit_code == 1
    assert "cannot write the report" in result.stderr
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("earlier", [None, "an earlier report"])
def test_a_failed_run_leaves_the_path_as_it_was(tmp_path: Path, earlier: str | None) -> None:
    report = tmp_path / "report.html"
    if earlier:
        report.write_text(earlier)
    result = CliRunner().invoke(main, ["simulate", str(tmp_path / "absent.csv"), "--report", str(report)])
    assert result.exit_code == 1
    assert (report.read_text() if report.exists() else None) == earlier
