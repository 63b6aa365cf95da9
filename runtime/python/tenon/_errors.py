"""What Tenon raises, beside `TypeError`, `OSError` and `MemoryError`."""


class Error(Exception):
    """The base of Tenon's own exceptions."""

    __module__ = "tenon"


class InvalidArgument(Error, ValueError):
    """A feed, a name or a setting is wrong."""

    __module__ = "tenon"


class ModelError(Error):
    """The model is damaged or unsupported, or does not work out at these shapes."""

    __module__ = "tenon"


class BackendError(Error):
    """A backend failed, or none takes a layer."""

    __module__ = "tenon"


class CacheFull(Error):
    """The tokens do not fit in the key-value cache, which is as it was."""

    __module__ = "tenon"


class StateLost(BackendError):
    """The session's state is gone with its device, or in a fork. Runs fail until `reset_state`."""

    __module__ = "tenon"
