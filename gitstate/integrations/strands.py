"""Storage for Strands Agents in which every write is a checkpoint, and a snapshot is its state."""

import builtins
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

from gitstate import ANY, Agent, GitStateError, NotFoundError, UnstorableValueError, in_thread
from gitstate.integrations._conversations import KEY
from gitstate.integrations._stores import StoreOrPath, as_store
from gitstate.integrations._strands_steps import describe
from gitstate.integrations._versions import importing

with importing("strands-agents", needed_by="GitStorage", extra="strands"):
    from strands.storage import Storage
    from strands.types.exceptions import StorageError

__all__ = ["GitStorage"]

T = TypeVar("T")

_ROOT = "strands/"
_LATEST = "{}/scopes/{}/{}/snapshots/snapshot_latest.json"
_LATEST_KEY = re.compile(
    _LATEST.replace(".", r"\.").format("(.+)", "(agent|multiAgent)", "([^/]+)")
)
_ENVELOPE = "snapshot"
"""The memory's key for all of a snapshot but its data, or for the whole of one that is unparsed."""
_ATTACHMENT = "__bytes_encoded__"


class GitStorage(Storage):
    """Takes the place of `LocalFileStorage`. `read` gives exactly the bytes that were written.

    An agent's latest snapshot is the store's agent `strands/session/SESSION/agent/AGENT`. Any other
    key is an entry in the memory of the agent `strands/FOLDER/`.
    """

    def __init__(self, store: StoreOrPath = None) -> None:
        self.store = as_store(store)
        self._prefix = ""
        self._namespaced: object = None

    async def write(self, key: str, data: bytes) -> None:
        """Saves a checkpoint. Of two writers the last wins, and the history has both."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise StorageError(f"The data for {key!r} is {type(data).__name__}. Give bytes.")
        await _run(self._write, self._prefix + _checked_key(key), bytes(data))

    async def read(self, key: str) -> bytes | None:
        """None if the key has no value."""
        return await _run(self._read, self._prefix + _checked_key(key))

    async def delete(self, key: str) -> None:
        """Saves a checkpoint without the value. Earlier ones still hold it."""
        await _run(self._delete, self._prefix + _checked_key(key))

    async def list(self, query: str = "") -> builtins.list[str]:
        """The keys that start with `query`, sorted."""
        keys = await _run(self._list, self._prefix + _checked_prefix(query))
        return [key.removeprefix(self._prefix) for key in keys]

    def namespace(self, prefix: str) -> Self:
        """A view of the keys under `prefix/`, to which Strands adds no prefix of its own."""
        # Strands knows such a view by this mark, and has no public name for it.
        from strands.storage.storage import _NAMESPACED

        view = copy(self)
        view._prefix = _checked_prefix(f"{self._prefix}{prefix}/")
        view._namespaced = _NAMESPACED
        return view

    def _locate(self, key: str) -> tuple[Agent, str]:
        """The agent that holds the key, and its entry there. A latest snapshot has no entry."""
        if found := _LATEST_KEY.fullmatch(key):
            return self.store.agent(_ROOT + "/".join(found.groups())), ""
        folder, _, entry = (_ROOT + key).rpartition("/")
        return self.store.agent(f"{folder}/"), entry

    def _write(self, key: str, data: bytes) -> None:
        agent, entry = self._locate(key)
        if entry:
            # What Strands keeps for a single session is under `scopes`.
            meta = {} if "/scopes/" in key else {"gitstate.shared": True}
            with suppress(UnstorableValueError, RecursionError):
                if value := _with_attachments(data):
                    agent.update("write", {entry: value}, meta=meta, expect=ANY)
                    return
            agent.update("write", {entry: _readable(data)}, meta=meta, expect=ANY)
            return
        *_, session_id, _, agent_id = agent.name.split("/")
        labels = {"session_id": session_id, "agent_id": agent_id}
        if parsed := _parsed(data):
            memory, time = parsed
            with suppress(UnstorableValueError, RecursionError):  # It is nested too deeply.
                step, meta = describe(agent, memory)
                agent.save(step, memory, meta=labels | meta, time=time, expect=ANY)
                return
        agent.save("write", {_ENVELOPE: _readable(data)}, meta=labels, expect=ANY)

    def _read(self, key: str) -> bytes | None:
        agent, entry = self._locate(key)
        try:
            if entry:
                value = agent.get(("memory", entry), plain=True)
            else:
                state = agent.load(plain=True)
                value = state.memory.get(_ENVELOPE)
                if isinstance(value, dict) and state.checkpoint:
                    return _serialized(state.memory, state.checkpoint.time)
            if value is None or isinstance(value, str | bytes):
                return value.encode() if isinstance(value, str) else value
            return _dumps(value)
        except NotFoundError:
            return None
        except (AttributeError, LookupError, TypeError) as error:
            raise StorageError(
                f"{key!r} was edited, and is no longer as Strands wrote it ({error!r}). Go back "
                f"with `gitstate restore {agent.name}`."
            ) from error

    def _delete(self, key: str) -> None:
        agent, entry = self._locate(key)
        if not _holds(agent, entry or _ENVELOPE):
            return
        if entry:
            agent.update("delete", {}, [entry], expect=ANY)
        else:
            agent.save("delete", {}, expect=ANY)

    def _list(self, prefix: str) -> builtins.list[str]:
        # A snapshot's agent has the same name as its key only up to `scopes`.
        start = re.sub(r"(?s)(?<=/)scopes/.*|[^/]*\Z", "", prefix)
        names = self.store.agents(_ROOT + start)
        return sorted(key for name in names for key in self._keys_in(name, prefix))

    def _keys_in(self, name: str, prefix: str) -> Iterator[str]:
        """It opens the agent only if that may have a key with the prefix."""
        agent, path = self.store.agent(name), name.removeprefix(_ROOT)
        if name.endswith("/"):
            if path.startswith(prefix) or path == prefix[: prefix.rfind("/") + 1]:
                keys = (path + entry for entry in agent.resume().memory)
                yield from (key for key in keys if key.startswith(prefix))
        elif path.count("/") > 1:
            key = _LATEST.format(*path.rsplit("/", 2))
            if key.startswith(prefix) and _LATEST_KEY.fullmatch(key) and _holds(agent, _ENVELOPE):
                yield key


async def _run(action: Callable[..., T], key: str, *arguments: Any) -> T:
    try:
        return await in_thread(action)(key, *arguments)
    except GitStateError as error:
        raise StorageError(f"Could not use {key!r}: {error}") from error


def _checked_prefix(prefix: str) -> str:
    """By the rules of Strands' own storages, so that data can move between them."""
    if "\\" in prefix or ".." in prefix.split("/"):
        raise StorageError(f"{prefix!r} has a backslash or a '..' segment. Use a key without them.")
    return re.sub("/+", "/", prefix).lstrip("/")


