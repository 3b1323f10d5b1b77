"""What a process does after its writes: it lets git's files catch up, and packs idle agents.

It does so in the background, at `close` and at exit. Whatever it leaves undone, the next write or
`gc` does, so it only logs its failures.
"""

import logging
import math
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

from gitstate._util.threads import for_each
from gitstate._util.timers import Timers
from gitstate.core.location import Location, cache_of, clear_cache
from gitstate.errors import LockTimeoutError
from gitstate.repo import compaction, layout, packing, side_files, writer
from gitstate.repo.disk import Disk
from gitstate.repo.lock import NO_WAIT
from gitstate.repo.repository import ReadView, Repository

IDLE_SECONDS = 20.0

# More objects than this are quicker to pack than to write one by one and remove later.
MAX_LOOSE_BACKLOG = 16

_RETRY_SECONDS = 0.02
_WAIT_AT_CLOSE = _PACKING_AT_EXIT = 1.0
_MAX_THREADS_AT_CLOSE = 4  # Packing a small agent is mostly waiting for the disk.
_HEAD_START = 0.25
"""The share of `git_delay` that is left for the work itself."""

_logger = logging.getLogger("gitstate")


class _Job(NamedTuple):
    store: int
    """The id of the `Store` that wrote. Closing another one on the same folder leaves the job."""
    root: str
    name: str
    known: "weakref.ref[Repository]"
    """Weak, so that the cache's limit on memory holds."""
    is_owed: bool
    """Whether it is for a delayed save, and not for an idle agent."""

    @classmethod
    def of(cls, location: Location, repository: Repository, *, is_owed: bool = False) -> "_Job":
        root, known = repository.disk.root, weakref.ref(repository)
        return cls(id(location), root, repository.name, known, is_owed)

    def schedule(self, seconds: float) -> bool:
        return _timers.set((self.store, self.root, self.is_owed), seconds, self)

    def open(self) -> Repository:
        return self.known() or Repository(self.root, self.name)


def note_write(location: Location, repository: Repository, delay: float = 0) -> float:
    """Call it under the write lock, before the write. Returns how long git's files may lag."""
    if not repository.is_read_by_git:
        return delay and math.inf
    if not _Job.of(location, repository).schedule(IDLE_SECONDS):
        return 0
    if delay and not repository.backlog:
        _Job.of(location, repository, is_owed=True).schedule(delay * (1 - _HEAD_START))
    return delay


def catch_up(repository: Repository) -> None:
    if repository.backlog:
        _tidy(repository, _never, is_owed=True, timeout=_WAIT_AT_CLOSE)


def pack(repository: Repository) -> None:
    """Leaves it with as few files as it can have, unless someone is writing to it."""
    _tidy(repository, _always, is_owed=False)


def close(location: Location) -> None:
    """Empties the cache, and finishes the work on the agents that this process wrote to."""
    cached = [agent.repository for agent in cache_of(location).agents()]
    clear_cache(location)
    jobs = _timers.take(lambda key: key[0] == id(location))
    jobs += [_Job.of(location, each) for each in cached if each.recovered and each.is_read_by_git]
    _finish(jobs, threads=min(len(jobs) // 8, _MAX_THREADS_AT_CLOSE))


def _finish(jobs: list[_Job], packing_seconds: float = math.inf, threads: int = 1) -> None:
    def finish(job: _Job) -> None:
        should_pack = _is_worthwhile if time.monotonic() < deadline else _never
        if job.is_owed:
            if not _tidy(job.open(), should_pack, is_owed=True, timeout=_WAIT_AT_CLOSE):
                job.schedule(_RETRY_SECONDS)
        elif should_pack is not _never:
            _tidy(job.open(), should_pack, is_owed=False)

    deadline = time.monotonic() + packing_seconds
    each = {job.root: job for job in sorted(jobs, key=lambda job: job.is_owed)}
    for_each(finish, list(each.values()), threads)


def _run(job: _Job) -> None:
    should_pack = _has_large_backlog if job.is_owed else _always
    if not _tidy(job.open(), should_pack, is_owed=job.is_owed):
        job.schedule(_RETRY_SECONDS if job.is_owed else IDLE_SECONDS)


def _tidy(
    repository: Repository,
    should_pack: Callable[[Repository], bool],
    *,
    is_owed: bool,
    timeout: float = NO_WAIT,
) -> bool:
    """Brings git's files up to date, and perhaps packs them. False if a writer was in the way."""
    try:
        if not layout.is_repository(repository.disk):
            repository.forget()
            return True
        packs, seen, objects = False, None, {}
        # A signal handler may have called us in the middle of a write.
        if repository.writing_thread is None:
            with repository.mutex:
                log, packs = repository.refresh(), should_pack(repository)
                seen, objects = log.last_record, dict(log.objects if packs else {})
        elif should_pack is _always:
            return False
        if not (packs or is_owed):
            return True
        # The slow part needs no lock. If a writer comes meanwhile, its result is thrown away.
        prepared = packing.prepare_pack(objects)
        with writer.exclusive(repository, timeout, is_packer=True):
            if not _is_as_we_left_it(repository, view := repository.view(), is_owed):
                return True
            packs = packs and repository.journal.last_record == seen
            if not packs or not compaction.is_tight(repository):
                if writer.recover_if_needed(repository, view).generation != view.generation:
                    prepared = packing.prepare_pack({})  # Recovery has packed them.
                if packs:
                    compaction.compact(repository, prepared)
                writer.catch_up(repository)
        if packs:
            side_files.trim(Disk(repository.disk.root))
    except LockTimeoutError:
        return False
    except Exception as error:
        level = (
            logging.WARNING if is_owed and layout.is_repository(repository.disk) else logging.INFO
        )
        _logger.log(level, "%s was left as it is: %s", repository.disk.root, error)
    return True


def _always(repository: Repository) -> bool:
    return True


def _never(repository: Repository) -> bool:
    return False


def _is_worthwhile(repository: Repository) -> bool:
    return compaction.is_worthwhile(repository.journal)


def _has_large_backlog(repository: Repository) -> bool:
    backlog = repository.backlog
    return backlog is not None and len(backlog.objects) > MAX_LOOSE_BACKLOG


def _is_as_we_left_it(repository: Repository, view: ReadView, is_owed: bool) -> bool:
    """Damage, or another program's move of `main`, is for the next write to report."""
    log, backlog = repository.journal, repository.backlog
    if view.is_from_files:
        return False
    if backlog:
        return view.main_file == backlog.main_file
    if is_owed and not repository.recovered:  # The backlog was forgotten with the rest.
        return view.main_file in log.former_mains
    return view.main_file == view.main and not log.is_torn


_timers = Timers[tuple[int, str, bool], _Job](_run, lambda jobs: _finish(jobs, _PACKING_AT_EXIT))
