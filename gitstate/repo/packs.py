"""Reading packs, with plain reads of only the bytes that a lookup needs.

dulwich's reader keeps four descriptors for each pack and maps its files, so a truncated file
would kill the process. It is used here only where a whole pack is scanned.
"""

import hashlib
import os
import struct
from collections.abc import Iterator

from zlib_ng import zlib_ng

from gitstate.repo.deltas import apply_delta
from gitstate.repo.disk import Disk, read_at
from gitstate.repo.gitobjects import (
    KIND_NAMES,
    MAX_OBJECT_BYTES,
    GitObject,
    InflateError,
    object_id,
)

FOLDER = "objects/pack"
HEADER_LENGTH = 12
BLOCK_BYTES = 1 << 20
OFFSET_DELTA, ID_DELTA = 6, 7

IndexRow = tuple[bytes, int, int]
"""An object's id, its offset in the pack, and the CRC of its entry."""

_INDEX_MAGIC = b"\xfftOc\0\0\0\2"
_IDS_START = 8 + 256 * 4
_FIRST_READ_BYTES, MAX_CACHED_INDEX_BYTES = 8 << 10, 512 << 10
_LOOKUPS_BEFORE_CACHING = 8
MAX_READ_DEPTH = 5000
MAX_BASE_CACHE_BYTES = 2 << 20
_CORRUPTION_ERRORS = (ValueError, IndexError, OverflowError, struct.error, InflateError)


