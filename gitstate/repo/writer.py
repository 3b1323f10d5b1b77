"""The one way to change a repository: take the lock, recover, commit to the journal.

`writing` takes the lock and finishes whatever the last writer left. `commit` appends one journal
record, which is the commit point, and then copies it to git's loose objects and refs. So a crash
before the append changes nothing, and the next writer completes one after it. A save may leave the
copying for later, in a backlog. To any other process that looks like a crash after the append.
"""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from gitstate import errors
from gitstate.repo import compaction, journal, layout, loose, packing, recovery, refs
from gitstate.repo.gitobjects import COMMIT, TREE, GitObject
from gitstate.repo.repository import Backlog, ReadView, Repository, Write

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
def exclusive(repository: Repository, timeout: float, *, is_packer: bool = False) -> Iterator[None]:
    """Holds the write lock, without recovering. Drops the cached state if the body fails."""
    if repository.recovered is None:
        layout.require_no_links(repository.disk)
        repository.refresh()  # Refuses a newer format before anything is written.
    try:
        with repository.locked(layout.LOCK, timeout, is_packer=is_packer):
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
        require_not_deleted(repository)
        raise


def require_not_deleted(repository: Repository) -> None:
    if not repository.exists():
        raise errors.ConflictError(
            f"Agent {repository.name!r} was deleted before this write had its turn, so nothing "
            "was written. A save of its memory starts it afresh."
        ) from None


@contextmanager
def writing(repository: Repository, timeout: float, *, may_lag: bool = False) -> Iterator[ReadView]:
    """Holds the write lock, with git's files matching the journal. Yields the current view.

    With `may_lag`, this process's own backlog stays.
    """
    with exclusive(repository, timeout):
        view = recover_if_needed(repository, repository.view())
        if repository.backlog and not may_lag:
            catch_up(repository)
            view = repository.view()
        yield view


def recover_if_needed(repository: Repository, view: ReadView) -> ReadView:
    """Finishes what another writer left, if anything. The caller holds the write lock."""
    log, backlog = repository.journal, repository.backlog
    is_recovered = repository.recovered == view.generation and not log.is_torn
    was_ours = is_recovered and repository.written_to == log.end
    if backlog:
        is_finished = was_ours and view.main_file == backlog.main_file
    else:
        # `main` is written last, so if it is current, every write that moved it has finished.
        is_finished = view.main_file == view.main and log.end_without_main <= repository.written_to
    if is_finished and log.end_of_effects > repository.written_to:  # Likewise for the ledger.
        is_finished = refs.read(repository.disk, refs.EFFECTS) == log.refs[refs.EFFECTS]
    has_shrunk = log.end < repository.written_to
    if is_recovered and is_finished and not (has_shrunk or view.is_from_files):
        return view
    repository.recovered = repository.backlog = None
    recovery.recover(repository, view, main_was_current=was_ours)
    return repository.view()


def catch_up(repository: Repository) -> None:
    """Copies the backlog to git's loose objects and refs. The caller holds the write lock."""
    if backlog := repository.backlog:
        for id, (kind, data) in backlog.objects.items():
            loose.write(repository.disk, id, kind, data)
        if len(backlog.refs) > refs.MAX_LOOSE_CHANGES:  # They will be synced, and must not lead.
            repository.disk.sync_file(journal.FILE)
        refs.write(repository.disk, backlog.refs)
        repository.backlog = None


def commit(
    repository: Repository,
    objects: Mapping[bytes, GitObject],
    changes: refs.Changes,
    highest: int,
    *,
    sync: bool = True,
    delay: float = 0,
    is_upkeep: bool = False,
    written: int = 0,
) -> OSError | None:
    """Stores the objects and moves the refs, all or nothing. Call only inside `writing`.

    With a `delay` it may leave a backlog, unless that would be more than so many seconds old.
    Once the journal has the record the write is made. If copying it to git's files then fails,
    the error is returned, not raised, and the next writer finishes the work. Upkeep leaves an idle
    agent idle.
    """
    written = written or (repository.journal.written if is_upkeep else journal.now())
    write = Write(objects, changes, highest, written)
    revision = repository.publish(write, sync=sync, is_upkeep=is_upkeep)
    try:
        return apply(repository, write, revision, sync=sync, delay=delay)
    except (OSError, errors.CorruptedStoreError) as error:
        if not repository.is_cache:
            raise
        repository.forget()  # The write is made, and the cache will fetch it.
        return error if isinstance(error, OSError) else OSError(str(error))


def apply(
    repository: Repository,
    write: Write,
    revision: journal.Revision,
    *,
    sync: bool = False,
    delay: float = 0,
) -> OSError | None:
    """The part of `commit` that changes this folder."""
    disk, (objects, changes, highest, written) = repository.disk, write
    # A change to the ledger is all new objects, and a search would cost more with every pack.
    is_all_new = len(changes) == 1 and refs.EFFECTS in changes
    new, needs_a_pack = (objects, False) if is_all_new else _not_yet_stored(repository, objects)
    size = sum([len(data) for _, data in new.values()])
    if size > MAX_RECORD_BYTES or len(new) > MAX_RECORD_OBJECTS:
        packing.pack_new_objects(disk, new, repository.objects.packs())
        repository.objects.packs(rescan=True)
        new, needs_a_pack = {}, True
    with repository.mutex:
        log = repository.journal
        moves = {name: (log.refs.get(name), id) for name, id in changes.items()}
        main = log.refs.get(refs.MAIN)
        log.append(disk, new, moves, highest, sync=sync, written=written, revision=revision)
    now = time.monotonic()
    backlog = repository.backlog = repository.backlog or Backlog(now, main, {}, {})
    backlog.objects.update(new)
    backlog.refs.update(changes)
    repository.written_to = log.end
    try:
        # `git repack -ad` drops a packed object that its refs don't reach, and there is no other
        # copy of that in the journal.
        if needs_a_pack or now >= backlog.since + delay:
            catch_up(repository)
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
) -> tuple[dict[bytes, GitObject], bool]:
    """The objects to write, and whether a pack has any of the others.

    Packed copies are verified, so saving again fixes a corrupt one.
    """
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
    return new, relies_on_a_pack
