"""The backend of a store on PostgreSQL."""

import atexit
import os
import threading
from collections.abc import Callable, Iterator
from hashlib import blake2s
from weakref import WeakValueDictionary

from platformdirs import user_cache_dir

from gitstate.core.backend import Backend, Fill, again_if_stale
from gitstate.core.postgres import cache, catalog, leases
from gitstate.core.postgres.cache import Cache
from gitstate.core.postgres.events import EventTable
from gitstate.core.postgres.replica import Replica
from gitstate.core.postgres.schema import NOTE_REMOVAL, QUICKLY
from gitstate.core.postgres.server import Server
from gitstate.core.postgres.side_files import StoreDisk
from gitstate.core.terms import Query
from gitstate.errors import ConflictError, CorruptedStoreError
from gitstate.repo import layout, refs, removals, updates
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import Batch
from gitstate.repo.repository import Repository, Write

# The write that follows makes it durable.
_CREATE = f"""
INSERT INTO {{s}}.agents (key, name) VALUES (%(key)s, %(name)s) ON CONFLICT DO NOTHING
RETURNING {QUICKLY}"""
_DELETE = leases.change("", NOTE_REMOVAL, deletes=True)

# Programs make a `Store` for each request, and these share the connections.
_open: dict[tuple[object, ...], "Database"] = {}


def open_database(url: str, folder: str | None) -> "Database":
    folder = folder or os.environ.get("GITSTATE_CACHE") or user_cache_dir("gitstate", False)
    folder, server = os.path.abspath(os.path.expanduser(folder)), Server(url)
    if not (found := _open.get(key := (os.getpid(), url, folder, server.identity))):
        found = _open.setdefault(key, Database(url, folder, server))
    return found


@atexit.register
def _close_all() -> None:
    for database in list(_open.values()):
        database.close()


class Database(Backend):
    # `Agent.path` brings git's files up to date. Until it is first used, they may lag for ever.
    git_delay = 20.0

    def __init__(self, url: str, folder: str, server: Server) -> None:
        identity = blake2s(ascii(server.identity).encode(), digest_size=8).hexdigest()
        super().__init__(os.path.join(folder, f"postgres-cache-{identity}"))
        self.address, self.arguments = server.address, (url, folder)
        self.events = EventTable(server)
        self._server, self._cache = server, Cache(server, str(self.path))
        self._mutex = threading.Lock()
        self._replicas = WeakValueDictionary[str, Replica]()
        """One for each agent in use, since two would wait for each other's lease."""

    def exists(self) -> bool:
        return True

    def make_folder(self) -> Disk:
        return self._cache.make()

    def records(self, folder: str) -> Disk:
        return StoreDisk(str(self.path / folder), self._server, folder)

    def open(self, name: str) -> Replica:
        with self._mutex:
            if not (found := self._replicas.get(name)):
                key = blake2s(catalog.encode(name), digest_size=16).digest()
                found = self._replicas[name] = Replica(self._server, self._cache, key, name)
            return found

    def names(
        self, prefix: str = "", has_checkpoint: Callable[[str], bool] | None = None
    ) -> list[str]:
        self._sweep_cache()
        return catalog.names(self._server, prefix, has_checkpoint is not None)

    def candidates(self, query: Query) -> Iterator[str]:
        self._sweep_cache()
        return catalog.candidates(self._server, query)

    def create(
        self, new: Repository, timeout: float, fill: Fill | None, facts: Callable[[], list[str]]
    ) -> bool:
        replica, lines = self.open(new.name), facts()
        values = {"key": replica.key, "name": catalog.encode(new.name)}
        is_new = bool(self._server.run(_CREATE, values, creates=True))
        if not (fill or lines):
            return is_new
        # A row that was never written to is what a killed fork leaves, and is as good as none.
        with replica.locked(layout.LOCK, timeout):
            if not (row := replica.lease.row()) or row.number or (fill and row.side_token):
                return False
            try:
                if fill:
                    fill(replica.disk)
                log, batch = replica.refresh(), Batch()
                if fill and not log.refs:
                    raise CorruptedStoreError(f"The cache {replica.disk.root} changed. Try again.")
                tips = dict(log.refs)
                if lines:
                    tips[refs.REMOVALS] = removals.extend(batch, replica.objects, None, lines)
                write = Write(batch.objects, tips, log.highest, log.written)
                replica.publish(write, sync=True, is_upkeep=True)
            finally:
                updates.clear(replica.disk)
                replica.forget()
        return True

    @again_if_stale
    def delete(self, old: Repository, timeout: float, before: Callable[[], None]) -> bool:
        replica = self.open(old.name)
        if replica.lease.row() is None:
            return False
        with replica.turn(layout.LOCK, timeout):
            before()
            try:
                replica.lease.write(_DELETE, {})
            except ConflictError:
                if replica.lease.row():  # Otherwise the answer to our own delete was lost.
                    raise
        replica.lease.last_seen = None
        cache.drop(replica.disk, timeout)
        replica.forget()
        return True

    def uncatalog(self, name: str) -> None:
        pass

    def close(self) -> None:
        self._server.close()

    def _sweep_cache(self) -> None:
        rows = self._server.run("SELECT removals FROM {s}.store")
        self._cache.sweep(rows[0][0] if rows else 0)