def _checked_key(key: str) -> str:
    if checked := _checked_prefix(key).rstrip("/"):
        return checked
    raise StorageError("A storage key must not be empty. Give it a name.")


def _holds(agent: Agent, entry: str) -> bool:
    with suppress(NotFoundError):
        return agent.get(("memory", entry), plain=True) is not None
    return False


def _readable(data: bytes) -> str | bytes:
    with suppress(UnicodeDecodeError):
        return data.decode()
    return data


def _with_attachments(data: bytes) -> dict[str, Any] | None:
    """JSON that has an attachment is kept parsed, since purge does not see into base64."""
    with suppress(ValueError, TypeError):
        if _ATTACHMENT.encode() in data and type(value := _loads(data)) is dict:
            return value if _dumps(value) == data else None
    return None


def _parsed(data: bytes) -> tuple[dict[str, Any], datetime | None] | None:
    """A snapshot as a memory and a checkpoint's time, if those give back the very same bytes."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        snapshot, time = _loads(data), None
        envelope = snapshot | {"data": None}
        # As the checkpoint's time, it stays out of diffs.
        with suppress(ValueError, TypeError, OverflowError):
            created = datetime.fromisoformat(snapshot["created_at"])
            if _timestamp(created) == snapshot["created_at"]:
                envelope["created_at"], time = None, created
        memory = snapshot["data"] | {_ENVELOPE: envelope}
        if (
            isinstance(memory.get(KEY, []), list)
            and _serialized(memory, time or datetime.now(UTC)) == data
        ):
            return memory, time
    return None


def _serialized(memory: dict[str, Any], time: datetime) -> bytes:
    data = dict(memory)
    snapshot = data.pop(_ENVELOPE) | {"data": data}
    snapshot["created_at"] = snapshot["created_at"] or _timestamp(time)
    return _dumps(snapshot)


def _loads(data: bytes) -> Any:
    def decoded(fields: dict[str, Any]) -> Any:
        return b64decode(fields["data"]) if fields.keys() == {_ATTACHMENT, "data"} else fields

    return json.loads(data, object_hook=decoded if _ATTACHMENT.encode() in data else None)


def _dumps(value: Any) -> bytes:
    def encoded(data: bytes) -> dict[str, Any]:
        return {_ATTACHMENT: True, "data": b64encode(data).decode()}

    return json.dumps(value, ensure_ascii=False, default=encoded).encode()


def _timestamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")