class Pack:
    """One pack and its index. Methods raise FileNotFoundError once it has been replaced."""

    def __init__(self, disk: Disk, stem: str) -> None:
        self._disk = disk
        self.stem = stem
        self.data_file = f"{FOLDER}/{stem}.pack"
        self.index_file = f"{FOLDER}/{stem}.idx"
        self._index_start = b""
        self._lookups = 0
        self._fanout: tuple[int, ...] = ()
        self._bases: dict[int, GitObject] = {}
        self._cached_bytes = 0

    @property
    def weight(self) -> int:
        return len(self._index_start) + self._cached_bytes + 8192

    def count(self) -> int:
        try:
            return self._load_fanout()[-1]
        except _CORRUPTION_ERRORS:
            return 0

    def size(self) -> int:
        return (self._disk.size(self.data_file) or 0) + (self._disk.size(self.index_file) or 0)

    def read(self, id: bytes) -> GitObject | None:
        """The object, checked against its id; None if it is absent or damaged."""
        try:
            offset = self._offset(id)
            if offset is None:
                return None
            kind, data = self._resolve(offset)
        except _CORRUPTION_ERRORS:
            return None
        return (kind, data) if object_id(kind, data) == id else None

    def rows(self) -> list[IndexRow]:
        """What the index lists, as far as it can be read."""
        index = self._disk.read(self.index_file) or b""
        try:
            (count,) = struct.unpack_from(">I", index, _IDS_START - 4)
            numbers = struct.unpack_from(f">{2 * count}I", index, _IDS_START + 20 * count)
            starts = range(_IDS_START, _IDS_START + 20 * count, 20)
            return [
                (index[start : start + 20], self._full_offset(offset, count), crc)
                for start, offset, crc in zip(starts, numbers[count:], numbers, strict=False)
            ]
        except _CORRUPTION_ERRORS:
            return []

    def ids(self) -> set[bytes]:
        return {row[0] for row in self.rows()}

    def data_is_valid(self) -> bool:
        return _ends_with_its_hash(self._disk, self.data_file)

    def index_is_valid(self) -> bool:
        return _ends_with_its_hash(self._disk, self.index_file)

    def scan(self) -> list[IndexRow]:
        """Computes the index rows from the pack's data. Raises ValueError if it is malformed."""
        from dulwich.object_format import SHA1
        from dulwich.pack import PackData

        try:
            with PackData(self._disk.path(self.data_file), SHA1) as data:
                return [(bytes(id), offset, crc) for id, offset, crc in data.sorted_entries()]
        except OSError:
            raise
        except Exception as error:  # dulwich has no one error for a malformed pack.
            raise ValueError(f"{self.data_file} is not a pack") from error

    def _load_fanout(self) -> tuple[int, ...]:
        if not self._fanout:
            start = self._read_index(0, _FIRST_READ_BYTES)
            if not start.startswith(_INDEX_MAGIC):
                raise ValueError("not a pack index")
            self._index_start = start
            self._fanout = (0, *struct.unpack_from(">256I", start, 8))
        return self._fanout

    def _read_index(self, offset: int, length: int) -> bytes:
        if offset + length <= len(self._index_start):
            return self._index_start[offset : offset + length]
        with self._disk.opened(self.index_file) as descriptor:
            return read_at(descriptor, offset, min(length, 64 << 20))

    def _offset(self, id: bytes) -> int | None:
        fanout = self._load_fanout()
        first, end, count = fanout[id[0]], fanout[id[0] + 1], fanout[-1]
        if end <= first:
            return None
        self._lookups += 1
        if (
            self._lookups == _LOOKUPS_BEFORE_CACHING
            and _IDS_START + 28 * count <= MAX_CACHED_INDEX_BYTES
        ):
            self._index_start = self._read_index(0, _IDS_START + 28 * count)
        ids = self._read_index(_IDS_START + 20 * first, 20 * (end - first))
        start = ids.find(id)
        while start > 0 and start % 20:  # A match that straddles two ids.
            start = ids.find(id, start + 1)
        if start < 0:
            return None
        position = _IDS_START + 24 * count + 4 * (first + start // 20)
        (offset,) = struct.unpack(">I", self._read_index(position, 4))
        return self._full_offset(offset, count)

    def _full_offset(self, offset: int, count: int) -> int:
        """An offset with its top bit set points into the index's table of 64-bit offsets."""
        if offset < 1 << 31:
            return offset
        position = _IDS_START + 28 * count + 8 * (offset - (1 << 31))
        return int.from_bytes(self._read_index(position, 8)) % (1 << 48)

    def _resolve(self, offset: int) -> GitObject:
        """The object at `offset`, with its chain of deltas applied."""
        deltas: list[tuple[int, bytes]] = []
        descriptor = self._disk.open(self.data_file)
        try:
            while (found := self._bases.get(offset)) is None:
                kind, base, data = self._read_entry(descriptor, offset)
                if base is None:
                    found = (kind, data)
                    break
                deltas.append((offset, data))
                offset = base
                if len(deltas) > MAX_READ_DEPTH:
                    raise ValueError("a delta chain that never ends")
        finally:
            os.close(descriptor)
        if deltas:
            self._cache_base(offset, found)
        for offset, delta in reversed(deltas):
            found = (found[0], apply_delta(found[1], delta))
            self._cache_base(offset, found)
        return found

    def _cache_base(self, offset: int, found: GitObject) -> None:
        if self._cached_bytes > MAX_BASE_CACHE_BYTES:
            self._bases, self._cached_bytes = {}, 0
        if offset not in self._bases:
            self._bases[offset] = found
            self._cached_bytes += len(found[1]) + 200

    def _read_entry(self, descriptor: int, offset: int) -> tuple[int, int | None, bytes]:
        """An entry's kind, the offset of its base if it is a delta, and its content."""
        chunk = read_at(descriptor, offset, 12 << 10)
        kind, size, used = chunk[0] >> 4 & 7, chunk[0] & 15, 1
        while chunk[used - 1] & 0x80:
            size |= (chunk[used] & 0x7F) << (7 * used - 3)
            used += 1
        base = None
        if kind == OFFSET_DELTA:
            distance = chunk[used] & 0x7F
            while chunk[used] & 0x80:
                used += 1
                distance = (distance + 1) << 7 | chunk[used] & 0x7F
            base, used = offset - distance, used + 1
        elif kind == ID_DELTA:
            base, used = self._offset(chunk[used : used + 20]) or 0, used + 20
        elif kind not in KIND_NAMES:
            raise ValueError("an unknown kind of entry")
        if size > MAX_OBJECT_BYTES or (base is not None and base < HEADER_LENGTH):
            raise ValueError("an impossible entry")

        stream = zlib_ng.decompressobj()
        data = stream.decompress(chunk[used:], size + 1)
        position = offset + len(chunk)
        while not stream.eof and len(data) <= size:
            more = read_at(descriptor, position, min(size - len(data) + 256, 16 << 20))
            if not more:
                break
            position += len(more)
            data += stream.decompress(more, size + 1 - len(data))
        if not stream.eof or len(data) != size:
            raise ValueError("an entry of the wrong length")
        return kind, base, data


def stems(disk: Disk, suffix: str) -> set[str]:
    """The names, without the suffix, of the pack folder's files that have it."""
    return {
        name.removesuffix(suffix)
        for name in disk.names(FOLDER)
        if name.endswith(suffix) and not name.startswith(".")
    }


def read_in_blocks(disk: Disk, name: str, start: int, end: int) -> Iterator[bytes]:
    with disk.opened(name) as descriptor:
        for offset in range(start, end, BLOCK_BYTES):
            yield read_at(descriptor, offset, min(BLOCK_BYTES, end - offset))


def _ends_with_its_hash(disk: Disk, name: str) -> bool:
    end = (disk.size(name) or 0) - 20
    if end < HEADER_LENGTH:
        return False
    digest = hashlib.sha1(usedforsecurity=False)
    for block in read_in_blocks(disk, name, 0, end):
        digest.update(block)
    return [digest.digest()] == list(read_in_blocks(disk, name, end, end + 20))
