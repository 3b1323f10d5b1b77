"""A git-backed, versioned state store for AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gitstate.agent import ANY, Agent
    from gitstate.core.checkpoint import Checkpoint, State
    from gitstate.core.conversation import StateRepair
    from gitstate.core.events import Event
    from gitstate.core.retention import PruneReport, VerifyReport
    from gitstate.core.save_hooks import Save
    from gitstate.dropin import AgentCheckpoint
    from gitstate.encoding import Record, register
    from gitstate.errors import (
        AgentNotFoundError,
        BisectError,
        CheckpointNotFoundError,
        ConflictError,
        CorruptedSessionError,
        CorruptedStoreError,
        GitStateError,
        InvalidInputError,
        LockTimeoutError,
        NotFoundError,
        PrunedError,
        RemoteError,
        SaveRefusedError,
        SecretsFoundError,
        StorageError,
        UnstorableValueError,
        UnsupportedFormatError,
    )
    from gitstate.history.bisect import SKIP, BisectResult, Turn
    from gitstate.history.blame import Origin, Revision
    from gitstate.history.diff import Change, Diff
    from gitstate.history.divergence import Divergence
    from gitstate.history.log import LogEntry
    from gitstate.history.predicates import (
        bad_if_contains,
        bad_if_corrupt,
        bad_if_larger,
        bad_if_lost,
        good_if,
    )
    from gitstate.importing import ImportReport, import_run
    from gitstate.remotes.reports import PullReport, PurgeReport, PushReport, Secret
    from gitstate.repo.fsck import Problem
    from gitstate.sessions import SessionManager, SessionRecovery, SessionRepair
    from gitstate.store import Store
    from gitstate.transcripts import (
        Finding,
        HistoryRepair,
        HistoryReport,
        RepairChange,
        check_history,
        repair_history,
        validate_session,
    )

__all__ = [
    "ANY",
    "SKIP",
    "Agent",
    "AgentCheckpoint",
    "AgentNotFoundError",
    "BisectError",
    "BisectResult",
    "Change",
    "Checkpoint",
    "CheckpointNotFoundError",
    "ConflictError",
    "CorruptedSessionError",
    "CorruptedStoreError",
    "Diff",
    "Divergence",
    "Event",
    "Finding",
    "GitStateError",
    "HistoryRepair",
    "HistoryReport",
    "ImportReport",
    "InvalidInputError",
    "LockTimeoutError",
    "LogEntry",
    "NotFoundError",
    "Origin",
    "Problem",
    "PruneReport",
    "PrunedError",
    "PullReport",
    "PurgeReport",
    "PushReport",
    "Record",
    "RemoteError",
    "RepairChange",
    "Revision",
    "Save",
    "SaveRefusedError",
    "Secret",
    "SecretsFoundError",
    "SessionManager",
    "SessionRecovery",
    "SessionRepair",
    "State",
    "StateRepair",
    "StorageError",
    "Store",
    "Turn",
    "UnstorableValueError",
    "UnsupportedFormatError",
    "VerifyReport",
    "bad_if_contains",
    "bad_if_corrupt",
    "bad_if_larger",
    "bad_if_lost",
    "check_history",
    "good_if",
    "import_run",
    "register",
    "repair_history",
    "validate_session",
]

# Each name is imported on first use, so that `gitstate --help` and the hooks start at once.
_HOMES = {
    "ANY": "agent",
    "Agent": "agent",
    "Checkpoint": "core.checkpoint",
    "State": "core.checkpoint",
    "AgentCheckpoint": "dropin",
    "register": "encoding",
    "Record": "encoding",
    "Event": "core.events",
    "SKIP": "history.bisect",
    "BisectResult": "history.bisect",
    "Turn": "history.bisect",
    "Revision": "history.blame",
    "Origin": "history.blame",
    "Change": "history.diff",
    "Diff": "history.diff",
    "Divergence": "history.divergence",
    "StateRepair": "core.conversation",
    "LogEntry": "history.log",
    "good_if": "history.predicates",
    "bad_if_contains": "history.predicates",
    "bad_if_lost": "history.predicates",
    "bad_if_corrupt": "history.predicates",
    "bad_if_larger": "history.predicates",
    "ImportReport": "importing",
    "import_run": "importing",
    "PruneReport": "core.retention",
    "VerifyReport": "core.retention",
    "PushReport": "remotes.reports",
    "PullReport": "remotes.reports",
    "PurgeReport": "remotes.reports",
    "Secret": "remotes.reports",
    "Problem": "repo.fsck",
    "Save": "core.save_hooks",
    "SessionManager": "sessions",
    "SessionRecovery": "sessions",
    "SessionRepair": "sessions",
    "Store": "store",
    "check_history": "transcripts",
    "repair_history": "transcripts",
    "validate_session": "transcripts",
    "Finding": "transcripts",
    "HistoryRepair": "transcripts",
    "HistoryReport": "transcripts",
    "RepairChange": "transcripts",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'gitstate' has no attribute {name!r}")
        home = _HOMES.get(name, "errors")
        globals()[name] = value = getattr(import_module(f"gitstate.{home}"), name)
        return value

    def __dir__() -> list[str]:
        return list(__all__)
