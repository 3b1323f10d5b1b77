"""The one way to change a repository: take the lock, recover, commit to the journal.

`writing` takes the lock and finishes whatever the last writer left. `commit` appends one journal
record, which is the commit point, and then copies it to git's loose objects and refs. So a crash
before the append changes nothing, and the next writer completes one after it.
"""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from gitstate import errors
from gitstate.repo import compaction, layout, loose, packing, recovery, refs
from gitstate.repo.gitobjects import COMMIT, TREE, GitObject
from gitstate.repo.lock import locked
from gitstate.repo.repository import ReadView, Repository

_logger = logging.getLogger("gitstate")

# A write above these goes straight into a pack, which keeps the journal small.
MAX_RECORD_BYTES = 1 << 20
MAX_RECORD_OBJECTS = 256

# These are raised before anything changes, so the cached state is still right.
_REFUSALS = (
    errors.ConflictError,
    errors.CorruptedSessionError,
    errors.InvalidInputError,
    errors.NotFoundError,
    errors.SaveRefusedError,
    errors.UnstorableValueError,
)


@contextmanager
def exclusive(repository: Repository, timeout: float) -> Iterator[None]:
    """Holds the write lock, without recovering. Drops the cached state if the body fails."""
    if repository.recovered is None:
        layout.require_no_links(repository.disk)
        repository.refresh()  # Refuses a newer format before anything is written.
    try:
        with locked(repository.disk, layout.LOCK, timeout):
            try:
                repository.writing_thread = threading.get_ident()
                yield
            except _REFUSALS:
                raise
            except BaseException:
                repository.forget()
                raise
            finally:
                repository.writing_thread = None
    except FileNotFoundError:
        if not repository.exists():
            raise errors.ConflictError(
                f"Agent {repository.name!r} was deleted before this write had its turn, so "
                "nothing was written. A save of its memory starts it afresh."
            ) from None
        raise


@contextmanager
def writing(repository: Repository, timeout: float) -> Iterator[ReadView]:
    """Holds the write lock, with git's files matching the journal. Yields the current view."""
    with exclusive(repository, timeout):
        view, log = repository.view(), repository.journal
        is_recovered = repository.recovered == view.generation and not log.is_torn
        # `main` is written last, so if it is current, every write that moved it has finished.
        is_finished = view.main_file == view.main and log.end_without_main <= repository.written_to
        if is_finished and log.end_of_effects > repository.written_to:  # Likewise for the ledger.
            is_finished = refs.read(repository.disk, refs.EFFECTS) == log.refs[refs.EFFECTS]
        has_shrunk = log.end < repository.written_to
        if not (is_recovered and is_finished) or has_shrunk or view.is_from_files:
            repository.recovered = None
            was_ours = is_recovered and repository.written_to == log.end
            recovery.recover(repository, view, main_was_current=was_ours)
            view = repository.view()
        yield view


def commit(
    repository: Repository,
    objects: Mapping[bytes, GitObject],
    changes: refs.Changes,
    highest: int,
    *,
    sync: bool = True,
    is_upkeep: bool = False,
) -> OSError | None:
    """Stores the objects and moves the refs, all or nothing. Call only inside `writing`.

    Once the journal has the record the write is made. If copying it to git's files then fails,
    the error is returned, not raised, and the next writer finishes the work. Upkeep leaves an idle
    agent idle.
    """
    disk = repository.disk
    # A change to the ledger is all new objects, and a search would cost more with every pack.
    is_all_new = len(changes) == 1 and refs.EFFECTS in changes
    new = objects if is_all_new else _not_yet_stored(repository, objects)
    size = sum([len(data) for _, data in new.values()])
    if size > MAX_RECORD_BYTES or len(new) > MAX_RECORD_OBJECTS:
        packing.pack_new_objects(disk, new, repository.objects.packs())
        repository.objects.packs(rescan=True)
        new = {}
    with repository.mutex:
        log = repository.journal
        moves = {name: (log.refs.get(name), id) for name, id in changes.items()}
        log.append(disk, new, moves, highest, sync=sync, is_upkeep=is_upkeep)
    try:
        for id, (kind, data) in new.items():
            loose.write(disk, id, kind, data)
        refs.write(disk, changes)
        repository.written_to = log.end
        # Compact after a restore. If its record were damaged later, recovery would take the
        # older ref for a lagging one and undo the restore.
        if compaction.is_due(log) or (refs.MAIN in changes and not objects):
            compaction.compact(repository)
    except OSError as error:
        repository.forget()
        _logger.warning("%s: saved, but stock git's copy will lag: %s", disk.root, error)
        return error
    return None


def _not_yet_stored(
    repository: Repository, objects: Mapping[bytes, GitObject]
) -> dict[bytes, GitObject]:
    """The objects to write. Packed copies are verified, so saving again fixes a corrupt one."""
    new: dict[bytes, GitObject] = {}
    latest, relies_on_a_pack = b"", False
    for id, (kind, data) in objects.items():
        if id in repository.journal.objects:
            continue
        is_surely_new = kind == COMMIT or (kind == TREE and latest and latest in data)
        if is_surely_new or not repository.objects.find_packed(id):
            new[id], latest = (kind, data), id
        else:
            relies_on_a_pack = True
    if relies_on_a_pack:
        compaction.sync_new_packs(repository)
    return new
