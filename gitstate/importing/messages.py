"""A transcript as checkpoints: one for each entry, under `memory["messages"]`."""

import json
from collections.abc import Callable
from typing import Any

from gitstate import encoding
from gitstate._util.paths import format_path, parse_path
from gitstate.agent import Agent
from gitstate.core.checkpoint import Checkpoint
from gitstate.errors import ConflictError, InvalidInputError
from gitstate.importing.entries import is_message, step_names, times
from gitstate.importing.files import JsonText
from gitstate.importing.usage import usage_of

Progress = Callable[[int, int], object]
"""Is told how many checkpoints have been added, and of how many."""

_DEEPEST_SEARCH, _MOST_KEYS_OFFERED = 4, 8


def entries_of(source: JsonText, key: str | None) -> list[Any]:
    values = source.values()
    if key is not None:
        if len(values) > 1:
            raise InvalidInputError(
                f"There are several records in {source.name}, and each is one entry. Leave out "
                "--key, which chooses a list in a single JSON object."
            )
        return _list_at(values[0], key, source.name)
    if len(values) > 1:
        return values
    if isinstance(values[0], list):
        return values[0]
    if source.name.lower().endswith((".jsonl", ".ndjson")) or is_message(values[0]):
        return values
    return _only_list(values[0], source.name)


def append_new(
    agent: Agent, entries: list[Any], name: str, progress: Progress
) -> tuple[list[Checkpoint], int]:
    """The checkpoints that it added, and how many of the entries the agent had already."""
    if not entries:
        raise InvalidInputError(f"The list in {name} is empty, so there is nothing to import.")
    encoding.dumps({"messages": entries}, root="memory")  # Refuses before anything is written.
    head = agent.head
    known = _count_known(agent, head, entries, name) if head else 0
    steps = list(zip(entries, step_names(entries), times(entries), strict=True))[known:]
    added: list[Checkpoint] = []
    for entry, step, time in steps:
        meta = usage_of(entry)
        head = agent.append(step, {"messages": [entry]}, meta=meta, time=time, expect=head or 0)
        added.append(head)
        progress(len(added), len(steps))
    return added, known


def _count_known(agent: Agent, head: Checkpoint, entries: list[Any], name: str) -> int:
    memory = agent.get("memory", head)
    stored = memory.get("messages", []) if isinstance(memory, dict) else None
    if not isinstance(stored, list):
        raise ConflictError(
            f"The memory of {agent.name!r} has no place for a list of messages. Nothing was "
            "imported. Import under a new name."
        )
    for number, (old, new) in enumerate(zip(stored, entries, strict=False), 1):
        if not _is_same(old, new):
            raise ConflictError(
                f"Entry {number:,} in {name} is not what {agent.name!r} holds in that place, so "
                "it is another run, or has been rewritten. Nothing was imported. Import it under "
                "a new name" + (", or restore to before that entry." if number > 1 else ".")
            )
    return min(len(stored), len(entries))


def _is_same(old: Any, new: Any) -> bool:
    """Whatever the order of keys. `==` would take 1 for True, and not NaN for NaN."""
    if encoding.dumps(old, root="memory") == encoding.dumps(new, root="memory"):
        return True
    return len({json.dumps(encoding.to_json(entry), sort_keys=True) for entry in (old, new)}) == 1


def _list_at(document: Any, key: str, name: str) -> list[Any]:
    found = document
    try:
        for step in (key,) if isinstance(document, dict) and key in document else parse_path(key):
            found = found[step]
    except (LookupError, TypeError):
        found = None
    if not isinstance(found, list):
        raise InvalidInputError(f"There is no list at {key!r} in {name}. {_offer(document)}")
    return found


def _only_list(document: Any, name: str) -> list[Any]:
    lists = _lists_in(document)
    likely = {
        path: items for path, items in lists.items() if 2 * sum(map(is_message, items)) > len(items)
    } or lists
    if len(likely) != 1:
        problem = "It is unclear which list to import from" if likely else "There is no list in"
        raise InvalidInputError(f"{problem} {name}. {_offer(document)}")
    return next(iter(likely.values()))


def _lists_in(value: Any, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], list[Any]]:
    if isinstance(value, list):
        return {path: value} if value and path else {}
    found: dict[tuple[str, ...], list[Any]] = {}
    if isinstance(value, dict) and len(path) < _DEEPEST_SEARCH:
        for key, inner in value.items():
            found |= _lists_in(inner, (*path, key))
    return found


def _offer(document: Any) -> str:
    if paths := sorted(_lists_in(document), key=len)[:_MOST_KEYS_OFFERED]:
        return f"Choose with --key: {', '.join(map(format_path, paths))}."
    if isinstance(document, list):
        return "It is a list itself, so leave out --key."
    return "`gitstate save` stores any JSON as one checkpoint."
