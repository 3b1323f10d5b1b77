"""The write-ahead log: the commit point of every write, and the authority on branch tips.

A write appends one record with its objects and ref changes, so one sync makes it durable. Git's own
files are updated afterwards, unsynced, and can be rebuilt from the records. Each record's CRC
continues from the one before, and reading stops at the first that fails: a write cut short (torn)
counts as absent.

The file is a preamble, a record with every branch's tip, a record for each write since, and zeros.
Writing over zeros leaves the file's size alone, which makes the sync cheaper.
"""

import os
import re
import struct
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

import orjson
from zlib_ng import zlib_ng

from gitstate.repo.commits import FORMAT_VERSION, newer_format
from gitstate.repo.disk import Disk, read_at
from gitstate.repo.gitobjects import KIND_NAMES, GitObject
from gitstate.repo.refs import ABANDONED, EFFECTS, MAIN, Changes

FILE = "gitstate/journal"

_MAGIC = b"gitstate journal"
_PREAMBLE = struct.Struct(">16sI8sI")  # magic, format version, generation, CRC
_RECORD = struct.Struct(">III")  # length of the JSON, length of the objects, CRC
_OBJECT = struct.Struct(">B20sI")  # kind, id, length
_BLOCK = 4096
MIN_PADDING, MAX_PADDING = 32 << 10, 256 << 10

_REF_NAME = re.compile(
    r"refs/(?:heads|heads/abandoned|heads/gitstate|tags|gitstate)/[a-z0-9_%+][a-z0-9_%+.-]*"
)

Moves = Mapping[str, tuple[bytes | None, bytes | None]]
"""The old and the new value of each ref."""

Revision = tuple[int, int]
"""In a cache, the database's last write that it has: its number, and its random token."""
NO_REVISION: Revision = (0, 0)


