"""Finds text that a search of each file would miss: split into chunks, or inside base64."""

import binascii
import re
from collections.abc import Iterator
from contextlib import suppress

from gitstate._util.objects import Source, TreeEntry
from gitstate.encoding.layout import SUFFIXES, Kind, links_of

_CHUNKED: dict[str, Kind] = {
    suffix: kind for (kind, _), suffix in SUFFIXES.items() if kind in ("str", "bytes")
}
_BASE64_BYTES = re.compile(rb'"bytes",\s*"value":\s*"([A-Za-z0-9+/=]+)"')


def chunked_kind(name: str) -> Kind | None:
    """Whether an entry of this name is part of a long "str", of long "bytes", or neither."""
    return _CHUNKED.get("." + name.partition(".")[2])


def chunks(source: Source, folder: TreeEntry) -> Iterator[bytes]:
    """The ids of a long value's chunks, in order."""
    for _, entry in links_of(source.read_folder(folder.id)):
        yield from chunks(source, entry) if entry.is_folder else [entry.id]


def binary_values(json: bytes) -> Iterator[bytes]:
    """The bytes values that a JSON file holds as base64."""
    for encoded in _BASE64_BYTES.findall(json) if b'"bytes"' in json else ():
        with suppress(binascii.Error):
            yield binascii.a2b_base64(encoded)
