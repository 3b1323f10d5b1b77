"""What a push, a pull and a purge tell their callers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from gitstate.core.checkpoint import Checkpoint

Progress: TypeAlias = Callable[[str], None]
"""Is told what is going on, in a line for a person. An empty one means that git may ask them."""


@dataclass(frozen=True)
class PushReport:
    agent: str
    url: str
    head: Checkpoint
    sent: int
    """How many checkpoints the remote gained."""
    dropped: int
    """How many it lost, because they were pruned or purged here."""
    changed: bool
    """False if the remote was up to date."""


@dataclass(frozen=True)
class PullReport:
    agent: str
    url: str
    head: Checkpoint | None
    """The live tip now. None only with `missing_ok`, if neither side has the agent."""
    received: int = 0
    """How many checkpoints this copy gained."""
    dropped: int = 0
    """How many it lost, because the other side pruned or purged them."""
    changed: bool = False
    """False if this copy was up to date."""
    theirs: Checkpoint | None = None
    """If both sides had moved on, the remote's tip, which is kept but is not live."""
    missing: bool = False
    """Whether the remote lacks the agent."""


@dataclass(frozen=True)
class PurgeReport:
    checkpoints: tuple[int, ...]
    """The numbers of those that held the text."""
    replacement: str
    events: int
    """How many times the store's events and logs held it."""
    damaged_files: int
    """How many files that had been set aside as unreadable were removed. They can't be searched."""
    left_in: tuple[str, ...]
    """Files in the repository that still hold the text, and that gitstate did not write."""
    dry_run: bool


@dataclass(frozen=True)
class Secret:
    """Something that looks like a credential, where it first appears. It holds no usable part."""

    agent: str
    checkpoint: int
    path: tuple[Any, ...]
    """Starts with "memory", "decisions", "extra", "meta" or "step"."""
    kind: str
    masked: str
