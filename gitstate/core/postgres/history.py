"""An agent's history in the database: a row for each update, and the packs that they name."""

from collections.abc import Iterator, Mapping
from typing import Any

from gitstate.core.postgres import catalog, leases
from gitstate.core.postgres.leases import Lease
from gitstate.core.postgres.schema import NOTE_REMOVAL
from gitstate.core.postgres.server import Server
from gitstate.errors import CorruptedStoreError
from gitstate.repo import branches, outgoing, refs, updates, writer
from gitstate.repo.commits import Commit
from gitstate.repo.gitobjects import COMMIT, GitObject
from gitstate.repo.journal import NO_REVISION, Journal, Revision
from gitstate.repo.packing import Reader
from gitstate.repo.packs import BLOCK_BYTES
from gitstate.repo.repository import Repository, Write
from gitstate.repo.updates import PackName, Update

# These bound what an empty cache must read row by row: 128 updates, or 2 MB.
MAX_UNPACKED = 2 << 20
_MIN_WEIGHT = 16 << 10
_BLOCKS_AT_ONCE = 16

_NEXT = f"number = number + 1, token = %(new)s, {catalog.COLUMNS}"
_INSERT = """
inserted AS (
    INSERT INTO {s}.updates
    SELECT key, number, ARRAY[token], %(weight)s = 0, %(packs)s::text[], %(record)s FROM agent
)"""
_ADD = [
    leases.change(
        f"{_NEXT}, unpacked = unpacked + %(weight)s, "
        "checkpoint_id = greatest(checkpoint_id, %(checkpoint_id)s)",
        _INSERT,
        *steps,
    )
    for steps in ([], [catalog.ADD_TERMS])
]
_REPLACE = leases.change(
    f"{_NEXT}, unpacked = 0, checkpoint_id = %(checkpoint_id)s",
    "old_updates AS (DELETE FROM {s}.updates USING agent WHERE updates.agent = agent.key)",
    """old_packs AS (
        DELETE FROM {s}.packs USING agent
        WHERE packs.agent = agent.key AND stem <> ALL(%(packs)s::text[])
    )""",
    _INSERT,
    catalog.DROP_OTHER_TERMS,
    catalog.ADD_TERMS,
    NOTE_REMOVAL,
)
# The last row stands for them all. A pack that no row names is a killed writer's.
_FOLD = leases.change(
    "unpacked = 0",
    """folded AS (
        DELETE FROM {s}.updates USING agent
        WHERE updates.agent = agent.key AND NOT is_packed AND updates.number < agent.number
    )""",
    """kept AS (
        UPDATE {s}.updates SET is_packed = true, tokens = %(tokens)s::bigint[],
            packs = %(packs)s::text[], record = %(record)s
        FROM agent WHERE updates.agent = agent.key AND updates.number = agent.number
    )""",
    """orphans AS (
        DELETE FROM {s}.packs USING agent
        WHERE packs.agent = agent.key AND stem <> ALL(%(packs)s::text[])
            AND stem NOT IN (SELECT unnest(packs) FROM {s}.updates WHERE updates.agent = %(key)s)
    )""",
)
_ADD_BLOCK = leases.change(
    "holder = holder",
    """added AS (
        INSERT INTO {s}.packs SELECT key, %(stem)s, %(number)s, %(block)s FROM agent
        ON CONFLICT (agent, stem, number) DO UPDATE SET block = excluded.block
    )""",
)
_BLOCKS = """
SELECT block FROM {s}.packs
WHERE agent = %(key)s AND stem = %(stem)s AND number >= %(first)s AND number < %(end)s
ORDER BY number"""
_SINCE = """
SELECT number, tokens, CASE WHEN token IS DISTINCT FROM %(token)s THEN record END
FROM {s}.updates, LATERAL (SELECT tokens[cardinality(tokens)]) AS last (token)
WHERE agent = %(key)s AND number >= %(number)s ORDER BY number"""
_UNPACKED = """
SELECT tokens, record FROM {s}.updates WHERE agent = %(key)s AND NOT is_packed ORDER BY number"""