class Journal:
    """The journal's content in memory, as of the last read or append."""

    def __init__(self, generation: bytes = b"", crc: int = 0, version: int = 1) -> None:
        self.version = version
        """The agent's format, which never falls."""
        self.generation = generation
        """A random id, new with each compaction. Empty if there is no readable journal."""
        self.refs: dict[str, bytes | None] = {}
        self.abandoned: Mapping[str, bytes] = {}
        """The tips of the abandoned branches. Replaced, never changed, so readers may keep it."""
        self.former_mains: set[bytes | None] = set()
        """Each value of `main` since the last compaction. After a crash its file may hold any."""
        self.highest = 0
        self.revision = NO_REVISION
        self.objects: dict[bytes, GitObject] = {}
        self.records = 0
        self.end = _PREAMBLE.size
        self.end_without_main = 0
        """The end offset of the last record that did not move `main`, or the ledger alone."""
        self.end_of_effects = 0
        """The end offset of the last record that moved the ledger alone."""
        self.is_torn = False
        """Whether bytes follow the last record: a write under way or cut short, or damage."""
        self.modified = 0
        """The file's mtime when records were last read from it, in microseconds."""
        self._written = 0
        self._capacity = 0
        self._crc = crc
        self._last_start = 0
        self._last_header = b""

    @property
    def written(self) -> int:
        """When the last write that was not upkeep was made, in microseconds since 1970.

        Earlier releases did not record it. The file's mtime then stands in, which is no earlier.
        """
        return self._written or self.modified

    @property
    def last_record(self) -> tuple[int, bytes]:
        """Its offset and its header, which identifies the whole content up to `end`."""
        return self._last_start, self._last_header

    def refreshed(self, disk: Disk) -> "Journal":
        """This journal with any new records added, or the one that has replaced it."""
        try:
            descriptor = disk.open(FILE)
        except (FileNotFoundError, NotADirectoryError):
            return Journal()
        try:
            # Each CRC covers the generation and all earlier records, so one header identifies all.
            is_same = (
                self.generation
                and read_at(descriptor, self._last_start, _RECORD.size) == self._last_header
                and (size := os.lseek(descriptor, 0, os.SEEK_END)) >= self.end
            )
            if is_same and not (self.is_torn or any(read_at(descriptor, self.end, _RECORD.size))):
                # No `stat`: Linux would then change the mtime, and the next sync writes that too.
                self._capacity = size
                return self
            status = os.fstat(descriptor)
            if is_same:
                found, self._capacity = self, status.st_size
                self._read_records(read_at(descriptor, self.end, max(0, status.st_size - self.end)))
            else:
                found = _parse(read_at(descriptor, 0, status.st_size) if status.st_size else b"")
            found.modified = status.st_mtime_ns // 1000
            return found
        finally:
            os.close(descriptor)

    def append(
        self,
        disk: Disk,
        objects: Mapping[bytes, GitObject],
        moves: Moves,
        highest: int,
        *,
        sync: bool,
        written: int,
        revision: Revision = NO_REVISION,
    ) -> None:
        """Writes one record. With `sync`, the write is durable once this returns."""
        rows = {name: (_to_hex(old), _to_hex(new)) for name, (old, new) in moves.items()}
        record = _record(self._crc, objects, rows, highest, written, revision)
        needed = self.end + len(record)
        padding = 0
        if needed > self._capacity:
            padding = min(max(needed, MIN_PADDING), MAX_PADDING)
            padding += -(needed + padding) % _BLOCK
        try:
            disk.overwrite(FILE, self.end, record + bytes(padding), sync=sync)
        except OSError:
            # After a failed sync the record may be only in the page cache, so take it back.
            with suppress(OSError):
                disk.truncate(FILE, self.end)
            raise
        self._capacity = max(self._capacity, needed + padding)
        self._written, self.revision = written, revision
        self._add(record[: _RECORD.size], objects, moves, highest)

    def _read_records(self, data: bytes) -> None:
        view, position = memoryview(data), 0
        while position + _RECORD.size <= len(data):
            head_length, body_length, crc = _RECORD.unpack_from(data, position)
            head = position + _RECORD.size
            body, end = head + head_length, head + head_length + body_length
            fits = head_length and end <= len(data)
            if not fits or zlib_ng.crc32(view[head:end], self._crc) != crc:
                break
            try:
                fields = orjson.loads(view[head:body])
                moves = _parse_moves(fields["refs"])
                former = [from_hex(id) for id in fields.get("former", ())]
                objects = parse_objects(data, body, end)
                number, token = map(int, fields.get("revision", NO_REVISION))
                highest = int(fields["highest"])
                self._written = int(fields.get("written", 0))
            except (ValueError, TypeError, LookupError, AttributeError, struct.error):
                break
            self.revision = number, token
            self.former_mains.update(former)
            self._add(data[position:head], objects, moves, highest)
            position = end
        self.is_torn = data[position:] != bytes(len(data) - position)

    def _add(
        self, header: bytes, objects: Mapping[bytes, GitObject], moves: Moves, highest: int
    ) -> None:
        self.objects.update(objects)
        for name, (_, new) in moves.items():
            self.refs[name] = new
        if moved := {name: new for name, (_, new) in moves.items() if name.startswith(ABANDONED)}:
            abandoned = {**self.abandoned}
            for name, new in moved.items():
                if new:
                    abandoned[name] = new
                else:
                    abandoned.pop(name, None)
            self.abandoned = abandoned
        if MAIN in moves:
            self.former_mains.update(moves[MAIN])
        self.highest = max(self.highest, highest)
        self.records += 1
        head_length, body_length, self._crc = _RECORD.unpack(header)
        self._last_start, self._last_header = self.end, header
        self.end += _RECORD.size + head_length + body_length
        old_main, new_main = moves.get(MAIN, (None, None))
        if len(moves) == 1 and EFFECTS in moves:
            self.end_of_effects = self.end
        elif old_main == new_main:
            self.end_without_main = self.end


