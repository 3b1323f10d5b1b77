"""A git-backed, versioned state store for AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gitstate._util.threads import in_thread
    from gitstate.agent import ANY, Agent
    from gitstate.core.checkpoint import Checkpoint, State
    from gitstate.core.conversation import StateRepair
    from gitstate.core.events import Event
    from gitstate.core.retention import PruneReport
    from gitstate.core.save_hooks import Save
    from gitstate.core.side_log import SideLog
    from gitstate.core.verifying import VerifyReport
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
    from gitstate.history.changes import Change, Diff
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
    from gitstate.redaction.reports import PurgeReport, Secret
    from gitstate.remotes.reports import PullReport, PushReport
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
    "SideLog",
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
    "in_thread",
    "register",
    "repair_history",
    "validate_session",
]

# Each name is imported on first use, so that `gitstate --help` and the hooks start at once.
_MODULES = {
    "_util.threads": "in_thread",
    "agent": "ANY Agent",
    "core.checkpoint": "Checkpoint State",
    "core.conversation": "StateRepair",
    "core.events": "Event",
    "core.retention": "PruneReport",
    "core.save_hooks": "Save",
    "core.side_log": "SideLog",
    "core.verifying": "VerifyReport",
    "dropin": "AgentCheckpoint",
    "encoding": "Record register",
    "history.bisect": "SKIP BisectResult Turn",
    "history.blame": "Origin Revision",
    "history.changes": "Change Diff",
    "history.divergence": "Divergence",
    "history.log": "LogEntry",
    "history.predicates": "bad_if_contains bad_if_corrupt bad_if_larger bad_if_lost good_if",
    "importing": "ImportReport import_run",
    "redaction.reports": "Secret PurgeReport",
    "remotes.reports": "PullReport PushReport",
    "repo.fsck": "Problem",
    "sessions": "SessionManager SessionRecovery SessionRepair",
    "store": "Store",
    "transcripts": "Finding HistoryRepair HistoryReport RepairChange "
    "check_history repair_history validate_session",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'gitstate' has no attribute {name!r}")
        home = _HOMES.get(name, "errors")
        globals()[name] = value = getattr(import_module(f"gitstate.{home}"), name)
        return value

    def __dir__() -> list[str]:
        return list(__all__)
