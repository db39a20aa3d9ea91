"""Stream classification that asks for few labels and finds the wrong ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from labelsieve.asking.budgets import BudgetStatus
from labelsieve.assurance.accuracy import AuditedAccuracy
from labelsieve.assurance.estimates import Estimate
from labelsieve.assurance.quality import Confusion
from labelsieve.assurance.routing_status import RoutingStatus
from labelsieve.core.batch import Batch, Record
from labelsieve.core.errors import InputError, LabelsieveError, ModelError, StoreError, TaskError
from labelsieve.core.messages import Answer, Event, Label, Outcome, Position, Prediction, Question, Reason
from labelsieve.reporting.status import Status, Totals
from labelsieve.runtime.extras import needing_services
from labelsieve.serving.scores import Scores
from labelsieve.task import Task
from labelsieve.training.groups import Group
from labelsieve.training.report import Report

if TYPE_CHECKING:
    from labelsieve import spark as spark
    from labelsieve.embedded.estimator import SieveClassifier
    from labelsieve.embedded.loop import Loop
    from labelsieve.evaluation.experiment import SimulationResult, simulate
    from labelsieve.kafka.backlog import label_backlog as label_backlog
    from labelsieve.kafka.maintenance import maintain as maintain
    from labelsieve.kafka.maintenance import predictor_for as predictor_for
    from labelsieve.maintenance.cleaning import Cleaned, clean
    from labelsieve.maintenance.jobs import Maintenance
    from labelsieve.reporting.export import Labels
    from labelsieve.serving.prediction_list import Predictions
    from labelsieve.serving.predictor import Predictor
    from labelsieve.training.purge import Erasure

# These bring pyarrow, which a program that only handles messages does not need.
_ON_DEMAND = {
    "Cleaned": "maintenance.cleaning",
    "Erasure": "training.purge",
    "Labels": "reporting.export",
    "Loop": "embedded.loop",
    "Maintenance": "maintenance.jobs",
    "Predictions": "serving.prediction_list",
    "Predictor": "serving.predictor",
    "SieveClassifier": "embedded.estimator",
    "SimulationResult": "evaluation.experiment",
    "clean": "maintenance.cleaning",
    "label_backlog": "kafka.backlog",
    "maintain": "kafka.maintenance",
    "predictor_for": "kafka.maintenance",
    "simulate": "evaluation.experiment",
}

__all__ = [
    "Answer",
    "AuditedAccuracy",
    "Batch",
    "BudgetStatus",
    "Cleaned",
    "Confusion",
    "Erasure",
    "Estimate",
    "Event",
    "Group",
    "InputError",
    "Label",
    "Labels",
    "LabelsieveError",
    "Loop",
    "Maintenance",
    "ModelError",
    "Outcome",
    "Position",
    "Prediction",
    "Predictions",
    "Predictor",
    "Question",
    "Reason",
    "Record",
    "Report",
    "RoutingStatus",
    "Scores",
    "SieveClassifier",
    "SimulationResult",
    "Status",
    "StoreError",
    "Task",
    "TaskError",
    "Totals",
    "clean",
    "simulate",
]


def __getattr__(name: str) -> Any:
    if name == "spark":
        return import_module(f"{__name__}.spark")
    if name in _ON_DEMAND:
        with needing_services():
            return getattr(import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
