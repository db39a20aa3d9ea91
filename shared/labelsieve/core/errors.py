"""Every error that labelsieve raises on purpose."""


class LabelsieveError(Exception):
    """The base of all labelsieve errors. The message names the cause."""


class TaskError(LabelsieveError):
    """A task file, an option or a setting is wrong."""


class OptionError(TaskError):
    """Two options contradict each other."""


class InputError(LabelsieveError):
    """A file, record or message cannot be used."""


class UnavailableError(LabelsieveError):
    """A server that a service needs is unreachable or not ready. The same call may succeed later."""


class RegistryUnavailableError(UnavailableError):
    """The Schema Registry is unreachable or refuses our login. The same record may be readable later."""


class ModelError(LabelsieveError):
    """There is no model, or the stored one cannot be read."""


class StoreError(LabelsieveError):
    """The store cannot be used as it is."""


class StoreUnavailableError(StoreError, UnavailableError):
    """The store is unreachable or full. The same call may succeed later."""


class FencedError(StoreError):
    """This trainer must stop writing, because another took over or the store lost its latest writes."""
