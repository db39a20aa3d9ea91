"""Stream classification that asks for few labels and finds the wrong ones."""

from labelsieve.embedded import Loop
from labelsieve.errors import LabelsieveError
from labelsieve.messages import Answer, Event, Label, Outcome, Prediction, Question
from labelsieve.task import Task

__all__ = ["Answer", "Event", "Label", "LabelsieveError", "Loop", "Outcome", "Prediction", "Question", "Task"]
