"""Changing one value of the newest checkpoint, and saving the result."""

import copy
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from gitstate._util.paths import format_path, is_file_path, step_matches
from gitstate.core import graphs, pauses, reading, saving
from gitstate.core.checkpoint import Checkpoint, describe, find
from gitstate.core.delta_channels import PREVIEW_KEYS
from gitstate.core.edits import OMITTED
from gitstate.core.handle import Handle
from gitstate.core.parts import EXTRA, MEMORY, STATE_PARTS, Keys, value_at
from gitstate.core.retention import NEEDS
from gitstate.encoding import Record, dumps, loads
from gitstate.encoding.deserializing import keep_record
from gitstate.errors import InvalidInputError, NotFoundError
from gitstate.repo.repository import ReadView, Repository


class Edit(NamedTuple):
    """`old` or `new` is `OMITTED` where there is no value."""

    before: Checkpoint
    checkpoint: Checkpoint | None
    """None if the value was the same already."""
    old: Any
    new: Any


def edit(handle: Handle, keys: Keys, change: Callable[[Any], Any]) -> Edit:
    """Saves what `change` makes of the value at a full path, unless someone else writes first."""
    if not keys or is_file_path(keys) or keys[0] not in STATE_PARTS:
        raise InvalidInputError(
            "Only the memory and the decisions can be edited. Give a path such as memory.budget."
        )
    head, part = handle.checkpoint(), keys[0]
    before = reading.get(handle, (part,), head, True, keep_record)
    if part == MEMORY and keys[2:] and keys[1] in _delta_views(handle, before):
        raise _only_whole(keys[1])
    seen: list[Any] = []

    def noting(old: Any) -> Any:
        seen.extend((old, change(old)))
        return seen[1]

    after = _changed(before, keys, 1, noting)
    if after is OMITTED or (part != MEMORY and type(after) is not list):
        raise InvalidInputError(f"An agent always has its {part}. To empty it, give [] or {{}}.")
    if (
        all(value is not OMITTED for value in seen)
        and len({dumps(value, root=part) for value in seen}) == 1
    ):
        return Edit(head, None, *seen)
    if part == MEMORY:
        require_usable_by_graph(handle, before, after)
    # An edit ends no wait or failure. A thread's are read from the graph's own commits.
    kept = () if graph_checkpoint(handle) else ("error", pauses.WAITING)
    meta = {key: head.meta[key] for key in kept if key in head.meta}
    # A framework goes on with the bookkeeping of the checkpoint before.
    if EXTRA in handle.read(lambda repository, view: find(repository, view, head)).sizes:
        meta[NEEDS] = [head.number]
    options = saving.Options(meta)
    saved = saving.save(handle, "edit", lambda draft: draft.replace(part, after), head, options)
    return Edit(head, saved, *seen)


def graph_checkpoint(handle: Handle) -> Checkpoint | None:
    """If the agent is a LangGraph thread, the newest checkpoint of the graph itself."""

    def read(repository: Repository, view: ReadView) -> Checkpoint | None:
        places = graphs.thread_commits(view.objects, view.head) if view.head else ()
        found = (c for c, place in places if (place.kind, place.ns) == (graphs.CHECKPOINT, ""))
        return describe(commit) if (commit := next(found, None)) else None

    return handle.read(read, may_be_missing=True)


def require_usable_by_graph(handle: Handle, before: Any, memory: Any) -> None:
    """Refuses now what a LangGraph thread would refuse at its next run."""
    if not graph_checkpoint(handle):
        return
    if type(memory) is not dict:
        raise InvalidInputError(
            f"{handle.name!r} is a LangGraph thread, whose memory is an object with the graph's "
            "state. Nothing was saved. Give an object, or use another agent."
        )
    if type(before) is not dict:
        return
    for name in _delta_views(handle, memory):
        if _plain(memory[name]) != _plain(before.get(name)):
            raise _only_whole(name)
    for name, value in memory.items():
        if value is not None and type(value) is not list and _are_messages(before.get(name)):
            raise InvalidInputError(
                f"The graph keeps a list of messages in {name!r}. Nothing was saved. Give a list, "
                f"or change one message, as in {format_path((name, -1, 'content'))}."
            )


