"""LangGraph's checkpointer interface: a thin face on the threads of one store."""

from __future__ import annotations

import asyncio
import builtins
import copy
import logging
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from functools import partial, wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from gitstate import AgentNotFoundError, GitStateError, InvalidInputError, in_thread
from gitstate.integrations._stores import StoreOrPath, as_store
from gitstate.integrations._workdirs import Workdir, folder_of, settled
from gitstate.integrations.langgraph import copying, listing, pruning, turns
from gitstate.integrations.langgraph.backlog import Job
from gitstate.integrations.langgraph.capturing import capture_writes
from gitstate.integrations.langgraph.codec import Codec
from gitstate.integrations.langgraph.history import ROOT
from gitstate.integrations.langgraph.pending import Key, Write
from gitstate.integrations.langgraph.recording import Recorder
from gitstate.integrations.langgraph.thread import Thread, config_of
from gitstate.integrations.langgraph.thread_cache import ThreadCache

if TYPE_CHECKING:  # New in LangGraph 1.2.
    from langgraph.checkpoint.base import DeltaChannelHistory

P = ParamSpec("P")
T = TypeVar("T")

_logger = logging.getLogger("gitstate")


def _async_form(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Runs a method in a thread. It is looked up by name, so that a subclass's override is used."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return getattr(self, method.__name__)(*args, **kwargs)

    return in_thread(call)


class GitSaver(BaseCheckpointSaver[Any]):
    """Saves each thread as a gitstate agent, with a commit for each checkpoint.

    `store` is a folder, or a `Store` with settings of its own; by default the one that the
    command line would use. One saver serves sync and async graphs, and any number of processes
    may share the folder.

    With `workdir`, a folder or a function from the thread id to one, each checkpoint also holds
    that folder. Run the graph with `durability="sync"`, or a node may start before it is taken.
    """

    _is_importing = False

    def __init__(
        self,
        store: StoreOrPath = None,
        *,
        serde: SerializerProtocol | None = None,
        workdir: Workdir[str] = None,
    ) -> None:
        super().__init__(serde=serde)
        self.store = as_store(store)
        self._threads = ThreadCache(self.store)
        self._workdir = settled(workdir)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, (ns, id) = self._thread_of(config), _key_of(config)

        def read() -> CheckpointTuple | None:
            thread.adopt_edits(Codec(self.serde))
            if not id:
                return thread.load_latest(ns, Codec(self.serde))
            found = thread.locate((ns, id))
            return thread.load(*found, Codec(self.serde)) if found else None

        thread.backlog.settle()
        return thread.reading(read)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.wrap_future(turns.submit(partial(self.get_tuple, config)))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """The checkpoints of one thread or of all, newest first, read one at a time."""
        settings = config.get("configurable", {}) if config else {}
        wanted_ns, wanted_id = settings.get("checkpoint_ns"), settings.get("checkpoint_id")
        bound = get_checkpoint_id(before) if before else None

        def matches() -> Iterator[CheckpointTuple]:
            for name, (ns, id) in self._listed(settings):
                is_wanted = wanted_ns in (None, ns) and (not wanted_id or wanted_id == id)
                if is_wanted and (not bound or id < bound):
                    thread = self._threads.get(name)
                    read = partial(self._if_matching, thread, (ns, id), filter)
                    if found := thread.reading(read):
                        yield found

        yield from islice(matches(), None if limit is None else max(limit, 0))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread = self._thread_of(config)
        job = self._checkpoint_job(thread, config, checkpoint, metadata, new_versions)
        thread.backlog.run(job)
        return config_of(thread.agent.name, *job.key)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if self._overrides("put"):
            return await in_thread(self.put)(config, checkpoint, metadata, new_versions)
        thread = self._thread_of(config)
        job = self._checkpoint_job(thread, config, checkpoint, metadata, new_versions)
        await thread.backlog.arun(job)
        return config_of(thread.agent.name, *job.key)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread = self._thread_of(config)
        thread.backlog.run(self._writes_job(thread, config, writes, task_id, task_path))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if self._overrides("put_writes"):
            await in_thread(self.put_writes)(config, writes, task_id, task_path)
            return
        thread = self._thread_of(config)
        await thread.backlog.arun(self._writes_job(thread, config, writes, task_id, task_path))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread, (ns, id) = self._thread_of(config), _key_of(config)

        def read() -> Mapping[str, DeltaChannelHistory]:
            if id and (found := thread.locate((ns, id))):
                return thread.replay(*found, channels, Codec(self.serde))
            if not id and (latest := thread.latest(ns)):
                return thread.replay(thread.history, latest, channels, Codec(self.serde))
            return {channel: {"writes": []} for channel in channels}

        thread.backlog.settle()
        return thread.reading(read)

    def get_next_version(self, current: str | float | None, channel: None) -> str | float:
        """Zero-padded text, so that it sorts with the versions that LangGraph's own savers made."""
        if isinstance(current, int | float):
            return current + 1
        return f"{int(current.partition('.')[0]) + 1 if current else 1:032}"

    def delete_thread(self, thread_id: str) -> None:
        """Removes the thread's agent from the disk. This can't be undone."""
        thread = self._threads.get(thread_id)
        thread.reading(thread.require_a_thread)
        try:
            self.store.delete(thread.agent.name)
        except AgentNotFoundError:
            return
        finally:
            self._threads.forget(thread.agent.name)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Removes the runs' checkpoints, except those that a `DeltaChannel` still replays."""
        runs, unread = set(_ids(run_ids, "run_ids")) - {""}, dict[str, GitStateError]()
        if runs:
            for found in self.store.find(
                where={"run_id": runs}, ever=True, on_error=unread.__setitem__
            ):
                pruning.delete_runs(self._threads.get(found.name), runs)
        if unread:  # It may hold one of the runs.
            raise next(iter(unread.values()))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copies a thread as it is stored, with its forks, to one that does not exist yet."""
        source, target = map(self._threads.get, (source_thread_id, target_thread_id))
        copying.copy(source, target, Codec(self.serde))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`keep_latest` keeps each namespace's newest checkpoint, and what it is rebuilt from."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInputError(
                f"There is no strategy {strategy!r}. Use 'keep_latest' or 'delete'."
            )
        for name in _ids(thread_ids, "thread_ids"):
            if strategy == "delete":
                self.delete_thread(name)
            elif name in self.store:
                pruning.keep_latest(self._threads.get(name), Codec(self.serde))

    def import_threads(
        self, source: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None = None
    ) -> dict[str, int]:
        """Copies threads, by default all, from another saver, which is only read.

        Returns how many checkpoints each thread gained. A thread gains only what is newer than all
        that it has, so the call can be made again at any time. For an async saver, use
        `aimport_threads`.
        """
        wanted: Iterable[RunnableConfig | None] = [None]
        if thread_ids is None and isinstance(source, GitSaver):
            # Its `list` would pass over a damaged thread.
            found_there = source.store.find(order="checkpoint_id", on_error=_raise)
            thread_ids = [each.name for each in found_there]
        if thread_ids is not None:
            wanted = [{"configurable": {"thread_id": id}} for id in _ids(thread_ids, "thread_ids")]
        keys: dict[str, builtins.list[Key]] = {}
        for config in wanted:
            if config:
                keys[config["configurable"]["thread_id"]] = []
            for found in source.list(config):
                name = found.config["configurable"]["thread_id"]
                keys.setdefault(name, []).append(_key_of(found.config))
        importer = copy.copy(self)
        importer._is_importing = True
        importer._workdir = None  # What the folder holds today is not what it held then.
        return {
            name: copying.transfer(source, name, found, importer, self._threads.get(name))
            for name, found in keys.items()
        }

    def close(self) -> None:
        """Packs what was written, and frees memory. Optional, and the saver stays usable."""
        self._threads.clear()
        self.store.close()

    aget_delta_channel_history = _async_form(get_delta_channel_history)
    adelete_thread = _async_form(delete_thread)
    adelete_for_runs = _async_form(delete_for_runs)
    acopy_thread = _async_form(copy_thread)
    aprune = _async_form(prune)
    aimport_threads = _async_form(import_threads)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while item := await in_thread(lambda: next(found, None))():
            yield item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await in_thread(self.close)()

    def __repr__(self) -> str:
        return f"GitSaver({self.store.address!r})"

    def _thread_of(self, config: RunnableConfig) -> Recorder:
        return self._threads.get(config.get("configurable", {}).get("thread_id"))

    def _listed(self, settings: Mapping[str, Any]) -> Iterable[tuple[str, Key]]:
        codec = Codec(self.serde)
        if "thread_id" in settings:
            thread = self._threads.get(settings["thread_id"])
            thread.backlog.settle()
            return ((thread.agent.name, key) for key in listing.keys_of(thread, codec))
        found = self.store.find(order="checkpoint_id")
        return listing.merged((self._threads.get(each.name) for each in found), codec)

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(GitSaver, method)

    def _checkpoint_job(
        self,
        thread: Recorder,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Job:
        codec, parent = Codec(self.serde), _key_of(config)
        ns, metadata = parent[0], get_checkpoint_metadata(config, metadata)
        capture = thread.capturer.capture(ns, checkpoint, metadata, new_versions, codec)
        starts_run = (ns, metadata.get("source")) == (ROOT, "input")

        def save(writes: builtins.list[Write]) -> None:
            folder = folder_of(self._workdir, thread.agent.name)
            if folder and starts_run and _durability(config) == "async":
                _logger.warning(
                    "Thread %r is saved in the background, so a checkpoint may get the files of a "
                    'later step. Run the graph with durability="sync".',
                    thread.agent.name,
                )
            thread.put(parent, capture, writes, codec, folder)

        # An override may go on to read what it has saved.
        must_wait = self._is_importing or self._overrides("put") or _durability(config) != "async"
        key = ns, checkpoint["id"]
        return Job(save, thread.writing, key, parent, may_return_early=not must_wait)

    def _writes_job(
        self,
        thread: Recorder,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task: str,
        path: str,
    ) -> Job:
        codec, key, name = Codec(self.serde), _key_of(config), thread.agent.name

        def save(captured: builtins.list[Write]) -> None:
            folder = folder_of(self._workdir, name)
            thread.add_writes(captured, codec, folder, keeps_date=self._is_importing)

        return Job(save, thread.writing, key, writes=capture_writes(key, writes, task, path, codec))

    def _if_matching(
        self, thread: Thread, key: Key, filter: Mapping[str, Any] | None
    ) -> CheckpointTuple | None:
        codec, info = Codec(self.serde), thread.history.find(key)
        if info is None:
            return None  # Pruned since it was listed.
        metadata = thread.metadata(info, codec) if filter else {}
        if any(metadata.get(name) != value for name, value in (filter or {}).items()):
            return None
        return thread.load(thread.history, info, codec)


def _raise(name: str, error: GitStateError) -> None:
    raise error


def _durability(config: RunnableConfig) -> str:
    """LangGraph has no public name for it."""
    return str(config["configurable"].get("__pregel_durability", "async"))


def _key_of(config: RunnableConfig) -> Key:
    return config["configurable"].get("checkpoint_ns") or ROOT, str(get_checkpoint_id(config) or "")


def _ids(ids: Iterable[object], name: str) -> list[str]:
    if isinstance(ids, str):
        raise InvalidInputError(f"{name} is a list, not one id. Pass [{ids!r}].")
    return [str(id) for id in ids]
