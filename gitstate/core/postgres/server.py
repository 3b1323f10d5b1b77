"""Talking to the server: a pool of connections, and errors that explain themselves.

Every statement is a transaction of its own, and can be sent twice. So no connection has any state
that matters, as PgBouncer needs, and a client that freezes holds no lock in the server.

psycopg's own pool connects in the background: it would hide why a connection fails, and wait ever
longer before it tried again.
"""

import errno
import os
import re
import threading
import time
from collections.abc import Generator, Mapping
from contextlib import suppress
from itertools import cycle
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from gitstate._util import urls
from gitstate.core.backend import UnreachableError
from gitstate.core.postgres import schema
from gitstate.errors import InvalidInputError, StorageError, UnsupportedFormatError

Rows = list[tuple[Any, ...]]

MAX_CONNECTIONS = 8
SILENCE_SECONDS = 20.0
"""A server that says nothing for this long is taken to be gone."""

_CONNECT_SECONDS = 5
_MAX_ATTEMPTS = 20
_SCHEMA_NAME = re.compile(r"[a-z_][a-z0-9_]{0,62}")
_NO_TABLES = (errors.UndefinedTable, errors.InvalidSchemaName)
_TABLES = re.findall(r"CREATE TABLE {s}\.(\w+)", schema.CREATE)
_GREETING = """
SELECT pg_backend_pid(), ARRAY(
    SELECT tablename::text FROM pg_tables WHERE schemaname = %s AND tablename = ANY(%s) ORDER BY 1
)"""
_MADE_MEANWHILE = (
    errors.UniqueViolation,
    errors.DuplicateSchema,
    errors.DuplicateTable,
    errors.DuplicateObject,
)


class NoAnswerError(UnreachableError):
    """A statement was sent, and may or may not have been carried out."""


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(_impatient(gen), *args, **kwargs)


