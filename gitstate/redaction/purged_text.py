"""The text to purge, and the marker that takes its place."""

import hashlib

from gitstate.encoding.scalars import as_bytes
from gitstate.errors import InvalidInputError
from gitstate.redaction import spellings

_MIN_LENGTH = 6


class PurgedText:
    """Finds and replaces the text in any of its spellings."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(text.strip()) < _MIN_LENGTH:
            raise InvalidInputError(
                f"The text to purge must have at least {_MIN_LENGTH} characters: a shorter one "
                "would be found in much that is no secret. Give all of it."
            )
        self._data = as_bytes(text)
        self.length = len(self._data)
        # Each text has its own, so that two purged keys of one dict stay apart.
        self.replacement = f"PURGED-{hashlib.sha256(self._data).hexdigest()[:4]}"

    def is_in(self, data: bytes) -> bool:
        return spellings.holds(data, self._data)

    def spans(self, data: bytes) -> list[spellings.Span]:
        return spellings.spans(data, self._data)

    def redact(self, text: str) -> str:
        return self.redact_bytes(as_bytes(text)).decode(errors="surrogatepass")

    def redact_bytes(self, data: bytes) -> bytes:
        kept, position = [], 0
        for start, end in self.spans(data):
            kept.append(data[position:start])
            position = end
        return self.replacement.encode().join([*kept, data[position:]])

    def redact_in_place(self, data: bytes) -> bytes:
        """For a field of fixed width: the marker is cut to the characters that it replaces."""
        for start, end in reversed(self.spans(data)):
            room = len(data[start:end].decode(errors="ignore"))
            data = data[:start] + self.replacement[:room].encode() + data[end:]
        return data

    def require_gone(self, data: bytes) -> bytes:
        if self.is_in(data):
            raise InvalidInputError(
                "That text is also part of the stored format, so it can't be purged. Nothing was "
                "changed. Give more of the secret."
            )
        return data
