"""Bytes that a replacement would break, since they hold lengths, offsets or checksums.

The answer depends on the stored data alone, so that every copy purges alike.
"""

import re
from typing import Any

import orjson

_SIGNATURES = re.compile(
    rb"\x80[\x02-\x05]"  # Pickle.
    rb"|PK\x03\x04|\x1f\x8b|\x28\xb5\x2f\xfd|.{257}ustar[\0 ]"  # Zip, gzip, zstd, tar.
    rb"|SQLite format 3\0|\x93NUMPY|PAR1\x15|ARROW1\0|\x89HDF"
    rb"|%PDF-\d|\x89PNG|\xff\xd8\xff|RIFF....(?:WAVE|WEBP|AVI )|....ftyp"
    rb"|\x7fELF|\0asm",
    re.DOTALL,
)
_DECLARING_NAMES = (":serialized", ":extension")


def has_signature(start: bytes) -> bool:
    """Whether bytes that start like this are in a well-known binary format."""
    return bool(_SIGNATURES.match(start))


def is_declared(tag: dict[str, Any]) -> bool:
    """Whether a stored instance says, by its name, that a serializer wrote the bytes in it."""
    name = tag.get("class")
    return type(name) is str and name.endswith(_DECLARING_NAMES)


def is_json(data: bytes) -> bool:
    """What a serializer wrote is safe to rewrite only if it is JSON."""
    try:
        orjson.loads(data)
    except orjson.JSONDecodeError:
        return False
    return True
