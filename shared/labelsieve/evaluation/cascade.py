"""Simulating a cascade, in which unsure events go to a language model."""

from collections.abc import Callable

from msgspec import structs

from labelsieve.asking.budgets import UNCAPPED
from labelsieve.evaluation.results import Result
from labelsieve.evaluation.simulate import simulate
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.labelled import Labelled
from labelsieve.task import Budget, LabellerSettings, Task

NEVER_CALLED = "http://simulated.invalid"
COMPARED_AGREEMENTS = (0.8, 0.9, 0.95, 0.98)


def cascading(task: Task, calls: int | None, agreement: float | None = None) -> Task:
    """The task with no human labellers, deferring to the simulated one.

    With an `agreement`, the cascade keeps that, and `calls` is a cap. With only `calls`, it spends them all.
    With neither, the task's own settings stay.
    """
    routing, labellers = task.routing, task.labellers
    name = routing.defer or task.simulation.labeller or "labeller-sim"
    # A target replaces the people's budget, which is otherwise what there is to spend.
    people = Budget(total=UNCAPPED) if agreement else task.budget.of("labeller")
    agreement = agreement or (routing.agreement if routing.defer and calls is None else 1.0)
    settings = labellers.get(name) or LabellerSettings(
        url=NEVER_CALLED,
        model=name,
        total=people.total if people.rate or people.total is not None else UNCAPPED,
        rate=people.rate,
        share=people.share if calls is None else None,
    )
    if calls is not None:
        settings = structs.replace(settings, total=calls, rate=None, share=None)
    # With no expert to audit, what can be certified is agreement with the labeller.
    alone = task.budget.expert.total == 0 and task.audit.share > 0 and not routing.held_out_is_representative
    return structs.replace(
        task,
        labellers={**labellers, name: settings},
        budget=structs.replace(task.budget, labeller=Budget(total=0)),
        routing=structs.replace(
            routing, defer=name, agreement=agreement, reference=name if alone else routing.reference
        ),
    )


def trade_offs(
    task: Task, data: Labelled | IndexedFile, on_progress: Callable[[int], None] | None = None
) -> dict[float, Result]:
    """Simulate a task that defers at each of several agreements, with no cap on its calls.

    `on_progress` gets the number of events that all these runs have streamed.
    """
    results: dict[float, Result] = {}

    def report(events: int) -> None:
        if on_progress:
            on_progress(len(results) * len(data) + events)

    for agreement in COMPARED_AGREEMENTS:
        results[agreement] = simulate(cascading(task, UNCAPPED, agreement), data, on_progress=report)
    return results
