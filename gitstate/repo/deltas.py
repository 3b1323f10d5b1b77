"""Git deltas from a common prefix and suffix, in linear time.

Two versions of one file nearly always differ in one place, and dulwich's general search can
take seconds on a pair that has shifted.
"""

from collections.abc import Iterator

_LONGEST_COPY = 0xFFFF
_LONGEST_INSERT = 0x7F


def make_delta(base: bytes, target: bytes) -> bytes | None:
    """The instructions that turn `base` into `target`, or None if they would save little."""
    prefix = _common_prefix(base, target)
    suffix = _common_suffix(base, target, min(len(base), len(target)) - prefix)
    if prefix + suffix < max(24, len(target) // 4):
        return None
    parts = [_size(len(base)), _size(len(target)), *_copies(0, prefix)]
    middle = target[prefix : len(target) - suffix]
    for start in range(0, len(middle), _LONGEST_INSERT):
        piece = middle[start : start + _LONGEST_INSERT]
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


def _common_prefix(base: bytes, target: bytes) -> int:
    low, high = 0, min(len(base), len(target))
    while low < high:
        middle = (low + high + 1) // 2
        if base[low:middle] == target[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def _common_suffix(base: bytes, target: bytes, most: int) -> int:
    low, high = 0, most
    while low < high:
        middle = (low + high + 1) // 2
        if base[-middle : -low or None] == target[-middle : -low or None]:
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
    for offset in range(start, end, _LONGEST_COPY):
        length = min(_LONGEST_COPY, end - offset)
        yield b"\xbf" + offset.to_bytes(4, "little") + length.to_bytes(2, "little")
