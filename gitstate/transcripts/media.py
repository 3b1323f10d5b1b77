"""An image's type and size, and a PDF's pages, from a bounded part of its bytes or base64."""

import binascii
import heapq
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import AnyStr, NamedTuple

_URL_SAFE = str.maketrans("-_", "+/")
_OTHER_IMAGES = rb"(?s)BM|II\*\0|MM\0\*|....ftyp|\0\0\x01\0|\xff\x0a|....(JXL|jP ) |\s*<(svg|\?xml)"
_MAX_JPEG_SEGMENTS = 1024
_PDF_WINDOW, _MAX_PDF_WINDOWS = 1 << 15, 128
_MAX_INFLATED = 1 << 18
_MAX_PDF_TOKENS = 50_000
_PDF_TOKENS = rb"<<|>>|/Type\s{0,9}/Pages\b|/Parent\b|/Count\s{1,9}(\d{1,9})\b(?!\s\d+\sR)"


class Image(NamedTuple):
    type: str  # `png`, `jpeg`, `gif`, `webp`, or `other` for one that few providers take
    width: int = 0  # 0 where it can't be read
    height: int = 0


class File:
    """Bytes, or base64 that is decoded only where it is read."""

    def __init__(self, data: str | bytes) -> None:
        if isinstance(data, str) and "\n" in data[:200]:
            data = data.replace("\n", "").replace("\r", "")
        self._data = data
        self.encoded_size = len(data) if isinstance(data, str) else (len(data) + 2) // 3 * 4

    def read(self, at: int, size: int) -> bytes:
        if isinstance(self._data, bytes):
            return self._data[at : at + size]
        chunk = self._data[at // 3 * 4 : (at + size + 2) // 3 * 4]
        if "-" in chunk or "_" in chunk:
            chunk = chunk.translate(_URL_SAFE)
        try:
            return binascii.a2b_base64(chunk + "==")[at % 3 :][:size]
        except ValueError:
            return b""

    def places_of(self, word: bytes) -> Iterator[int]:
        """Where the word is, from the last to the first."""
        if isinstance(self._data, bytes):
            return _backwards(self._data, word)
        # In base64 a word has three spellings, of which the ends depend on its neighbours.
        cores = (word[skip:][: (len(word) - skip) // 3 * 3] for skip in range(3))
        spellings = (binascii.b2a_base64(core, newline=False).decode() for core in cores)
        found = heapq.merge(*(_backwards(self._data, each) for each in spellings), reverse=True)
        return (at // 4 * 3 for at in found)


def _backwards(data: AnyStr, word: AnyStr) -> Iterator[int]:
    at = len(data)
    while (at := data.rfind(word, 0, at)) >= 0:
        yield at


def image_in(file: File) -> Image | None:
    """None if it is not an image."""
    head = file.read(0, 30)
    with suppress(struct.error):
        if head.startswith(b"\x89PNG\r\n\x1a\n"):
            return Image("png", *struct.unpack_from(">II", head, 16))
        if head.startswith(b"\xff\xd8\xff"):
            return Image("jpeg", *_jpeg_size(file))
        if head.startswith((b"GIF87a", b"GIF89a")):
            return Image("gif", *struct.unpack_from("<HH", head, 6))
        if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
            return Image("webp", *_webp_size(head))
    return Image("other") if re.match(_OTHER_IMAGES, head) else None


def _jpeg_size(file: File) -> tuple[int, int]:
    at = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        segment = file.read(at, 9)
        if len(segment) < 9 or segment[0] != 0xFF:
            break
        marker, length, height, width = struct.unpack(">xBHxHH", segment)
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):
            return width, height
        at += 1 if marker == 0xFF else 2 + length
    return 0, 0


def _webp_size(head: bytes) -> tuple[int, int]:
    match head[12:16]:
        case b"VP8 ":
            width, height = struct.unpack_from("<HH", head, 26)
            return width & 0x3FFF, height & 0x3FFF
        case b"VP8L":
            (bits,) = struct.unpack_from("<I", head, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":
            bits = int.from_bytes(head[24:30], "little")
            return (bits & 0xFFFFFF) + 1, (bits >> 24) + 1
    return 0, 0


def is_pdf(file: File) -> bool:
    return b"%PDF-" in file.read(0, 1024)


def page_count(file: File) -> int:
    """The count in the newest root of the page tree, or 0 if that is not found."""
    # A file that is arranged for the web opens with its length and count, true until it is edited.
    if first := re.search(rb"/Linearized[^>]*", file.read(0, 1024)):
        stated = dict(re.findall(rb"/([LN])\s+(\d{1,12})", first[0]))
        if abs(int(stated.get(b"L", 0)) - file.encoded_size // 4 * 3) < 4:
            return int(stated.get(b"N", 0))
    budget = _MAX_PDF_TOKENS
    for window in _pdf_windows(file):
        tokens = (
            list(islice(re.finditer(_PDF_TOKENS, window), budget)) if b"/Pages" in window else []
        )
        budget -= len(tokens)
        if (count := _root_count(tokens)) or not budget:
            return count
    return 0


def _pdf_windows(file: File) -> Iterator[bytes]:
    """The places where the root may be, newest first. It is often in a compressed stream."""
    end = file.encoded_size // 4 * 3
    if b"/ObjStm" not in (tail := file.read(max(0, end - _PDF_WINDOW), _PDF_WINDOW)):
        yield tail
    plain = ((at, False) for at in file.places_of(b"/Pages"))
    packed = ((at, True) for at in file.places_of(b"/ObjStm"))
    places = islice(heapq.merge(plain, packed, reverse=True), _MAX_PDF_WINDOWS)
    for n, (at, is_packed) in enumerate(places):
        # A flat tree has few such places, and a long list of pages in its root.
        size = _MAX_INFLATED if n < 3 else _PDF_WINDOW
        if not is_packed:
            yield file.read(max(0, at - size // 2), size)
        elif start := re.search(rb"stream\r?\n", file.read(at, 512)):
            with suppress(zlib.error):
                data = file.read(at + start.end(), size)
                yield zlib.decompressobj().decompress(data, _MAX_INFLATED)


def _root_count(tokens: list[re.Match[bytes]]) -> int:
    """The count of the last dictionary of pages that has no parent."""
    found = 0
    open_dictionaries: list[dict[bytes, bytes]] = []
    for token in tokens:
        if token[0] == b"<<":
            open_dictionaries.append({})
        elif open_dictionaries and token[0] == b">>":
            if (closed := open_dictionaries.pop()).keys() == {b"/Type", b"/Coun"}:
                found = int(closed[b"/Coun"])
        elif open_dictionaries:
            open_dictionaries[-1][token[0][:5]] = token[1]
    return found
