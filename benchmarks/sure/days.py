"""Days of traffic at the default budgets: the first sure prediction, a drift, and a steady stream."""

from collections import defaultdict
from dataclasses import astuple
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np
from msgspec import Struct

from benchmarks.sure.stream import LabelledStream
from labelsieve.asking.pool import Pool
from labelsieve.learners.base import Assessment, Plan
from labelsieve.learners.model import CommitteeModel

HOUR, EVENTS_AN_HOUR = 3600, 120
HOURS_A_STEP, STEPS_A_DAY = 2, 12
DAYS_TO_WAIT, DAYS_OF_LEARNING, STEADY_DAYS = 7, 3, 90


class Life(Struct):
    """What became of `sure` on one stream."""

    days_until_sure: float
    hours_to_withdraw: tuple[float, float] | None
    """After a drift, with the expert and without. None if the frozen model was never sure."""
    ends: list[str]
    """Why `sure` ended each time, though the stream did not change. A young certificate ends in a "lull"."""
    time_sure: float
    """The share of those days in which something was sure."""
    precision: float


def life(name, seed):
    """Follow a stream from its first sure prediction. None if that does not come in the first week."""
    stream = LabelledStream(name, seed)
    steps = range(1, STEPS_A_DAY * DAYS_TO_WAIT + 1)
    if (first := next((step for step in steps if _is_sure_for(stream, HOURS_A_STEP)), None)) is None:
        return None
    sure, ends = [True], []

    def wait(days, *, until_sure=False):
        while len(sure) <= STEPS_A_DAY * days and not (until_sure and sure[-1]):
            sure.append(_is_sure_for(stream, HOURS_A_STEP))
            if sure[-2] and not sure[-1]:
                ends.append(stream.loop.status().report.routing.withdrawn_by or "lull")

    wait(DAYS_OF_LEARNING)
    # A frozen model cannot hide a drift, and is quick. But it never outgrows a weak certificate.
    learner = stream.loop.trainer._fitter.learner
    frozen = patch.multiple(learner, learn=_nothing, observe=_nothing, plan=_spend_every_label)
    with frozen, _scoring_each_row_once(len(stream.data)):
        wait(STEADY_DAYS, until_sure=True)
        futures = (_in_a_fork(_hours_to_withdraw, stream, expert) for expert in (True, False))
        hours = tuple(futures) if sure[-1] else None
        # Questions that teach nothing only take time, and would leave less budget for false alarms.
        learner.plan = lambda *_: Plan()
        with patch.object(Pool, "add", _nothing):
            wait(STEADY_DAYS)
    return Life(first / STEPS_A_DAY, hours, ends, sum(sure) / len(sure), stream.sure_and_right / stream.sure)


def _is_sure_for(stream, hours):
    """Let these hours of traffic pass, and say whether the model that predicted them was certified."""
    release = stream.loop.trainer.release
    stream.flow(int(hours * EVENTS_AN_HOUR), hours * HOUR)
    return bool(release and release.policy.has_threshold and not release.policy.suspended)


def _nothing(*_):
    pass


def _spend_every_label(pool, allowance):
    return Plan(ask=range(len(pool))[: allowance.labels])


def _scoring_each_row_once(rows):
    """A frozen model always says the same of an audit, or of a row that the stream has come round to."""
    assess, known = CommitteeModel.assess, defaultdict(dict)

    def remembered(model, events):
        keys, scores = [int(name) % rows if name.isdigit() else name for name in events.ids], known[model]
        if new := [row for row, key in enumerate(keys) if key not in scores]:
            found = zip(*astuple(assess(model, events.pick(new))), strict=True)
            scores.update(zip((keys[row] for row in new), found, strict=True))
        return Assessment(*map(np.array, zip(*map(scores.get, keys), strict=True)))

    return patch.multiple(
        CommitteeModel, assess=remembered, probabilities=lambda *given: remembered(*given).probabilities
    )


def _in_a_fork(work, *arguments):
    """The result of work that would spoil its arguments for what comes next."""
    context = get_context("fork")
    result = context.SimpleQueue()
    process = context.Process(target=lambda: result.put(work(*arguments)))
    process.start()
    process.join()
    assert process.exitcode == 0
    return result.get()


def _hours_to_withdraw(stream, expert):
    """From the moment at which half of the sure predictions become wrong."""
    stream.changed, stream.present = 0.5, {"labeller", "expert"} if expert else {"labeller"}
    return next((n for n in range(4 * 96) if not _is_sure_for(stream, 1 / 4)), 4 * 96) / 4
