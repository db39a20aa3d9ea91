"""Changes to make to a running Rig, in any order. Each returns once the trainer has confirmed it."""

import os
from contextlib import suppress
from functools import partial
from unittest import mock

import pytest

import labelsieve
from labelsieve.ledger.ledger import all_histories
from tests.support.waiting import until


def overtaken(task, job, *, by):
    """Run `job`, and let `by` run after the change of `job` is checked but before it is sent."""
    send = task._send

    def send_second(amendments):
        task._send = send
        by(task)
        return send(amendments)

    task._send = send_second
    job(task)


def amendments(rig, rng):
    """By name. `rng` is a `random.Random`."""

    def import_labels(task, label=None, trusted=False):
        events = [rig.new_event(rng) for _ in range(20)]
        labels = [label or rig.stream.likeliest(event) for event in events]
        labeller = f"agency-{rng.randrange(3)}"
        task.import_labels(events, labels, labeller=labeller, trusted=trusted)

    def exclude_or_include(task):
        """One at a time, so that the others go on answering."""
        found = [labeller for labeller in task.labellers() if labeller.name not in rig.task.labellers]
        if excluded := [labeller.name for labeller in found if labeller.excluded]:
            task.include(excluded[0])
        elif found:
            task.exclude(rng.choice(found).name)

    def new_name():
        return f"class-{rng.getrandbits(32):x}"

    def new_class(task):
        """The simulators know only the task file's classes, so another is the one that goes."""
        task.unpin()
        task.add_class(name := new_name())
        import_labels(task, name, trusted=rng.random() < 0.5)
        return name

    def rename_class(task):
        task.unpin()
        task.rename_class(rng.choice(list(task.classes())), new_name())

    def merge_classes(task):
        task.merge_classes(new_class(task), next(iter(task.classes())))

    def split_class(task):
        task.split_class(new_class(task), parts := [new_name(), new_name()])
        for name in parts:
            task.remove_class(name)

    def pin(task):
        if models := task.models():
            task.pin(rng.choice(models).version)

    def erase(task):
        """One of the latest events, whose question may be open, or any."""
        events = [history.event for page in all_histories(rig.store) for history in page]
        if events:
            assert task.erase("id", rng.choice(events[-rng.choice([3, len(events)]) :]).id).events

    def refused(task, job, by):
        before = len(task.classes())
        with pytest.raises(labelsieve.InputError):
            overtaken(task, job, by=by)
        return before - len(task.classes())

    def two_renames_at_once(task):
        task.unpin()
        one, other, name = *rng.sample(list(task.classes()), 2), new_name()
        assert (
            refused(task, lambda t: t.rename_class(one, name), by=lambda t: t.rename_class(other, name)) == 0
        )

    def merge_meets_removal(task):
        name, first = new_class(task), next(iter(task.classes()))
        assert refused(task, lambda t: t.merge_classes(first, name), by=lambda t: t.remove_class(name)) == 1

    def removal_meets_pin(task):
        name = new_class(task)
        with suppress(labelsieve.InputError):
            overtaken(task, lambda t: t.remove_class(name), by=pin)
        assert (name in task.classes()) == (task.pinned() is not None)

    def run(job):
        until(lambda: rig.status() and rig.store.get("report"), "the task to be in Redis")
        with mock.patch.dict(os.environ, _settings(rig)), labelsieve.maintain(rig.task) as task:
            job(task)

    jobs = {
        "import": import_labels,
        "import_trusted": partial(import_labels, trusted=True),
        "exclude_or_include": exclude_or_include,
        "rename_class": rename_class,
        "merge_classes": merge_classes,
        "split_class": split_class,
        "remove_class": lambda task: task.remove_class(new_class(task)),
        "pin": pin,
        "unpin": lambda task: task.unpin(),
        "erase": erase,
        "two_renames_at_once": two_renames_at_once,
        "merge_meets_removal": merge_meets_removal,
        "removal_meets_pin": removal_meets_pin,
    }
    return {name: partial(run, job) for name, job in jobs.items()}


def _settings(rig):
    return {name: value for name, value in rig.learners[0].env.items() if name.startswith("LABELSIEVE_")}
