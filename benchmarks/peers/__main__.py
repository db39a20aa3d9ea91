"""Run: python -m benchmarks.peers [--out DIR]. It needs the `benchmarks` extra."""

import math
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import click
from threadpoolctl import threadpool_limits

from labelsieve.evaluation import charts
from labelsieve.evaluation.datasets import load_dataset
from labelsieve.evaluation.reproduce.cache import ResultCache
from labelsieve.evaluation.reproduce.published import HYBRID, TABLE_2
from labelsieve.evaluation.results import Checkpoint

from .models import ACTIVEML, RIVER, VOWPAL
from .protocol import PeerRun, Work, run_labelsieve
from .race import Lap, race
from .tuning import best_setting

PEERS = (RIVER, ACTIVEML, VOWPAL)
COLOURS = {"sieve": charts.BLUE, "paper": charts.ORANGE, RIVER: charts.GREEN}
COLOURS |= {ACTIVEML: charts.PURPLE, VOWPAL: charts.GREY}
CAPTIONS = {"sieve": "labelsieve", "paper": "The paper's method, run here"}
STAR = {"color": charts.ORANGE, "markeredgecolor": "black", "markersize": 12, "zorder": 5}
LABELS = {name: TABLE_2[name][HYBRID].labels for name in ("optdigits", "pendigits", "letter")}
DRIFT_STREAMS = ("electricity", "noaa-weather")
DRIFT_LABEL_SHARE = 0.05
DRIFT_NOISE = 0.2
QUICK_STREAMS = ("optdigits", "pendigits")
CURVE_POINTS = 7


@cache
def load_work(name: str) -> Work:
    dataset = load_dataset(name)
    if name in LABELS:
        return Work(dataset.train, dataset.test, LABELS[name])
    return Work(dataset.train, None, int(DRIFT_LABEL_SHARE * len(dataset.train)), DRIFT_NOISE, drifts=True)


@dataclass(frozen=True, slots=True)
class Comparison:
    cache: ResultCache
    seeds: int

    def curves(self, name: str, contender: str) -> list[list[Checkpoint]]:
        """One for each seed."""
        work = load_work(name)
        setting = best_setting(self.cache, name, work, contender) if contender in PEERS else None

        def run(seed: int) -> list[Checkpoint]:
            click.echo(f"{name}, {contender}, seed {seed}", err=True)
            if setting is None:
                return run_labelsieve(work, contender, seed, CURVE_POINTS)
            return PeerRun(work, setting, seed).run(CURVE_POINTS)

        seeds = range(self.seeds if name in QUICK_STREAMS else math.ceil(self.seeds / 2))
        return [
            self.cache.get(contender, (name, setting, s), list[Checkpoint], partial(run, s)) for s in seeds
        ]

    def accuracy_table(self, names: tuple[str, ...], contenders: tuple[str, ...]) -> str:
        def cell(name: str, contender: str) -> str:
            ends = [curve[-1] for curve in self.curves(name, contender)]
            shares = [end.test_accuracy if name in LABELS else end.stream_accuracy for end in ends]
            return charts.mean_and_spread([100 * share for share in shares], 1)

        header = ["", *(f"{name}, {load_work(name).labels:,} labels" for name in names)]
        return charts.markdown_table(header, [[c, *(cell(name, c) for name in names)] for c in contenders])

    def settings_table(self) -> str:
        rows = []
        for name in (*LABELS, *DRIFT_STREAMS):
            for library in PEERS if name in LABELS else (RIVER,):
                setting = best_setting(self.cache, name, load_work(name), library)
                ends = [curve[-1] for curve in self.curves(name, library)]
                spent = f"{min(end.labels for end in ends):,} + {min(end.expert_labels for end in ends)}"
                rows.append([name, library, str(setting), setting.asking, spent])
        return charts.markdown_table(["Stream", "Library", "Model", "Asks from", "Fewest labels spent"], rows)

    def race_table(self) -> str:
        digits = load_work("optdigits")
        tuned = [best_setting(self.cache, "optdigits", digits, library) for library in PEERS]
        # One cell holds every lap, since only times from one run can be compared.
        laps = self.cache.get("sieve", ("race", tuned), list[Lap], partial(race, digits, tuned))
        rows = [
            [
                lap.name,
                f"{lap.events:,}",
                f"{float(f'{lap.per_second:.2g}'):,.0f}",
                f"{laps[0].per_second / lap.per_second:.1f}×",
                f"{100 * lap.stream_accuracy:.1f}",
            ]
            for lap in laps
        ]
        return charts.markdown_table(
            ["", "Events run", "Events/s", "sieve's speed", "Right in stream, %"], rows
        )

    def plot(self, path: Path) -> None:
        figure, axes = charts.panels(len(LABELS), columns=len(LABELS), size=(8 / len(LABELS), 3.9))
        for panel, name in zip(axes, LABELS, strict=True):
            for contender, colour in COLOURS.items():
                curves = self.curves(name, contender)
                labels = [[point.labels for point in curve] for curve in curves]
                right = [[100 * point.test_accuracy for point in curve] for curve in curves]
                caption = CAPTIONS.get(contender, contender)
                charts.mean_line(panel, labels, right, caption, colour, bold=contender == "sieve")
            published = TABLE_2[name][HYBRID]
            panel.plot(published.labels, published.accuracy, "*", label="The paper, as published", **STAR)
            panel.set(title=name, xlabel="Labels, 30% of them wrong", xlim=(0, None))
            panel.locator_params(axis="y", integer=True, steps=[1, 2, 5, 10])
        axes[0].set_ylabel("Test accuracy, %")
        charts.shared_legend(figure, axes[0], columns=len(LABELS))
        charts.save(figure, path)


@click.command(context_settings={"show_default": True})
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="build/peers")
@click.option("--seeds", type=click.IntRange(min=1), default=10, help="Long streams take half as many.")
@click.option("--redo", type=click.Choice(list(COLOURS)), multiple=True, help="Forget its finished runs.")
def main(out: Path, seeds: int, redo: tuple[str, ...]) -> None:
    """Write the tables of docs/explanation/peers.md and the README's plot. A stopped run resumes."""
    comparison = Comparison(ResultCache(out), seeds)
    for contender in redo:
        comparison.cache.forget(contender)
    with threadpool_limits(1):
        tables = [
            comparison.accuracy_table(tuple(LABELS), tuple(COLOURS)),
            comparison.accuracy_table(DRIFT_STREAMS, ("sieve", RIVER)),
            comparison.race_table(),
            comparison.settings_table(),
        ]
    comparison.plot(out / "accuracy.png")
    page = "\n\n".join(tables)
    (out / "tables.md").write_text(page + "\n", encoding="utf-8")
    click.echo(page)


if __name__ == "__main__":
    main()
