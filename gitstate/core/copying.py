"""Copying a whole store into another, of either kind.

Each copy of an agent notes a digest of what it was given. A later run that finds the agent still
like that knows that nobody has written to it there, and may replace it.
"""

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from gitstate._util.files import explaining_failures
from gitstate._util.progress import Progress
from gitstate.core import events, packer
from gitstate.core.backend import again_if_stale
from gitstate.core.deletions import Deletions
from gitstate.core.handle import Handle
from gitstate.core.location import Location, backend_of
from gitstate.errors import (
    AgentNotFoundError,
    ConflictError,
    GitStateError,
    InvalidInputError,
    StorageError,
)
from gitstate.repo import (
    branches,
    compaction,
    ledger_recovery,
    packing,
    refs,
    remote_state,
    removals,
    rewriting,
    side_files,
    writer,
)
from gitstate.repo.gitobjects import COMMIT
from gitstate.repo.repository import ReadView, Repository


@dataclass(frozen=True)
class CopyReport:
    """What `Store.copy_to` did, by the agents' names."""

    copied: tuple[str, ...]
    unchanged: tuple[str, ...]
    skipped: dict[str, str]
    """Why each was left as it is: the other store has more of it, or it can't be read."""


class _Content(NamedTuple):
    """All that is copied of an agent, but the objects."""

    tips: dict[str, bytes]
    logs: dict[str, bytes]

    @classmethod
    def of(cls, repository: Repository, view: ReadView, logs: dict[str, bytes]) -> "_Content":
        others = {
            refs.EFFECTS: ledger_recovery.to_copy(repository),
            refs.REMOVALS: removals.tip_of(repository, view),
        }
        return cls(view.branches | {name: id for name, id in others.items() if id}, logs)

    def digests(self, files: set[str]) -> set[bytes]:
        """One for the history and one for each of these logs, as each is written by itself."""
        parts = [sorted(self.tips.items()), *((file, self.logs.get(file, b"")) for file in files)]
        return {hashlib.sha256(repr(part).encode()).hexdigest().encode() for part in parts}


def copy_store(
    source: Location, target: Location, progress: Progress = lambda _: None
) -> CopyReport:
    # A cache is named after its database, however the URL is spelled.
    if source.address == target.address or source.path.resolve() == target.path.resolve():
        raise InvalidInputError(f"{source.address} is both stores. Give another to copy it to.")
    copied, unchanged, skipped = list[str](), list[str](), {}
    with explaining_failures(f"copy {source.address} to {target.address}"):
        names, deletions = backend_of(source).names(), Deletions(source).keys()
        if not (names or deletions):
            raise AgentNotFoundError(f"There is no agent in {source.address}. Check the store.")
        for count, name in enumerate(names):
            progress(f"{count:,}/{len(names):,}")
            try:
                is_copied = _copy_agent(Handle(source, name), Handle(target, name))
                (copied if is_copied else unchanged).append(name)
            except StorageError:
                raise
            except GitStateError as error:
                skipped[name] = str(error)
        _copy_records(source, target, deletions)
    return CopyReport(tuple(copied), tuple(unchanged), skipped)


@again_if_stale
def _copy_agent(source: Handle, target: Handle) -> bool:
    def copy(origin: Repository, view: ReadView) -> bool:
        new = _Content.of(origin, view, logs)
        if not (new.tips or any(logs.values())):
            return False
        if target.repository.exists():
            theirs = _logs(target.repository)
            if target.read(
                lambda r, v: _is_same(_Content.of(r, v, theirs), new), may_be_missing=True
            ):
                return False
        else:
            # Not `Handle.create`, which would make it another agent than the one that was deleted.
            backend_of(target.location).create(target.repository, timeout, None, list)
        repository = target.repository
        with ExitStack() as held:
            for file in sorted({*logs, *side_files.files(repository.disk)}):
                held.enter_context(repository.locked(f"{file}-lock", timeout))
            present = held.enter_context(writer.writing(repository, timeout))
            packer.note_write(target.location, repository)
            _replace(origin, view, new, repository, present)
        target.cached.encoders = {}
        return True

    # The logs first: a record that moves into a checkpoint meanwhile is then copied at least once.
    logs, timeout = _logs(source.repository), target.location.lock_timeout
    return source.read(copy, may_be_missing=True, action="copy")


