"""Taking in more new objects than fit in memory. Use only inside `writer.writing`."""

import hashlib
import struct
from collections.abc import Iterable

from zlib_ng import zlib_ng

from gitstate._util.objects import TreeRow
from gitstate.repo import compaction, packing, packs, writer
from gitstate.repo.gitobjects import BLOB, TREE, Batch, GitObject, object_id, serialise_rows
from gitstate.repo.packs import HEADER_LENGTH, IndexRow
from gitstate.repo.repository import Repository

_BLOCK = 1 << 20


class ObjectStream:
    """Keeps a few objects for the journal. Past that, it writes them into a pack as they come."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._disk = repository, repository.disk
        self._met: set[bytes] = set()
        self._held: dict[bytes, GitObject] = {}
        self._held_bytes = 0
        self._rows: list[IndexRow] = []
        self._block = bytearray()
        self._written = 0
        self._stem: str | None = None
        self._relies_on_a_pack = False
        self.count = 0
        """How many objects the repository lacked."""

    @property
    def needs_a_pack(self) -> bool:
        """Whether a pack holds some of the objects, so that the journal will not."""
        return self._relies_on_a_pack or bool(self._rows)

    def add_blob(self, data: bytes) -> bytes:
        return self._add(BLOB, data)

    def add_rows(self, rows: Iterable[TreeRow]) -> bytes:
        return self._add(TREE, serialise_rows(rows))

    def finish(self, batch: Batch) -> None:
        """Every object is then in a durable pack, or in the batch."""
        if self._relies_on_a_pack:
            compaction.sync_new_packs(self._repository)
        batch.objects.update(self._held)
        if not self._rows:
            return
        self._flush()
        disk, name = self._disk, packing.TEMPORARY_PACK
        # The checksum starts with the count, which is known only now.
        disk.overwrite(name, 0, b"PACK" + struct.pack(">II", 2, len(self._rows)))
        digest = hashlib.sha1(usedforsecurity=False)
        for block in packs.read_in_blocks(disk, name, 0, self._written):
            digest.update(block)
        disk.overwrite(name, self._written, digest.digest(), sync=True)
        self._stem = packing.publish_pack(disk, self._rows, digest.digest())
        self._repository.objects.packs(rescan=True)

    def discard(self) -> None:
        """Takes back what was written. No commit may have been tried since."""
        self._disk.remove(packing.TEMPORARY_PACK)
        if self._stem:
            packing.remove_packs(self._disk, [self._stem])
            self._repository.objects.packs(rescan=True)

    def _add(self, kind: int, data: bytes) -> bytes:
        id = object_id(kind, data)
        if id in self._met or id in self._repository.journal.objects:
            return id
        self._met.add(id)
        # A packed copy is verified, so saving again fixes a corrupt one.
        if self._repository.objects.find_packed(id):
            self._relies_on_a_pack = True
            return id
        self.count += 1
        self._held[id] = (kind, data)
        self._held_bytes += len(data)
        if self._held_bytes > writer.MAX_RECORD_BYTES or self.count > writer.MAX_RECORD_OBJECTS:
            self._spill()
        return id

    def _spill(self) -> None:
        from dulwich.object_format import SHA1
        from dulwich.pack import pack_object_header

        if not self._rows:
            self._disk.create(packing.TEMPORARY_PACK, [bytes(HEADER_LENGTH)])
            self._written = HEADER_LENGTH
        for id, (kind, data) in self._held.items():
            offset = self._written + len(self._block)
            crc = self._append(bytes(pack_object_header(kind, None, len(data), SHA1)), 0)
            compressor, view = zlib_ng.compressobj(packing.QUICK_LEVEL), memoryview(data)
            for start in range(0, len(data), _BLOCK):
                crc = self._append(compressor.compress(view[start : start + _BLOCK]), crc)
            self._rows.append((id, offset, self._append(compressor.flush(), crc)))
        self._held.clear()

    def _append(self, data: bytes, crc: int) -> int:
        self._block += data
        if len(self._block) > _BLOCK:
            self._flush()
        return zlib_ng.crc32(data, crc)

    def _flush(self) -> None:
        self._disk.overwrite(packing.TEMPORARY_PACK, self._written, bytes(self._block))
        self._written += len(self._block)
        self._block.clear()
