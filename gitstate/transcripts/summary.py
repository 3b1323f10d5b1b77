"""Tell sessions apart without reading the whole of each."""

import re

from gitstate.transcripts.documents import open_bytes
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.messages import MessageInfo
from gitstate.transcripts.model import Role
from gitstate.transcripts.results import SessionSummary
from gitstate.transcripts.values import Fields

_FIRST_READ_SIZE = 1 << 16


def summarize_bytes(data: bytes) -> SessionSummary:
    """A session's id, working directory and first prompt. The start of the file is enough."""
    size = _FIRST_READ_SIZE
    while True:
        document = open_bytes(data[:size])
        format = document.recognise()
        records = [entry.value for entry in document.entries if isinstance(entry.value, dict)]
        summary = SessionSummary()
        if format:
            prompt = _first_prompt(format, records)
            id, cwd = format.session_id_and_cwd(records)
            summary = SessionSummary(format.name, id, format.later_cwd(data) or cwd, prompt)
        if summary.first_prompt is not None or size >= len(data):
            return summary
        size *= 8


def _first_prompt(format: Format, records: list[Fields]) -> str | None:
    """The first text that a person typed, or else their first slash command."""
    command = None
    for record in records:
        message = format.message_in(record)
        info = MessageInfo(message)
        if format.is_generated(record) or (info.role or format.read(message).role) != Role.USER:
            continue
        for prompt in filter(None, map(str.strip, info.texts)):
            # Hosts put their own context in the user's turn, mostly in tags.
            if not prompt.startswith(("<", "# AGENTS.md", "[Request interrupted")):
                return prompt
            if found := re.search(r"<command-name>(/[^<]{1,80})<", prompt):
                command = command or found[1]
    return command
