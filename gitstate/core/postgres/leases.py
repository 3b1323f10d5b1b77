"""Locks that machines share: leases on the server's clock, which their holders renew.

An agent's row has a stamp, which changes with each new holder and each write. A write names the
stamp that it expects, so that of a holder who froze and was replaced can't commit.
"""

import logging
import os
import platform
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from gitstate._util.timers import Timers
from gitstate.core.backend import StaleCacheError, UnreachableError
from gitstate.core.postgres.schema import DURABLY, QUICKLY
from gitstate.core.postgres.server import NoAnswerError, Rows, Server
from gitstate.errors import ConflictError, GitStateError, StorageError
from gitstate.repo.journal import Revision
from gitstate.repo.lock import timed_out

LOCK_SECONDS = 5.0
CALLER_SECONDS = 10.0
_RENEWALS = 5
"""How often a lease is renewed in its own length."""

_COLUMNS = "number, token, side_token, unpacked, status"
_UNTIL = "clock_timestamp() + %(seconds)s * interval '1 second'"

_ASK = f"""
SELECT format, removals, holder, {_COLUMNS} FROM {{s}}.store
LEFT JOIN {{s}}.agents ON key = %(key)s"""

# `lapsed` keeps the stamps at which leases were taken over, for a holder that lost its connection.
_ACQUIRE = f"""
UPDATE {{s}}.agents SET holder = %(holder)s, held_until = {_UNTIL}, stamp = %(new)s,
    lapsed = CASE WHEN holder IS NULL THEN lapsed ELSE (stamp || lapsed)[1:16] END
WHERE key = %(key)s AND (holder IS NULL OR holder = %(holder)s OR held_until < clock_timestamp())
RETURNING (SELECT format FROM {{s}}.store), (SELECT removals FROM {{s}}.store),
    {QUICKLY}, {_COLUMNS}"""

_RENEW = f"""
UPDATE {{s}}.agents SET held_until = {_UNTIL} WHERE key = %(key)s AND holder = %(holder)s
RETURNING {QUICKLY}"""

_RELEASE = f"""
UPDATE {{s}}.agents SET holder = NULL WHERE key = %(key)s AND holder = %(holder)s
RETURNING {QUICKLY}"""

# It writes, so that it returns only when the standbys have all that came before it.
_CONFIRM = f"""
UPDATE {{s}}.agents SET stamp = stamp
WHERE key = %(key)s AND (stamp = %(new)s OR %(new)s = ANY(lapsed))
RETURNING {DURABLY}, stamp = %(new)s, {_COLUMNS}"""

_START_CALL = f"""
WITH lapsed AS (
    DELETE FROM {{s}}.callers WHERE agent = %(key)s AND held_until < clock_timestamp()
)
INSERT INTO {{s}}.callers VALUES (%(key)s, %(id)s, {_UNTIL}) ON CONFLICT DO NOTHING
RETURNING {QUICKLY}"""
_LIVE = "agent = %(key)s AND id = %(id)s AND held_until > clock_timestamp()"
_RENEW_CALL = f"UPDATE {{s}}.callers SET held_until = {_UNTIL} WHERE {_LIVE} RETURNING {QUICKLY}"
_END_CALL = f"DELETE FROM {{s}}.callers WHERE agent = %(key)s AND id = %(id)s RETURNING {QUICKLY}"

_logger = logging.getLogger("gitstate")
_random = random.SystemRandom()
_timers = Timers[tuple[int], Callable[[], None]](lambda renew: renew(), lambda left: None)


class DeletedError(StaleCacheError, ConflictError):
    """The agent was deleted since this process last used it."""


class Row(NamedTuple):
    """What the database holds of an agent."""

    number: int
    token: int
    side_token: int
    unpacked: int
    """The weight of the updates that are in no pack yet."""
    status: str | None

    @property
    def revision(self) -> Revision:
        return self.number, self.token


def new_token() -> int:
    return _random.getrandbits(62) | 1 << 62


def change(columns: str, *steps: str, deletes: bool = False) -> str:
    """A write: it sets columns of the row, and the steps find the new row as `agent`."""
    own = f"UPDATE {{s}}.agents SET stamp = %(new)s, {columns}"
    return f"""
    WITH agent AS (
        {"DELETE FROM {s}.agents" if deletes else own}
        WHERE key = %(key)s AND stamp = %(stamp)s RETURNING key, {_COLUMNS}
    ){"".join(f", {step}" for step in steps)}
    SELECT CASE WHEN %(sync)s THEN {DURABLY} ELSE {QUICKLY} END, true, {_COLUMNS} FROM agent"""


