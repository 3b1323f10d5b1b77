"""The one way to change a repository: take the lock, recover, commit to the journal."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from gitstate.errors import (
    ConflictError,
    CorruptedSessionError,
    InvalidInputError,
    NotFoundError,
    SaveRefusedError,
    UnstorableValueError,
)
from gitstate.repo import compaction, layout, loose, packing, recovery, refs
from gitstate.repo.gitobjects import COMMIT, TREE, GitObject
from gitstate.repo.lock import locked
from gitstate.repo.repository import ReadView, Repository

_logger = logging.getLogger("gitstate")

# A write above these goes straight into a pack, which keeps the journal small.
_MOST_JOURNALED_BYTES = 1 << 20
_MOST_JOURNALED_OBJECTS = 256

_REFUSALS = (
    ConflictError,
    CorruptedSessionError,
    InvalidInputError,
    NotFoundError,
    SaveRefusedError,
    UnstorableValueError,
)


@contextmanager
def exclusive(repository: Repository, timeout: float) -> Iterator[None]:
    """Holds the writers' lock."""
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
            raise ConflictError(
                f"Agent {repository.name!r} was deleted before this write had its turn, so "
                "nothing was written. Saving again starts it afresh."
            ) from None
        raise


@contextmanager
def writing(repository: Repository, timeout: float) -> Iterator[ReadView]:
    """Holds the lock, with git's files brought up to the journal. Gives the present view."""
    with exclusive(repository, timeout):
        view, log = repository.view(), repository.journal
        is_recovered = repository.recovered == view.generation and not log.is_torn
        # `main` moves last, so it vouches for another writer's work, if that moved it at all.
        is_finished = view.main_file == view.main and log.unvouched_end <= repository.written_to
        if not (is_recovered and is_finished) or view.is_from_files:
            repository.recovered = None
            was_ours = is_recovered and repository.written_to == log.end
            recovery.recover(repository, view, main_was_in_place=was_ours)
            view = repository.view()
        yield view


def commit(
    repository: Repository,
    objects: Mapping[bytes, GitObject],
    changes: refs.Changes,
    highest: int,
    *,
    sync: bool = True,
) -> OSError | None:
    """Stores the objects and moves the refs, all or nothing. Only inside `writing`.

    Once the journal has the record the write is made. If copying it to git's files then fails,
    the error is returned, not raised, and the next writer finishes the work.
    """
    disk = repository.disk
    new = _not_yet_stored(repository, objects)
    size = sum([len(data) for _, data in new.values()])
    if size > _MOST_JOURNALED_BYTES or len(new) > _MOST_JOURNALED_OBJECTS:
        packing.pack_new_objects(disk, new, repository.objects.packs())
        repository.objects.packs(rescan=True)
        new = {}
    with repository.mutex:
        log = repository.journal
        moves = {name: (log.refs.get(name), id) for name, id in changes.items()}
        log.append(disk, new, moves, highest, sync=sync)
    try:
        for id, (kind, data) in new.items():
            loose.write(disk, id, kind, data)
        refs.write(disk, changes, are_synced=sync)
        repository.written_to = log.end
        # Were a restore's record to rot, git's files could pass for lagging, and it for undone.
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
    """Packed copies are read, not just looked up, so saving a state again mends a rotten one."""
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
        compaction.adopt_packs(repository)
    return new
