"""A simulation's result as one HTML page that needs no other file and no network."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from labelsieve.errors import InputError
from labelsieve.evaluation import charts
from labelsieve.evaluation.simulate import Point, Result
from labelsieve.task import Task

LABELLERS_SHOWN = 8


def write_report(result: Result, task: Task, path: Path) -> None:
    """Write the learning curves, the wrong answers caught and the cost."""
    pages = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
    pages.filters["percent"] = lambda share: "unknown" if share is None else f"{share:.1%}"
    pages.filters["number"] = lambda number: f"{number:,.10g}"
    status = result.status
    reliability = status.report.reliability if status.report else {}
    busiest = sorted(reliability, key=lambda name: -status.answers_by.get(name, 0))
    page = pages.get_template("report.html").render(
        result=result,
        task=task,
        curves=_curves(result.curve),
        labellers=[(name, status.answers_by.get(name, 0), reliability[name]) for name in busiest],
        labellers_shown=LABELLERS_SHOWN,
    )
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the report {path}: {error.strerror}") from None


def _curves(curve: Sequence[Point]) -> str | None:
    """An SVG image in base 64, or None if nothing was ever predicted."""
    if all(point.stream_accuracy is None and point.test_accuracy is None for point in curve):
        return None
    figure, (by_labels, by_events) = charts.panels(2, columns=2, size=(4.4, 2.9))
    _draw(by_labels, [point.labels for point in curve], curve, "Labeller questions")
    _draw(by_events, [point.events for point in curve], curve, "Events")
    charts.shared_legend(figure, by_labels, columns=2)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()


def _draw(panel: Axes, counts: list[int], curve: Sequence[Point], counted: str) -> None:
    for name, colour, accuracies in (
        ("On the test set", charts.BLUE, [point.test_accuracy for point in curve]),
        ("In the stream, so far", charts.ORANGE, [point.stream_accuracy for point in curve]),
    ):
        known = [pair for pair in zip(counts, accuracies, strict=True) if pair[1] is not None]
        if known:
            panel.plot(*zip(*known, strict=True), label=name, color=colour, marker="o", markersize=3)
    low, high = panel.get_ylim()
    panel.set(xlabel=counted, ylabel="Accuracy", xlim=(0, max(*counts, 1) * 1.03))
    panel.set_ylim(max(low, -0.002), min(high, 1.002))
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
