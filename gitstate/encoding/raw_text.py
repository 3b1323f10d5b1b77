"""The two forms in which a text may be stored without appearing in any one file."""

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
    """Which it is, if a folder with an entry of this name holds one long str or bytes."""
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
