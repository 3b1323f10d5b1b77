"""Writing, merging and removing packs. A pack is synced before anything relies on it."""

import hashlib
import io
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from zlib_ng import zlib_ng

from gitstate.repo import packs
from gitstate.repo.deltas import Versions
from gitstate.repo.disk import TEMPORARY, Disk
from gitstate.repo.gitobjects import BLOB, COMMIT, TREE, GitObject, tree_rows, uncompressed_zlib
from gitstate.repo.packs import HEADER_LENGTH, OFFSET_DELTA, IndexRow, Pack

Reader = Callable[[bytes], GitObject]

TEMPORARY_PACK = TEMPORARY + "-pack"
_TEMPORARIES = {".idx": TEMPORARY, ".pack": TEMPORARY_PACK}  # In the order of their renames.

QUICK_LEVEL = 2
MAX_UNCOMPRESSED_BYTES = 4 << 20

# Merging keeps lookups quick. Past these sizes it would stall a save, so it is left to `gc`.
MIN_PACKS_TO_MERGE = 6
MAX_MERGE_OBJECTS = 12_000
MAX_MERGE_BYTES = 16 << 20
MAX_TIGHT_BYTES = 256 << 10

# Stock git's caches name objects and packs, and fail `git fsck` once those are gone.
_DERIVED_FILES = (
    "objects/info/commit-graph",
    "objects/info/commit-graphs",
    "objects/info/packs",
    "info/refs",
)


def write_pack(
    disk: Disk,
    ids: Collection[bytes],
    read: Reader,
    commits: Iterable[bytes] = (),
    *,
    thorough: bool = False,
    uncompressed: int = 0,
    folder: str = packs.FOLDER,
) -> str | None:
    """Packs the objects, and returns the pack's stem.

    `commits` come newest first. The newest version of each path is stored in full, so that it
    loads fastest, and each older one as a delta against the version after it. Up to
    `uncompressed` bytes of those newest files are not compressed.
    """
    if not ids:
        return None
    rows: list[IndexRow] = []
    entries = _entries(_by_path(ids, read, commits), read, rows, thorough, uncompressed)
    return _write_entries(disk, len(ids), entries, rows, folder)


def pack_new_objects(disk: Disk, new: Mapping[bytes, GitObject], present: Iterable[Pack]) -> None:
    """Packs objects given in the order that they were written, beside the `present` packs."""
    # Inflating is the largest part of a load, and a small repository has little to save.
    allowance = max(0, MAX_UNCOMPRESSED_BYTES - sum([pack.size() for pack in present]))
    write_pack(disk, new.keys(), new.__getitem__, _commits_in(new), uncompressed=allowance)


def prepare_pack(new: Mapping[bytes, GitObject]) -> Callable[[Disk], object]:
    """Like `pack_new_objects`, all compressed. It works in memory, and returns what writes it."""
    if not new:
        return lambda disk: None
    rows: list[IndexRow] = []
    objects = _by_path(new.keys(), new.__getitem__, _commits_in(new))
    entries = list(_entries(objects, new.__getitem__, rows, False, 0))
    return lambda disk: _write_entries(disk, len(rows), entries, rows, packs.FOLDER)


def publish_pack(
    disk: Disk, rows: Iterable[IndexRow], checksum: bytes, folder: str = packs.FOLDER
) -> str:
    """Gives the synced `TEMPORARY_PACK` an index and its name, and returns its stem."""
    _write_temporaries(disk, {".idx": [_index(rows, checksum)]})
    stem, is_new_folder = f"pack-{checksum.hex()}", not disk.exists(folder)
    _move_into_place(disk, folder, stem)
    if is_new_folder:
        disk.sync_folder(folder.rpartition("/")[0])
    if folder == packs.FOLDER:
        disk.durable_packs.add(stem)
    return stem


def copy_pack(source: Disk, path: str, target: Disk) -> None:
    """Durably copies a pack, given by its path without a suffix. The caller locks `target`."""
    contents = {
        suffix: packs.read_in_blocks(source, path + suffix, 0, source.size(path + suffix) or 0)
        for suffix in _TEMPORARIES
    }
    receive_pack(target, path.rpartition("/")[2], contents)


