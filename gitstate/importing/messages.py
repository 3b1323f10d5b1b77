"""A transcript as checkpoints: one for each entry, under `memory["messages"]`."""

import json
import logging
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NamedTuple

from gitstate import encoding
from gitstate._util.paths import format_path, parse_path
from gitstate.agent import Agent, Checkpoint
from gitstate.errors import ConflictError, InvalidInputError
from gitstate.importing.files import JsonText
from gitstate.transcripts.messages import MessageInfo

Progress = Callable[[int, int], object]
"""Called with the number of checkpoints added so far, and the total."""

_MAX_SEARCH_DEPTH, _MAX_KEYS_OFFERED = 4, 8
_MAX_RECORDS_SAMPLED = 50
_MAX_WORD_LENGTH, _MAX_TOOLS_NAMED = 48, 3


def entries_of(source: JsonText, key: str | None, agent_name: str) -> list[Any]:
    values = source.values()
    runs = runs_in(values[0] if len(values) == 1 else values)
    advice = (
        f"There seem to be {len(runs or ()):,} runs in {source.name}. To make an agent of each, "
        "add --each, and put a field in the name, as in 'run/{task_id}' or 'run/{index}'."
    )
    try:
        entries = _entries_in(values, key, source.name)
    except InvalidInputError as error:
        if runs:
            raise InvalidInputError(f"{error}\n{advice}") from None
        raise
    if not entries:
        raise InvalidInputError(
            f"The list in {source.name} is empty, so there is nothing to import."
        )
    if runs and (field := _field_in(agent_name, runs[0])):
        raise InvalidInputError(
            f"The name {agent_name!r} has the field {field!r} of the runs in {source.name}. "
            "Nothing was imported. To make an agent of each run, add --each."
        )
    if entries is runs and len(runs) > 1:  # No error: they may also be the states of one run.
        logging.getLogger("gitstate").warning("%s", advice)
    return entries


def _field_in(name: str, run: Any) -> str | None:
    fields = ["file", "index", *(run if isinstance(run, dict) else ())]
    return next((f for f in fields if re.search(rf"\{{{re.escape(f)}[}}:.\[]", name)), None)


def _entries_in(values: list[Any], key: str | None, name: str) -> list[Any]:
    if key is not None:
        if len(values) > 1:
            raise InvalidInputError(
                f"There are several records in {name}, and each is one entry. Leave out "
                "--key, which chooses a list in a single JSON object."
            )
        return list_at(values[0], key, name)
    if len(values) > 1:
        return values
    if isinstance(values[0], list):
        return values[0]
    if name.lower().endswith((".jsonl", ".ndjson")) or MessageInfo(values[0]).role:
        return values
    return only_list(values[0], name)


def runs_in(document: Any) -> list[Any] | None:
    """The list whose items each hold a conversation, if the document is or has one."""
    lists = [document] if isinstance(document, list) else list(_lists_in(document).values())
    if any(are_messages(items[:_MAX_RECORDS_SAMPLED]) for items in lists):
        return None
    for items in lists:
        held = [
            [item] if isinstance(item, list) else list(_lists_in(item).values())
            for item in items[:_MAX_RECORDS_SAMPLED]
        ]
        is_run = [any(map(are_messages, inner)) for inner in held]
        # A session file has the odd record with messages in it, and others that are messages.
        if any(is_run) and not any(MessageInfo(i).role for i in items[:_MAX_RECORDS_SAMPLED]):
            return items
    return None


class Plan(NamedTuple):
    """An import that has been checked."""

    agent: Agent
    entries: list[Any]
    head: Checkpoint | None
    known: int
    """How many of the entries the agent has."""


def plan(agent: Agent, entries: list[Any], name: str) -> Plan:
    """Refuses what can't be stored, or is another run than the agent's. It writes nothing."""
    encoding.dumps({"messages": entries}, root="memory")
    head = agent.head
    return Plan(agent, entries, head, _count_known(agent, head, entries, name) if head else 0)


