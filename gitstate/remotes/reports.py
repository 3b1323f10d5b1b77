"""What a push and a pull tell their callers."""

from dataclasses import dataclass

from gitstate.core.checkpoint import Checkpoint


@dataclass(frozen=True)
class PushReport:
    agent: str
    url: str
    head: Checkpoint | None
    """None only where a deletion was pushed."""
    sent: int
    """How many checkpoints the remote gained."""
    dropped: int
    """How many it lost, because they were pruned or purged here."""
    changed: bool
    """False if the remote was up to date."""
    deleted: bool = False
    """Whether the agent was deleted everywhere. A copy that is still here was not pushed."""
    effects: int = 0
    """How many effects the remote gained or had changed."""


@dataclass(frozen=True)
class PullReport:
    agent: str
    url: str
    head: Checkpoint | None
    """The live tip now. None if the agent was deleted, or neither side has it."""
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
    deleted: bool = False
    """Whether the agent was deleted everywhere. If it has a `head`, its newer saves kept it."""
    unremoved: tuple[int, ...] = ()
    """Checkpoints that were pruned, but stay because newer saves need them."""
    effects: int = 0
    """How many effects this copy gained, lost or had changed."""
