"""Read, check and repair conversation histories. Pure functions: no git and no file I/O.

A history is read in stages: bytes to records (`documents`), records to the messages that would be
replayed (`formats`), and messages to faults (`rules`, `pairing`). Each fault carries its own fix,
so a check and a repair can't disagree. What a message says (`messages`) is read only on demand.
"""

from gitstate.transcripts.checking import check_bytes, check_history, validate_session
from gitstate.transcripts.comparing import count_messages_only_in
from gitstate.transcripts.formats import FORMATS
from gitstate.transcripts.messages import MessageInfo
from gitstate.transcripts.repairing import repair_bytes, repair_history
from gitstate.transcripts.results import (
    BytesRepair,
    Finding,
    HistoryRepair,
    HistoryReport,
    RepairChange,
    SessionSummary,
)
from gitstate.transcripts.steps import last_messages, step_name
from gitstate.transcripts.summary import summarize_bytes

__all__ = [
    "FORMATS",
    "BytesRepair",
    "Finding",
    "HistoryRepair",
    "HistoryReport",
    "MessageInfo",
    "RepairChange",
    "SessionSummary",
    "check_bytes",
    "check_history",
    "count_messages_only_in",
    "last_messages",
    "repair_bytes",
    "repair_history",
    "step_name",
    "summarize_bytes",
    "validate_session",
]