def append_new(
    plan: Plan, progress: Progress, meta: dict[str, Any] | None = None
) -> list[Checkpoint]:
    """Returns the new checkpoints. The last has `meta`, which may need one of its own."""
    agent, entries, head, known = plan
    steps = list(zip(entries, step_names(entries), times(entries), strict=True))[known:]
    added: list[Checkpoint] = []
    for entry, step, time in steps:
        own = MessageInfo(entry).usage | ((meta or {}) if len(added) + 1 == len(steps) else {})
        head = agent.append(step, {"messages": [entry]}, meta=own, time=time, expect=head or 0)
        added.append(head)
        progress(len(added), len(steps))
    if head is None:  # An evaluation records a run that crashed as one with no messages.
        added.append(agent.save("empty", {"messages": []}, meta=meta, expect=0))
    elif meta and not steps and not _has_meta(agent, meta):
        added.append(agent.save("meta", meta=meta, expect=head))
    return added


def _has_meta(agent: Agent, meta: dict[str, Any]) -> bool:
    newest: dict[str, Any] = {}
    for checkpoint in agent.log():
        newest = {**checkpoint.meta, **newest}
        if newest.keys() >= meta.keys():
            return _is_same({key: newest[key] for key in meta}, meta)
    return False


def step_names(entries: list[Any]) -> list[str]:
    """Such as `user`, `call-search` and `result-search`. Capitals would be escaped in tags."""
    tools: dict[str, str] = {}  # by call id, for results that don't name their tool
    return [_step_name(MessageInfo(entry), tools).lower() for entry in entries]


def times(entries: list[Any]) -> list[datetime | None]:
    """An entry with no time takes the previous one, or at the start the first that is given."""
    found = [MessageInfo(entry).time for entry in entries]
    latest = next(filter(None, found), None)
    return [latest := time or latest for time in found]


def _step_name(message: MessageInfo, tools: dict[str, str]) -> str:
    if calls := [(c.id, c.name.strip() or c.type.removesuffix("_call")) for c in message.calls]:
        tools.update((id, name) for id, name in calls if id)
        return _with_tools("call", (name for _, name in calls))
    if results := message.results:
        return _with_tools("result", (r.name.strip() or tools.get(r.id, "") for r in results))
    if message.role and message.is_thinking:
        return "thinking"
    return (message.role or message.label or "entry")[:_MAX_WORD_LENGTH]


def _with_tools(kind: str, tools: Iterable[str]) -> str:
    names = dict.fromkeys(name[:_MAX_WORD_LENGTH] for name in tools if name)
    return "-".join([kind, *list(names)[:_MAX_TOOLS_NAMED]])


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
    """Equality that ignores key order. `==` would take 1 for True, and not NaN for NaN."""
    if encoding.dumps(old, root="memory") == encoding.dumps(new, root="memory"):
        return True
    return len({json.dumps(encoding.to_json(entry), sort_keys=True) for entry in (old, new)}) == 1


def value_at(document: Any, key: str) -> Any:
    """What a key, or else a path, names. Raises `LookupError` if there is nothing."""
    found = document
    for step in (key,) if isinstance(document, dict) and key in document else parse_path(key):
        if not isinstance(found, dict) and not (isinstance(found, list) and type(step) is int):
            raise LookupError(key)
        found = found[step]
    return found


def list_at(document: Any, key: str, name: str) -> list[Any]:
    try:
        found = value_at(document, key)
    except LookupError:
        found = None
    if not isinstance(found, list):
        raise InvalidInputError(f"There is no list at {key!r} in {name}. {_key_advice(document)}")
    return found


def only_list(document: Any, name: str) -> list[Any]:
    lists = _lists_in(document)
    likely = {path: items for path, items in lists.items() if are_messages(items)} or lists
    if len(likely) != 1:
        problem = "It is unclear which list to import from" if likely else "There is no list in"
        raise InvalidInputError(f"{problem} {name}. {_key_advice(document)}")
    return next(iter(likely.values()))


def are_messages(items: list[Any]) -> bool:
    return 2 * sum(bool(MessageInfo(item).role) for item in items) > len(items)


def _lists_in(value: Any, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], list[Any]]:
    if isinstance(value, list):
        return {path: value} if value and path else {}
    found: dict[tuple[str, ...], list[Any]] = {}
    if isinstance(value, dict) and len(path) < _MAX_SEARCH_DEPTH:
        for key, inner in value.items():
            found |= _lists_in(inner, (*path, key))
    return found


def _key_advice(document: Any) -> str:
    if paths := sorted(_lists_in(document), key=len)[:_MAX_KEYS_OFFERED]:
        return f"Choose with --key: {', '.join(map(format_path, paths))}."
    if isinstance(document, list):
        return "It is a list itself, so leave out --key."
    return "`gitstate save` stores any JSON as one checkpoint."