def _impatient(steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """psycopg has no timeout for a statement, but tells it now and then that nothing is ready."""
    try:
        wanted, silences = next(steps), 0
        while True:
            # Counted, not timed: the silence may be that of this process, if it was frozen.
            silences = 0 if (ready := (yield wanted)) else silences + 1
            if silences > SILENCE_SECONDS * 10:
                raise psycopg.OperationalError(f"no answer for {SILENCE_SECONDS:g} s")
            wanted = steps.send(ready)
    except StopIteration as end:
        return end.value


class Server:
    """One schema in one database, for one process."""

    def __init__(self, url: str) -> None:
        self.address = urls.without_password(url)
        start, pairs = urls.split(url)
        names = [unquote(text.partition("=")[2]) for name, text in pairs if name == "schema"]
        if not _SCHEMA_NAME.fullmatch(name := names[-1] if names else "gitstate"):
            raise InvalidInputError(
                f"The schema in {self.address} can't be used. Name it with up to 63 lower-case "
                "letters, digits and underscores."
            )
        self._schema = f'"{name}"'
        self._settings = _parse(urls.joined(start, [t for name, t in pairs if name != "schema"]))
        self._idle: list[_Connection] = []
        # Not a semaphore, which is written in Python: an interrupt can leave that locked for good.
        self._slots = [threading.Lock() for _ in range(MAX_CONNECTIONS)]
        self._turns = cycle(self._slots)
        self._pid = os.getpid()

    @property
    def identity(self) -> tuple[str, ...]:
        """What tells this store from another, without the password."""
        keys = {"host": "PGHOST", "hostaddr": "PGHOSTADDR", "port": "PGPORT", "user": "PGUSER"}
        keys |= {"dbname": "PGDATABASE", "service": "PGSERVICE"}
        return self._schema, *(
            str(self._settings.get(k, os.environ.get(v))) for k, v in keys.items()
        )

    def run(
        self,
        statement: str,
        values: Mapping[str, Any] | None = None,
        *,
        creates: bool = False,
        prepare: bool | None = None,
    ) -> Rows:
        """A store with no tables yet has no rows. A statement that `creates` makes them first."""
        try:
            try:
                return self._run(statement, values, prepare)
            except _NO_TABLES:
                if not creates:
                    return []
            with suppress(*_MADE_MEANWHILE):
                self._run(schema.CREATE, None, False)
            return self._run(statement, values, prepare)
        except psycopg.Error as error:
            raise self._refused(error) from None

    def require_supported(self, version: int) -> None:
        if version > schema.FORMAT:
            raise UnsupportedFormatError(
                f"The tables in {self.address} are in format {version}, and this gitstate knows "
                f"only {schema.FORMAT}. Upgrade gitstate."
            )

    def close(self) -> None:
        """Closes the connections that are not in use. Those of a parent process stay open."""
        with suppress(IndexError):
            while self._pid == os.getpid():
                self._idle.pop().close()

    def _run(self, statement: str, values: Mapping[str, Any] | None, prepare: bool | None) -> Rows:
        if self._pid != os.getpid():
            raise UnreachableError("This was begun before a fork(). Start it again in the child.")
        statement, was_sent = statement.replace("{s}", self._schema), False
        with next((slot for slot in self._slots if not slot.locked()), None) or next(self._turns):
            for attempt in range(_MAX_ATTEMPTS):
                try:
                    connection, is_new = self._idle.pop(), False
                except IndexError:
                    connection, is_new = self._connect(was_sent), True
                try:
                    cursor = connection.execute(
                        statement, values, prepare=prepare, binary=bool(values)
                    )
                    return cursor.fetchall() if cursor.rownumber is not None else []
                except (errors.SerializationFailure, errors.DeadlockDetected):
                    if attempt == _MAX_ATTEMPTS - 1:
                        raise
                    time.sleep(0.001 * attempt)
                except errors.ReadOnlySqlTransaction as error:
                    self._drop(connection)  # After a failover, a new one may reach the primary.
                    if is_new and was_sent:
                        raise self._unreachable(error, was_sent) from None
                    if is_new:
                        raise
                except psycopg.Error as error:
                    if not (connection.closed or _is_busy(connection)):
                        raise
                    self._drop(connection)
                    if is_new or not connection.broken:
                        raise self._unreachable(error, was_sent=True) from None
                    was_sent = True
                finally:
                    if _is_busy(connection):
                        connection.close()
                    else:
                        self._idle.append(connection)
        raise self._unreachable("its connections keep breaking", was_sent)

    def _connect(self, was_sent: bool) -> _Connection:
        defaults: dict[str, Any] = {"fallback_application_name": "gitstate"}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            defaults["connect_timeout"] = _CONNECT_SECONDS
        settings: dict[str, Any] = defaults | self._settings | {"client_encoding": "utf8"}
        try:
            connection = _Connection.connect(autocommit=True, prepare_threshold=None, **settings)
        except (psycopg.Error, UnicodeError) as error:
            raise self._unreachable(error, was_sent) from None
        try:
            [(pid, tables)] = connection.execute(_GREETING, [self._schema.strip('"'), _TABLES])
            # A pooler makes up the process id, and can't keep prepared statements for us.
            if pid == connection.info.backend_pid:
                connection.prepare_threshold = 1
            if tables:
                self._require_ours(connection, tables)
        except BaseException as error:
            connection.close()
            if isinstance(error, psycopg.OperationalError):
                raise self._unreachable(error, was_sent) from None
            raise
        return connection

    def _require_ours(self, connection: _Connection, tables: list[str]) -> None:
        # The format first, as a newer one may have other tables.
        with suppress(*_NO_TABLES, errors.UndefinedColumn, errors.UndefinedFunction):
            for (version,) in connection.execute(f"SELECT format + 0 FROM {self._schema}.store"):
                self.require_supported(version)
        if len(tables) < len(_TABLES):
            raise UnreachableError(
                f"The schema in {self.address} has only some of a store's tables "
                f"({', '.join(tables)}). If they are another program's, choose another schema with "
                "?schema=NAME. Otherwise, restore the rest from a backup."
            )

    def _drop(self, connection: _Connection) -> None:
        """The others most likely have the same fault."""
        connection.close()
        self.close()

    def _unreachable(self, cause: object, was_sent: bool) -> UnreachableError:
        kind = NoAnswerError if was_sent else UnreachableError
        return kind(
            f"Could not reach {self.address}: {_first_line(cause)}. Check the server and the URL, "
            "and try again."
        )

    def _refused(self, cause: psycopg.Error) -> StorageError:
        is_denied = isinstance(cause, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction)
        advice = "Use a role and a server that allow it." if is_denied else "See the server's log."
        error = UnreachableError(f"{self.address} refused: {_first_line(cause)}. {advice}")
        error.errno = errno.EACCES if is_denied else None
        return error


def _is_busy(connection: _Connection) -> bool:
    """Whether it is closed, or was left in the middle of a statement."""
    return connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE


def _first_line(cause: object) -> str:
    return " ".join(str(cause).partition("\n")[0].split()).rstrip(".")


def _parse(url: str) -> dict[str, Any]:
    with suppress(psycopg.Error, ValueError):  # libpq's message may quote the password.
        settings = conninfo_to_dict(url)
        if re.fullmatch("[0-9,]*", str(settings.get("port", ""))):
            return settings
    raise InvalidInputError(
        "libpq can't read the store's URL. Check the names of its parameters and its port, and "
        "write a % in a password as %25."
    )
