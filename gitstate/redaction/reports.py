"""What a purge and the secret gate tell their callers."""

from dataclasses import dataclass
from typing import Any

from gitstate._util.paths import file_path, format_path
from gitstate.core.parts import FILES


@dataclass(frozen=True)
class LeftValue:
    """A value that still holds the text, because replacing it there would break the value."""

    path: tuple[Any, ...]
    checkpoints: tuple[int, ...]
    """Empty for a side log, whose file starts the path, and for a path that starts "effects"."""


@dataclass(frozen=True)
class PurgeReport:
    checkpoints: tuple[int, ...]
    """The numbers of those that were rewritten."""
    replacement: str
    events: int
    """How many times the store's events and logs held it."""
    damaged_files: int
    """How many files that had been set aside as unreadable were removed. They can't be searched."""
    left_in: tuple[str, ...]
    """Files in the repository that still hold the text, and that gitstate did not write."""
    dry_run: bool
    left_values: tuple[LeftValue, ...] = ()
    records: int = 0
    """How many records of side logs were rewritten."""
    effects: int = 0
    """How many effects held it, in their key or their result."""


@dataclass(frozen=True)
class Secret:
    """Something that looks like a credential, where it first appears. It holds no usable part."""

    agent: str
    checkpoint: int
    path: tuple[Any, ...]
    """Starts with a part, such as "memory" or "files", or with "meta", "step" or "effects"."""
    kind: str
    masked: str


def shown(path: tuple[Any, ...]) -> str:
    """A path of a report as one printable line, such as `memory.env` or `files:src/a.py`."""
    return format_path(file_path(path[1]) if path[0] == FILES else path)