def start(
    disk: Disk,
    refs: Changes,
    highest: int,
    objects: Mapping[bytes, GitObject] | None = None,
    former_mains: Collection[bytes | None] = (),
    *,
    version: int,
    written: int = 0,
    revision: Revision = NO_REVISION,
) -> Journal:
    """Durably replaces the journal with a new one. Upkeep passes on the old one's `written`."""
    generation, written = os.urandom(8), written or now()
    crc = zlib_ng.crc32(_PREAMBLE.pack(_MAGIC, version, generation, 0)[:-4])
    # Every restore comes here, with perhaps thousands of branches, so it does little for each.
    rows = {name: (id.hex() if id else None,) * 2 for name, id in refs.items()}
    record = _record(crc, objects or {}, rows, highest, written, revision, former_mains)
    disk.publish(FILE, _PREAMBLE.pack(_MAGIC, version, generation, crc) + record, sync=True)
    started = Journal(generation, crc, version)
    started.former_mains.update(former_mains)
    started.refs, started._written, started.revision = dict(refs), written, revision
    started.abandoned = {name: id for name, id in refs.items() if id and ABANDONED in name}
    moves = {MAIN: (refs[MAIN], refs[MAIN])} if MAIN in refs else {}
    started._add(record[: _RECORD.size], objects or {}, moves, highest)
    return started


def can_hold(ref: str) -> bool:
    """Whether a record may name this ref. Names become paths, and a journal may be untrusted."""
    return _REF_NAME.fullmatch(ref) is not None


def _parse(data: bytes) -> Journal:
    unreadable = Journal()
    if len(data) >= _PREAMBLE.size:
        magic, version, generation, crc = _PREAMBLE.unpack_from(data)
        if magic == _MAGIC and zlib_ng.crc32(data[: _PREAMBLE.size - 4]) == crc:
            if version > FORMAT_VERSION:
                raise newer_format(version)
            journal = Journal(generation, crc, version)
            journal._capacity = len(data)
            journal._read_records(data[_PREAMBLE.size :])
            if journal.records:
                return journal
            unreadable.version = version
    unreadable.is_torn = True
    return unreadable


def _record(
    previous_crc: int,
    objects: Mapping[bytes, GitObject],
    rows: Mapping[str, tuple[str | None, ...]],
    highest: int,
    written: int,
    revision: Revision,
    former_mains: Collection[bytes | None] = (),
) -> bytes:
    fields: dict[str, object] = {"refs": rows, "highest": highest, "written": written}
    if former_mains:
        fields["former"] = [_to_hex(id) for id in former_mains]
    if revision != NO_REVISION:
        fields["revision"] = revision
    head = orjson.dumps(fields)
    content = with_objects(head, objects)
    crc = zlib_ng.crc32(content, previous_crc)
    return _RECORD.pack(len(head), len(content) - len(head), crc) + content


def with_objects(head: bytes, objects: Mapping[bytes, GitObject]) -> bytes:
    parts = [head]
    for id, (kind, data) in objects.items():
        parts += (_OBJECT.pack(kind, id, len(data)), data)
    return b"".join(parts)


def _parse_moves(refs: Mapping[str, list[str | None]]) -> Moves:
    if not all(map(can_hold, refs)):
        raise ValueError("not a ref of ours")
    return {name: (from_hex(old), from_hex(new)) for name, (old, new) in refs.items()}


def parse_objects(data: bytes, position: int, end: int) -> dict[bytes, GitObject]:
    objects = {}
    while position < end:
        kind, id, length = _OBJECT.unpack_from(data, position)
        position += _OBJECT.size + length
        if kind not in KIND_NAMES or position > end:
            raise ValueError("not an object")
        objects[id] = (kind, data[position - length : position])
    return objects


def now() -> int:
    """In microseconds since 1970."""
    return time.time_ns() // 1000


def _to_hex(id: bytes | None) -> str | None:
    return id.hex() if id else None


def from_hex(digits: str | None) -> bytes | None:
    if digits is not None and len(digits) != 40:
        raise ValueError("not an id")
    return bytes.fromhex(digits) if digits else None
