"""An agent's effects: listing them, and what a person decides about one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from threading import get_ident
from typing import Any, Literal

from gitstate import encoding
from gitstate._util.names import checked_name
from gitstate._util.times import parse_time
from gitstate.core import packer
from gitstate.core.backend import again_if_stale
from gitstate.core.handle import Handle
from gitstate.encoding.deserializing import has_newer_tags
from gitstate.errors import ConflictError, InvalidInputError, NotFoundError, UnstorableValueError
from gitstate.repo import ledger, ledger_recovery, recovery, upgrading, writer
from gitstate.repo.commits import Commit
from gitstate.repo.gitobjects import MAX_OBJECT_BYTES, Batch
from gitstate.repo.ledger import DONE, FORGOTTEN, STARTED, Entry, Ledger
from gitstate.repo.refs import EFFECTS
from gitstate.repo.repository import ReadView, Repository

_MAX_RESULT_BYTES = MAX_OBJECT_BYTES - (1 << 20)


@dataclass(frozen=True)
class Effect:
    """One call that `Agent.once` has made."""

    key: str
    status: Literal["running", "done", "unknown"]
    result: Any = field(hash=False)
    """None unless it is done, and its result could be stored."""
    number: int | None
    """The checkpoint that was the newest when the call started, if there was one."""
    time: datetime
    """When the call started."""


class Transaction:
    """The ledger, under the agent's write lock."""

    def __init__(self, repository: Repository, view: ReadView) -> None:
        self.repository = repository
        self.ledger = Ledger(view.objects.find, view.effects)

    @property
    def head(self) -> Commit | None:
        return self.repository.view().head

    def put(self, key: str, old: Mapping[str, Entry], new: Entry) -> Entry:
        """Durably replaces the key's entries with a new version, and returns that."""
        past = {*new.past, *(id for entry in old.values() for id in (entry.id, *entry.past))}
        # Whoever writes after a loss knows of it, so this version can be trusted.
        new = new._replace(past=tuple(sorted(past | self.ledger.losses)))
        if has_newer_tags(new.result):
            view = self.repository.view()
            upgrading.raise_format(self.repository, view, upgrading.FORMAT_WITH_NEWER_TAGS)
        salts = self.ledger.salts or [ledger.new_id()]
        self.commit(ledger.replacing(old or [ledger.slot_for(salts[0], key)], new))
        return new

    def commit(self, files: Mapping[str, bytes | None]) -> None:
        repository, batch = self.repository, Batch()
        view = upgrading.raise_format(repository, repository.view(), ledger.VERSION)
        tip = self.ledger.changed(batch, files).tip
        writer.commit(repository, batch.objects, {EFFECTS: tip}, view.highest)


@contextmanager
def transaction(handle: Handle, action: str) -> Iterator[Transaction]:
    with handle.explaining(action):
        repository = handle.repository
        if repository.writing_thread == get_ident():
            raise InvalidInputError(
                f"Can't {action} {handle.name!r} in the middle of its own save. Do it before the "
                "save, or in a post-save hook."
            )
        with writer.writing(repository, handle.location.lock_timeout) as view:
            if ledger_recovery.is_in_doubt(repository):
                recovery.recover(repository, view)
                view = repository.view()
            packer.note_write(handle.location, repository)
            yield Transaction(repository, view)


def listed(
    repository: Repository, has_number: Callable[[int], bool] = lambda number: True
) -> list[Entry]:
    """The entries that count, oldest first. Of the others' files it reads only the names."""
    stored = ledger_recovery.current(repository)
    files = [(path, id) for path, id in stored.files() if ledger.slot_of(path)]
    return read_entries(stored, [id for path, id in files if has_number(ledger.number_of(path))])


def read_entries(stored: Ledger, ids: Iterable[bytes]) -> list[Entry]:
    entries = list(map(stored.entry, dict.fromkeys(ids)))
    if len(stored.salts) > 1:  # Then a key may have an entry under each.
        entries = [
            entry
            for entry in entries
            if ledger.winner([entry, *stored.lookup(key_of(entry)).values()]) == entry
        ]
    return sorted((e for e in entries if e.status != FORGOTTEN), key=lambda e: (e.time, e.id))


def describe(repository: Repository, entry: Entry) -> Effect:
    status: Literal["running", "done", "unknown"] = "running"
    if not is_live(repository, entry):
        if entry.status == STARTED:  # Its caller may have finished since it was read.
            key = key_of(entry)
            found = repository.reading(
                lambda view: ledger_recovery.current(repository).lookup(key).values()
            )
            entry = next((e for e in found if e.status == DONE and entry.id in e.past), entry)
        status = "done" if entry.status == DONE else "unknown"
    result = None if entry.unstorable else encoding.loads(entry.result)
    return Effect(key_of(entry), status, result, entry.number or None, entry.time)


