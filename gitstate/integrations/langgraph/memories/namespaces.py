"""A namespace as an agent, whose memory has an entry for each item."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson
from langgraph.config import get_config
from langgraph.store.base import InvalidNamespaceError, PutOp

from gitstate import (
    ANY,
    Agent,
    Checkpoint,
    ConflictError,
    NotFoundError,
    Store,
    UnstorableValueError,
)
from gitstate.integrations.langgraph.history import FAILED, META_KEY, WAITING

Namespace = tuple[str, ...]
Entry = dict[str, Any]
"""`value`, `updated_at`, and the `index` of a put that gave one."""

_PREFIX = "memories/"
_SURELY_NOT_EMPTY = 64
"""In bytes. A smaller namespace is read to see whether it has an item."""
_NOT_LABELS = ("langgraph", "checkpoint_", "gitstate.", "ls_", "lc_", "__")


def checked(namespace: Sequence[str]) -> Namespace:
    if not isinstance(namespace, tuple | list) or not all(
        isinstance(label, str) and label and "." not in label and "\0" not in label
        for label in namespace
    ):
        raise InvalidNamespaceError(
            f"{namespace!r} is no namespace. Give a tuple of labels, such as ('users', 'alice'). "
            "A label is text that is not empty, and has no period or NUL."
        )
    return tuple(namespace)


def agent_of(store: Store, namespace: Namespace) -> Agent:
    return store.agent(_PREFIX + ".".join(namespace))


def below(store: Store, prefix: Namespace) -> Iterator[tuple[Namespace, Agent, Checkpoint]]:
    """The namespace and those inside it, in order, each with its newest checkpoint."""
    for name in store.agents(_PREFIX + ".".join(prefix)):
        namespace, agent = tuple(name.removeprefix(_PREFIX).split(".")), store.agent(name)
        if namespace[: len(prefix)] == prefix and (head := agent.head) and not _is_thread(head):
            yield namespace, agent, head


def read(agent: Agent, key: str) -> Entry | None:
    try:
        return _as_entry(agent, key, agent.get(("memory", key), plain=True))
    except NotFoundError:
        return None
    except ConflictError:
        if _is_thread(agent.checkpoint()):
            return None
        raise


def read_all(agent: Agent) -> dict[str, Entry]:
    try:
        memory = agent.get(("memory",), plain=True)
    except NotFoundError:  # It was deleted since it was listed.
        return {}
    if not isinstance(memory, dict):
        raise _foreign(agent, "its memory")
    return {key: _as_entry(agent, key, entry) for key, entry in memory.items()}


def has_items(agent: Agent, head: Checkpoint) -> bool:
    return head.size >= _SURELY_NOT_EMPTY or bool(read_all(agent))


def fields_of(namespace: Namespace, key: str, entry: Entry) -> dict[str, Any]:
    """The arguments of an `Item`. As in SQLite, a put makes the item anew."""
    times = dict.fromkeys(("created_at", "updated_at"), entry["updated_at"])
    return {"namespace": namespace, "key": key, "value": entry["value"], **times}


def entry_of(op: PutOp) -> Entry:
    """A private copy of the value as JSON data, which is what SQLite and PostgreSQL keep."""
    try:
        if not isinstance(op.value, Mapping):
            raise TypeError(f"it is a {type(op.value).__name__}")
        entry = {"value": orjson.loads(orjson.dumps(dict(op.value)))}
    except (TypeError, ValueError) as error:
        raise UnstorableValueError(
            f"The value of {op.key!r} in {op.namespace} can't be stored ({error}), so nothing "
            "was saved. Give a dict of JSON data."
        ) from None
    index = [op.index] if isinstance(op.index, str) else op.index
    return entry if index is None else entry | {"index": index and list(index)}


def write(agent: Agent, changes: Mapping[str, Entry | None]) -> None:
    """Saves the changes as one checkpoint. None deletes an item."""
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    entries = {key: entry | {"updated_at": now} for key, entry in changes.items() if entry}
    removed, head = [key for key in changes if key not in entries], agent.head
    if head and _is_thread(head):
        raise ConflictError(
            f"{agent.name!r} is a graph's thread, so nothing was saved to the namespace of that "
            f"name. Use another namespace, and start no thread's id with {_PREFIX!r}."
        )
    if entries or (head and any(_has(agent, key) for key in removed)):
        step, meta = _writer()
        step = step or ("put" if entries else "delete")
        agent.update(step, entries, removed, meta=meta | {"gitstate.shared": True}, expect=ANY)


def _writer() -> tuple[str, dict[str, Any]]:
    """The step's name and `meta`, which say where in a graph's run the call was made."""
    try:
        config = get_config()
    except RuntimeError:
        return "", {}
    given, settings = config.get("metadata", {}), config.get("configurable", {})
    meta = {
        name: value
        for name, value in given.items()
        if type(name) is str and type(value) in (str, int, float, bool)
        if not name.startswith(_NOT_LABELS) and name not in (FAILED, WAITING)
    }
    path = given.get("langgraph_checkpoint_ns", "").split("|")
    node = ":".join(name for name, is_task, _ in (each.partition(":") for each in path) if is_task)
    place = {
        "thread_id": settings.get("thread_id"),
        "node": node or None,
        "checkpoint_id": (settings.get("checkpoint_map") or {}).get(""),
    }
    meta |= {name: str(value) for name, value in place.items() if value is not None}
    return ":".join(str(each) for each in (place["thread_id"], node) if each), meta


def _has(agent: Agent, key: str) -> bool:
    """Unlike `read`, it takes any entry, so that a malformed one can be deleted."""
    with suppress(NotFoundError):
        agent.get(("memory", key), plain=True)
        return True
    return False


def _is_thread(head: Checkpoint) -> bool:
    return META_KEY in head.meta


def _as_entry(agent: Agent, key: Any, entry: Any) -> Entry:
    """An entry that someone's edit made may have no time."""
    if not (type(key) is str and type(entry) is dict and type(entry.get("value")) is dict):
        raise _foreign(agent, f"its key {key!r}")
    try:
        time = datetime.fromisoformat(entry["updated_at"])
    except (KeyError, TypeError, ValueError):
        time = agent.checkpoint().time
    entry["updated_at"] = time if time.tzinfo else time.replace(tzinfo=UTC)
    return entry


def _foreign(agent: Agent, what: str) -> ConflictError:
    return ConflictError(
        f"In {agent.name!r}, {what} is not as GitStore saves it: each key holds "
        '{"value": {...}}. Correct it with `gitstate edit`, or go back with `gitstate restore`.'
    )
