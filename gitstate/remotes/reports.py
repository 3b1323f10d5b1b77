"""What a push and a pull tell their callers."""

from dataclasses import dataclass

from gitstate.core.checkpoint import Checkpoint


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
