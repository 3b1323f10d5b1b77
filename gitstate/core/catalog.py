"""The catalog's file: a row for each agent, in SQLite. See docs/internals/catalog.md.

A row proves by itself that it is whole and current, so reading takes no lock and trusts nothing.
Writers take turns, and replace a file that is anything but their own.
"""

import hashlib
import logging
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gitstate.errors import GitStateError, LockTimeoutError
from gitstate.repo.disk import Disk
from gitstate.repo.lock import locked

if TYPE_CHECKING:
    import sqlite3

FILE = ".work/catalog.sqlite"

_FOLDER, _LOCK, _IGNORE = ".work", ".work/catalog-lock", ".work/.gitignore"
_SIDE_FILES = [FILE + ending for ending in ("-journal", "-wal", "-shm")]
_VERSION = 2
_SCHEMA = "CREATE TABLE agents (key BLOB PRIMARY KEY, summary BLOB NOT NULL) WITHOUT ROWID"
_SECONDS_TO_WAIT = 2.0

Changes = dict[bytes, bytes | None]
"""The new summary for each key. None removes the row."""

_logger = logging.getLogger("gitstate")


def key_of(folder: str) -> bytes:
    return hashlib.blake2s(folder.encode(errors="surrogatepass"), digest_size=16).digest()


def read(store: Disk) -> dict[bytes, bytes]:
    """The summaries by key. There are none if the file is missing, damaged or another's."""
    if not _is_plain_file(store):
        return {}
    if (rows := _rows(store)) is None:  # It may only have been in the middle of a write.
        with suppress(OSError, GitStateError), _locked(store):
            if (rows := _rows(store)) is None:
                _remove_files(store)
    return rows or {}


def update(store: Disk, changes: Callable[[], Changes]) -> None:
    """Writes what `changes` gives under the lock, if it can. No answer depends on that."""
    try:
        if not os.path.islink(store.path(_FOLDER)):
            with _locked(store):
                if not store.size(_IGNORE):
                    store.create(_IGNORE, [b"*\n"])
                _write(store, changes())
    except (OSError, GitStateError) as error:
        _logger.info("The catalog of %s was not updated: %s", store.root, error)


def forget(store: Disk, folder: str) -> None:
    """Leaves no trace of an agent that was just deleted or purged."""
    if os.path.islink(store.path(_FOLDER)) or not any(map(store.exists, (_LOCK, FILE))):
        return
    try:
        with _locked(store):
            _write(store, {key_of(folder): None})
    except (OSError, LockTimeoutError):
        _remove_files(store)


@contextmanager
def _locked(store: Disk) -> Iterator[None]:
    if os.path.islink(store.path(_LOCK)):
        store.remove(_LOCK)
    with locked(store, _LOCK, _SECONDS_TO_WAIT):
        yield


def _rows(store: Disk) -> dict[bytes, bytes] | None:
    import sqlite3

    # As immutable, SQLite takes no lock, makes no file and plays back no journal.
    with suppress(sqlite3.Error, ValueError), closing(_connect(store, "immutable=1")) as database:
        if _is_ours(database):
            return dict(database.execute("SELECT key, CAST(summary AS BLOB) FROM agents"))
    return None


def _write(store: Disk, changes: Changes) -> None:
    """Makes all the changes, or leaves no catalog."""
    import sqlite3

    # A journal was left by a kill, or by a stranger. It can name any file for SQLite to remove.
    if any(map(store.exists, _SIDE_FILES)) or not _is_plain_file(store):
        _remove_files(store)
        if not any(changes.values()):
            return
        os.close(store.open_new(FILE))
    try:
        with closing(_connect(store, "mode=rw")) as database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute("BEGIN EXCLUSIVE")
            if not store.size(FILE):
                database.execute(_SCHEMA)
                database.execute(f"PRAGMA user_version = {_VERSION}")
            if not _is_ours(database):
                raise sqlite3.DatabaseError("another program made it")
            database.executemany("DELETE FROM agents WHERE key = ?", [(key,) for key in changes])
            rows = sorted((key, summary) for key, summary in changes.items() if summary)
            database.executemany("INSERT INTO agents VALUES (?, ?)", rows)
            database.execute("COMMIT")
    except (sqlite3.Error, ValueError) as error:
        _logger.info("The catalog of %s was removed, and will be made again: %s", store.root, error)
        _remove_files(store)


def _connect(store: Disk, options: str) -> "sqlite3.Connection":
    import sqlite3

    uri = f"{Path(store.path(FILE)).as_uri()}?{options}"
    return sqlite3.connect(uri, timeout=0, isolation_level=None, uri=True)


def _is_ours(database: "sqlite3.Connection") -> bool:
    version = database.execute("PRAGMA user_version").fetchone()
    schema = database.execute("SELECT sql FROM sqlite_master").fetchall()
    return (version, schema) == ((_VERSION,), [(_SCHEMA,)])


def _is_plain_file(store: Disk) -> bool:
    """A link of either kind would take our writes out of the store."""
    try:
        status = os.lstat(store.path(FILE))
    except OSError:
        return False
    is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    return is_plain and not os.path.islink(store.path(_FOLDER))


def _remove_files(store: Disk) -> None:
    if present := list(filter(store.exists, (FILE, *_SIDE_FILES))):
        for name in present:
            store.remove_tree(name)
        store.sync_folder(_FOLDER)
