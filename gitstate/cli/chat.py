"""A checkpoint's conversation, as lines to read: `gitstate show --chat`."""

from collections.abc import Iterator
from typing import Any

from gitstate import Agent, Checkpoint
from gitstate._util.paths import format_path
from gitstate.agent import handle_of
from gitstate.cli.output import paint, safe
from gitstate.cli.stops import stop_lines
from gitstate.core.checkpoint import find
from gitstate.core.conversation import ConversationFinder, as_message
from gitstate.core.graphs import Subgraphs, config_metadata, is_thread, place_of
from gitstate.core.parts import MEMORY, full_path, value_at
from gitstate.core.stops import open_stops
from gitstate.encoding import LazyValue
from gitstate.errors import NotFoundError
from gitstate.history.readers import follow, memory_by_key
from gitstate.repo.repository import ReadView, Repository
from gitstate.transcripts.display import Shown, show_record
from gitstate.transcripts.documents import open_bytes

_COLOURS = {"user": "cyan", "assistant": "green", "tool": "magenta"}
_MAX_INLINE_ARGUMENTS = 100


def chat_lines(agent: Agent, checkpoint: Checkpoint, path: str | None) -> list[str]:
    """The messages, those of the subgraphs that the run is inside, and why it has stopped."""
    keys = full_path(path)

    def messages_in(memory: LazyValue | None) -> LazyValue | None:
        if keys:
            return follow(memory, keys[1:]) if keys[0] == MEMORY else None
        found = ConversationFinder().find(memory) if memory else None
        return found.value if found else None

    def read(repository: Repository, view: ReadView) -> list[str]:
        source, commit = view.objects, find(repository, view, checkpoint)
        if keys[:1] in ((), (MEMORY,)):
            is_graph = is_thread(source, commit)
            memory = (
                memory_by_key(source, commit) if is_graph else value_at(source, commit, (MEMORY,))
            )
            lines = list(_conversation(messages_in(memory)))
        else:
            lines = list(_conversation(value_at(source, commit, keys)))
        if not lines and config_metadata(source, commit).is_encrypted:
            lines = [paint("(The messages are encrypted.)", dim=True)]
        subgraphs = Subgraphs(source)
        for step in subgraphs.running(commit):
            inner = list(_conversation(messages_in(subgraphs.state(step))))
            if inner and (place := place_of(step)):
                where = f"In the subgraph {safe(':'.join(place.subgraph))}, at @{step.number}:"
                lines += [paint(where, bold=True), *(f"│ {line}" for line in inner)]
        return lines + [
            line for stop in open_stops(source, commit) for line in stop_lines(stop, full=True)
        ]

    if lines := handle_of(agent).read(read):
        return lines
    raise NotFoundError(
        f"Checkpoint @{checkpoint.number} of {agent.name!r} has no messages"
        f"{f' at {format_path(keys)}' if keys else ''}. Give the path of their list with --path, "
        "or leave out --chat to see what it holds."
    )


def _conversation(stored: LazyValue | None) -> Iterator[str]:
    tools: dict[str, str] = {}
    for record in _records(stored) if stored else ():
        shown = show_record(record)
        for role, text in _sayings(shown, tools):
            first, *rest = safe(text, multiline=True).strip("\n").split("\n")
            yield f"{paint(safe(role), _COLOURS.get(role.split(' ')[0]), bold=True)}: {first}"
            # Indented, so that no line of a text can pass for a message of its own.
            yield from (f"    {line}" if line else "" for line in rest)


def _records(stored: LazyValue) -> list[Any]:
    if stored.shape in ("str", "bytes"):
        document = open_bytes(b"".join(piece.text() for piece in stored.pieces()))
        return [entry.value for entry in document.entries]
    return [
        item.value(plain=True, unknown=as_message, opaque=True)
        for _, item in (stored.children() if stored.shape == "list" else ())
    ]


def _sayings(shown: Shown, tools: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Who said what. `tools` remembers each call's name by its id. A host's own record has none."""
    if "parts" not in shown:
        return
    role = shown["role"] or "message"
    for part in shown["parts"] or [{"kind": "text", "text": "(empty)"}]:
        if part["kind"] == "call":
            tools[part["id"]] = part["name"]
            yield role, f"→ {_call(part['name'], part['input'])}"
        elif part["kind"] == "result":
            name = part["name"] or tools.get(part["id"], "")
            yield f"tool {name}".strip() + " (failed)" * part["failed"], part["text"]
        else:
            yield role + " (thinking)" * (part["kind"] == "thought"), part["text"]
    if "stopped" in shown:
        yield f"{role} (stopped)", shown["stopped"]


def _call(name: str, arguments: list[list[str]]) -> str:
    given = [f"{key}={value}" if key else value for key, value in arguments]
    line = ", ".join(given)
    if len(line) <= _MAX_INLINE_ARGUMENTS and "\n" not in line:
        return f"{name}({line})"
    return "\n".join([name, *(each.rstrip("\n").replace("\n", "\n    ") for each in given)])
