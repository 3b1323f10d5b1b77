"""Reading stored folders: listing one, finding a file in it, and comparing two."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gitstate._util.objects import FileSource, TreeRow

PLAIN, EXECUTABLE, LINK, FOLDER = b"100644", b"100755", b"120000", b"40000"


class File(NamedTuple):
    mode: bytes
    id: bytes
    """Its blob: the file's bytes, or a link's target."""


class FileChange(NamedTuple):
    """None stands for no file at that path."""

    path: str
    old: File | None
    new: File | None


def to_text(path: bytes) -> str:
    """Bytes that are not UTF-8 become lone surrogates, as in `os.listdir`."""
    return path.decode(errors="surrogateescape")


def to_bytes(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def by_name(source: FileSource, tree: bytes | None) -> dict[bytes, File]:
    """One folder's entries, with its folders among them."""
    return {name: File(mode, id) for mode, name, id in source.read_rows(tree)} if tree else {}


def find(source: FileSource, tree: bytes | None, path: str) -> File | None:
    """The file or the folder at a path."""
    found = File(FOLDER, tree) if tree else None
    for name in to_bytes(path).split(b"/"):
        found = by_name(source, found.id).get(name) if found and found.mode == FOLDER else None
    return found


def changes(
    source: FileSource,
    old: bytes | None,
    new: bytes | None,
    check: Callable[[bytes, list[TreeRow]], None] | None = None,
) -> Iterator[FileChange]:
    """Each file that differs, in git's order. Equal folders are not read.

    `check` is given the path and the rows of each folder of `new` before they are used.
    """
    # In git's order a folder's name ends in a slash, which also keeps it apart from a file's.
    waiting = [(b"", File(FOLDER, old) if old else None, File(FOLDER, new) if new else None)]
    while waiting:
        path, before, after = waiting.pop()
        if before == after:
            continue
        if (before or after or File(b"", b"")).mode != FOLDER:
            yield FileChange(to_text(path), before, after)
            continue
        rows = [source.read_rows(side.id) if side else [] for side in (before, after)]
        if check:
            check(path, rows[1])
        was, now = (
            {name + b"/" * (mode == FOLDER): File(mode, id) for mode, name, id in side}
            for side in rows
        )
        names = sorted({name for name, _ in was.items() ^ now.items()}, reverse=True)
        waiting += [(path + name, was.get(name), now.get(name)) for name in names]
