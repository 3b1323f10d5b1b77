"""The ways in which JSON spells a text. State often holds JSON as text, and JSON within that.

Data holds a text if it has its bytes as they are, or after undoing JSON's escapes any number of
times. Purge, the secret gate and the search by digest all go by this.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

# Each level doubles the backslashes, so real data has few. The limit keeps the cost linear.
_MAX_LEVELS = 8
_ESCAPE = re.compile(
    rb'(\\(?:["\\/bfnrt]|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}))'
)
_HAS_SHORT_ESCAPE = re.compile(rb'["\\/\x08\f\n\r\t]')
# Data that was cut inside an escape starts or ends with the rest of it.
MARGIN = 64

Span = tuple[int, int]


def unescaped(data: bytes) -> Iterator[bytes]:
    """The data, and then the data with one level of JSON's escapes undone at a time."""
    yield data
    for _, plain in _levels(data):
        yield b"".join(plain)


def plainest(data: bytes) -> bytes:
    """The data with every level of escapes undone."""
    *_, last = unescaped(data)
    return last


def holds(data: bytes, text: bytes) -> bool:
    if not _may_be_escaped(data, text):
        return text in data
    return any(text in level for level in unescaped(data))


def spans(data: bytes, text: bytes) -> list[Span]:
    """Where the data spells the text, in order. Those that overlap are joined."""
    if not holds(data, text):
        return []
    found = list(_occurrences(data, text))
    offsets: list[tuple[list[int], list[int]]] = []
    for escaped, plain in _levels(data) if _may_be_escaped(data, text) else ():
        offsets.append((_starts(escaped), _starts(plain)))
        for start, end in _occurrences(b"".join(plain), text):
            for outer, inner in reversed(offsets):
                start, end = _moved(start, inner, outer), _moved(end, inner, outer)
            found.append((start, end))
    joined: list[Span] = []
    for start, end in sorted(found):
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def earliest_start(data: bytes, end: int, length: int) -> int:
    """No spelling of a text of that length starts before this, and reaches as far as `end`."""
    back = length + MARGIN
    while back < end and len(plainest(data[end - back : end])) < length + MARGIN:
        back *= 2
    return max(0, end - back)


def _may_be_escaped(data: bytes, text: bytes) -> bool:
    return b"\\" in data and (b"\\u" in data or bool(_HAS_SHORT_ESCAPE.search(text)))


def _levels(data: bytes) -> Iterator[tuple[list[bytes], list[bytes]]]:
    """For each level, the data cut at its escapes, and the same pieces with the escapes undone."""
    for _ in range(_MAX_LEVELS):
        if b"\\" not in data or len(escaped := _ESCAPE.split(data)) == 1:
            return
        plain = escaped.copy()
        plain[1::2] = map(_character, escaped[1::2])
        yield escaped, plain
        data = b"".join(plain)


@lru_cache(maxsize=4096)
def _character(escape: bytes) -> bytes:
    text: str = json.loads(b'"%s"' % escape)
    return text.encode(errors="surrogatepass")


def _occurrences(data: bytes, text: bytes) -> Iterator[Span]:
    end = 0
    while (start := data.find(text, end)) >= 0:
        end = start + len(text)
        yield start, end


def _starts(pieces: list[bytes]) -> list[int]:
    return list(accumulate(map(len, pieces), initial=0))


def _moved(position: int, inner: list[int], outer: list[int]) -> int:
    piece = bisect_right(inner, position) - 1
    return outer[piece] + position - inner[piece]
