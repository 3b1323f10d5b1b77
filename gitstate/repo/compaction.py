"""Moving the journal into packs, and removing what no checkpoint needs. Callers hold the lock."""

from collections.abc import Mapping
from contextlib import suppress

from gitstate.errors import CorruptedStoreError, UnsupportedFormatError
from gitstate.repo import journal, loose, packing, packs, refs
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import COMMIT
from gitstate.repo.journal import Journal
from gitstate.repo.repository import Repository

# These bound the loose files on disk, the work of opening, and the pause that a fold causes.
_MOST_RECORDS = 128
_MOST_BYTES = 2 << 20
_MOST_CARRIED = 256

# Below these a closing process leaves the journal be, or each command would make a tiny pack.
_RECORDS_WORTH_A_PACK = 4
_BYTES_WORTH_A_PACK = 512 << 10

_MOST_RECORDS_BETWEEN_FREQUENT_PRUNES = 16
_MOST_SPARES = 32


def is_due(log: Journal) -> bool:
    carried = max(len(log.former_mains), len(log.refs) - len(log.abandoned))
    return log.records > _MOST_RECORDS or log.end > _MOST_BYTES or carried > _MOST_CARRIED


def is_worthwhile(log: Journal) -> bool:
    return log.records > _RECORDS_WORTH_A_PACK or log.end > _BYTES_WORTH_A_PACK


def compact(repository: Repository) -> None:
    """Makes git's own files durable and complete, and then empties the journal."""
    disk, objects = repository.disk, repository.journal.objects
    # Unsynced saves first, or a power cut could leave the packs and refs ahead of the journal.
    disk.sync_file(journal.FILE)
    packing.pack_new_objects(disk, objects, repository.objects.packs())
    packing.merge_small_packs(disk, repository.objects.packs(rescan=True))
    _empty_journal(repository)
    disk.duplicates += map(loose.name, objects)


def collect(repository: Repository, live: Mapping[bytes, int], *, thorough: bool = False) -> None:
    """Removes every object but the `live` ones, which have all been read and found sound."""
    disk, log = repository.disk, repository.journal
    stale, kept_packs, settled, displaced = set(), [], set[bytes](), set[bytes]()
    present = repository.objects.packs(rescan=True)
    adopt_packs(repository, always=thorough)
    for pack in present:
        ids = pack.ids()
        if thorough or not ids <= live.keys():
            stale.add(pack.stem)
            displaced |= ids
        else:
            kept_packs.append(pack)
            settled |= ids

    # Where prunes follow every few saves, the newest objects will soon go too. Packed with the
    # lasting ones, they would have that pack rewritten each time, so they stay in the journal.
    # Not those that `git gc` has packed, though: they have no loose copy any more.
    carried = {id: log.objects[id] for id in log.objects if id in live and id not in displaced}
    is_small = sum([len(data) for _, data in carried.values()]) < _BYTES_WORTH_A_PACK
    carries_on = is_small and log.records <= _MOST_RECORDS_BETWEEN_FREQUENT_PRUNES and not thorough
    if not carries_on:
        carried = {}
        disk.sync_file(journal.FILE)

    commits = [id for id, kind in live.items() if kind == COMMIT]
    wanted = live.keys() - settled - carried.keys()
    stem = packing.write_pack(disk, wanted, repository.objects.read, commits, thorough=thorough)
    if carries_on:
        _adopt(repository, journal.start(disk, log.refs, log.highest, carried, log.former_mains))
    else:
        _empty_journal(repository)
    packing.remove_derived_files(disk)
    packing.remove_packs(disk, stale - {stem})
    if not carries_on:
        packing.merge_small_packs(disk, kept_packs)
    repository.objects.packs(rescan=True)
    unwanted = (log.objects.keys() | repository.strays) - carried.keys()
    repository.strays = set()
    expects_another, repository.has_pruned = carries_on and repository.has_pruned, True
    if expects_another:
        _retire_loose(disk, unwanted)
    else:
        for id in unwanted:
            disk.remove(loose.name(id))
        remove_leftovers(repository)


def adopt_packs(repository: Repository, *, always: bool = False) -> None:
    """Before relying on the packs, in case stock git or a killed writer has added one."""
    disk, stems = repository.disk, {pack.stem for pack in repository.objects.packs()}
    if not stems <= disk.durable_packs:
        disk.sync_folder(packs.FOLDER)
        disk.durable_packs = stems
    elif not always:
        return
    # When git repacks, it may write what nothing reaches as loose files.
    unjournaled = loose.ids(disk) - repository.journal.objects.keys()
    repository.strays = {id for id in unjournaled if loose.read(disk, id)}


def require_valid_packs(repository: Repository) -> None:
    """Before copies are removed: the one that stays might be the rotten one."""
    for pack in repository.objects.packs(rescan=True):
        if not (pack.data_is_valid() and pack.index_is_valid()):
            raise CorruptedStoreError(
                f"{repository.disk.path(pack.data_file)} or its index is damaged, so nothing was "
                "removed. Run `gitstate verify --fix` first."
            )


def remove_leftovers(repository: Repository) -> None:
    repository.disk.remove_spares()
    for folder in loose.folders(repository.disk):
        repository.disk.remove_folder_if_empty(folder)


def _retire_loose(disk: Disk, ids: set[bytes]) -> None:
    """Keeps a few of the files, erased, for the next save and prune to write into."""
    if disk.duplicates or not disk.spares_are_erased:
        disk.remove_spares()
    for id in ids:
        if len(disk.spares) < _MOST_SPARES:
            disk.retire(loose.name(id), erase=True)
        else:
            disk.remove(loose.name(id))


def _empty_journal(repository: Repository) -> None:
    disk, log = repository.disk, repository.journal
    refs.pack(disk, log.refs)
    kept = {name: id for name, id in log.refs.items() if id and not name.startswith(refs.TAGS)}
    # Damage in old history is for `verify` to report. It must not stop new saves.
    with suppress(CorruptedStoreError, UnsupportedFormatError):
        repository.commit_index(repository.view()).save(disk)
    _adopt(repository, journal.start(disk, kept, log.highest))


def _adopt(repository: Repository, started: Journal) -> None:
    log = repository.refresh(started)
    repository.recovered, repository.written_to = log.generation, log.end
