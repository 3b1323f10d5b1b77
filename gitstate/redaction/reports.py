"""What a purge and the secret gate tell their callers."""

from dataclasses import dataclass
from typing import Any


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
