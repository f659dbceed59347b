"""Expected failures, typed by what the caller should do. Each message names the cause and, if known, how to fix it."""


class ClustermanError(Exception):
    """The base of every expected failure."""


class ConfigError(ClustermanError):
    """Nothing can run until a person changes something: exit."""


class ObservationError(ClustermanError):
    """Part of the pool could not be read: skip the cycle."""


class SignalError(ClustermanError):
    """A signal gave no usable request: fall back."""


class StorageError(ClustermanError):
    """The store could not be read or written: grow if needed, and remove nothing."""


class ActionError(ClustermanError):
    """A change was refused: record it and continue."""


class UnconfirmedError(ActionError):
    """A change was sent and no answer came, so it may have taken effect: check before trying again."""


class SettlingError(ActionError):
    """A group is busy with a change of capacity, and no instance was terminated: repeat the same call soon."""