def has_own_copies(handle: Handle) -> bool:
    """Whether a thread goes on with a `Send` or a subgraph, which an edit does not reach."""
    checkpoint = graph_checkpoint(handle)

    def read(repository: Repository, view: ReadView) -> bool:
        root, head = find(repository, view, checkpoint), find(repository, view, None)
        sends = value_at(view.objects, root, (EXTRA, "channels", "__pregel_tasks"))
        return bool((sends and sends.children()) or graphs.Subgraphs(view.objects).running(head))

    return checkpoint is not None and handle.read(read)


def _delta_views(handle: Handle, memory: Any) -> list[str]:
    """The channels that the memory has as a snapshot and the updates since."""
    checkpoint = graph_checkpoint(handle) if type(memory) is dict else None
    names = checkpoint.meta["langgraph"].get("replays", ()) if checkpoint else ()
    return [n for n in names if type(memory.get(n)) is dict and memory[n].keys() >= {*PREVIEW_KEYS}]


def _only_whole(channel: object) -> InvalidInputError:
    return InvalidInputError(
        f"{channel!r} is a DeltaChannel, and only its graph can apply its updates. Nothing was "
        "saved. Give its whole new value, or use `graph.update_state`."
    )


def _are_messages(value: Any) -> bool:
    return type(value) is list and any(
        type(item) is Record and item.name.startswith("langchain_core.messages.") for item in value
    )


def _plain(value: Any) -> Any:
    return loads(dumps(value, root=MEMORY), plain=True)


def _changed(holder: Any, keys: Keys, depth: int, change: Callable[[Any], Any]) -> Any:
    """A copy with the change made at `keys[depth:]`. Each container keeps its type."""
    if depth == len(keys):
        return change(holder)
    if type(holder) is Record:
        return _changed_record(holder, keys, depth, change)
    step, is_last = keys[depth], depth == len(keys) - 1
    items: Any
    if isinstance(holder, dict):
        items, key = copy.copy(holder), next((k for k in holder if step_matches(step, k)), step)
        exists, may_add = key in holder, isinstance(key, str | int)
    elif isinstance(holder, list | tuple | deque) and type(step) is int:
        items, key = list(holder), step
        exists, may_add = -len(items) <= key < len(items), key == len(items)
    else:
        exists = may_add = False
    if not (exists or (may_add and is_last)):
        raise _missing(keys, depth)
    value = _changed(items[key] if exists else OMITTED, keys, depth + 1, change)
    if value is OMITTED and not exists:
        raise _missing(keys, depth)
    if value is OMITTED:
        del items[key]
    elif exists or isinstance(holder, dict):
        items[key] = value
    else:
        items.append(value)
    if isinstance(holder, deque):
        return deque(items, holder.maxlen)
    return tuple(items) if isinstance(holder, tuple) else items


def _changed_record(record: Record, keys: Keys, depth: int, change: Callable[[Any], Any]) -> Record:
    if record.name.endswith(":serialized"):
        raise InvalidInputError(
            f"{format_path(keys[:depth])} is encrypted, or in a form that only the program that "
            "saved it can read. Nothing was saved. Change it from that program."
        )
    fields = _changed(record.fields, keys, depth, change)
    if type(fields) is dict and fields.keys() != record.fields.keys():
        raise InvalidInputError(
            f"{format_path(keys[:depth])} is a {record.name}, which can't gain or lose a field. "
            f"Nothing was saved. Its fields are {', '.join(map(str, record.fields))}."
        )
    notes = dict(record.notes)
    if unset := [name for name in notes.pop("unset", ()) if name != keys[depth]]:
        notes["unset"] = unset
    return replace(record, fields=fields, notes=notes)


def _missing(keys: Keys, depth: int) -> NotFoundError:
    return NotFoundError(
        f"There is nothing at {format_path(keys[: depth + 1])}, so nothing was saved. "
        "`gitstate show` prints what the agent holds."
    )
