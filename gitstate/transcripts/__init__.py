"""Read, check and repair conversation histories. Pure functions: no git and no file I/O.

A history is read in stages: bytes to records (`documents`), records to the messages that would be
replayed (`formats`), and messages to faults (`rules`, `pairing`). Each fault carries its own fix,
so a check and a repair can't disagree. What a message says (`messages`) is read only on demand.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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
    from gitstate.transcripts.steps import last_messages, step_name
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
    "last_messages",
    "repair_bytes",
    "repair_history",
    "step_name",
    "summarize_bytes",
    "validate_session",
]

if not TYPE_CHECKING:
    # Imported on first use, because `gitstate log` quotes messages and needs none of these.
    def __getattr__(name):
        if name in __all__:
            for module in ("formats", "results", "steps", "summary", "checking", "repairing"):
                if found := vars(import_module(f"{__name__}.{module}")).get(name):
                    return globals().setdefault(name, found)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
