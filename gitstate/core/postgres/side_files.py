"""The files that are rows of the database, and never reach the cache: side logs and the like."""

import threading
from collections.abc import Iterator, Mapping

from gitstate.core.postgres import leases
from gitstate.core.postgres.leases import Lease
from gitstate.core.postgres.schema import DURABLY
from gitstate.core.postgres.server import Server
from gitstate.repo import journal, remote_state, side_files
from gitstate.repo.disk import TEMPORARY, CacheDisk

_READ = """
SELECT side_token, file, side_files.written, data FROM {s}.agents
LEFT JOIN {s}.side_files ON agent = key WHERE key = %(key)s ORDER BY file, start"""

_WRITE = leases.change(
    "side_token = %(new)s",
    """cut AS (
        DELETE FROM {s}.side_files USING agent
        WHERE side_files.agent = agent.key AND file = %(file)s AND start > %(start)s
    )""",
    """added AS (
        INSERT INTO {s}.side_files SELECT key, %(file)s, %(start)s, %(written)s, %(data)s FROM agent
        ON CONFLICT (agent, file, start) DO UPDATE
        SET data = excluded.data, written = excluded.written
    )""",
)

_BETWEEN = "SELECT name FROM {s}.records WHERE name > %(after)s AND name < %(before)s"


class AgentDisk(CacheDisk):
    """A cached repository, with its side logs and what it knows of remotes in the database.

    Those are written under the lease, and only at their end.
    """

    def __init__(self, root: str, server: Server, key: bytes, lease: Lease) -> None:
        super().__init__(root)
        self._server, self._key, self._lease = server, key, lease
        self._known: tuple[int, Mapping[str, tuple[bytes, int]]] = (0, {})
        """A token, and each file's content and time at that token."""
        self._mutex = threading.Lock()

    @property
    def weight(self) -> int:
        return sum(len(content) for content, _ in self._known[1].values())

    def read(self, name: str) -> bytes | None:
        return self._files().get(name, (None,))[0] if _is_row(name) else super().read(name)

    def modified(self, name: str) -> int:
        return self._files().get(name, (b"", 0))[1] if _is_row(name) else super().modified(name)

    def own_files(self) -> list[str]:
        return [name.removeprefix("gitstate/") for name in self._files()]

    def publish(
        self, name: str, data: bytes, *, sync: bool = False, temporary: str = TEMPORARY
    ) -> None:
        if _is_row(name):
            self._write(name, 0, data, sync)
        else:
            super().publish(name, data, temporary=temporary)

    def overwrite(self, name: str, offset: int, data: bytes, *, sync: bool = False) -> None:
        if _is_row(name):
            self._write(name, offset, data.rstrip(b"\0"), sync)
        else:
            super().overwrite(name, offset, data)

    def truncate(self, name: str, length: int) -> None:
        if _is_row(name):
            self._write(name, length, b"", False)
        else:
            super().truncate(name, length)

    def _files(self) -> Mapping[str, tuple[bytes, int]]:
        row, known = self._lease.row(), self._known
        if not (row and row.side_token):
            known = (0, {})
        elif row.side_token != known[0]:
            rows, pieces = self._server.run(_READ, {"key": self._key}), dict[str, list[bytes]]()
            for _, file, _, data in rows:
                pieces.setdefault(file, []).append(data)
            times = {file: written for _, file, written, _ in rows if file and _is_row(file)}
            files = {file: (b"".join(pieces[file]), times[file]) for file in times}
            known = (rows[0][0] if rows else 0, files)
        self._known = known
        return known[1]

    def _write(self, name: str, start: int, data: bytes, sync: bool) -> None:
        with self._mutex:
            files, now = self._files(), journal.now()
            values = {"file": name, "start": start, "written": now, "data": data}
            token = self._lease.write(_WRITE, values, sync=sync)
            content = files.get(name, (b"",))[0][:start] + data
            self._known = token, {**files, name: (content, now)}


class StoreDisk(CacheDisk):
    """A folder of the store's own records. Only its lock is in the cache."""

    def __init__(self, root: str, server: Server, folder: str) -> None:
        super().__init__(root)
        self._server, self._folder = server, folder

    def read(self, name: str) -> bytes | None:
        rows = self._run("SELECT data FROM {s}.records WHERE name = %(name)s", name)
        return rows[0] if rows else None

    def names(self, folder: str) -> list[str]:
        """It takes a step of the index for each, however many records are below them."""
        start, found = self._below(folder), list[str]()
        values = {"after": start, "before": start + "~"}
        while rows := self._server.run(f"{_BETWEEN} ORDER BY name LIMIT 1", values):
            name, slash, _ = rows[0][0].removeprefix(start).partition("/")
            found.append(name)
            values["after"] = start + name + "/~" * len(slash)
        return found

    def files_below(self, folder: str) -> Iterator[str]:
        start = self._below(folder)
        rows = self._server.run(_BETWEEN, {"after": start, "before": start + "~"})
        return (name.removeprefix(self._below("")) for (name,) in rows)

    def publish(
        self, name: str, data: bytes, *, sync: bool = False, temporary: str = TEMPORARY
    ) -> None:
        statement = f"""
            INSERT INTO {{s}}.records VALUES (%(name)s, %(data)s)
            ON CONFLICT (name) DO UPDATE SET data = excluded.data RETURNING {DURABLY}"""
        self._server.run(statement, {"name": self._below("") + name, "data": data}, creates=True)

    def remove(self, name: str) -> None:
        self._run("DELETE FROM {s}.records WHERE name = %(name)s", name)

    def _run(self, statement: str, name: str) -> list[bytes]:
        return [data for (data,) in self._server.run(statement, {"name": self._below("") + name})]

    def _below(self, folder: str) -> str:
        return f"{self._folder}/{folder}/" if folder else f"{self._folder}/"


def _is_row(name: str) -> bool:
    return bool(side_files.FILES.fullmatch(name) or remote_state.FILES.fullmatch(name))
