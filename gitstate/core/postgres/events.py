"""The store's events, as rows."""

from collections.abc import Collection, Iterator

from gitstate.core.events import FILES, Edit, EventLog
from gitstate.core.postgres.leases import new_token
from gitstate.core.postgres.server import Server

MAX_EVENTS = 50_000

_APPEND = """
WITH added AS (
    INSERT INTO {s}.events (token, line) VALUES (%(token)s, %(line)s)
    ON CONFLICT DO NOTHING RETURNING number
)
DELETE FROM {s}.events WHERE number <= (SELECT number FROM added) - %(most)s"""

_HOLDING = """
SELECT number, line FROM {s}.events
WHERE cardinality(%(texts)s::bytea[]) = 0
    OR EXISTS (SELECT FROM unnest(%(texts)s::bytea[]) AS text WHERE position(text IN line) > 0)"""

_REWRITE = "UPDATE {s}.events SET line = %(line)s WHERE number = %(number)s"


class EventTable(EventLog):
    def __init__(self, server: Server) -> None:
        self._server = server

    def append(self, line: bytes) -> None:
        values = {"token": new_token(), "line": line, "most": MAX_EVENTS}
        self._server.run(_APPEND, values, creates=True)

    def lines(self) -> Iterator[bytes]:
        return (line for (line,) in self._server.run("SELECT line FROM {s}.events ORDER BY number"))

    def edit(self, edit: Edit, holding: Collection[bytes] = ()) -> None:
        for number, line in self._server.run(_HOLDING, {"texts": list(holding)}):
            edited = bytearray(line)
            for offset, data in edit(FILES[-1], line).items():
                edited[offset : offset + len(data)] = data
            if edited != line:
                self._server.run(_REWRITE, {"number": number, "line": bytes(edited.strip())})

    def remove(self, paths: Collection[object]) -> None:
        pass
