"""Content-defined chunking of large values. These numbers are part of the stored format."""

from zlib import crc32

LARGE = 32 * 1024
MIN_PIECE = 4 * 1024
MAX_PIECE = 32 * 1024
# The mean distance from `MIN_PIECE` to a cut. A prime, so that every bit of a checksum counts.
SPACING = 12_289
MIN_FOLDER, MAX_FOLDER, FOLDER_SPACING = 32, 192, 32

# For data without newlines, each byte is hashed to 0-3, and the cut goes at the longest match for
# a prefix of `_ANCHOR`. Repetitive text may never match all of it.
_BYTE_CLASSES = bytes(crc32(bytes([byte])) % SPACING % 4 for byte in range(256))
_ANCHOR = bytes([0, 1, 2, 3, 1, 0, 2])


def ends_segment(total: int, json_size: int, content: bytes) -> bool:
    """Whether to cut after an item that brought its segment to `total`."""
    return total >= MIN_PIECE and (total >= MAX_PIECE or crc32(content) % SPACING < json_size)


def ends_folder(count: int, last_id: bytes) -> bool:
    return count >= MIN_FOLDER and (count >= MAX_FOLDER or last_id[0] % FOLDER_SPACING == 0)


def chunks_of(data: bytes) -> list[bytes]:
    """Cuts text or bytes. Adding to `data` changes no chunk but the last."""
    chunks, start = [], 0
    while start < len(data):
        window = data[start : start + MAX_PIECE + 1]
        chunks.append(window[: _chunk_length(window)])
        start += len(chunks[-1])
    return chunks


def _chunk_length(window: bytes) -> int:
    start = window.rfind(b"\n", 0, MIN_PIECE - 1) + 1
    while end := window.find(b"\n", start, MAX_PIECE) + 1:
        if crc32(window[start:end]) % SPACING < end - start:
            return end
        start = end
    if len(window) <= MAX_PIECE:
        return len(window)
    if start >= MIN_PIECE:
        return start
    classes, end, start = window.translate(_BYTE_CLASSES), MAX_PIECE, MIN_PIECE
    for length in range(1, len(_ANCHOR) + 1):
        start = classes.find(_ANCHOR[:length], start, MAX_PIECE)
        if start < 0:
            break
        end = start
    # Back to the first byte of a UTF-8 character, so that each chunk is readable alone.
    return next((cut for cut in range(end, end - 4, -1) if window[cut] & 0xC0 != 0x80), end)
