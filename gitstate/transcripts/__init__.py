"""Check and repair conversation histories. Pure functions: no git and no file I/O.

A history is read in stages: bytes to records (`documents`), records to the messages that would be
replayed (`formats`), and messages to faults (`rules`, `pairing`). Each fault carries its own fix,
so a check and a repair can't disagree.
"""

from gitstate.transcripts.checking import check_bytes, check_history, validate_session
from gitstate.transcripts.formats import FORMATS
from gitstate.transcripts.repairing import repair_bytes, repair_history
from gitstate.transcripts.results import (
    BytesRepair,
    Finding,
    HistoryRepair,
    HistoryReport,
    RepairChange,
    SessionSummary,
)
from gitstate.transcripts.summary import summarize_bytes

__all__ = [
    "FORMATS",
    "BytesRepair",
    "Finding",
    "HistoryRepair",
    "HistoryReport",
    "RepairChange",
    "SessionSummary",
    "check_bytes",
    "check_history",
    "repair_bytes",
    "repair_history",
    "summarize_bytes",
    "validate_session",
]
