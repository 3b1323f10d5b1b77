"""Git deltas from a common prefix and suffix, in linear time.

Two versions of one file nearly always differ in one place, and dulwich's general search can
take seconds on a pair that has shifted.
"""

from collections.abc import Callable, Iterator

MAX_COPY_LENGTH = 0xFFFF
MAX_INSERT_LENGTH = 0x7F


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
