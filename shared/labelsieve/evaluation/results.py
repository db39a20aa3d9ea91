"""What a simulation measures, by the true labels that only it can see."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

from labelsieve.reporting.status import Status
from labelsieve.serving.scores import Scores


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """One point of a learning curve: the spending and the accuracy after some events."""

    events: int
    labels: int
    expert_labels: int
    stream_accuracy: float | None
    test_accuracy: float | None


@dataclass(slots=True)
class Cleaning:
    """Counts of the events that labellers answered, by whether their leading answer was right."""

    wrong: int = 0
    corrected: int = 0
    """Wrong answers that the expert corrected."""
    suspected: int = 0
    """Wrong answers that the learner suspects."""
    right: int = 0
    doubted: int = 0
    """Right answers that the learner suspects."""
    clean: int = 0
    """Events whose best label is right at the end."""

    @property
    def missed(self) -> int:
        return self.wrong - self.corrected - self.suspected


@dataclass(slots=True)
class Routed:
    """Counts of the predictions that were marked sure, and of those among them that were right."""

    events: int = 0
    sure: int = 0
    sure_and_right: int = 0

    def add(self, scores: Scores, truths: Sequence[str | None]) -> None:
        self.events += len(truths) - truths.count(None)
        for said, truth in compress(zip(scores.labels, truths, strict=True), scores.sure):
            self.sure += truth is not None
            self.sure_and_right += said == truth

    def describe(self) -> str:
        share, precision = self.sure / self.events, self.sure_and_right / self.sure
        return f"{share:.1%} were sure, and {precision:.1%} of those right"


@dataclass(frozen=True, slots=True)
class Result:
    """What a simulation measured."""

    events: int
    labels: int
    expert_labels: int
    stream_accuracy: float | None
    """The accuracy of predictions made before any answer about their event. Examples are left out."""
    test_accuracy: float | None
    cost: float
    sifting: Cleaning
    status: Status
    curve: list[Checkpoint] = field(default_factory=list)
    stream_routing: Routed | None = None
    test_routing: Routed | None = None
    calls: int | None = None
    """The number of calls to the labeller that the task defers to."""
    late_call_share: float | None = None
    """The number of those calls for each event in the stream's last quarter."""
    agreement: float | None = None
    """The true share of final labels that equal that labeller's, among the events that it would label."""
    labeller_accuracy: float | None = None
    """The accuracy in the stream that a call for every event would have had."""
    importances: dict[str, float] = field(default_factory=dict)
    """If it was asked for, by field: the mean share of an event's probability that moves without it."""