class History:
    def __init__(self, server: Server, key: bytes, lease: Lease) -> None:
        self._server, self._key, self._lease = server, key, lease
        self._sent_terms: tuple[Revision, Mapping[int, int]] = (NO_REVISION, {})
        """The terms of our last write, which the next need not send again."""

    def since(self, revision: Revision) -> tuple[Update | None, Revision] | None:
        """What follows a revision, and where it leads. None if the database has no such past."""
        number, token = revision
        rows = self._server.run(_SINCE, {"key": self._key, "number": number, "token": token})
        if revision != NO_REVISION and not (rows and token in rows[0][1]):
            return None
        found = [Update.parse(record) for *_, record in rows if record is not None]
        reached = (rows[-1][0], rows[-1][1][-1]) if rows else revision
        return updates.merged(found) if found else None, reached

    def blocks(self, pack: PackName) -> Iterator[bytes]:
        for first in range(0, pack.blocks, _BLOCKS_AT_ONCE):
            end = min(first + _BLOCKS_AT_ONCE, pack.blocks)
            values = {"key": self._key, "stem": pack.stem, "first": first, "end": end}
            if len(rows := self._server.run(_BLOCKS, values)) != end - first:
                raise CorruptedStoreError(
                    f"{self._server.address} lacks some of {pack.stem}. If it was not pruned just "
                    "now, restore it from the server's backup."
                )
            yield from (block for (block,) in rows)

    def add(
        self, cache: Repository, log: Journal, write: Write, *, sync: bool
    ) -> tuple[Revision, int]:
        """Commits a write that follows `log`. Returns its revision, and roughly its size.

        Only objects come from the cache, which may go at any moment: a missing one is an error.
        """
        source = cache.objects.with_new(write.objects)
        kinds = outgoing.added(source, log.refs, write.changes, write.objects)
        tip = write.changes.get(refs.MAIN, log.refs.get(refs.MAIN))
        head, ledger = source.commit(tip) if tip else None, write.changes.get(refs.EFFECTS)
        commits = [source.commit(id) for id in kinds if kinds[id] == COMMIT and id != ledger]
        if any(commit.number <= log.highest for commit in commits):
            return self.replace(cache, log, write)  # From a pull. Its labels may not be the newest.
        row = self._lease.row()
        was_ok = bool(
            row and row.status == "ok" and head and head.parent == log.refs.get(refs.MAIN)
        )
        values = catalog.values(source, head, commits, write.written, was_ok)
        terms, (sent_at, sent) = values["terms"], self._sent_terms
        sent = sent if sent_at == log.revision else {}
        values["terms"] = {slot: term for slot, term in terms.items() if sent.get(slot) != term}
        update, size = self._update(cache, log.version, write, kinds, source.read)
        values["weight"] = max(0 if update.packs else size, _MIN_WEIGHT)
        revision = self._commit(log.revision, _ADD[bool(values["terms"])], update, values, sync)
        self._sent_terms = revision, terms
        return revision, size

    def replace(self, cache: Repository, log: Journal, write: Write) -> tuple[Revision, int]:
        """Commits a write, and leaves in the agent's rows only what its refs then reach."""
        source, moved = cache.objects.with_new(write.objects), {**log.refs, **write.changes}
        tips = {name: id for name, id in moved.items() if id and not name.startswith(refs.TAGS)}
        history = list(source.ancestry(tips.get(refs.MAIN)))
        kinds = source.reachable(tips.values(), check_files=False)
        commits: list[Commit] = [
            source.commit(id)
            for id in kinds
            if kinds[id] == COMMIT and id != tips.get(refs.EFFECTS)
        ]
        values = catalog.values(source, next(iter(history), None), commits, write.written, False)
        whole = write._replace(changes=tips | branches.tags_of(history))
        update, size = self._update(cache, log.version, whole, kinds, source.read)
        return self._commit(log.revision, _REPLACE, update, values | {"weight": 0}, True), size

    def fold(self, cache: Repository) -> None:
        """Packs the updates that are not packed yet. The revision stays."""
        rows = self._server.run(_UNPACKED, {"key": self._key})
        update = updates.merged([Update.parse(record) for _, record in rows])
        objects, packs = update.write.objects, list(update.packs)
        if kinds := {id: objects[id][0] for id in reversed(list(objects))}:
            packs.append(self._send_pack(cache, kinds, objects.__getitem__))
        values = {
            "record": Update(update.write._replace(objects={}), update.version, packs).serialize(),
            "packs": [pack.stem for pack in packs],
            "tokens": [token for tokens, _ in rows for token in tokens],
        }
        self._lease.write(_FOLD, values, sync=False)

    def _update(
        self,
        cache: Repository,
        version: int,
        write: Write,
        kinds: Mapping[bytes, int],
        read: Reader,
    ) -> tuple[Update, int]:
        objects, size = dict[bytes, GitObject](), 0
        for id in reversed(list(kinds)):
            objects[id] = write.objects.get(id) or read(id)
            size += len(objects[id][1])
            if size > writer.MAX_RECORD_BYTES or len(objects) > writer.MAX_RECORD_OBJECTS:
                pack = self._send_pack(cache, kinds, read)
                update = Update(write._replace(objects={}), version, [pack])
                return update, pack.blocks * BLOCK_BYTES
        return Update(write._replace(objects=objects), version), size

    def _send_pack(self, cache: Repository, kinds: Mapping[bytes, int], read: Reader) -> PackName:
        def send(stem: str, number: int, block: bytes) -> None:
            # Durably, or a server that restarted could lose it and still take the commit.
            self._lease.write(_ADD_BLOCK, {"stem": stem, "number": number, "block": block})

        return updates.send_pack(cache.disk, kinds, read, send)

    def _commit(
        self, after: Revision, statement: str, update: Update, values: dict[str, Any], sync: bool
    ) -> Revision:
        terms = values["terms"]
        values |= {"record": update.serialize(), "packs": [pack.stem for pack in update.packs]}
        values |= {"slots": list(terms), "terms": list(terms.values())}
        return after[0] + 1, self._lease.write(statement, values, sync=sync)
