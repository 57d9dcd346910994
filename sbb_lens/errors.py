"""The errors that a user can act on. The command line prints them as one message, with no traceback."""


class SbbError(Exception):
    """Base of every error that sbb_lens raises on purpose."""


class InputError(SbbError, ValueError):
    """A file, prompt, argument or run directory that can't be used. The message names the cause."""


class ModelError(SbbError, RuntimeError):
    """A model that can't be loaded, or that computed a value which can't be trusted."""


class NotFiniteError(ModelError):
    """The model computed NaN or infinity. The message names the layer."""
