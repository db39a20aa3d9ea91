"""A simulation's result as one HTML page that needs no other file and no network."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path

from jinja2 import PackageLoader
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from labelsieve.core.errors import InputError
from labelsieve.evaluation import charts
from labelsieve.evaluation.results import Checkpoint, Result
from labelsieve.reporting.headlines import headlines
from labelsieve.reporting.pages import templates
from labelsieve.task import Task

LABELLERS_SHOWN = 8


def write_report(
    result: Result, task: Task, path: Path, trade_offs: Mapping[float, Result] | None = None
) -> None:
    """Write what is sure, the learning curves, the wrong answers caught and the cost.

    For a cascade, `trade_offs` has the results at other agreements.
    """
    try:
        path.write_text(report_html(result, task, trade_offs), encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the report {path}: {error.strerror}") from None


def report_html(result: Result, task: Task, trade_offs: Mapping[float, Result] | None = None) -> str:
    pages = templates(PackageLoader(__name__, "."))
    pages.filters["percent"] = lambda share: "unknown" if share is None else f"{share:.1%}"
    pages.filters["number"] = lambda number: f"{number:,.10g}"
    return pages.get_template("report.html").render(
        result=result,
        task=task,
        curves=_curves(result.curve, "Labeller questions" if result.calls is None else "Calls"),
        trade_offs=trade_offs,
        trade_off_curves=trade_offs and _trade_off_curves(result, trade_offs),
        headlines=headlines(result.status),
        labellers=[one for one in result.status.labellers() if one.judged],
        labellers_shown=LABELLERS_SHOWN,
    )


def _curves(curve: Sequence[Checkpoint], asked: str) -> str | None:
    """An SVG image in base 64, or None if nothing was ever predicted."""
    if all(point.stream_accuracy is None and point.test_accuracy is None for point in curve):
        return None
    figure, (accuracy, spending) = charts.panels(2, columns=2, size=(4.4, 2.9))
    _draw_accuracy(accuracy, curve, asked)
    _draw_spending(spending, curve, asked)
    for panel in (accuracy, spending):
        panel.set_xlim(0, max(panel.get_xlim()[1], 1))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return _encoded(figure)


def _trade_off_curves(result: Result, trade_offs: Mapping[float, Result]) -> str:
    """Accuracy and agreement against calls, as an SVG image in base 64."""
    figure, panels = charts.panels(2, columns=2, size=(4.4, 2.9))
    for panel, title, measure, alone in (
        (panels[0], "Accuracy in the stream", attrgetter("stream_accuracy"), result.labeller_accuracy),
        (panels[1], "Agreement with the labeller", attrgetter("agreement"), 1.0),
    ):
        own, *points = (
            ((run.calls or 0) / run.events, measure(run)) for run in (result, *trade_offs.values())
        )
        panel.plot(*zip(*points, strict=True), color=charts.BLUE, marker="o", markersize=4, label="By target")
        panel.plot(*own, color=charts.ORANGE, marker="D", linestyle="", label="This run")
        panel.plot(1, alone or math.nan, color=charts.GREY, marker="s", linestyle="", label="Labeller alone")
        for target, point in zip(trade_offs, points, strict=True):
            if point[1] is not None:
                panel.annotate(f"{target:g}", point, xytext=(5, -11), textcoords="offset points", fontsize=8)
        panel.set(xlabel="Calls, as a share of the events", ylabel=title, xlim=(0, 1.05))
        panel.margins(y=0.12)
        panel.xaxis.set_major_formatter(PercentFormatter(1))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.legend(
            loc="lower center",
            bbox_to_anchor=(0.45, 1),
            ncols=3,
            frameon=False,
            columnspacing=0.8,
            handletextpad=0.3,
        )
    return _encoded(figure)


def _encoded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()


def _draw_accuracy(panel: Axes, curve: Sequence[Checkpoint], asked: str) -> None:
    for name, colour, points in (
        ("On the test set", charts.BLUE, [(point.labels, point.test_accuracy) for point in curve]),
        ("In the stream, so far", charts.ORANGE, [(point.labels, point.stream_accuracy) for point in curve]),
    ):
        if known := [point for point in points if point[1] is not None]:
            panel.plot(*zip(*known, strict=True), label=name, color=colour, marker="o", markersize=3)
    low, high = panel.get_ylim()
    panel.set(xlabel=asked, ylabel="Accuracy", ylim=(max(low, -0.002), min(high, 1.002)))
    panel.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_spending(panel: Axes, curve: Sequence[Checkpoint], asked: str) -> None:
    events = [0, *(point.events for point in curve)]
    panel.plot(events, [0, *(point.labels for point in curve)], label=asked, color=charts.GREY)
    panel.plot(
        events, [0, *(point.expert_labels for point in curve)], label="Expert questions", color=charts.GREEN
    )
    panel.set(xlabel="Events", ylabel="So far", ylim=(0, None))