def require_agent(handle: Handle) -> None:
    """Raises unless the agent has a checkpoint, or an effect from before its first."""

    def exists(repository: Repository, view: ReadView) -> bool:
        return bool(view.main or ledger_recovery.current(repository).tip)

    if not handle.read(exists, may_be_missing=True):
        raise handle.missing()


def has_losses(handle: Handle) -> bool:
    """Whether damage took entries, so that a key which the ledger lacks may have run."""
    return handle.read(
        lambda repository, view: bool(ledger_recovery.current(repository).losses),
        may_be_missing=True,
    )


def key_of(entry: Entry) -> str:
    return str(encoding.loads(entry.key, plain=True))


def checked_key(key: str) -> str:
    return checked_name(key, "An effect's key")


def is_live(repository: Repository, entry: Entry) -> bool:
    return entry.status == STARTED and repository.is_calling(entry.caller, entry.id)


def new_entry(key: str, status: str, head: Commit | None) -> Entry:
    now, text = datetime.now(UTC), encoding.dumps(key, root="key")
    number, saved = (head.number, head.time) if head else (0, None)
    return Entry(ledger.new_id(), (), status, now, now, number, saved, key=text)


def next_version(old: Entry, status: str, result: bytes, unstorable: bool = False) -> Entry:
    changed = old._replace(id=ledger.new_id(), past=(old.id, *old.past), changed=datetime.now(UTC))
    return changed._replace(status=status, caller=0, result=result, unstorable=unstorable)


def encode_result(result: Any) -> bytes:
    if len(text := encoding.dumps(result, root="result")) > _MAX_RESULT_BYTES:
        raise UnstorableValueError("Can't store result: it would take 1 GiB.", ["result"])
    return text


def resolve(handle: Handle, key: str, result: Any) -> None:
    _decide(handle, checked_key(key), DONE, encode_result(result))
    handle.record("effect", f"resolved as done: {key}")


def forget(handle: Handle, key: str) -> None:
    _decide(handle, checked_key(key), FORGOTTEN, b"null")
    handle.record("effect", f"forgotten, and may run again: {key}")


@again_if_stale
def forget_many(handle: Handle, older_than: timedelta | datetime | str | None, lost: bool) -> int:
    """See `Agent.forget_effects`."""
    if older_than is None and not lost:
        raise InvalidInputError("Say which effects to forget, as in older_than='90d'.")
    cutoff = None if older_than is None else parse_time(older_than)
    require_agent(handle)
    with transaction(handle, "forget the effects of") as writing:
        stored = writing.ledger
        old = {
            path: entry
            for path, entry in (stored.entries() if cutoff else ())
            if cutoff and entry.changed < cutoff and entry.status != STARTED
        }
        files: dict[str, bytes | None] = dict.fromkeys(old)
        if old:  # By id and not by time, so that no copy drops an entry that this one never had.
            ids = {id for entry in old.values() for id in (entry.id, *entry.past)}
            files[ledger.DROPPED + ledger.new_id()] = "\n".join([*sorted(ids), ""]).encode()
        accepted = {ledger.ACCEPTED + id: b"" for id in stored.losses if lost}
        if files or accepted:
            writing.commit(files | accepted)
    if count := len({entry.id for entry in old.values() if entry.status == DONE}):
        handle.record("effect", f"forgot {count} for their age")
    if accepted:
        handle.record("effect", "forgot those that damage took")
    return count


@again_if_stale
def _decide(handle: Handle, key: str, status: str, result: bytes) -> None:
    require_agent(handle)
    with transaction(handle, "change an effect of") as writing:
        stored = writing.ledger
        # A purge changes the key that is listed, and not its digest.
        old = stored.lookup(key) or _listed_as(stored, key)
        entry = ledger.winner(old.values())
        if entry is None and not stored.losses:
            raise NotFoundError(
                f"Agent {handle.name!r} has no effect {key!r}. `gitstate effects` lists them."
            )
        if entry and is_live(writing.repository, entry):
            raise ConflictError(
                f"The effect {key!r} of {handle.name!r} is running, so nothing was changed. Wait "
                "for it, or stop its process."
            )
        entry = entry or new_entry(key, status, writing.head)
        if not entry.arguments:  # Damage took its key.
            entry = entry._replace(key=encoding.dumps(key, root="key"))
        writing.put(key, old, next_version(entry, status, result))


def _listed_as(stored: Ledger, key: str) -> dict[str, Entry]:
    if "PURGED-" not in key and not key.startswith("(lost "):
        return {}
    return {path: entry for path, entry in stored.entries() if key_of(entry) == key}
