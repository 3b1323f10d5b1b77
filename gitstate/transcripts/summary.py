"""Tell sessions apart without reading the whole of each."""

from gitstate.transcripts.documents import open_bytes
from gitstate.transcripts.results import SessionSummary

_FIRST_LOOK = 1 << 16


def summarize_bytes(data: bytes) -> SessionSummary:
    """A session's id, working directory and first prompt. The start of the file is enough."""
    size = _FIRST_LOOK
    while True:
        document = open_bytes(data[:size])
        format = document.recognise(None)
        records = [entry.value for entry in document.entries if isinstance(entry.value, dict)]
        summary = format.summarize(records) if format else SessionSummary()
        if summary.first_prompt is not None or size >= len(data):
            return summary
        size *= 8
