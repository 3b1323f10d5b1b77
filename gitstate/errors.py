"""Every error that gitstate raises. Each message gives the cause and the next step."""

from collections.abc import Callable, Sequence
from typing import Any


class GitStateError(Exception):
    """The base of all gitstate's errors."""


class InvalidInputError(GitStateError, ValueError):
    """An argument or an input file can't be used as it is."""


class UnstorableValueError(GitStateError, TypeError, ValueError):
    """A value would not come back as it went in, so nothing was written."""

    def __init__(self, message: str, path: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.path = tuple(path)


class NotFoundError(GitStateError, LookupError):
    """An agent, a checkpoint or a path in a state does not exist."""


class AgentNotFoundError(NotFoundError):
    """The store has no checkpoint for this agent."""

    def __init__(self, *args: object, hint: Callable[[], str] = str) -> None:
        """`hint` ends the message. It may search a store, so it runs only if that is read."""
        super().__init__(*args)
        self._hint = hint

    def __str__(self) -> str:
        return f"{super().__str__()} {self._hint()}".rstrip()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self),)


class CheckpointNotFoundError(NotFoundError):
    """No checkpoint matches this ref."""


class PrunedError(CheckpointNotFoundError):
    """The checkpoint existed once, and a prune has dropped it."""


class ConflictError(GitStateError):
    """Someone else got there first. Nothing was saved."""


class OutcomeUnknownError(GitStateError):
    """The effect with this `key` may or may not have happened, and was not run again."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class SaveRefusedError(GitStateError):
    """A pre-save hook refused the checkpoint. Nothing was saved."""


class LockTimeoutError(GitStateError, TimeoutError):
    """Another writer kept the agent's lock past the deadline."""


class StorageError(GitStateError, OSError):
    """The file system refused: a full disk, an I/O error, a missing permission."""


class CorruptedStoreError(GitStateError):
    """Stored bytes are missing or fail their checksum."""


class UnsupportedFormatError(GitStateError):
    """The repository was written by a newer gitstate, or is not gitstate's."""


class RemoteError(GitStateError):
    """A remote could not be reached, refused, or holds no valid history. Nothing is lost."""


class SecretsFoundError(GitStateError):
    """A push would have sent what looks like a credential. `secrets` says where, masked."""

    def __init__(self, message: str, secrets: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.secrets = tuple(secrets)


class BisectError(GitStateError):
    """The predicate failed, so the search stopped at `checkpoint`."""

    def __init__(self, message: str, checkpoint: Any = None) -> None:
        super().__init__(message)
        self.checkpoint = checkpoint


class CorruptedSessionError(GitStateError):
    """A conversation history is broken. `findings` says where and how."""

    def __init__(self, message: str, findings: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)
