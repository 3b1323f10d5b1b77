"""What the last snapshot saw in each folder, so that the next reads only what has changed.

It says that files have not changed, and never that an object is stored: see `snapshot`.
"""

import struct
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

from zlib_ng import zlib_ng

_MAGIC = b"gitstate stats 2"
_HEADER = struct.Struct(">16sII")  # magic, CRC of the rest, number of fields


class Seen(NamedTuple):
    """One folder. `names`, `stamps` and `kinds` have an item for each entry, in one order."""

    rules: bytes
    names: bytes
    """Joined by slashes."""
    stamps: bytes
    """8 bytes each: a hash of what `lstat` said, or zeros where that proves nothing."""
    kinds: bytes
    tree: bytes
    """Empty if nothing in the folder was taken."""


StatCache = Mapping[bytes, Seen]


def serialize(cache: StatCache) -> bytes:
    fields = [field for path, seen in cache.items() for field in (path, *seen)]
    body = struct.pack(f">{len(fields)}I", *map(len, fields)) + b"".join(fields)
    return _HEADER.pack(_MAGIC, zlib_ng.crc32(body), len(fields)) + body


def parse(data: bytes) -> StatCache:
    """Empty if the data is damaged."""
    width = 1 + len(Seen._fields)
    try:
        magic, crc, count = _HEADER.unpack_from(data)
        if magic != _MAGIC or crc != zlib_ng.crc32(data[_HEADER.size :]) or count % width:
            return {}
        lengths = struct.unpack_from(f">{count}I", data, _HEADER.size)
    except struct.error:
        return {}
    offsets = accumulate(lengths, initial=_HEADER.size + 4 * count)
    fields = [data[start:end] for start, end in pairwise(offsets)]
    records = map(Seen, *(fields[column::width] for column in range(1, width)))
    return dict(zip(fields[::width], records, strict=True))
