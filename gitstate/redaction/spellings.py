"""The ways in which JSON spells a text. State often holds JSON as text, and JSON within that."""

import json
import re
from collections.abc import Iterator

# A stored file is JSON itself, and holds up to three more levels.
_MAX_LEVELS = 4
_ESCAPES = re.compile(rb'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def unescaped(data: bytes) -> Iterator[bytes]:
    """The data, and then the data with one level of JSON's escapes undone at a time."""
    yield data
    for _ in range(_MAX_LEVELS):
        data, count = _ESCAPES.subn(_unescape, data)
        if not count:
            return
        yield data


def _unescape(match: re.Match[bytes]) -> bytes:
    text: str = json.loads(b'"%s"' % match[0])
    return text.encode(errors="surrogatepass")
