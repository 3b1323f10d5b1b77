"""Git deltas from a common prefix and suffix, in linear time.

Two versions of one file nearly always differ in one place, and dulwich's general search can
take seconds on a pair that has shifted.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

MAX_COPY_LENGTH = 0xFFFF
MAX_INSERT_LENGTH = 0x7F
MAX_DEPTH = 24
MAX_CACHED_BYTES = 32 << 20
LARGE_BYTES = 256 << 10


class _Version(NamedTuple):
    id: bytes
    offset: int
    depth: int


class Versions:
    """Chooses the base of each delta in a pack. It meets a path's versions newest first."""

    def __init__(self, read: Callable[[bytes], bytes]) -> None:
        self._read = read
        self._bases: dict[Hashable, tuple[_Version, _Version]] = {}
        """For each path, the last version met, and the last that was stored whole."""
        self._cache: dict[bytes, bytes] = {}
        self._cached_bytes = 0

    def has(self, path: Hashable) -> bool:
        return path in self._bases

    def delta(
        self, path: Hashable, id: bytes, data: bytes, offset: int
    ) -> tuple[int, bytes] | None:
        """The offset of a base and the delta against it, or None to store this version whole."""
        this, found = _Version(id, offset, 0), None
        last, whole = self._bases.get(path) or (None, this)
        if last and len(data) >= LARGE_BYTES:
            # Each link of a chain costs a reader a copy, and each new chain costs the disk one.
            delta = make_delta(self._content(whole.id), data)
            if delta and (last.depth >= MAX_DEPTH or len(delta) < len(data) // 1000):
                found = whole, delta
        if last and not found and last.depth < MAX_DEPTH:
            delta = make_delta(self._content(last.id), data)
            found = (last, delta) if delta else None
        if last and (last != whole or not found or len(data) < LARGE_BYTES):
            self._cached_bytes -= len(self._cache.pop(last.id, b""))
        self._remember(id, data)
        if not found:
            self._bases[path] = (this, this)
            return None
        self._bases[path] = (_Version(id, offset, found[0].depth + 1), whole)
        return found[0].offset, found[1]

    def _content(self, id: bytes) -> bytes:
        """A folder may be larger than the cache, so a base may have to be read again."""
        data = self._cache.pop(id, None)
        self._cached_bytes -= len(data or b"")
        return self._remember(id, self._read(id) if data is None else data)

    def _remember(self, id: bytes, data: bytes) -> bytes:
        self._cache[id] = data
        self._cached_bytes += len(data)
        while self._cached_bytes > MAX_CACHED_BYTES:
            self._cached_bytes -= len(self._cache.pop(next(iter(self._cache))))
        return data


def make_delta(base: bytes, target: bytes) -> bytes | None:
    """The instructions that turn `base` into `target`, or None if they would save little."""
    limit = min(len(base), len(target))
    prefix = _match_length(limit, lambda a, b: base[a:b] == target[a:b])
    suffix = _match_length(
        limit - prefix, lambda a, b: base[-b : -a or None] == target[-b : -a or None]
    )
    if prefix + suffix < max(24, len(target) // 4):
        return None
    parts = [_size(len(base)), _size(len(target)), *_copies(0, prefix)]
    middle = target[prefix : len(target) - suffix]
    for start in range(0, len(middle), MAX_INSERT_LENGTH):
        piece = middle[start : start + MAX_INSERT_LENGTH]
        parts += (len(piece).to_bytes(1), piece)
    parts += _copies(len(base) - suffix, len(base))
    return b"".join(parts)


def apply_delta(base: bytes, delta: bytes) -> bytes:
    """Raises ValueError if the delta is damaged."""
    from dulwich import pack
    from dulwich.errors import ApplyDeltaError

    try:
        return b"".join(pack.apply_delta(base, delta))
    except ApplyDeltaError as error:
        raise ValueError(str(error)) from error


def _match_length(limit: int, matches: Callable[[int, int], bool]) -> int:
    """Bisects for the length of a common run. `matches` compares one range of it."""
    low, high = 0, limit
    while low < high:
        middle = (low + high + 1) // 2
        if matches(low, middle):
            low = middle
        else:
            high = middle - 1
    return low


def _size(size: int) -> bytes:
    encoded = bytearray()
    while size > 0x7F:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    encoded.append(size)
    return bytes(encoded)


def _copies(start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, MAX_COPY_LENGTH):
        length = min(MAX_COPY_LENGTH, end - offset)
        yield b"\xbf" + offset.to_bytes(4, "little") + length.to_bytes(2, "little")
