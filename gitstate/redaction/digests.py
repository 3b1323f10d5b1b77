"""Finding a purged text without knowing it, from its length and a salted digest.

Hashing every window of the data would take a second for each megabyte. So one byte that can be
worked out for all windows at once, the XOR of a window's bytes, rules out all but 1 in 256 first.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from gitstate.redaction.spellings import earliest_start, unescaped

_BLOCK = 1 << 18  # The search takes many times the size of its data in memory.
_LINE = re.compile(r"purge ([0-9a-f]{32}) ([1-9][0-9]{0,8}) ([0-9a-f]{2}) ([0-9a-f]{32})")


class TextDigest(NamedTuple):
    """It can confirm a guess at the text, and gives away nothing else but the length."""

    salt: bytes
    length: int
    check: bytes
    digest: bytes

    @classmethod
    def of(cls, text: str) -> "TextDigest":
        data, salt = text.encode(errors="surrogatepass"), os.urandom(16)
        return cls(salt, len(data), _checks(salt, data, len(data)), _digest(salt, data))

    @classmethod
    def parse(cls, line: str) -> "TextDigest | None":
        if not (match := _LINE.fullmatch(line)):
            return None
        salt, check, digest = map(bytes.fromhex, match.group(1, 3, 4))
        return cls(salt, int(match[2]), check, digest)

    def __str__(self) -> str:
        """Its line in the record of removals."""
        return f"purge {self.salt.hex()} {self.length} {self.check.hex()} {self.digest.hex()}"

    def find(self, data: bytes, start: int = 0) -> str | None:
        """The text, if the data holds it in any JSON spelling. It does not end before `start`."""
        for spelling in unescaped(data[earliest_start(data, start, self.length) :]):
            for at in range(0, len(spelling), _BLOCK):
                for window in set(self._windows(spelling[at : at + _BLOCK + self.length - 1])):
                    if _digest(self.salt, window) == self.digest:
                        return window.decode(errors="surrogatepass")
        return None

    def _windows(self, data: bytes) -> Iterator[bytes]:
        checks, start = _checks(self.salt, data, self.length), -1
        while (start := checks.find(self.check, start + 1)) >= 0:
            yield data[start : start + self.length]


def _digest(salt: bytes, data: bytes) -> bytes:
    return hashlib.sha256(salt + data).digest()[:16]


def _checks(salt: bytes, data: bytes, length: int) -> bytes:
    """For each window of that length, the XOR of its bytes after a salted substitution."""
    if len(data) < length:
        return b""
    # Each byte of `spans` is the XOR of the `width` bytes that start there. The width doubles.
    spans = int.from_bytes(data.translate(hashlib.shake_128(salt).digest(256)), "little")
    total, covered, width = 0, 0, 1
    while width <= length:
        if length & width:
            total, covered = total ^ spans >> 8 * covered, covered + width
        spans, width = spans ^ spans >> 8 * width, 2 * width
    return total.to_bytes(len(data), "little")[: len(data) - length + 1]
