"""What selectors need to know of an agent: read from its repository, or kept in the catalog."""

import struct
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from hashlib import blake2s
from typing import NamedTuple

from gitstate.core import terms
from gitstate.core.checkpoint import Checkpoint, describe
from gitstate.core.handle import Handle
from gitstate.core.labels import Label, Labels
from gitstate.core.terms import EPOCH, MICROSECOND, STATUSES, Status, Term
from gitstate.errors import CorruptedStoreError
from gitstate.repo import journal, refs, signs
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository
from gitstate.repo.signs import Sign

_FIELDS = struct.Struct(">QQ?qBI")  # How to read the sign, `written`, the status, the id's length.
_DIGEST_BYTES = 8


@dataclass(frozen=True)
class AgentInfo:
    """An agent, as `Store.find` saw it."""

    name: str
    head: Checkpoint
    status: Status
    reason: str
    """The error, or the question that it waits on. It is for people: the wording may change."""
    reason_at: int | None
    """The checkpoint where `reason` held. With `ever`, the agent may have gone past it."""
    written: datetime
    """Its last save, restore, effect or pull in this store."""
    _handle: Handle = field(repr=False, compare=False)

    @cached_property
    def labels(self) -> dict[str, Label]:
        """They take a walk through the history, and so are read when first asked for."""
        return self._handle.read(lambda repository, view: _labels(view)).values


class Summary(NamedTuple):
    written: int
    """In microseconds since 1970."""
    status: Status
    terms: bytes
    """A digest for each thing that is true of the history. Empty if that has not been read."""
    salt: bytes
    """The sign's value. It is not stored, so once the agent changes no guess can be confirmed."""
    checkpoint_id: bytes
    """The greatest that LangGraph has given. Empty for other agents, or if `terms` is."""

    def has(self, *term: str) -> bool:
        return _digest(self.salt, term) in self.terms


class Reading(NamedTuple):
    info: AgentInfo
    summary: Summary
    sign: Sign | None

    def packed(self) -> bytes | None:
        """The catalog's row. None for an agent with no sign, which is read every time."""
        if not self.sign:
            return None
        written, status, digests, salt, id = self.summary
        numbers = *self.sign[:-1], written, STATUSES.index(status), len(id)
        body = _FIELDS.pack(*numbers) + id + digests
        return body + _seal(salt, body)


def unpacked(row: bytes, root: str) -> Summary | None:
    """None if the row is damaged, or the repository at `root` has changed."""
    body, seal = row[:-_DIGEST_BYTES], row[-_DIGEST_BYTES:]
    if len(body) < _FIELDS.size:
        return None
    start, end, has_mtime, written, status, length = _FIELDS.unpack_from(body)
    salt = signs.read(root, start, end, has_mtime)
    if not salt or _seal(salt, body) != seal or status >= len(STATUSES):
        return None
    rest = body[_FIELDS.size :]
    return Summary(written, STATUSES[status], rest[length:], salt, rest[:length])


def read(
    handle: Handle, repository: Repository, *, history: bool, past: str | None = None
) -> Reading | None:
    """None for an agent with no checkpoint. `past` is a status whose last reason is wanted."""

    def summarise(view: ReadView) -> Reading | None:
        if not (head := view.head):
            if history and repository.journal.is_torn:
                raise CorruptedStoreError(
                    f"The journal of {root} is damaged, and git has no checkpoint, so its labels "
                    "can't be read. To be rid of what it holds, delete it by its name."
                )
            return None
        sign, written = signs.of_view(repository, view, main), _written(repository, view, head)
        salt, held, found, id = sign.value if sign else b"", set[Term](), None, b""
        status, reason = terms.status_at(view.objects, head)
        at = None if status == "ok" else head.number
        if history:
            commits = view.commits().values()
            found, last = Labels(view.objects, commits), terms.last_stops(view.objects, commits)
            held, id = terms.of(found, [status, *last]), terms.greatest_id(commits)
            if past != status and past in last:
                reason, at = last[past]
        when = EPOCH + written * MICROSECOND
        info = AgentInfo(handle.name, describe(head), status, reason, at, when, handle)
        if found:
            vars(info)["labels"] = found.values
        digests = b"".join(sorted(_digest(salt, term) for term in held))
        return Reading(info, Summary(written, status, digests, salt, id), sign)

    root = repository.disk.root
    with handle.explaining("read"):
        main = signs.of_main(root)
        return repository.reading(summarise)


def _labels(view: ReadView) -> Labels:
    return Labels(view.objects, view.commits().values())


def _written(repository: Repository, view: ReadView, head: Commit) -> int:
    """Where it is in doubt, the latest time that it may be."""
    log, times = repository.journal, [0, repository.journal.written]
    if view.is_from_files or log.is_torn:
        for name in (journal.FILE, refs.MAIN, refs.PACKED):
            with suppress(FileNotFoundError):
                times.append(repository.disk.modified(name))
    return terms.last_write(max(times), head)


def _digest(salt: bytes, term: Term) -> bytes:
    return _seal(salt, ascii(term).encode())


def _seal(salt: bytes, data: bytes) -> bytes:
    return blake2s(salt + data, digest_size=_DIGEST_BYTES).digest()
