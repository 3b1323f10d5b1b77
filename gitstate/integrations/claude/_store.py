"""The SDK's `SessionStore` protocol, over one agent for each transcript."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio.to_thread
from cachetools import LRUCache
from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from gitstate import Agent, AgentNotFoundError, Checkpoint, GitStateError, InvalidInputError
from gitstate.integrations._stores import StoreOrPath, as_store
from gitstate.integrations._workdirs import WithFolder, Workdir, folder_of, settled
from gitstate.integrations.claude import _keys
from gitstate.integrations.claude._queue import JobQueue
from gitstate.integrations.claude._transcript import Transcript, milliseconds, summary

T = TypeVar("T")

# A transcript that leaves the cache is read again at its next append.
_MAX_CACHED = 256


class GitSessionStore:
    """For `ClaudeAgentOptions(session_store=...)`. Threads and processes may share the folder.

    With `workdir`, a folder or a function from a session's key to one, the messages of a main
    transcript are saved with that folder.
    """

    def __init__(self, store: StoreOrPath = None, *, workdir: Workdir[SessionKey] = None) -> None:
        self.store = as_store(store)
        self._workdir = settled(workdir)
        self._mutex = threading.Lock()
        self._transcripts: LRUCache[str, Transcript] = LRUCache(_MAX_CACHED)
        self._queues: WeakValueDictionary[str, JobQueue] = WeakValueDictionary()

    def __repr__(self) -> str:
        return f"GitSessionStore({self.store.address!r})"

    def agent(self, key: SessionKey) -> Agent:
        """The transcript's checkpoints, for `log`, `diff`, `restore` and the rest."""
        return WithFolder(self._agent(key))(self._folder(key))

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Saves the entries that are not stored yet as one checkpoint."""
        batch, transcript = list(entries), self._transcript(key)
        for index, entry in enumerate(batch):
            if not isinstance(entry, dict):
                raise InvalidInputError(
                    f"Entry {index} is a {type(entry).__name__}, and nothing was saved. Give each "
                    "line of the transcript as a dict."
                )
        if batch:
            await self._in_order(key, lambda: transcript.append(batch, lambda: self._folder(key)))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """The entries as they were appended, or None if there never were any."""
        return await self._in_order(key, self._transcript(key).load)

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        """Each session's id, and the time of its newest checkpoint."""

        def collect() -> list[SessionStoreListEntry]:
            return [
                {"session_id": key["session_id"], "mtime": milliseconds(head)}
                for key, head in self._sessions(project_key)
            ]

        return await anyio.to_thread.run_sync(collect)

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        """Each session's title, first prompt and so on, without reading its transcript."""

        def collect() -> list[SessionSummaryEntry]:
            summaries = []
            for key, head in self._sessions(project_key):
                with suppress(AgentNotFoundError):  # It was deleted just now.
                    summaries.append(summary(self._agent(key), key, head))
            return summaries

        return await anyio.to_thread.run_sync(collect)

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        """The subpaths of a session, such as its subagents' transcripts."""
        session = _keys.session_name(key)
        return await self._in_order(key, lambda: self._below(session))

    async def delete(self, key: SessionKey) -> None:
        """Removes a transcript and all its checkpoints for good; a main one takes its subpaths."""
        name, is_main = _keys.transcript_name(key), key.get("subpath") is None

        def remove() -> None:
            below = [f"{name}/{path}" for path in self._below(name)] if is_main else []
            # The main one goes last, so that a session that is half deleted is still listed.
            for doomed in (*below, name):
                with suppress(AgentNotFoundError):
                    self.store.delete(doomed)

        await self._in_order(key, remove)

    def close(self) -> None:
        """Packs what was written. Optional, and the store stays usable."""
        self.store.close()

    async def _in_order(self, key: SessionKey | SessionListSubkeysKey, job: Callable[[], T]) -> T:
        with self._mutex:
            queue = self._queues.setdefault(_keys.session_name(key), JobQueue())
        return await queue.run(job)

    def _agent(self, key: SessionKey) -> Agent:
        return self.store.agent(_keys.transcript_name(key))

    def _folder(self, key: SessionKey) -> str | None:
        """A subagent has none. It works in the session's, and is not restored by itself."""
        return folder_of(self._workdir, key) if key.get("subpath") is None else None

    def _transcript(self, key: SessionKey) -> Transcript:
        agent = self._agent(key)
        with self._mutex:
            return self._transcripts.setdefault(agent.name, Transcript(agent, key.copy()))

    def _below(self, name: str) -> list[str]:
        return [other.removeprefix(f"{name}/") for other in self.store.agents(f"{name}/")]

    def _sessions(self, project_key: str) -> Iterator[tuple[SessionKey, Checkpoint]]:
        """Most recently written first. No subagent's transcript is opened."""
        for info in self.store.find(_keys.main_transcripts(project_key), on_error=_fail):
            yield {"project_key": project_key, "session_id": _keys.session_id(info.name)}, info.head


def _fail(name: str, error: GitStateError) -> None:
    """A session that is left out would look deleted."""
    raise error
