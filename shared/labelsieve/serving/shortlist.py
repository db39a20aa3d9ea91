"""The few events that a scorer passes on to the trainer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from msgspec import structs

from labelsieve.assurance.draws import Draws
from labelsieve.core.batch import EMPTY, Batch
from labelsieve.core.messages import Event
from labelsieve.serving.deferral import CallCounts


@dataclass(frozen=True, slots=True)
class Shortlist:
    """A bounded extract of the events that were scored since the last shortlist. Losing one is harmless."""

    candidates: Batch = EMPTY
    """Events that may be worth a question: those that the model is least sure of, and a few at random."""
    sample: Batch = EMPTY
    """A uniform sample, from which the learner sees what ordinary events look like."""
    draws: Draws = field(default_factory=Draws)
    unfamiliar: list[Event] = field(default_factory=list)
    published: bool = True
    """False for the rows of a file that is being labelled, whose predictions nobody sees."""
    calls: CallCounts | None = None

    def events(self) -> list[Event]:
        drawn = (draw.event for draw in self.draws.lowest)
        return [*events_of(self.candidates), *events_of(self.sample), *drawn, *self.unfamiliar]

    def without(self, gone: Callable[[Event], bool]) -> "Shortlist":
        def rest(batch: Batch) -> Batch:
            rows = [row for row, event in enumerate(events_of(batch)) if not gone(event)]
            return batch if len(rows) == len(batch) else batch.take(rows)

        return replace(
            self,
            candidates=rest(self.candidates),
            sample=rest(self.sample),
            draws=structs.replace(self.draws, lowest=[d for d in self.draws.lowest if not gone(d.event)]),
            unfamiliar=[event for event in self.unfamiliar if not gone(event)],
        )


def events_of(batch: Batch) -> list[Event]:
    return [Event(*event) for event in zip(batch.ids, batch.records, strict=True)]