def receive_pack(disk: Disk, stem: str, contents: Mapping[str, Iterable[bytes]]) -> None:
    """Writes a pack, given the blocks of its `.idx` and of its `.pack`."""
    _write_temporaries(disk, contents)
    _move_into_place(disk, packs.FOLDER, stem)


def merge_small_packs(disk: Disk, present: Sequence[Pack], *, tight: bool = False) -> None:
    """Concatenates small packs. Delta offsets are relative, so nothing is recompressed.

    It waits until there are several. With `tight`, two will do in a small repository.
    """
    if tight and len(present) > 1 and sum([pack.size() for pack in present]) <= MAX_TIGHT_BYTES:
        _merge(disk, present)
        return
    if len(present) < MIN_PACKS_TO_MERGE:
        return
    chosen: list[Pack] = []
    objects = size = 0

    def is_worth_it() -> bool:
        # Near the limit fewer will do, if the largest is not nearly all of the result.
        is_full = 2 * objects > MAX_MERGE_OBJECTS and 3 * chosen[-1].count() <= 2 * objects
        return is_full or len(chosen) >= MIN_PACKS_TO_MERGE - 2

    for pack in sorted(present, key=Pack.count):
        if size + pack.size() > MAX_MERGE_BYTES:
            continue
        outweighs_the_rest = len(chosen) > 1 and pack.count() > objects
        if outweighs_the_rest or objects + pack.count() > MAX_MERGE_OBJECTS:
            if is_worth_it():
                break
            chosen, objects, size = [], 0, 0  # A few tiny packs must not hold up the larger ones.
        chosen.append(pack)
        objects, size = objects + pack.count(), size + pack.size()
    if is_worth_it():
        _merge(disk, chosen)


def remove_packs(disk: Disk, stems: Collection[str]) -> None:
    if not stems:
        return
    remove_derived_files(disk)
    disk.durable_packs.difference_update(stems)
    # The data goes first: a lone index is clearly a leftover, but a lone pack looks like damage.
    for stem in stems:
        disk.remove(f"{packs.FOLDER}/{stem}.pack")
    for name in disk.names(packs.FOLDER):
        if name.rpartition(".")[0] in stems:
            disk.remove(f"{packs.FOLDER}/{name}")
    disk.sync_folder(packs.FOLDER)


def remove_derived_files(disk: Disk) -> None:
    indexes = [name for name in disk.names(packs.FOLDER) if name.startswith("multi-pack-index")]
    for name in (*_DERIVED_FILES, *(f"{packs.FOLDER}/{name}" for name in indexes)):
        if disk.exists(name):
            disk.remove_tree(name)
            disk.sync_folder(name.rpartition("/")[0])


def reindex(disk: Disk, pack: Pack) -> bool:
    """Rebuilds a pack's index. False if the pack itself is corrupt."""
    if not pack.data_is_valid():
        return False
    try:
        rows = pack.scan()
    except ValueError:
        return False
    end = disk.size(pack.data_file) or 0
    (checksum,) = packs.read_in_blocks(disk, pack.data_file, end - 20, end)
    disk.publish(pack.index_file, _index(rows, checksum), sync=True)
    return True


def _commits_in(new: Mapping[bytes, GitObject]) -> list[bytes]:
    return [id for id in reversed(list(new)) if new[id][0] == COMMIT]


def _merge(disk: Disk, candidates: Sequence[Pack]) -> None:
    rows: list[IndexRow] = []
    seen: set[bytes] = set()
    spans: list[tuple[str, int]] = []
    replaced: set[str] = set()
    shift = 0
    for pack in reversed(candidates):
        if not (pack.data_is_valid() and pack.index_is_valid()):
            continue
        listed = pack.rows()
        ids = {row[0] for row in listed}
        if ids <= seen:
            replaced.add(pack.stem)
        elif seen.isdisjoint(ids):  # Git refuses a pack that holds an object twice.
            end = (disk.size(pack.data_file) or 0) - 20
            rows += [(id, offset + shift, crc) for id, offset, crc in listed]
            spans.append((pack.data_file, end))
            replaced.add(pack.stem)
            seen |= ids
            shift += end - HEADER_LENGTH
    if len(replaced) > 1 and rows:
        blocks = (
            block
            for name, end in spans
            for block in packs.read_in_blocks(disk, name, HEADER_LENGTH, end)
        )
        remove_packs(disk, replaced - {_write_entries(disk, len(rows), blocks, rows, packs.FOLDER)})


