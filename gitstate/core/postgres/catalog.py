"""The catalog in a database. Each write keeps it true, in the same transaction."""

from collections.abc import Collection, Iterator
from hashlib import blake2s
from itertools import chain
from typing import Any

from gitstate.core import graphs, terms
from gitstate.core.labels import Labels
from gitstate.core.postgres.schema import NAME_INDEX_BYTES
from gitstate.core.postgres.server import Server
from gitstate.core.terms import HAS_LABEL, IS_READ, Query, Term
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore

_FIRST_PAGE = 100
_MAX_ID_BYTES = 1000

COLUMNS = "status = %(status)s, written = %(written)s"
# A label's new value takes the slot of its last. Every other term has a slot of its own.
ADD_TERMS = """
new_terms AS (
    INSERT INTO {s}.terms
    SELECT key, new.* FROM agent, unnest(%(slots)s::bigint[], %(terms)s::bigint[]) AS new
    ON CONFLICT (agent, slot) DO UPDATE SET term = excluded.term WHERE terms.term <> excluded.term
)"""
DROP_OTHER_TERMS = """
old_terms AS (
    DELETE FROM {s}.terms USING agent
    WHERE terms.agent = agent.key AND slot NOT IN (SELECT unnest(%(slots)s::bigint[]))
)"""


def values(
    source: ObjectStore,
    head: Commit | None,
    commits: Collection[Commit],
    written: int,
    was_ok: bool,
) -> dict[str, Any]:
    """What the statements above need, for a write that adds these commits.

    `was_ok` says that the status was `ok` at the parent of `head`.
    """
    last, status = terms.last_stops(source, commits), None
    if head:
        # Looking for an earlier wait would walk back over every save that left the memory alone.
        stays_ok = was_ok and last.keys() == {"ok"} and not graphs.place_of(head)
        status = "ok" if stays_ok else terms.status_at(source, head)[0]
    held = terms.of(Labels(source, commits), filter(None, [status, *last])) - {(IS_READ,)}
    return {
        "status": status,
        "written": terms.last_write(written, head) if head else None,
        "checkpoint_id": terms.greatest_id(commits)[:_MAX_ID_BYTES] or None,
        "terms": {_digest(t[:2] if t[0] == HAS_LABEL else t): _digest(t) for t in held},
    }


def names(server: Server, prefix: str, with_checkpoint: bool) -> list[str]:
    conditions, given = _starting(prefix)
    found = _select(server, conditions + ["status IS NOT NULL"] * with_checkpoint, given)
    return sorted(name for name in found if name.startswith(prefix))


def candidates(server: Server, query: Query) -> Iterator[str]:
    """The first few come now. The rest come all at once, or a write could move one past a page."""
    conditions, given = _starting(query.prefix)
    conditions.append("status IS NOT NULL")
    for index, needed in enumerate(query.needs):
        given[f"terms{index}"] = list(map(_digest, needed))
        holders = f"SELECT agent FROM {{s}}.terms WHERE term = ANY(%(terms{index})s::bigint[])"
        conditions.append(f"key IN ({holders})")
    tests = {"status": "status =", "since": "written >=", "idle": "written <"}
    for name, test in tests.items():
        if (value := getattr(query, name)) is not None:
            conditions.append(f"{test} %({name})s")
            given[name] = value
    order = "ORDER BY written DESC, key"
    if query.by_checkpoint_id:
        conditions.append("checkpoint_id IS NOT NULL")
        order = "ORDER BY checkpoint_id DESC, written DESC, key"
    first = _select(server, conditions, given, f"{order} LIMIT {_FIRST_PAGE}")

    def rest() -> Iterator[str]:
        if len(seen := set(first)) == _FIRST_PAGE:
            yield from (
                name for name in _select(server, conditions, given, order) if name not in seen
            )

    return chain(first, rest())


def encode(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def _starting(prefix: str) -> tuple[list[str], dict[str, Any]]:
    if not (start := encode(prefix)[: NAME_INDEX_BYTES - 1]):
        return [], {}
    between = f"substr(name, 1, {NAME_INDEX_BYTES}) BETWEEN %(first)s AND %(last)s"
    return [between], {"first": start, "last": start + b"\xff"}  # No UTF-8 has that byte.


def _select(
    server: Server, conditions: list[str], given: dict[str, Any], end: str = ""
) -> list[str]:
    query = f"SELECT name FROM {{s}}.agents WHERE {' AND '.join(['true', *conditions])} {end}"
    # Not prepared: the best plan depends on how common the value is.
    return [
        name.decode(errors="surrogatepass") for (name,) in server.run(query, given, prepare=False)
    ]


def _digest(term: Term) -> int:
    return int.from_bytes(blake2s(ascii(term).encode(), digest_size=8).digest(), signed=True)
