"""A git-backed, versioned state store for AI agents."""

# ruff: noqa: I001  (It would give each `name as name` an import statement of its own.)

from importlib import import_module
from typing import TYPE_CHECKING

from gitstate.errors import (
    AgentNotFoundError as AgentNotFoundError,
    BisectError as BisectError,
    CheckpointNotFoundError as CheckpointNotFoundError,
    ConflictError as ConflictError,
    CorruptedSessionError as CorruptedSessionError,
    CorruptedStoreError as CorruptedStoreError,
    GitStateError as GitStateError,
    InvalidInputError as InvalidInputError,
    LockTimeoutError as LockTimeoutError,
    NotFoundError as NotFoundError,
    OutcomeUnknownError as OutcomeUnknownError,
    PrunedError as PrunedError,
    RemoteError as RemoteError,
    SaveRefusedError as SaveRefusedError,
    SecretsFoundError as SecretsFoundError,
    StorageError as StorageError,
    UnstorableValueError as UnstorableValueError,
    UnsupportedFormatError as UnsupportedFormatError,
)

# The rest is imported on first use, so that `gitstate --help` and the hooks start at once. Type
# checkers and editors read these imports, and Python reads the table below them.
if TYPE_CHECKING:
    from gitstate._util.threads import in_thread as in_thread
    from gitstate.agent import ANY as ANY, Agent as Agent
    from gitstate.core.checkpoint import Checkpoint as Checkpoint, State as State
    from gitstate.core.conversation import StateRepair as StateRepair
    from gitstate.core.effects import Effect as Effect
    from gitstate.core.events import Event as Event
    from gitstate.core.retention import PruneReport as PruneReport
    from gitstate.core.save_hooks import Save as Save
    from gitstate.core.side_log import SideLog as SideLog
    from gitstate.core.copying import CopyReport as CopyReport
    from gitstate.core.summaries import AgentInfo as AgentInfo
    from gitstate.core.verifying import VerifyReport as VerifyReport
    from gitstate.dropin import AgentCheckpoint as AgentCheckpoint
    from gitstate.encoding import Record as Record, register as register
    from gitstate.history.bisect import SKIP as SKIP, BisectResult as BisectResult, Turn as Turn
    from gitstate.history.blame import Origin as Origin, Revision as Revision
    from gitstate.history.changes import Change as Change, Diff as Diff
    from gitstate.history.compare import Comparison as Comparison
    from gitstate.history.compare_calls import ToolCall as ToolCall
    from gitstate.history.divergence import Divergence as Divergence
    from gitstate.history.grep import Hit as Hit
    from gitstate.core.stops import Stop as Stop
    from gitstate.history.log import LogEntry as LogEntry
    from gitstate.history.predicates import (
        bad_if_contains as bad_if_contains,
        bad_if_corrupt as bad_if_corrupt,
        bad_if_larger as bad_if_larger,
        bad_if_lost as bad_if_lost,
        good_if as good_if,
    )
    from gitstate.importing import (
        ImportReport as ImportReport,
        import_run as import_run,
        import_runs as import_runs,
    )
    from gitstate.redaction.reports import PurgeReport as PurgeReport, Secret as Secret
    from gitstate.remotes.reports import PullReport as PullReport, PushReport as PushReport
    from gitstate.repo.fsck import Problem as Problem
    from gitstate.sessions import (
        SessionManager as SessionManager,
        SessionRecovery as SessionRecovery,
        SessionRepair as SessionRepair,
    )
    from gitstate.store import Store as Store
    from gitstate.transcripts import (
        Finding as Finding,
        HistoryRepair as HistoryRepair,
        HistoryReport as HistoryReport,
        RepairChange as RepairChange,
        check_history as check_history,
        repair_history as repair_history,
        validate_session as validate_session,
    )

_MODULES = {
    "_util.threads": "in_thread",
    "agent": "ANY Agent",
    "core.checkpoint": "Checkpoint State",
    "core.conversation": "StateRepair",
    "core.effects": "Effect",
    "core.events": "Event",
    "core.retention": "PruneReport",
    "core.save_hooks": "Save",
    "core.side_log": "SideLog",
    "core.copying": "CopyReport",
    "core.summaries": "AgentInfo",
    "core.verifying": "VerifyReport",
    "dropin": "AgentCheckpoint",
    "encoding": "Record register",
    "history.bisect": "SKIP BisectResult Turn",
    "history.blame": "Origin Revision",
    "history.changes": "Change Diff",
    "history.compare": "Comparison",
    "history.compare_calls": "ToolCall",
    "history.divergence": "Divergence",
    "history.grep": "Hit",
    "core.stops": "Stop",
    "history.log": "LogEntry",
    "history.predicates": "bad_if_contains bad_if_corrupt bad_if_larger bad_if_lost good_if",
    "importing": "ImportReport import_run import_runs",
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
    __all__ = sorted([*_HOMES, *(name for name in dir() if name.endswith("Error"))])

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'gitstate' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"gitstate.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return list(__all__)
