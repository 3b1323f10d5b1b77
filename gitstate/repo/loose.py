"""Loose objects: one file each. They are stock git's copy of what the journal holds."""

import re

from zlib_ng import zlib_ng

from gitstate.repo import gitobjects
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import KIND_NAMES, GitObject, InflateError, header, object_id

_KINDS = {name: kind for kind, name in KIND_NAMES.items()}
_FOLDER = re.compile(r"[0-9a-f]{2}")
_FILE = re.compile(r"[0-9a-f]{38}")


def name(id: bytes) -> str:
    digits = id.hex()
    return f"objects/{digits[:2]}/{digits[2:]}"


def write(disk: Disk, id: bytes, kind: int, data: bytes) -> None:
    # Neither compressed nor synced: the file lives until compaction, and the journal restores it.
    content = gitobjects.uncompressed_zlib(header(kind, data) + data)
    if disk.shared:
        disk.publish(name(id), content)  # A new file is closed to the group for a moment.
    else:
        disk.create(name(id), [content])


def read(disk: Disk, id: bytes) -> GitObject | None:
    """The object, or None if its file is missing or damaged."""
    stream = zlib_ng.decompressobj()
    try:
        content = stream.decompress(disk.read(name(id)) or b"", gitobjects.MAX_OBJECT_BYTES)
    except InflateError:
        return None
    start, _, data = content.partition(b"\0")
    kind = _KINDS.get(start.partition(b" ")[0])
    if kind is None or not stream.eof or stream.unused_data or start + b"\0" != header(kind, data):
        return None
    return (kind, data) if object_id(kind, data) == id else None


def folders(disk: Disk) -> list[str]:
    return [f"objects/{folder}" for folder in disk.names("objects") if _FOLDER.fullmatch(folder)]


def remove_empty_folders(disk: Disk) -> None:
    for folder in folders(disk):
        disk.remove_folder_if_empty(folder)


def ids(disk: Disk) -> set[bytes]:
    return {
        bytes.fromhex(folder[-2:] + file)
        for folder in folders(disk)
        for file in disk.names(folder)
        if _FILE.fullmatch(file)
    }
