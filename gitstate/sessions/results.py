"""What a repair and a recovery of a session file return."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gitstate.agent import Checkpoint

if TYPE_CHECKING:
    from gitstate.transcripts import RepairChange


@dataclass(frozen=True)
class SessionRepair:
    """The checkpoints are None after a dry run, and where there was nothing to repair."""

    data: bytes = field(repr=False)
    """The healthy content."""
    changes: tuple[RepairChange, ...] = ()
    invalidates_thinking: bool = False
    """Signed thinking remains after an edit, and the provider may refuse it."""
    checkpoint: Checkpoint | None = None
    saved: Checkpoint | None = None
    """The damaged file. Restoring it undoes the repair."""
    new_session: Path | None = None
    """Where the result goes, if the file's host allows no such edit of it. The file stays."""


@dataclass(frozen=True)
class SessionRecovery:
    checkpoint: Checkpoint | None
    """What the file went back to. None only in a dry run that would cut the file short."""
    messages_lost: int | None
    """Messages that only the damaged file has. None where the format is not recognised."""
    repair_would_keep: int
    """How many of those a repair would keep."""
    saved: Checkpoint | None = None
    """The damaged file, unless it was missing. Restoring it undoes the recovery."""
    new_session: Path | None = None
    """As in `SessionRepair`."""
    repair_needs: tuple[str, ...] = ()
    """The options that this repair would need."""
