"""One call of `batch`, in two halves. Between them the caller embeds, blocking or not."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)

from gitstate import Agent, InvalidInputError, Store
from gitstate.integrations.langgraph.memories import filters, namespaces, vectors
from gitstate.integrations.langgraph.memories.namespaces import Entry, Namespace, agent_of, checked
from gitstate.integrations.langgraph.memories.vectors import Index, Vectors

T = TypeVar("T")


class _Found(NamedTuple):
    namespace: Namespace
    key: str
    entry: Entry
    digests: Sequence[str] = ()


class Batch:
    """Making it checks every operation and does the reads, which so see none of its puts."""

    def __init__(self, store: Store, index: Index | None, ops: Iterable[Op]) -> None:
        self._store, self._index = store, index
        self.texts: dict[str, str] = {}
        """Those to embed, by digest."""
        self.queries: dict[str, None] = {}
        self._vectors: Vectors = {}
        self._query_vectors: Vectors = {}
        self._changes: dict[Namespace, dict[str, Entry | None]] = {}
        self._cache_writes: list[tuple[Agent, set[str], bool]] = []
        self._results = [self._start(op) for op in ops]
        if index:
            for namespace, changes in self._changes.items():
                entries, agent = filter(None, changes.values()), agent_of(store, namespace)
                texts = {k: v for entry in entries for k, v in index.texts_of(entry).items()}
                self._cache_writes.append((agent, set(texts), False))
                self.texts |= texts

    def finish(
        self, texts: Sequence[Sequence[float]] = (), queries: Sequence[Sequence[float]] = ()
    ) -> list[Result]:
        """Takes the embeddings of `texts` and of `queries`, and does the writes."""
        if self._index:
            self._vectors |= self._index.packed(self.texts, texts)
            self._query_vectors = self._index.packed(self.queries, queries)
        results = [result() if callable(result) else result for result in self._results]
        for namespace, changes in self._changes.items():
            namespaces.write(agent_of(self._store, namespace), changes)
        for agent, digests, only in self._cache_writes:
            if digests or only:
                kept = {name: self._vectors[name] for name in digests if name in self._vectors}
                vectors.keep(agent, kept, only=only)
        return results

    def _start(self, op: Op) -> Result | Callable[[], Result]:
        if isinstance(op, GetOp):
            return self._get(op)
        if isinstance(op, SearchOp):
            return self._search(op)
        if isinstance(op, ListNamespacesOp):
            return self._list(op)
        if not isinstance(op, PutOp):
            raise InvalidInputError(
                f"{op!r} is no operation. Give a GetOp, PutOp, SearchOp or ListNamespacesOp."
            )
        self._put(op)
        return None

    def _get(self, op: GetOp) -> Item | None:
        namespace, key = checked(op.namespace), str(op.key)
        entry = namespaces.read(agent_of(self._store, namespace), key)
        return Item(**namespaces.fields_of(namespace, key, entry)) if entry else None

    def _put(self, op: PutOp) -> None:
        if op.ttl is not None:
            raise NotImplementedError("GitStore's items do not expire. Leave out `ttl`.")
        entry = None if op.value is None else namespaces.entry_of(op)
        if entry and not op.namespace:
            raise InvalidNamespaceError("A namespace needs a label. Give one, as in ('users',).")
        self._changes.setdefault(checked(op.namespace), {})[str(op.key)] = entry

    def _search(self, op: SearchOp) -> list[SearchItem] | Callable[[], Result]:
        index = self._index if op.query else None
        matches, found = filters.matcher(op.filter), list[_Found]()
        for namespace, agent, _ in namespaces.below(self._store, checked(op.namespace_prefix)):
            entries = namespaces.read_all(agent)
            keys = [key for key, entry in entries.items() if matches(entry["value"])]
            digests = self._want_vectors(index, agent, entries, keys) if index and keys else {}
            found += [_Found(namespace, key, entries[key], digests.get(key, ())) for key in keys]
        found.sort(key=lambda each: each.entry["updated_at"], reverse=True)
        if not (index and op.query):
            return [SearchItem(**namespaces.fields_of(*each[:3])) for each in _page(found, op)]
        self.queries[op.query] = None
        return partial(self._ranked, index, op, found)

    def _want_vectors(
        self, index: Index, agent: Agent, entries: dict[str, Entry], keys: list[str]
    ) -> dict[str, list[str]]:
        """Reads a namespace's vectors, and asks for any that the items at `keys` lack."""
        texts = {key: index.texts_of(entry) for key, entry in entries.items()}
        live, known = {name for each in texts.values() for name in each}, index.read(agent)
        missing = {name: text for key in keys for name, text in texts[key].items()}
        missing = {name: text for name, text in missing.items() if name not in known}
        self.texts |= missing
        self._vectors |= known
        drops_unused = len(known.keys() - live) > len(live)
        self._cache_writes.append((agent, live if drops_unused else set(missing), drops_unused))
        return {key: list(texts[key]) for key in keys}

    def _ranked(self, index: Index, op: SearchOp, found: list[_Found]) -> list[SearchItem]:
        query = index.unpacked(self._query_vectors[str(op.query)])
        scored = [
            (max(index.similarity(query, self._vectors[name]) for name in each.digests), each)
            for each in found
            if each.digests
        ]
        scored.sort(key=lambda pair: pair[0], reverse=True)
        return [
            SearchItem(**namespaces.fields_of(*each[:3]), score=score)
            for score, each in _page(scored, op)
        ]

    def _list(self, op: ListNamespacesOp) -> list[Namespace]:
        conditions, prefix = op.match_conditions or (), Namespace()
        for kind, path in conditions:
            labels = checked(path)
            if kind == "prefix":
                prefix = labels[: labels.index("*")] if "*" in labels else labels
        found: set[Namespace] = set()
        for namespace, agent, head in namespaces.below(self._store, prefix):
            shown, fits = namespace[: op.max_depth], all(_fits(namespace, c) for c in conditions)
            if fits and shown not in found and namespaces.has_items(agent, head):
                found.add(shown)
        return _page(sorted(found, key=".".join), op)


def _fits(namespace: Namespace, condition: MatchCondition) -> bool:
    step = -1 if condition.match_type == "suffix" else 1
    pairs = zip(namespace[::step], condition.path[::step], strict=False)
    return len(namespace) >= len(condition.path) and all(p in ("*", label) for label, p in pairs)


def _page(items: list[T], op: SearchOp | ListNamespacesOp) -> list[T]:
    return items[max(op.offset, 0) :][: op.limit if op.limit >= 0 else None]
