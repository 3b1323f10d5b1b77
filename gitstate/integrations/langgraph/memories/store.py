"""LangGraph's store interface: a thin face on the namespaces of one store."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from langgraph.store.base import BaseStore, IndexConfig, InvalidNamespaceError, Op, Result

from gitstate import AgentNotFoundError, in_thread
from gitstate.integrations._stores import StoreOrPath, as_store
from gitstate.integrations.langgraph.memories import namespaces
from gitstate.integrations.langgraph.memories.batch import Batch
from gitstate.integrations.langgraph.memories.vectors import Index


class GitStore(BaseStore):
    """Saves each namespace as a gitstate agent, with a commit for each change.

    `("users", "alice")` is the agent `memories/users.alice`. `store` is as for `GitSaver`, and
    may be the same one. With `index`, `search(query=...)` ranks by embedding. One object serves
    sync and async graphs, and any number of processes may share the store.
    """

    def __init__(self, store: StoreOrPath = None, *, index: IndexConfig | None = None) -> None:
        self.store = as_store(store)
        self._index = Index(index) if index else None

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads see none of the batch's puts. Each namespace's puts are one commit."""
        batch = Batch(self.store, self._index, ops)
        if not self._index:
            return batch.finish()
        model = self._index.embeddings
        texts = model.embed_documents(list(batch.texts.values())) if batch.texts else []
        return batch.finish(texts, [model.embed_query(query) for query in batch.queries])

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        if not self._index:
            return await in_thread(self.batch)(ops)
        batch = await in_thread(Batch)(self.store, self._index, ops)
        model = self._index.embeddings
        texts = await model.aembed_documents(list(batch.texts.values())) if batch.texts else []
        queries = await asyncio.gather(*map(model.aembed_query, batch.queries))
        return await in_thread(batch.finish)(texts, queries)

    def erase(self, prefix: tuple[str, ...], *, everywhere: bool = False) -> list[tuple[str, ...]]:
        """Removes a namespace and those inside it, with history and vectors, and returns them.

        This can't be undone. With `everywhere`, the next push removes them from remotes too.
        """
        if not prefix:
            raise InvalidNamespaceError("Give the namespace to erase, as in ('users', 'alice').")
        found = list(namespaces.below(self.store, namespaces.checked(prefix)))
        for _, agent, _ in found:
            with suppress(AgentNotFoundError):
                self.store.delete(agent.name, everywhere=everywhere)
        return [namespace for namespace, _, _ in found]

    aerase = in_thread(erase)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.store.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await in_thread(self.store.close)()

    def __repr__(self) -> str:
        return f"GitStore({self.store!r})"