class Lease:
    """This process's hold on one agent. Its threads share it, and have their own locks as well."""

    def __init__(self, server: Server, key: bytes, name: str, swept: Callable[[int], None]) -> None:
        """`swept` is told the store's count of removals, which comes with every answer."""
        self._server, self._key, self._name, self._swept = server, key, name, swept
        self._mutex = threading.RLock()
        self._threads: list[int] = []
        self._stamp, self._timeout = 0, 0.0
        self._holder = ""
        self._held: Row | None = None
        """The row while the lease is surely ours."""
        self.last_seen: Row | None = None
        self._other_holder = ""

    def row(self) -> Row | None:
        """As it is now. A thread that holds the lease need not ask: its writes are checked."""
        if (held := self._held) and threading.get_ident() in self._threads:
            return held
        version, removals, holder, *row = (
            self._server.run(_ASK, {"key": self._key}) or [(0, 0, None, None)]
        )[0]
        self._server.require_supported(version)
        self._other_holder = holder or ""
        self.last_seen = found = None if row[0] is None else Row(*row)
        self._swept(removals)
        return found

    @contextmanager
    def held(self, timeout: float) -> Iterator[None]:
        thread, deadline = threading.get_ident(), time.monotonic() + timeout
        try:
            while not self._join(thread, timeout):
                if self.row() is None:
                    raise DeletedError(
                        f"Agent {self._name!r} was deleted before this write had its turn, so "
                        "nothing was written. A save of its memory starts it afresh."
                    )
                if (left := deadline - time.monotonic()) < 0:
                    raise timed_out(
                        repr(self._name), self._other_holder.rpartition(" ")[0], timeout
                    )
                time.sleep(_random.uniform(0.0005, min(0.003 + (timeout - left) / 20, 0.05)))
            yield
        finally:
            with self._mutex:
                if thread in self._threads:
                    self._threads.remove(thread)
                if self._holder and not self._threads:
                    values, self._holder, self._held = self._values(), "", None
                    with suppress(GitStateError):  # It will lapse.
                        self._server.run(_RELEASE, values)

    def write(self, statement: str, values: Mapping[str, Any], *, sync: bool = True) -> int:
        """Runs a `change`, and returns its stamp. It is then made once. If refused, it never is."""
        with self._mutex:
            before, self._held = self._held, None
            for _ in range(2):
                if not before:
                    break
                given = {**values, **self._values(), "stamp": self._stamp, "sync": sync}
                for is_still_ours, *row in self._settle(statement, given):
                    self._stamp, self.last_seen = int(given["new"]), Row(*row)
                    self._held = self.last_seen if is_still_ours else None
                    return self._stamp
                # A server that restarted may have forgotten the lease. Then nobody has written.
                taken, self._held = self._acquire(), None
                before = taken if taken == before else None
            raise ConflictError(
                f"Another writer took over {self._name!r} while this one was stalled or cut off, "
                "or deleted it, so nothing was written. Load it and try again."
            )

    def _join(self, thread: int, timeout: float) -> bool:
        with self._mutex:
            if not self._threads:
                self._holder = f"process {os.getpid()} on {platform.node()} {new_token():x}"
                try:
                    self._held = self._acquire()
                except UnreachableError:
                    self._holder = ""  # A release would only wait for the server again.
                    raise
                if not self._held:
                    self._holder = ""
                    return False
                self._renew_later()
            self._threads.append(thread)
            self._timeout = timeout
            return True

    def _acquire(self) -> Row | None:
        for version, removals, _, *row in self._server.run(_ACQUIRE, values := self._values()):
            self._server.require_supported(version)
            self._stamp, self.last_seen = values["new"], Row(*row)
            self._swept(removals)
            return Row(*row)
        return None

    def _settle(self, statement: str, values: Mapping[str, Any]) -> Rows:
        """Sends the write until the server says whether it has it. No row means no."""
        deadline, is_in_doubt = time.monotonic() + max(self._timeout, LOCK_SECONDS), False
        while True:
            try:
                if not (rows := self._server.run(statement, values)):
                    # An earlier copy of the statement may have been carried out.
                    is_in_doubt = True
                    rows = self._server.run(_CONFIRM, values)
                return [row[1:] for row in rows]
            except UnreachableError as error:
                if not (is_in_doubt := is_in_doubt or isinstance(error, NoAnswerError)):
                    raise
                if time.monotonic() > deadline:
                    raise StorageError(
                        f"A write to {self._name!r} may or may not have been made: the server went "
                        f"away as it committed. Read the agent when it is back. {error}"
                    ) from None
                time.sleep(0.05)

    def _values(self) -> dict[str, Any]:
        return {
            "key": self._key,
            "holder": self._holder,
            "seconds": LOCK_SECONDS,
            "new": new_token(),
        }

    def _renew_later(self) -> None:
        _timers.set((id(self),), LOCK_SECONDS / _RENEWALS, self._renew)

    def _renew(self) -> None:
        if self._holder:
            self._renew_later()
            _renew(self._server, _RENEW, self._values())


@contextmanager
def calling(server: Server, key: bytes, id: str) -> Iterator[int]:
    """Keeps the lease of an effect's caller. One that has lapsed is never renewed."""
    values, timer = {"key": key, "id": id, "seconds": CALLER_SECONDS}, (new_token(),)

    def renew() -> None:
        if is_running:
            _renew(server, _RENEW_CALL, values)
            _timers.set(timer, CALLER_SECONDS / _RENEWALS, renew)

    server.run(_START_CALL, values)
    try:
        is_running = True
        _timers.set(timer, CALLER_SECONDS / _RENEWALS, renew)
        yield 0
    finally:
        is_running = False
        with suppress(GitStateError):  # It will lapse.
            server.run(_END_CALL, values)


def is_calling(server: Server, key: bytes, id: str) -> bool:
    return bool(server.run(f"SELECT 1 FROM {{s}}.callers WHERE {_LIVE}", {"key": key, "id": id}))


def _renew(server: Server, statement: str, values: Mapping[str, Any]) -> None:
    try:
        server.run(statement, values)
    except GitStateError as error:
        _logger.info("A lease was not renewed: %s", error)
