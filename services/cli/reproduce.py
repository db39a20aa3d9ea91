"""`labelsieve reproduce`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from labelsieve.core.progress import step
from labelsieve.evaluation.reproduce.published import DATASETS
from labelsieve.learners import LEARNERS

from .options import FOLDER

if TYPE_CHECKING:
    from labelsieve.evaluation.reproduce.study import Job


def _chosen_datasets(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    names = {name.strip() for value in values for name in value.split(",")}
    if unknown := names.difference(DATASETS):
        raise click.BadParameter(f"{min(unknown)!r} is not one of {', '.join(DATASETS)}")
    return [name for name in DATASETS if name in names]


@click.command()
@click.option("--out", type=FOLDER, default="reproduction", help="The folder for the page and its figures.")
@click.option(
    "--seeds", type=click.IntRange(min=1), default=5, help="letter and 20newsgroups take half as many."
)
@click.option("--only", type=click.Choice(["bouguelia", "zheng"]), help="Reproduce one of the two papers.")
@click.option(
    "--datasets",
    metavar="NAME,...",
    multiple=True,
    callback=_chosen_datasets,
    show_default=",".join(DATASETS),
    help="The sets for Bouguelia's paper.",
)
@click.option(
    "--redo", type=click.Choice(list(LEARNERS)), multiple=True, help="Forget this learner's finished runs."
)
def reproduce(out: Path, seeds: int, only: str | None, datasets: list[str], redo: tuple[str, ...]) -> None:
    """Run the published experiments again, and write their tables and figures.

    Finished runs are kept in the folder, so the command resumes where it was stopped.
    """
    from labelsieve.evaluation.reproduce.write_up import write_page

    if only == "zheng" and datasets:
        raise click.UsageError("--datasets is for Bouguelia's paper; Zheng's report uses switchboard alone")
    with step("Loading the datasets") as current:

        def track(jobs: list["Job"]) -> Iterator["Job"]:
            for done, job in enumerate(jobs):
                current.name, current.done, current.total = job.description, done, len(jobs)
                yield job
            current.name, current.done = "Drawing the figures", len(jobs)

        page = write_page(
            out,
            seeds=seeds,
            datasets=[] if only == "zheng" else datasets or DATASETS,
            with_zheng=only != "bouguelia",
            redo=redo,
            track=track,
        )
    click.echo(f"Wrote {page}")