def _replace(
    origin: Repository, view: ReadView, new: _Content, target: Repository, present: ReadView
) -> None:
    disk, old = target.disk, _Content.of(target, present, _logs(target))
    files = {*old.logs, *new.logs}
    had, wanted = old.digests(files), new.digests(files)
    noted = [(each.disk.read(remote_state.COPIED) or b"").split() for each in (origin, target)]
    if had.difference(wanted, _Content({}, {}).digests(files), *noted):
        raise ConflictError(
            "It has writes of its own in the other store. To replace them, delete it there."
        )
    if present.highest > view.highest:
        raise ConflictError(
            "Its copy has later checkpoints, so it may be damaged: run `gitstate verify`. To "
            "replace the copy all the same, delete it there."
        )
    disk.publish(remote_state.COPIED, b"\n".join(had | wanted), sync=True)
    if old.tips != new.tips:
        kinds = view.objects.reachable(new.tips.values(), check_files=False)
        commits = [id for id, kind in kinds.items() if kind == COMMIT]
        packing.write_pack(disk, kinds.keys(), view.objects.read, commits)
        target.objects.packs(rescan=True)
        compaction.raise_journal(target, max([origin.journal.version, *_versions(view)]))
        before = old.tips | branches.tags_of(present.objects.ancestry(present.main))
        after = new.tips | branches.tags_of(view.objects.ancestry(view.main))
        changes, written = branches.differences(before, after), origin.journal.written
        if error := writer.commit(
            target, {}, changes, view.highest, is_upkeep=True, written=written
        ):
            raise error
        if old.tips:  # What was pruned or purged since the last copy goes here too.
            rewriting.drop_unreachable(target)
    for file in files:
        if old.logs.get(file, b"") != new.logs.get(file, b""):
            side_files.overwrite(disk, file, new.logs.get(file, b""))
    if url := remote_state.last_url(origin.disk):
        remote_state.remember_url(disk, url)
    disk.publish(remote_state.COPIED, b"\n".join(wanted), sync=True)


def _versions(view: ReadView) -> list[int]:
    return [view.objects.commit(tip).version for tip in view.branches.values()]


def _is_same(one: _Content, other: _Content) -> bool:
    files = {*one.logs, *other.logs}
    return one.digests(files) == other.digests(files)


def _logs(repository: Repository) -> dict[str, bytes]:
    disk = repository.disk
    return {
        file: side_files.serialize(side_files.parse(disk.read(file) or b""))
        for file in side_files.files(disk)
    }


def _copy_records(source: Location, target: Location, deletions: list[str]) -> None:
    """The events, the deletions that were made everywhere, and the store's remote."""
    ours, theirs = backend_of(source), backend_of(target)
    theirs.make_folder()
    had = {_identity(line) for line in theirs.events.lines()}
    for line in ours.events.lines():
        if (identity := _identity(line)) and identity not in had:
            theirs.events.append(line.strip())
    made, known = Deletions(source), Deletions(target)
    for key in sorted(set(deletions) - set(known.keys())):
        known.add(made.read(key), made.pending_urls(key))
    if url := remote_state.last_url(ours.records(remote_state.STORE_RECORDS)):
        theirs.make_folder().make_folder(remote_state.STORE_RECORDS)
        remote_state.remember_url(theirs.records(remote_state.STORE_RECORDS), url)


def _identity(line: bytes) -> tuple[object, ...] | None:
    """What a purge leaves alone, so that an event which it masked is not copied again."""
    event = events.parse(line)
    return (event.time, event.kind, event.agent) if event else None
