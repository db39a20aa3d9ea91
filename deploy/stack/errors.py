"""The launcher's error."""


# Not a LabelsieveError, whose import would load the whole library into a process that only starts others.
class StackError(Exception):
    """A server or service cannot be started or used. The message names the cause."""
