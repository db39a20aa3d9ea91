"""A release: a trained model, with everything else that is needed to predict with it."""

from dataclasses import dataclass, field, replace

from labelsieve.assurance.policy import Policy
from labelsieve.core.errors import InputError
from labelsieve.core.messages import MAX_REASONS
from labelsieve.inputs.schema import Schema
from labelsieve.learners.base import Model, OutOfSample

DEFAULT_REASONS = 3


@dataclass(frozen=True, slots=True)
class Release:
    """What the trainer publishes and predictors use. It never changes: a new model is a new release."""

    model: Model
    learner: str
    """The name of the learner that fitted the model."""
    version: int
    entry: int
    """The model has learned the ledger up to the entry with this number."""
    made_at: float
    schema: Schema
    """How records become the model's input."""
    features: frozenset[str]
    """The names of the features that the labelled events had."""
    policy: Policy
    top_classes: int = 0
    """For how many of its likeliest classes a prediction lists the probability."""
    explain: int = 0
    """How many reasons a prediction carries."""
    audited: OutOfSample = field(default_factory=dict)
    """The predictions on which it was certified. A pin needs them, as its learner is gone by then."""
    encoders: tuple[object, ...] = ()
    """The pretrained encoders from a model file. The model finds them by name while something holds them."""

    def explaining(self, reasons: int | None) -> "Release":
        """The same release with this many reasons for each prediction. None keeps the task's number."""
        if reasons is None:
            return self
        if isinstance(reasons, bool):
            reasons = reasons * (self.explain or DEFAULT_REASONS)
        if not 0 <= reasons <= MAX_REASONS:
            raise InputError(f"explain is {reasons}, and should be a number of reasons up to {MAX_REASONS}")
        return replace(self, explain=reasons)
