"""The store's record of what was done to it, other than saving: one JSON object to a line."""

import json
import logging
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

from gitstate.errors import InvalidInputError
from gitstate.repo import names
from gitstate.repo.disk import Disk

FILES = ("events.old.jsonl", "events.jsonl")

_ROTATE_AT_BYTES = 4 << 20
_ORDINARY_WORD = re.compile(r"[A-Za-z0-9_]{1,11}")

_logger = logging.getLogger("gitstate")
_logger.addHandler(logging.NullHandler())  # Without it, Python would print our warnings.


@dataclass(frozen=True)
class Event:
    time: datetime
    kind: str
    agent: str | None
    cause: str
    checkpoint: int | None = None
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)


Edit = Callable[[str, bytes], Mapping[int, bytes]]
"""Takes a log's name and some whole lines of it. Gives the bytes to write over, by offset."""


class EventLog:
    """A folder's events, with the backup hook's log and what revived agents printed."""

    def __init__(self, store: Path) -> None:
        self._store, self._disk = store, Disk(str(store))

    def append(self, line: bytes) -> None:
        older, path = (os.path.join(self._store, name) for name in FILES)
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
        with open(os.open(path, flags, 0o600), "r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            if size:
                file.seek(size - 1)
                line = line if file.read(1) == b"\n" else b"\n" + line
            elif os.stat(self._store).st_mode & 0o2020 == 0o2020:  # It is shared with its group.
                os.chmod(path, 0o660)
            file.write(line + b"\n")
        if size > _ROTATE_AT_BYTES:
            os.replace(path, older)

    def lines(self) -> Iterator[bytes]:
        for name in FILES:
            with suppress(FileNotFoundError), open(self._store / name, "rb") as lines:
                yield from lines

    def edit(self, edit: Edit, holding: Collection[bytes] = ()) -> None:
        """In place and at the same length, so that no concurrent append is lost.

        If `holding` is given, lines with none of those texts may be passed over.
        """
        for file in self._files():
            changes = edit(file, self._disk.read(file) or b"")
            for count, (offset, data) in enumerate(changes.items(), 1):
                self._disk.overwrite(file, offset, data, sync=count == len(changes))

    def remove(self, paths: Collection[object]) -> None:
        for file in self._files():
            if self._disk.path(file) in paths:
                self._disk.remove(file)

    def _files(self) -> list[str]:
        disk = self._disk
        revived = () if os.path.islink(disk.path("logs")) else disk.names("logs")
        files = [*FILES, "push.log", *(f"logs/{name}" for name in revived if name.endswith(".log"))]
        return [
            n for n in files if os.path.isfile(disk.path(n)) and not os.path.islink(disk.path(n))
        ]


def record(
    log: EventLog,
    /,
    kind: str,
    agent: str | None,
    cause: str,
    checkpoint: int | None = None,
    **details: Any,
) -> None:
    """Appends an event. A failed write is only logged: the action itself has already succeeded."""
    _logger.info("%s %r: %s", kind, agent, cause)
    fields = {
        "time": datetime.now(UTC).isoformat(),
        "kind": kind,
        "agent": agent,
        "cause": cause,
        "checkpoint": checkpoint,
        "details": details,
    }
    try:
        log.append(json.dumps(fields, default=str).encode())
    except (TypeError, ValueError) as error:
        raise InvalidInputError(
            f"The event {kind!r} was not recorded: {error}. Give its details as JSON data."
        ) from None
    except OSError as error:
        _logger.warning("The event %r was not recorded: %s", kind, error)


def read(log: EventLog) -> Iterator[Event]:
    """Oldest first. A line that a crash tore is skipped."""
    return filter(None, map(parse, log.lines()))


def parse(line: bytes) -> Event | None:
    try:
        fields = json.loads(line)
        return Event(
            datetime.fromisoformat(fields["time"]).astimezone(UTC),
            str(fields["kind"]),
            fields["agent"],
            str(fields["cause"]),
            fields["checkpoint"],
            dict(fields["details"]),
        )
    except (ValueError, TypeError, KeyError):
        return None


def erase(log: EventLog, agent: str) -> None:
    """Blanks an agent's events and the log lines that name it, and removes what it printed."""
    spellings, printed = _spellings(agent) | {names.escape(agent).encode()}, list[object]()
    own_event = b'"agent": %s, "cause": ' % json.dumps(agent).encode()
    mentions = cache(partial(_mentions, agent))  # Most agents are in no line.

    def blank(file: str, content: bytes) -> dict[int, bytes]:
        changed = {}
        for offset, line in _lines_with(content, spellings).items():
            mention, sure_mention = mentions()
            if own_event in line and (event := parse(line)) and event.kind == "revive":
                printed.append(event.details.get("log"))
            if own_event in line or (file not in FILES and mention.search(line)):
                changed[offset] = b" " * len(line)
            else:
                start, key, rest = line.partition(b'"cause": ')
                if (masked := sure_mention.sub(lambda m: b"*" * len(m[0]), rest)) != rest:
                    changed[offset] = start + key + masked
        return changed

    log.edit(blank, spellings)
    log.remove(printed)


def _lines_with(content: bytes, texts: set[bytes]) -> dict[int, bytes]:
    """By offset. The others are never split or parsed, since a bulk delete comes for each agent."""
    lines = {}
    for text in texts:
        end = 0
        while (found := content.find(text, end)) >= 0:
            start = content.rfind(b"\n", 0, found) + 1
            end = content.find(b"\n", found) + 1 or len(content)
            lines[start] = content[start:end].removesuffix(b"\n")
    return lines


def _spellings(agent: str) -> set[bytes]:
    plain = {agent, repr(agent)[1:-1]}
    texts = plain | {json.dumps(text)[1:-1] for text in plain}
    return {text.encode(errors="backslashreplace") for text in texts}


def _mentions(agent: str) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Patterns for the agent's name or folder: anywhere, and where it can't be an ordinary word."""
    name = b"|".join(map(re.escape, _spellings(agent)))
    folder = rb"(?<=[/\\])%s(?=\.git\b)" % re.escape(names.escape(agent).encode())
    word = rb"(?:(?<![\w@./-])|(?<=\\[nt]))(?:%s)(?![\w@/-]|\.(?!git\b)\w)" % name
    quoted = rb"(?<=')%s(?=')|(?<=\")%s(?=\"[^:])" % (name, name)
    sure = quoted if _ORDINARY_WORD.fullmatch(agent) else word
    return re.compile(folder + b"|" + word), re.compile(folder + b"|" + sure)
