"""Run: python -m benchmarks.cascade SECTION... Finished runs are kept in build/cascade."""

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.cascade.peers import bargain, best_runs, tracer
from benchmarks.cascade.runs import STREAMS, calibration_error, kept_run

SHARES = {"gpt-4": (0.2, 0.35), "gpt-3.5": (0.2,), "isear": (0.5,), "imdb": (0.35,)}
AGREEMENTS = (0.9, 0.95)
AUDITS = 150


def percent(values, worst=min):
    return f"{100 * np.mean(values):.1f} ({100 * worst(values):.1f})"


def budget(name, seeds):
    for share in SHARES[name]:
        runs = [kept_run(STREAMS[name], seed, share=share) for seed in seeds]
        print(
            f"{STREAMS[name]}, {share:.0%} of calls: {percent([run.accuracy for run in runs])} right; "
            f"the answers' confidence is off by {100 * calibration_error(runs):.1f}",
            flush=True,
        )


def agreement(name, seeds):
    for target in AGREEMENTS:
        runs = [kept_run(STREAMS[name], seed, agreement=target) for seed in seeds]
        figures = np.array([(run.calls, run.accuracy, run.agreement) for run in runs])
        late, held = np.mean([run.late_calls for run in runs]), sum(run.interval_held for run in runs)
        _print_runs("labelsieve", name, target, figures, f"; {late:.1%} late calls; {held} intervals held")


def peers(name, seeds):
    for target in AGREEMENTS:
        for route in (tracer, bargain):
            _print_runs(route.__name__, name, target, best_runs(route, STREAMS[name], target, seeds))


def audited(name, seeds):
    runs = [kept_run(STREAMS[name], seed, agreement=0.9, expert_labels=AUDITS) for seed in seeds]
    print(
        f"{STREAMS[name]}, {AUDITS} audits: {percent([run.accuracy for run in runs])} right; of {len(runs)} "
        f"intervals, {np.sum([run.audited for run in runs], axis=0)} held for the cascade and the labeller; "
        f"the answers' confidence is off by {100 * calibration_error(runs):.1f}",
        flush=True,
    )


def _print_runs(tool, name, target, figures, more=""):
    calls, accuracy, agreed = figures.T
    print(
        f"{STREAMS[name]}, {target}, {tool}: {percent(calls, max)} calls, {percent(accuracy)} right, "
        f"{percent(agreed)} agreed; {np.sum(agreed >= target)} of {len(agreed)} kept it{more}",
        flush=True,
    )


SECTIONS = {section.__name__: section for section in (budget, agreement, peers, audited)}


@click.command()
@click.argument("sections", type=click.Choice(SECTIONS), nargs=-1, required=True)
@click.option("--stream", "names", type=click.Choice(STREAMS), multiple=True, help="By default, all.")
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
def main(sections, names, seeds, first_seed):
    with threadpool_limits(1):
        for name in names or STREAMS:
            for section in sections:
                SECTIONS[section](name, range(first_seed, first_seed + seeds))


if __name__ == "__main__":
    main()
