"""The launcher's error."""

from labelsieve.errors import LabelsieveError


class StackError(LabelsieveError):
    """A server or service cannot be started or used."""
