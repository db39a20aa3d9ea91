"""The faults that a task can have only with one kind of stream."""

import os
import signal
from contextlib import contextmanager
from functools import partial
from random import Random

from labelsieve.stores.redis_client import connect
from tests.support.amending import amendments
from tests.support.faults import Faults
from tests.support.sabotage import CHECKPOINT_POINTS, IMAGE_POINTS, TUNING_POINTS
from tests.support.tiny_models import is_running, jobs
from tests.support.waiting import until


@contextmanager
def _tuning(rig):
    """Within this a job is tuning, and cannot finish. An erasure starts it. Yields its process's id."""
    until(lambda: rig.store.get("tuned_encoder"), "the last tuning to end")
    (hold := rig.folder / "hold").touch()
    try:
        earlier = len(jobs(rig.folder))
        amendments(rig, Random(earlier))["erase"]()
        yield until(lambda: jobs(rig.folder)[earlier:], "a tuning job")[-1]
    finally:
        hold.unlink()


def kill_trainer_while_tuning(rig):
    """Answers are learned meanwhile, and the job ends with its trainer."""
    with _tuning(rig) as job:
        rig.wait_for_progress()
        os.kill((trainer := rig.trainer()).pid, signal.SIGKILL)
        trainer.wait()
        until(lambda: not is_running(job), "the job to end")
        trainer.start(wait=False)


def kill_tuning_job(rig):
    with _tuning(rig) as job:
        os.kill(job, signal.SIGKILL)
        until(lambda: jobs(rig.folder)[-1] != job, "another job")


def kill_after_tuning(point, rig):
    with _tuning(rig):
        (order := rig.task_file.with_name(point)).touch()
    until(lambda: any(learner.exit_code == -9 for learner in rig.learners), f"a death at {point}")
    assert not order.exists()
    rig.start(wait=False)


def kill_at(point, rig):
    Faults(rig, outage=0).kill_at(point)


def spoil_checkpoint(rig):
    stored = until(lambda: rig.store.get("checkpoint"), "a checkpoint")
    (trainer := rig.trainer()).kill()
    with connect(rig.redis.url, None) as client:
        client.hset(f"labelsieve:{{{rig.task.name}}}:named", "checkpoint", stored[: len(stored) // 2])
    trainer.start(wait=False)


STREAM_FAULTS = {
    "tuned": {
        "kill_trainer_while_tuning": kill_trainer_while_tuning,
        "kill_tuning_job": kill_tuning_job,
        **{f"kill_at {point}": partial(kill_after_tuning, point) for point in TUNING_POINTS},
    },
    "images": {f"kill_at {point}": partial(kill_at, point) for point in IMAGE_POINTS},
    "many": {
        "spoil_checkpoint": spoil_checkpoint,
        **{f"kill_at {point}": partial(kill_at, point) for point in CHECKPOINT_POINTS},
    },
}
