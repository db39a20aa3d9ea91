"""Run: python -m benchmarks.sure SECTION... Finished runs are kept in build/sure."""

from functools import partial

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.sure import days
from benchmarks.sure.peers import compare
from benchmarks.sure.runs import ABLATIONS, kept_run, results
from labelsieve.evaluation.charts import markdown_table

SETS = ("letter", "adult", "online-shoppers", "nursery", "banking77", "agnews-crowd")
CALIBRATED = (
    *SETS,
    *("mammography", "covertype", "pendigits", "20newsgroups", "banking77-llm", "imdb-llm", "clinc150"),
)


def percent(values):
    return f"{100 * np.mean(values):.0f} ({100 * np.min(values):.0f})"


def coverage(sets, seeds):
    rows, every = [], []
    for name in sets or SETS:
        runs = [kept_run(name, seed) for seed in seeds]
        row = [name]
        for snapshots in zip(*(run.snapshots for run in runs), strict=True):
            sure, hindsight = [s.sure for s in snapshots], np.mean([s.hindsight for s in snapshots])
            row += [percent(sure), f"{100 * hindsight:.0f}", f"{100 * np.mean(sure) / hindsight:.0f}"]
            every += snapshots
        rows.append([*row, str(sum((run.stream_precision or 1) < 0.95 for run in runs))])
    columns = [f"{what}, {audits}" for audits in (200, 400) for what in ("Sure", "Hindsight", "Ratio")]
    print(markdown_table(["Set", *columns, "Runs short"], rows))
    for what, share in (
        ("fell short on the test rows", np.mean([(s.precision or 1) < 0.95 for s in every])),
        ("had an accuracy within its interval", np.mean([s.accuracy_held for s in every])),
        (
            "had a difference from the incumbent within its interval",
            np.mean([s.difference_held for s in every]),
        ),
    ):
        print(f"Of {len(every)} releases, {share:.1%} {what}")
    print(f"`automated` was off by {100 * np.mean([abs(s.automated - s.sure) for s in every]):.1f} points")


def ablations(sets, seeds):
    rows = []
    for mechanism, (_, usual_sets) in ABLATIONS.items():
        for name in sets or usual_sets:
            kept, gone = (
                [snapshot for seed in seeds for snapshot in kept_run(name, seed, without=without).snapshots]
                for without in (None, mechanism)
            )
            # A seed's two snapshots are not independent, so they are averaged first.
            gains = 100 * np.reshape(
                [a.sure - b.sure for a, b in zip(kept, gone, strict=True)], (-1, 2)
            ).mean(1)
            gain = f"{gains.mean():.1f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}"
            short = (str(sum((s.precision or 1) < 0.95 for s in own)) for own in (kept, gone))
            right = (f"{100 * np.mean([s.accuracy for s in own]):.1f}" for own in (kept, gone))
            rows.append([mechanism, name, gain, *short, *right])
    columns = ["Mechanism", "Set", "Gain in sure", "Short, with", "Without", "Accuracy, with", "Without"]
    print(markdown_table(columns, rows))


def strict(sets, seeds):
    for name in sets or SETS:
        ends = [kept_run(name, seed, 0.99, 1000).snapshots[-1] for seed in seeds]
        certified, short = sum(s.sure > 0 for s in ends), sum((s.precision or 1) < 0.99 for s in ends)
        figures = percent([s.sure for s in ends]), percent([s.hindsight_asked for s in ends])
        print(
            f"{name}: {certified} certified, {short} short; sure {figures[0]}, hindsight {figures[1]}",
            flush=True,
        )


def calibration(sets, seeds):
    for name in sets or CALIBRATED:
        # The other sets stop halfway, as nothing else is measured on them.
        runs = [kept_run(name, seed, halves=2 if name in SETS else 1) for seed in seeds]
        print(f"{name}: {spread([100 * run.snapshots[0].calibration_error for run in runs])}", flush=True)


def spread(values, worst=max):
    return f"{np.mean(values):.1f} ({worst(values):.1f})" if len(values) else ""


def in_time(sets, seeds):
    rows = []
    for name in sets or SETS:
        kept = (
            results.get("sieve", ("life", name, seed), days.Life | None, partial(days.life, name, seed))
            for seed in seeds
        )
        lives = list(filter(None, kept))
        hours = np.reshape([life.hours_to_withdraw for life in lives if life.hours_to_withdraw], (-1, 2))
        lulls = np.array([life.ends.count("lull") for life in lives])
        rows.append(
            [
                name,
                str(len(lives)),
                spread([life.days_until_sure for life in lives]),
                *map(spread, hours.T),
                spread([len(life.ends) for life in lives] - lulls),
                spread(lulls),
                spread([100 * life.time_sure for life in lives], min),
                spread([100 * life.precision for life in lives], min),
            ]
        )
    columns = ["Runs sure", "First day", "Hours, expert", "Hours, none", "Withdrawals", "Lulls", "Time sure"]
    print(markdown_table(["Set", *columns, "Precision"], rows))


def peers(sets, seeds):
    compare(sets or SETS, seeds)


SECTIONS = {f.__name__: f for f in (coverage, peers, ablations, strict, calibration, in_time)}


@click.command()
@click.argument("sections", type=click.Choice(SECTIONS), nargs=-1, required=True)
@click.option("--seeds", default=20)
@click.option("--first-seed", default=0)
@click.option("--set", "sets", multiple=True, help="Run only these datasets.")
def main(sections, sets, seeds, first_seed):
    with threadpool_limits(1):
        for section in sections:
            SECTIONS[section](sets, range(first_seed, first_seed + seeds))


if __name__ == "__main__":
    main()