def _by_path(
    ids: Collection[bytes], read: Reader, commits: Iterable[bytes]
) -> Iterator[tuple[bytes, GitObject, bytes | None]]:
    """Each object once, with the path at which the newest commit holds it."""
    remaining = set(ids)
    for commit in commits:
        if not remaining:
            break
        found = read(commit)
        if commit in remaining:
            remaining.remove(commit)
            yield commit, found, None
        stack = [(bytes.fromhex(found[1][5:45].decode()), b"")]
        while stack:
            id, path = stack.pop()
            if id not in remaining:
                continue
            remaining.remove(id)
            kind, data = found = read(id)
            yield id, found, path
            if kind == TREE:
                stack += [
                    (child, b"%s/%s" % (path, name))
                    for _, name, child in reversed(tree_rows(data))
                    if child in remaining
                ]
    for id in sorted(remaining):
        yield id, read(id), None


def _entries(
    objects: Iterable[tuple[bytes, GitObject, bytes | None]],
    read: Reader,
    rows: list[IndexRow],
    thorough: bool,
    uncompressed: int,
) -> Iterator[bytes]:
    """The pack's entries, in blocks. Fills `rows` as it goes."""
    from dulwich.object_format import SHA1
    from dulwich.pack import pack_object_header

    level, worth_compressing = (6, 96) if thorough else (QUICK_LEVEL, 512)
    versions = Versions(lambda id: read(id)[1])
    offset, block = HEADER_LENGTH, bytearray()
    for id, (kind, data), path in objects:
        stored_kind, distance, content = kind, None, data
        is_newest = not versions.has((kind, path))
        if path is not None and (found := versions.delta((kind, path), id, data, offset)):
            stored_kind, distance, content = OFFSET_DELTA, offset - found[0], found[1]
        entry = pack_object_header(stored_kind, distance, len(content), SHA1)
        stays_raw = kind == BLOB and is_newest and len(content) <= uncompressed
        uncompressed -= len(content) if stays_raw else 0
        if stays_raw or len(content) < worth_compressing:
            entry += uncompressed_zlib(content)
        else:
            entry += zlib_ng.compress(content, level)
        rows.append((id, offset, zlib_ng.crc32(entry)))
        offset += len(entry)
        block += entry
        if len(block) > 1 << 20:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def _write_entries(
    disk: Disk, count: int, entries: Iterable[bytes], rows: list[IndexRow], folder: str
) -> str:
    """Makes a pack of encoded entries, and returns its stem. Reading `entries` may fill `rows`."""
    start = b"PACK" + struct.pack(">II", 2, count)
    digest = hashlib.sha1(start, usedforsecurity=False)

    def data() -> Iterator[bytes]:
        yield start
        for block in entries:
            digest.update(block)
            yield block
        yield digest.digest()

    _write_temporaries(disk, {".pack": data()})
    return publish_pack(disk, rows, digest.digest(), folder)


def _write_temporaries(disk: Disk, contents: Mapping[str, Iterable[bytes]]) -> None:
    try:
        for suffix, blocks in contents.items():
            disk.create(_TEMPORARIES[suffix], blocks, sync=True)
    except OSError:
        disk.remove(TEMPORARY_PACK)  # On a full disk, half a pack would keep it full.
        raise


def _move_into_place(disk: Disk, folder: str, stem: str) -> None:
    for suffix, temporary in _TEMPORARIES.items():
        disk.move(temporary, f"{folder}/{stem}{suffix}")
    disk.sync_folder(folder)


def _index(rows: Iterable[IndexRow], checksum: bytes) -> bytes:
    from dulwich.pack import write_pack_index_v2

    index = io.BytesIO()
    write_pack_index_v2(index, sorted(rows), checksum)
    return index.getvalue()
