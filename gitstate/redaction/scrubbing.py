"""Rewriting a text out of stored states, file by file, so that each file is visited once."""

import hashlib
import json
from typing import Any

import orjson

from gitstate._util.objects import Source, TreeEntry
from gitstate.encoding import raw_text
from gitstate.encoding.chunking import chunks_of
from gitstate.encoding.deserializing import parse
from gitstate.encoding.layout import (
    KEY_FILE,
    SUFFIXES,
    VALUE_FOLDER,
    FolderWriter,
    Kind,
    key_suffix,
)
from gitstate.encoding.scalars import SCALAR_DESERIALIZERS, TAG, scalar_serializer, serialize_text
from gitstate.errors import InvalidInputError
from gitstate.repo.gitobjects import Batch

_FILE_OPTIONS = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
_MIN_LENGTH = 6
_MAX_CACHED_BYTES = 128 << 20


class PurgedText:
    """The text to purge, as it is and as JSON spells it, since state holds JSON as text too."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(text.strip()) < _MIN_LENGTH:
            raise InvalidInputError(
                f"The text to purge must have at least {_MIN_LENGTH} characters: a shorter one "
                "would be found in much that is no secret. Give all of it."
            )
        spellings = {text}
        for _ in range(3):
            spellings |= {
                json.dumps(known, ensure_ascii=is_ascii)[1:-1]
                for known in spellings
                for is_ascii in (True, False)
            }
        self._spellings = sorted(spellings, key=lambda known: (-len(known), known))
        self.spellings = [_encoded(known) for known in self._spellings]
        # Each text has its own, so that two purged keys of one dict stay apart.
        self.replacement = f"PURGED-{hashlib.sha256(_encoded(text)).hexdigest()[:4]}"

    def is_in(self, data: bytes) -> bool:
        return any(known in data for known in self.spellings)

    def redact(self, text: str) -> str:
        for known in self._spellings:
            text = text.replace(known, self.replacement)
        return text

    def redact_bytes(self, data: bytes) -> bytes:
        for known in self.spellings:
            data = data.replace(known, self.replacement.encode())
        return data

    def require_gone(self, data: bytes) -> bytes:
        if self.is_in(data):
            raise InvalidInputError(
                "That text is also part of the stored format, so it can't be purged. Nothing was "
                "changed. Give more of the secret."
            )
        return data


class Scrubber:
    """Maps each tree entry to its purged version, and the bytes that this adds."""

    def __init__(self, text: PurgedText, source: Source, batch: Batch) -> None:
        self._text, self._source, self._batch = text, source, batch
        self._done: dict[TreeEntry, tuple[TreeEntry, int]] = {}
        self._chunks: dict[bytes, bytes] = {}
        self._cached_bytes = 0

    def entry(self, old: TreeEntry) -> tuple[TreeEntry, int]:
        if old not in self._done:
            self._done[old] = self._folder(old) if old.is_folder else self._file(old)
        return self._done[old]

    def json(self, old: bytes, options: int = 0) -> bytes:
        # Bytes are stored as base64 or as a list of lines, and text is cut at a lone surrogate.
        if not (self._text.is_in(old) or b'"bytes"' in old or b'"str"' in old):
            return old
        data = parse(old)
        new = orjson.dumps(self._value(data), option=options)
        return self._text.require_gone(old if new == orjson.dumps(data, option=options) else new)

    def _file(self, old: TreeEntry) -> tuple[TreeEntry, int]:
        content = self._source.read_file(old.id)
        new = self.json(content, _FILE_OPTIONS)
        return (old, 0) if new == content else (self._batch.add_file(new), len(new) - len(content))

    def _folder(self, old: TreeEntry) -> tuple[TreeEntry, int]:
        entries = self._source.read_folder(old.id)
        if kind := raw_text.chunked_kind(next(iter(entries), "")):
            return self._chunked(old, kind)
        new, growth = {}, 0
        for name, child in entries.items():
            child, grown = self.entry(child)
            index, _, key = name.partition("-")
            if key != (purged := self._text.redact(key)):
                name = index + (key_suffix(purged) or SUFFIXES["dict", "pair"])
                if not key_suffix(purged):
                    label = orjson.dumps(purged, option=_FILE_OPTIONS)
                    pair = {KEY_FILE: self._batch.add_file(label), VALUE_FOLDER: child}
                    child, grown = self._batch.add_folder(pair), grown + len(label)
            self._text.require_gone(name.encode())
            new[name], growth = child, growth + grown
        return (old, 0) if new == entries else (self._batch.add_folder(new), growth)

    def _chunked(self, old: TreeEntry, kind: Kind) -> tuple[TreeEntry, int]:
        content = b"".join(map(self._chunk, raw_text.chunks(self._source, old)))
        if not self._text.is_in(content):
            return old, 0
        new = self._text.require_gone(self._text.redact_bytes(content))
        folder = FolderWriter(kind, self._batch)
        for chunk in chunks_of(new):
            folder.add(SUFFIXES[kind, "file"], self._batch.add_file(chunk))
        return folder.finish(), len(new) - len(content)

    def _chunk(self, id: bytes) -> bytes:
        if id not in self._chunks:
            if self._cached_bytes > _MAX_CACHED_BYTES:
                self._chunks, self._cached_bytes = {}, 0
            self._chunks[id] = self._source.read_file(id)
            self._cached_bytes += len(self._chunks[id])
        return self._chunks[id]

    def _value(self, data: Any) -> Any:
        if type(data) is str:
            return self._text.redact(data)
        if type(data) is list:
            return [self._value(item) for item in data]
        if type(data) is not dict:
            return self._as_text(data, orjson.dumps(data).decode())
        if TAG not in data:
            purged = {self._text.redact(key): self._value(item) for key, item in data.items()}
            if len(purged) < len(data):
                raise InvalidInputError(
                    "Purging that text would make two keys of one dict equal, and lose a value. "
                    "Nothing was changed. Give more of the secret, or less."
                )
            return purged
        if data[TAG] in SCALAR_DESERIALIZERS:
            return self._scalar(data)
        return {key: item if key == TAG else self._value(item) for key, item in data.items()}

    def _scalar(self, tagged: dict[str, Any]) -> Any:
        tag = tagged[TAG]
        if tag == "str":
            return serialize_text(self._text.redact(SCALAR_DESERIALIZERS[tag](tagged)))
        if tag == "bytes":
            serialize = scalar_serializer(bytes)
            assert serialize is not None
            return serialize(self._text.redact_bytes(SCALAR_DESERIALIZERS[tag](tagged)))
        if tag.endswith("Path"):
            return {**tagged, "value": self._value(tagged["value"])}
        return self._as_text(tagged, str(tagged["value"]))

    def _as_text(self, data: Any, spelled: str) -> Any:
        """A number, a UUID or a date with a piece taken out is no longer one, so it is text."""
        purged = self._text.redact(spelled)
        return data if purged == spelled else purged


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
