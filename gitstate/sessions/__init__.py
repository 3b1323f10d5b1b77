"""Session files, which other programs own, under version control. See docs/sessions.md."""

from gitstate.sessions.manager import SessionManager
from gitstate.sessions.results import SessionRecovery, SessionRepair

__all__ = ["SessionManager", "SessionRecovery", "SessionRepair"]
