"""The writes of finished tasks, from when they are reported until a commit takes them.

Were each a commit, half of a thread's log would be steps that change nothing. They wait in an
append-only file, one checksummed line each, so a torn line is one that was never acknowledged.
"""

import zlib
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

from langgraph.checkpoint.base import writes_sort_key

from gitstate import encoding
from gitstate.integrations.langgraph.internals import SideFile, loads_records

Key: TypeAlias = tuple[str, str]
"""A checkpoint's namespace and id."""

_MOST_DEAD_BYTES = 1 << 17


class Write(NamedTuple):
    ns: str
    checkpoint: str
    task: str
    path: str
    place: int
    """Its place among the task's writes; negative for an error, an interrupt or a resume."""
    channel: str
    value: Any

    @property
    def key(self) -> Key:
        return self.ns, self.checkpoint


def settled(writes: Iterable[Write]) -> list[Write]:
    """One checkpoint's writes, given oldest first, as LangGraph reads them."""
    kept: dict[tuple[str, int], Write] = {}
    for write in writes:
        if write.place < 0 or (write.task, write.place) not in kept:
            kept[write.task, write.place] = write
    return sorted(kept.values(), key=lambda w: writes_sort_key(w.path, w.task, w.place))


class _Line(NamedTuple):
    after: int
    """The thread's newest checkpoint when this was written. A restore to before it undoes it."""
    writes: list[Write]
    text: bytes


class Pending:
    """Changes need the file's lock, and a `refresh` under it."""

    def __init__(self, file: SideFile) -> None:
        self._file = file
        self._data = b""
        self._lines: dict[Key, list[_Line]] = {}

    def refresh(self) -> None:
        data = self._file.read()
        is_continued = self._data.endswith(b"\n") and data.startswith(self._data)
        if not is_continued:
            self._data, self._lines = b"", {}
        for text in data[len(self._data) :].split(b"\n"):
            checksum, _, body = text.partition(b" ")
            if body and checksum == _checksum(body):
                self._apply(loads_records(body), text + b"\n")
        self._data = data

    def checkpoints(self) -> list[Key]:
        return list(self._lines)

    def of(self, key: Key, head: int) -> list[Write]:
        lines = self._lines.get(key, ())
        return [write for line in lines if line.after <= head for write in line.writes]

    def add(self, writes: list[Write], head: int) -> None:
        text = _text({"after": head, "writes": [write._asdict() for write in writes]})
        self._append(text)
        self._lines.setdefault(writes[0].key, []).append(_Line(head, writes, text))

    def remove(self, keys: Collection[Key]) -> None:
        taken = [list(key) for key in keys if self._lines.pop(key, None)]
        if not taken:
            return
        alive = sum(len(line.text) for lines in self._lines.values() for line in lines)
        if not alive or len(self._data) > 2 * alive + _MOST_DEAD_BYTES:
            self._rewrite()
        else:
            self._append(_text({"taken": taken}), sync=False)

    def drop_undone(self, head: int) -> None:
        """Before a commit, whose higher number would bring back what a restore has undone."""
        if any(line.after > head for lines in self._lines.values() for line in lines):
            self._lines = {
                key: kept
                for key, lines in self._lines.items()
                if (kept := [line for line in lines if line.after <= head])
            }
            self._rewrite()

    def _apply(self, record: dict[str, Any], text: bytes) -> None:
        for ns, checkpoint in record.get("taken", ()):
            self._lines.pop((ns, checkpoint), None)
        if writes := [Write(**fields) for fields in record.get("writes", ())]:
            self._lines.setdefault(writes[0].key, []).append(_Line(record["after"], writes, text))

    def _append(self, text: bytes, *, sync: bool = True) -> None:
        data, self._data = self._data, b""  # After a failure, the next refresh starts over.
        if data and not data.endswith(b"\n"):
            text = b"\n" + text
        self._file.write(len(data), text, sync=sync)
        self._data = data + text

    def _rewrite(self) -> None:
        size, self._data = len(self._data), b""
        data = b"".join(line.text for lines in self._lines.values() for line in lines)
        if data:
            self._file.replace(data)
        else:
            self._file.clear(size)
        self._data = data


def _text(record: dict[str, Any]) -> bytes:
    body = encoding.dumps(record, root="writes")
    return b"%s %s\n" % (_checksum(body), body)


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)
