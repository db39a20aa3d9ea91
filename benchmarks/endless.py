"""A trainer with a very large ledger: how soon it is ready, how soon an answer is in use, and its memory.

python benchmarks/endless.py [--answers N]
"""

import argparse
import resource
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from labelsieve.core.entries import Withdrawal
from labelsieve.core.messages import Answer, Event, Notes, Question, question_id
from labelsieve.learners.learner import REFIT_AT_MOST
from labelsieve.ledger.ledger import Ledger
from labelsieve.serving.parts import Parts
from labelsieve.serving.shortlist import Shortlist
from labelsieve.serving.storage import load_model
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Task
from labelsieve.training.trainer import Trainer

FEATURES, NOISE, PAGE, TIMED = 20, 0.3, 500, 60
RESTARTS, SINCE_CHECKPOINT = 3, 10
CLASSES = tuple("0123456789")
TASK = Task.from_dict({"name": "endless", "classes": CLASSES, "budget": {"labeller": {"total": 10**9}}})


class Stream:
    """Three Gaussian clouds for each class, and a labeller who answers about every event."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._centres = self._rng.normal(size=(3 * len(CLASSES), FEATURES))
        self._asked = 0

    def draw(self, count: int) -> tuple[list[dict], np.ndarray]:
        clouds = self._rng.integers(len(self._centres), size=count)
        return [{"x": row} for row in self._rng.normal(self._centres[clouds]).tolist()], clouds % len(CLASSES)

    def answered(self, count: int) -> tuple[list[Question], list[Answer]]:
        records, labels = self.draw(count)
        labels += (self._rng.random(count) < NOISE) * self._rng.integers(1, len(CLASSES), size=count)
        questions, now = [], time.time()
        for record in records:
            self._asked += 1
            event = Event(str(self._asked), record)
            about = {"role": "labeller", "purpose": "label", "event": event, "classes": CLASSES}
            times = {"asked_at": now, "expires_at": now + 3600, "notes": Notes(self._asked)}
            questions.append(Question(id=question_id(event.key, "label", 0), **about, **times))
        pairs = zip(questions, labels % len(CLASSES), strict=True)
        return questions, [Answer(q.id, "ann", CLASSES[label], id=f"{q.id}-a") for q, label in pairs]


class CountingStore(SqliteStore):
    fetched = 0

    def get(self, name: str) -> bytes | None:
        value = super().get(name)
        self.fetched += len(value or b"")
        return value


def start_trainer(store: SqliteStore, stream: Stream) -> tuple[Trainer, float]:
    """A new trainer, and the CPU seconds until it has learned some new answers and asked a question."""
    questions, said = stream.answered(SINCE_CHECKPOINT)
    (ledger := Ledger(TASK, store)).record([*questions, *said], events=1000)
    candidates, start = ledger.schema.batch(stream.draw(100)[0]), time.process_time()
    trainer = Trainer(ledger := Ledger(TASK, store), continuous=True)
    trainer.consider(Shortlist(candidates))
    while trainer.fit() or len(trainer.verdicts()) < ledger.labels:
        time.sleep(0.1)
    trainer.certify()
    asked = trainer.ask()
    seconds = time.process_time() - start
    assert any(question.purpose == "label" for question in asked)
    ledger.record([Withdrawal(question.key, question.id) for question in asked])
    trainer.store_release()
    trainer.save()
    return trainer, seconds


def measure(store: CountingStore, answers: int) -> None:
    stream, ledger = Stream(), Ledger(TASK, store)
    for _ in range(answers // PAGE):
        questions, said = stream.answered(PAGE)
        ledger.record([*questions, *said])
    print(
        f"From nothing, a new trainer learned and asked after {start_trainer(store, stream)[1]:.1f} s of CPU"
    )
    for _ in range(RESTARTS):
        trainer = None  # Its memory is freed first.
        trainer, seconds = start_trainer(store, stream)
        print(f"From a checkpoint, after {seconds:.1f} s", flush=True)
    model, ledger = trainer.release.model, Ledger(TASK, store)
    records, labels = stream.draw(5000)
    right = model.probabilities(ledger.schema.batch(records, [""] * len(records))).argmax(axis=1) == labels
    print(f"Accuracy {right.mean():.1%}, by {dict(model.weights)}")

    read = Parts()

    def answer(count: int) -> tuple[float, int]:
        """The seconds until a replica has a model with these answers, and the bytes that it fetched."""
        questions, said = stream.answered(count)
        trainer.restore(questions)
        start, store.fetched = time.monotonic(), 0
        trainer.record(said)
        trainer.fit()
        trainer.certify()
        trainer.store_release()
        load_model(store, read)
        return time.monotonic() - start, store.fetched

    print(f"The whole model is {answer(REFIT_AT_MOST)[1] / 1e6:.0f} MB", flush=True)
    timed = []
    while len(timed) < TIMED and any(thread.name == "refit" for thread in threading.enumerate()):
        timed.append(answer(1))
        time.sleep(0.3)
    waits, sizes = np.array(timed).T
    median, late = np.quantile(waits, [0.5, 0.95])
    print(
        f"While a refit ran, {len(timed)} answers were in use after {median:.2f} s, and {late:.2f} s at p95"
    )
    print(f"For each, a replica fetched {np.median(sizes) / 1e6:.2f} MB")
    trainer.fit(thoroughly=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"Peak memory, with the replica's model: {peak:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--answers", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        store = CountingStore(Path(folder))
        store.take_over()
        measure(store, parser.parse_args().answers)


if __name__ == "__main__":
    main()
