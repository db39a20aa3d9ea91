import io
import json
import time
from contextlib import contextmanager

from labelsieve_services.cli import progress_display
from labelsieve_services.cli.progress_display import ProgressDisplay
from rich.console import Console

from labelsieve.core.progress import listener, step, tracked
from tests.support.command import run
from tests.support.desk import write_rows


@contextmanager
def displayed(*, terminal):
    console = Console(file=io.StringIO(), force_terminal=terminal, force_interactive=terminal, _environ={})
    token = listener.set(display := ProgressDisplay(console))
    yield display, console.file
    listener.reset(token)


def test_a_log_gets_a_plain_line_after_two_seconds_and_then_every_ten():
    with displayed(terminal=False) as (display, shown):
        for second in tracked("Reading \x1b[red]x", range(15), lambda _: 100, 1500):
            display.show(display._steps[0].started + second + 0.5)
        display.show(time.monotonic() + 60)
    assert shown.getvalue().splitlines() == [
        "Reading ?[red]x: 200 of 1,500 in 0:00:02",
        "Reading ?[red]x: 1,200 of 1,500 in 0:00:12",
    ]


def test_a_terminal_gets_bars_that_are_erased_when_the_step_ends():
    with displayed(terminal=True) as (display, shown):
        with step("Erasing") as outer, step("Searching", 8) as inner:
            inner.done = 2
            display.show(outer.started)
            assert not shown.getvalue()
            display.show(inner.started + 3.5)
            assert "Erasing" in shown.getvalue()
            assert "2 of 8 in 0:00:03" in shown.getvalue()
        assert shown.getvalue().endswith("\x1b[1A\x1b[2K" * 2)


def test_commands_show_their_steps_on_the_standard_error_only(tmp_path, monkeypatch):
    end = ProgressDisplay.end

    def show_and_end(display, step):
        display.show(time.monotonic() + 5)
        end(display, step)

    monkeypatch.setattr(ProgressDisplay, "end", show_and_end)
    monkeypatch.setattr(progress_display, "LOG_EVERY_SECONDS", 0)
    file = write_rows(
        tmp_path / "rows.jsonl", ({"id": n, "x": n % 2, "label": "ab"[n % 2]} for n in range(12))
    )

    def shown(*arguments, setting=None):
        return run(*arguments, "--state", tmp_path / "state", env={"LABELSIEVE_PROGRESS": setting})

    imported = shown("import", file, "--labeller", "ann").stderr
    assert "Recording labels: 12 of 12" in imported
    assert "Fitting the model" in imported
    for command, line in ((["predict", file], "Predicting rows: 12"), (["export"], "Reading the ledger")):
        result = shown(*command)
        assert line in result.stderr
        assert len(list(map(json.loads, result.stdout.splitlines()))) == 12
    assert shown("export", setting="off").stderr == ""
