"""Codex's paginated rollouts, in which no byte may move.

Codex's index, and every fork of a thread, hold byte offsets into the file. So an edit keeps each
line at its length, and one that has no room goes into a new session.
"""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gitstate.errors import CorruptedSessionError
from gitstate.transcripts.documents import exact
from gitstate.transcripts.formats import codex
from gitstate.transcripts.model import Entry
from gitstate.transcripts.results import BytesRepair

REASON = "Codex holds byte offsets into a paginated rollout"


class NoRoomError(CorruptedSessionError):
    """The repair is known, but it would move bytes."""

    def __init__(self, repair: BytesRepair) -> None:
        super().__init__(
            f"{REASON}, and this repair would move them. `gitstate repair FILE` and "
            "SessionManager.repair() write it as a new session."
        )
        self.repair = repair


def is_paginated(data: bytes) -> bool:
    return b'"ordinal"' in data and codex.is_paginated(_records(data))


def moves_bytes(old: bytes, new: bytes) -> bool:
    """Whether `old` is paginated, and `new` is shorter or ends one of its lines elsewhere."""
    if not is_paginated(old):
        return False
    return len(new) < len(old) or any(new[at.start()] != 10 for at in re.finditer(b"\n", old))


def unmoved(data: bytes, repair: BytesRepair) -> BytesRepair:
    """The repair of `data`, provided that it may be written over it."""
    if moves_bytes(data, repair.data):
        raise NoRoomError(repair)
    return repair


def in_place(data: bytes, entries: list[Entry]) -> bytes | None:
    """A paginated rollout with each repaired entry on its old line, if they all have room."""
    if not is_paginated(data):
        return None
    lines = list(io.BytesIO(data))
    placed = {max(entry.index, 1): entry for entry in entries}  # A new header has the index 0.
    if len(placed) < len(entries):
        return None
    later = sorted(placed, reverse=True)
    previous: Any = {}
    for number, line in enumerate(lines, 1):
        width = len(line.rstrip(b"\r\n"))
        if entry := placed.get(number):
            later.pop()
            previous, text = entry.value, entry.source or _dump(entry.value)
        else:
            # Codex skips a blank line, but stops at an ordinal that is left out.
            following = placed[later[-1]].value if later else next(_records(line), {})
            filler = codex.filler(previous, following, is_last=not later) if line.strip() else None
            previous, text = filler or previous, _dump(filler) if filler else b""
            if len(text) > width:
                text = b"{}"  # Codex lets a line that it can't read stand for one ordinal.
        if text != line:
            if len(text := text.rstrip()) > width:
                return None
            lines[number - 1] = text.ljust(width) + line[width:]
    return b"".join(lines)


def padded(data: bytes, start: bytes) -> bytes:
    """`start`, at the length of `data` if that is paginated and has only debris after it."""
    rest = data[len(start) :]
    if is_paginated(data) and data.startswith(start) and not any(_records(rest)):
        return start + re.sub(b"[^\n]", b" ", rest)
    return start


def as_session(data: bytes, id: str) -> bytes:
    """The rollout as a thread of its own, with this id and no gap in its ordinals."""
    return b"".join(_dump(record) + b"\n" for record in codex.as_thread(_records(data), id))


def _records(data: bytes) -> Iterator[dict[str, Any]]:
    for line in io.BytesIO(data):
        with suppress(*exact.UNPARSEABLE):
            if (value := exact.decoder.decode(exact.decode(line))) and isinstance(value, dict):
                yield value


def _dump(record: Any) -> bytes:
    return exact.dump(record).encode()
