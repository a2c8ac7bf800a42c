"""The errors that goodpolicy raises."""

from typing import Any


class Error(Exception):
    """Base of every error of ours. One that stops a run carries what was known in `result`."""

    result: Any = None


class InputError(Error, ValueError):
    """An argument, a model or a file cannot be used as given."""


class EpisodeError(Error):
    """An episode broke a declaration, or the environment raised while playing it."""

    def __init__(self, message: str, step: int = -1) -> None:
        super().__init__(message)
        self.step = step  # Where one step is at fault.


class StorageError(Error):
    """A file could not be written, or a study could not be reached. What was stored is intact."""
