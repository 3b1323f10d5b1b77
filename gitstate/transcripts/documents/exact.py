"""JSON read and written without loss. orjson rounds big integers and refuses NaN."""

import json
import re
from dataclasses import dataclass
from typing import Any

_MARK = "\0gitstate-number:"
_MARKED = re.compile(r'"\\u0000gitstate-number:([-+.\deE]+)"')
_SURROGATE = re.compile("[\ud800-\udfff]")

UNPARSEABLE = (ValueError, RecursionError)


@dataclass(frozen=True)
class _Number:
    """A number that Python would not write back as it was."""

    digits: str


def _float(digits: str) -> float | _Number:
    return float(digits) if repr(float(digits)) == digits else _Number(digits)


def _int(digits: str) -> int | _Number:
    return int(digits) if len(digits) < 600 and digits != "-0" else _Number(digits)


decoder = json.JSONDecoder(parse_float=_float, parse_int=_int)


def decode(data: bytes) -> str:
    """Bytes that are not UTF-8 become lone surrogates, which the rules then report."""
    return data.decode("utf-8", "surrogateescape")


def encode(source: str) -> bytes:
    return source.encode("utf-8", "surrogateescape")


def dump(value: Any, indent: str | None = None, spaced: bool = False, ascii: bool = False) -> str:
    source = json.dumps(
        value,
        ensure_ascii=ascii,
        indent=indent,
        separators=(", " if spaced and indent is None else ",", ": " if spaced else ":"),
        default=lambda number: _MARK + number.digits,
    )
    return _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):04x}", _MARKED.sub(r"\1", source))


def is_spaced(data: bytes) -> bool:
    """Whether the writer put a space after its colons."""
    colon = data.find(b'":')
    return data[colon + 2 : colon + 3] == b" "
