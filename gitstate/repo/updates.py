"""Writes in the form in which a database keeps them, and how a cache takes them in."""

import math
import os
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import orjson
import zstandard

from gitstate.errors import CorruptedStoreError
from gitstate.repo import compaction, journal, layout, packing, packs, refs, writer
from gitstate.repo.commits import FORMAT_VERSION, newer_format
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import COMMIT
from gitstate.repo.journal import Revision
from gitstate.repo.repository import Repository, Write

_OUTGOING = "gitstate/outgoing"
_STEM = re.compile(r"pack-[0-9a-f]{40}")
_MAX_BYTES = 64 << 20


class PackName(NamedTuple):
    """A pack travels in blocks: those of its index, and then its own."""

    stem: str
    index_blocks: int
    blocks: int


class Update(NamedTuple):
    """One write, or several in a row. Its objects are in `write` if they are few, else in packs."""

    write: Write
    version: int
    packs: Sequence[PackName] = ()

    def serialize(self) -> bytes:
        objects, changes, highest, written = self.write
        fields = {
            "refs": {name: id and id.hex() for name, id in changes.items()},
            "highest": highest,
            "written": written,
            "format": self.version,
            "packs": list(map(list, self.packs)),
        }
        content = journal.with_objects(orjson.dumps(fields) + b"\n", objects)
        return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(content)

    @classmethod
    def parse(cls, record: bytes) -> "Update":
        """Names become paths, and a database may be a stranger's, so each is checked."""
        try:
            if not 0 < zstandard.frame_content_size(record) <= _MAX_BYTES:
                raise ValueError("an impossible size")
            content = zstandard.decompress(record)
            fields = orjson.loads(content[: (end := content.index(b"\n"))])
            if (version := int(fields["format"])) > FORMAT_VERSION:
                raise newer_format(version)
            names = [PackName(stem, int(index), int(all)) for stem, index, all in fields["packs"]]
            changes = {name: journal.from_hex(id) for name, id in fields["refs"].items()}
            if not all(
                [*map(journal.can_hold, changes), *(_STEM.fullmatch(n.stem) for n in names)]
            ):
                raise ValueError("not a name of ours")
            objects = journal.parse_objects(content, end + 1, len(content))
            write = Write(objects, changes, int(fields["highest"]), int(fields["written"]))
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            struct.error,
            zstandard.ZstdError,
        ) as error:
            raise CorruptedStoreError(
                f"A row of the database is damaged ({error}). Restore it from the server's backup."
            ) from None
        return cls(write, version, names)


def merged(updates: Sequence[Update]) -> Update:
    writes = [update.write for update in updates]
    write = Write(
        {id: found for each in writes for id, found in each.objects.items()},
        {name: id for each in writes for name, id in each.changes.items()},
        max(each.highest for each in writes),
        writes[-1].written,
    )
    names = dict.fromkeys(name for update in updates for name in update.packs)
    return Update(write, max(update.version for update in updates), list(names))


def send_pack(
    disk: Disk,
    kinds: Mapping[bytes, int],
    read: packing.Reader,
    send: Callable[[str, int, bytes], None],
) -> PackName:
    """Packs the objects, given newest first. `send` gets the stem, and each numbered block."""
    commits, count, counts = [id for id, kind in kinds.items() if kind == COMMIT], 0, []
    disk.remove_tree(_OUTGOING)
    try:
        stem = packing.write_pack(disk, kinds.keys(), read, commits, folder=_OUTGOING)
        assert stem
        for file in (f"{_OUTGOING}/{stem}.idx", f"{_OUTGOING}/{stem}.pack"):
            for block in packs.read_in_blocks(disk, file, 0, os.path.getsize(disk.path(file))):
                send(stem, count, block)
                count += 1
            counts.append(count)
        return PackName(stem, *counts)
    finally:
        disk.remove_tree(_OUTGOING)


def take_in(
    repository: Repository,
    update: Update,
    revision: Revision,
    blocks: Callable[[PackName], Iterator[bytes]],
    *,
    afresh: bool,
) -> None:
    """Adds the update to the cache, or `afresh` replaces all of it. Hold the folder's lock."""
    disk, write = repository.disk, update.write
    if afresh:
        clear(disk)
        repository.forget()
        for folder in ("objects", "objects/pack", "refs"):
            disk.make_folder(folder)
        disk.create("HEAD", [layout.HEAD])
        disk.create("config", [layout.config(shared=False)])
    for name in update.packs:
        if not disk.exists(f"{packs.FOLDER}/{name.stem}.pack"):
            stream = blocks(name)
            contents = {".idx": islice(stream, name.index_blocks), ".pack": stream}
            packing.receive_pack(disk, name.stem, contents)
    if not afresh:
        repository.objects.packs(rescan=True)
        compaction.raise_journal(repository, update.version)
        delay = 0 if repository.is_read_by_git else math.inf
        writer.apply(repository, write, revision, delay=delay)
        return
    present = {name: id for name, id in write.changes.items() if id}
    if present:
        refs.pack(disk, present)
    tips = {name: id for name, id in present.items() if not name.startswith(refs.TAGS)}
    started = journal.start(
        disk,
        tips,
        write.highest,
        write.objects,
        version=update.version,
        written=write.written,
        revision=revision,
    )
    repository.refresh(started)
    if not write.objects:  # Otherwise the next writer has them to copy to git's own files.
        repository.recovered, repository.written_to = started.generation, started.end


def clear(disk: Disk) -> None:
    """Leaves only the lock, and the notes of restores, which can't be fetched again.

    The journal goes first, so no reader takes the rest for whole.
    """
    own = [f"gitstate/{name}" for name in disk.names("gitstate")]
    for name in (journal.FILE, *own, *disk.names("")):
        if name not in ("gitstate", layout.LOCK) and not name.startswith(layout.RESTORE_NOTES):
            disk.remove_tree(name)


def remove(disk: Disk) -> None:
    """Removes a cached repository. Hold its lock."""
    clear(disk)
    with suppress(OSError):  # Windows keeps a file that is open.
        disk.remove(layout.LOCK)
    for folder in ("gitstate", ""):
        disk.remove_folder_if_empty(folder)
