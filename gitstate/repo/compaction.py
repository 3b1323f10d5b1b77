"""Moving the journal's content into packs, and removing objects that nothing needs.

Compaction keeps the journal short: it syncs the objects as a pack and the refs in `packed-refs`,
and only then starts a new journal. Garbage collection packs the objects to keep, and only then
removes the old copies. So a crash leaves duplicates at worst. Callers hold the write lock.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

from gitstate.errors import CorruptedStoreError, UnsupportedFormatError
from gitstate.repo import journal, layout, loose, packing, packs, refs
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import COMMIT
from gitstate.repo.journal import Journal
from gitstate.repo.repository import Repository

# These bound the loose files on disk, the work of opening, and the pause that compaction causes.
MAX_JOURNAL_RECORDS = 128
MAX_JOURNAL_BYTES = 2 << 20
MAX_JOURNAL_REFS = 256

# Below these a closing process does not compact, or each command would make a tiny pack.
MIN_RECORDS_TO_PACK = 4
MIN_BYTES_TO_PACK = 512 << 10

MAX_RECORDS_TO_CARRY = 16


def is_due(log: Journal) -> bool:
    """Whether the journal has grown enough that a write should compact it."""
    carried = max(len(log.former_mains), len(log.refs) - len(log.abandoned))
    return (
        log.records > MAX_JOURNAL_RECORDS
        or log.end > MAX_JOURNAL_BYTES
        or carried > MAX_JOURNAL_REFS
    )


def is_worthwhile(log: Journal) -> bool:
    """Whether the journal holds enough to compact on closing."""
    return log.records > MIN_RECORDS_TO_PACK or log.end > MIN_BYTES_TO_PACK


def is_tight(repository: Repository) -> bool:
    """Whether nothing was written since it was last left with as few files as it can have."""
    log = repository.journal
    return log.records == 1 and not log.objects and not repository.disk.exists(refs.MAIN)


def compact(repository: Repository, prepared: Callable[[Disk], object] | None = None) -> None:
    """Makes git's own files durable and complete, and then empties the journal.

    `prepared` writes the journal's objects as a pack. It comes from the packer, which expects no
    write soon, so the repository is left with as few files as it can have.
    """
    disk, objects, tight = repository.disk, repository.journal.objects, prepared is not None
    on_disk = objects.keys() - (repository.backlog.objects if repository.backlog else ())
    # Sync the journal first, or a power cut could leave the packs and refs ahead of it.
    disk.sync_file(journal.FILE)
    if prepared:
        prepared(disk)
    else:
        packing.pack_new_objects(disk, objects, repository.objects.packs())
    packing.merge_small_packs(disk, repository.objects.packs(rescan=True), tight=tight)
    _empty_journal(repository, tight)
    for id in on_disk:
        disk.remove(loose.name(id))
    if tight:
        loose.remove_empty_folders(disk)


def raise_journal(repository: Repository, version: int) -> None:
    """Starts a journal that says this format, unless it says so already."""
    if repository.journal.version < version:
        repository.journal.version = version
        compact(repository)


def collect(
    repository: Repository,
    live: Mapping[bytes, int],
    ids_by_pack: Mapping[str, set[bytes]] | None = None,
    *,
    thorough: bool = False,
) -> None:
    """Removes every object but the `live` ones, which the caller has verified.

    `ids_by_pack` has the pack indexes that the caller has read already, by stem.
    """
    disk, log = repository.disk, repository.journal
    stale, kept_packs, in_kept_packs, in_stale_packs = set(), [], set[bytes](), set[bytes]()
    present = repository.objects.packs(rescan=True)
    sync_new_packs(repository, always=thorough)
    for pack in present:
        ids = (ids_by_pack or {}).get(pack.stem) or pack.ids()
        if thorough or not ids <= live.keys():
            stale.add(pack.stem)
            in_stale_packs |= ids
        else:
            kept_packs.append(pack)
            in_kept_packs |= ids

    # When prunes come every few saves, the newest objects will soon be dropped too. Packing them
    # would make each prune rewrite that pack, so they are carried into the new journal instead.
    # Objects that `git gc` has packed can't be carried: they have no loose copy any more.
    carried = {id: log.objects[id] for id in log.objects if id in live and id not in in_stale_packs}
    is_small = sum([len(data) for _, data in carried.values()]) < MIN_BYTES_TO_PACK
    carries = is_small and log.records <= MAX_RECORDS_TO_CARRY and not thorough
    if not carries:
        carried = {}
        disk.sync_file(journal.FILE)

    commits = [id for id, kind in live.items() if kind == COMMIT]
    wanted = live.keys() - in_kept_packs - carried.keys()
    stem = packing.write_pack(disk, wanted, repository.objects.read, commits, thorough=thorough)
    if carries:
        started = journal.start(
            disk,
            log.refs,
            log.highest,
            carried,
            log.former_mains,
            version=log.version,
            written=log.written,
            revision=log.revision,
        )
        _switch_journal(repository, started)
    else:
        _empty_journal(repository, tight=thorough)
    packing.remove_derived_files(disk)
    packing.remove_packs(disk, stale - {stem})
    if not carries:
        packing.merge_small_packs(disk, kept_packs)
    repository.objects.packs(rescan=True)
    unwanted = (log.objects.keys() | repository.unreachable) - carried.keys()
    repository.unreachable = set()
    for id in unwanted:
        disk.remove(loose.name(id))
    disk.remove_tree(layout.SPARES)
    if not carries:
        loose.remove_empty_folders(disk)


def sync_new_packs(repository: Repository, *, always: bool = False) -> None:
    """Makes durable any pack that stock git or a killed writer added, before it is relied on."""
    disk, stems = repository.disk, {pack.stem for pack in repository.objects.packs()}
    if not stems <= disk.durable_packs:
        disk.sync_folder(packs.FOLDER)
        disk.durable_packs = stems
    elif not always:
        return
    # When git repacks, it may write unreachable objects as loose files.
    extra = loose.ids(disk) - repository.journal.objects.keys()
    repository.unreachable = {id for id in extra if loose.read(disk, id)}


def require_valid_packs(repository: Repository) -> None:
    """Raises if a pack is corrupt, since a duplicate about to be removed may be the good copy."""
    for pack in repository.objects.packs(rescan=True):
        if not (pack.data_is_valid() and pack.index_is_valid()):
            raise CorruptedStoreError(
                f"{repository.disk.path(pack.data_file)} or its index is damaged, so nothing was "
                "removed. Run `gitstate verify --fix` first."
            )


def _empty_journal(repository: Repository, tight: bool) -> None:
    """Packs the journal's refs, saves the commit index, and starts a journal with only the tips."""
    disk, log = repository.disk, repository.journal
    changes, kept = refs.not_packed(disk, log.refs), dict(log.refs)
    refs.pack(disk, changes, tight=tight)
    for name, id in changes.items():
        if not id or name.startswith(refs.TAGS):
            del kept[name]
    # Damage in old history is for `verify` to report. It must not stop new saves.
    with suppress(CorruptedStoreError, UnsupportedFormatError):
        repository.commit_index(repository.view()).save(disk)
    started = journal.start(
        disk, kept, log.highest, version=log.version, written=log.written, revision=log.revision
    )
    _switch_journal(repository, started)


def _switch_journal(repository: Repository, started: Journal) -> None:
    log = repository.refresh(started)
    repository.recovered, repository.written_to = log.generation, log.end
    repository.backlog = None
