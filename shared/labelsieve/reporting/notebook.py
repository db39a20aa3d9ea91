"""A status and a report as HTML for a notebook's cell. Its colours follow the notebook's own theme."""

from jinja2 import PackageLoader

from labelsieve.reporting.headlines import headlines, next_step
from labelsieve.reporting.pages import templates
from labelsieve.reporting.status import Status
from labelsieve.training.report import Report

LABELLERS_SHOWN = 8


def status_html(status: Status) -> str:
    judged = [one for one in status.labellers() if one.judged]
    shown = {"headlines": headlines(status), "next": next_step(status), "labellers": judged}
    return _render(status=status, report=status.report, labellers_shown=LABELLERS_SHOWN, **shown)


def report_html(report: Report) -> str:
    return _render(status=None, report=report)


def _render(**values: object) -> str:
    return templates(PackageLoader(__package__)).get_template("notebook.html").render(values)
