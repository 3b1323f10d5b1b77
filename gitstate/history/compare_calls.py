"""A run's tool calls and what was said around them, read from its whole history.

The newest state would not do: a summariser or a sliding window drops calls from it.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gitstate.core.checkpoint import Checkpoint, describe, find
from gitstate.core.conversation import ConversationFinder, Location, as_message, parse_line
from gitstate.core.graphs import Place, Subgraphs, config_metadata, place_of
from gitstate.core.parts import MEMORY, value_at
from gitstate.encoding import LazyValue
from gitstate.history.align import align, gaps
from gitstate.history.shallow_diff import are_equal, differing_items
from gitstate.repo.repository import ReadView, Repository
from gitstate.transcripts.display import Shown, ShownCall, show_record
from gitstate.transcripts.documents import open_bytes
from gitstate.transcripts.formats import VOCABULARY
from gitstate.transcripts.model import Role
from gitstate.transcripts.values import fields

Hunk = tuple[list[Any], list[Any]]
"""Records that left the conversation in one place, and those that entered it there."""


class Line(NamedTuple):
    """A message's text, or with the role `tool` a call's result."""

    role: str
    text: str


@dataclass(frozen=True)
class ToolCall:
    """A call in a run. Where the run made no more calls, `tool` and `arguments` are None."""

    tool: str | None
    arguments: Any
    checkpoint: Checkpoint
    """The first that has the call, or the run's last."""
    lines: tuple[Line, ...] = field(default=(), repr=False)
    """All that was said since the call before. Parallel calls have the same."""

    @property
    def told(self) -> tuple[Line, ...]:
        """The messages and results that the agent had just been given."""
        found: list[Line] = []
        for line in reversed(self.lines):
            if line.role != Role.ASSISTANT:
                found.append(line)
            elif found:
                break
        return tuple([line for line in found if line.role != Role.SYSTEM] or found)[::-1]

    @property
    def said(self) -> str:
        """What it then said itself, if anything."""
        last = self.lines[-1] if self.lines else None
        return last.text if last and last.role == Role.ASSISTANT else ""


class Run(NamedTuple):
    turns: list[list[ToolCall]]
    """The calls that were made together, with no answer between them."""
    end: ToolCall
    has_conversation: bool
    is_encrypted: bool


def read_run(repository: Repository, view: ReadView) -> Run:
    head, index = find(repository, view, None), repository.commit_index(view)
    subgraphs = Subgraphs(view.objects)
    # By the namespace of a subgraph. The run's own is "".
    records, turns = defaultdict[str, _Records](_Records), defaultdict[str, _Turns](_Turns)
    own, own_count_at, started = turns[""], dict[str, int](), list[tuple[Place, int, int]]()
    for position in range(len(index)):
        commit = view.objects.commit(index.id(position))
        place = place_of(commit)
        if memory := value_at(view.objects, commit, (MEMORY,)):
            for hunk in records[""].changes(memory):
                own.add(*hunk, describe(commit))
        if place and place.is_root:
            own_count_at[place.id] = len(own.turns)
        elif place and (state := subgraphs.state(commit)):
            inner = turns[place.ns]
            known = len(inner.turns)
            for hunk in records[place.ns].changes(state):
                inner.add(*hunk, describe(commit))
            started += [(place, at, len(own.turns)) for at in range(known, len(inner.turns))]
    # Steps are saved in no fixed order, so a sub-agent's turns go after the turn that started it.
    inside = defaultdict(list)
    for place, at, own_count in sorted(started, key=lambda s: _rank(s[0], turns[s[0].ns])):
        if calls := _calls_only_in(turns, place.ns, at):
            inside[own_count_at.get(place.within, own_count)].append(calls)
    merged = inside[0] + [t for n, turn in enumerate(own.turns, 1) for t in (turn, *inside[n])]
    end = ToolCall(None, None, describe(head), tuple(own.lines))
    is_encrypted = config_metadata(view.objects, head).is_encrypted
    return Run(merged, end, any(each.were_found for each in records.values()), is_encrypted)


def _rank(place: Place, turns: "_Turns") -> tuple[Any, ...]:
    """Orders sub-agents that ran at once by their task, since their ids differ in every run."""
    return place.within, place.subgraph, turns.turns[0][0].told, place.ns


def _calls_only_in(turns: dict[str, "_Turns"], ns: str, at: int) -> list[ToolCall]:
    """A subgraph may be given its graph's messages, and may hand its own back."""
    parts = ns.split("|")
    outer = [turns[name] for n in range(len(parts)) if (name := "|".join(parts[:n])) in turns]
    return [
        call
        for position, call in enumerate(turns[ns].turns[at])
        if not any(turns[ns].keys[at, position] in each.known for each in outer)
    ]


class _Records:
    """Follows the conversation from each state to the next."""

    def __init__(self) -> None:
        self.were_found = False
        self._finder = ConversationFinder()
        self._last: Location | None = None
        self._chunks: dict[object, bytes] = {}
        self._text = b""

    def changes(self, memory: LazyValue) -> Iterator[Hunk]:
        old, new = self._last, self._locate(memory)
        if new is None:
            self.were_found = self.were_found or memory.child("messages") is not None
            return
        self._last, self.were_found = new, True
        if old and are_equal(old.value, new.value):
            return
        if new.form != "list":
            yield from self._file_changes(new)
        elif old and old.form == "list":
            found = differing_items(old.value, new.value)
            for olds, news in found.hunks:
                entered = [_loaded(item) for at, item in news if at not in found.moved]
                if entered:
                    yield [_loaded(item) for _, item in olds], entered
        else:
            yield [], [_loaded(item) for _, item in new.value.children()]

    def _locate(self, memory: LazyValue) -> Location | None:
        """Searches only if it is not where it was, or a better list may have appeared."""
        last, value = self._last, memory
        if last is None or last.is_guess or last.form == "document":
            return self._finder.find(memory)
        for key in last.path:
            if (child := value.child(key)) is None:
                return self._finder.find(memory)
            value = child[1]
        is_same_kind = value.shape == last.value.shape
        return last._replace(value=value) if is_same_kind else self._finder.find(memory)

    def _file_changes(self, new: Location) -> Iterator[Hunk]:
        pieces = new.value.pieces()
        chunks = [self._chunks.get(piece.id) or piece.text() for piece in pieces]
        self._chunks = {p.id: chunk for p, chunk in zip(pieces, chunks, strict=True) if p.id}
        before, self._text = self._text, b"".join(chunks)
        if new.form == "document":
            olds, news = (
                [json.dumps(entry.value, default=str).encode() for entry in open_bytes(t).entries]
                for t in (before, self._text)
            )
        else:
            start = before.rfind(b"\n") + 1 if self._text.startswith(before) else 0
            olds, news = (text[start:].splitlines() for text in (before, self._text))
        for left, entered in gaps(align(olds, news), len(olds), len(news)):
            if entered:
                yield [parse_line(olds[i]) for i in left], [parse_line(news[j]) for j in entered]


class _Turns:
    """Collects each call and text once, however often its message is rewritten."""

    def __init__(self) -> None:
        self.turns: list[list[ToolCall]] = []
        self.lines: list[Line] = []
        self.keys: dict[tuple[int, int], str] = {}
        """What tells a call in another conversation, by its turn and its position in that."""
        self.known: set[str] = set()
        self._unanswered: dict[str, int] = {}
        """The position of each call in the last turn, by its id."""
        self._is_open = False
        self._by_record_id: dict[str, Counter[str]] = {}

    def add(self, left: list[Any], entered: list[Any], checkpoint: Checkpoint) -> None:
        known = Counter(_identity(*part) for record in left for part in _parts(record))
        for record in entered:
            parts = list(_parts(record))
            # A host that only appends writes a message again, under its id, when it grows.
            id = record.get("id") if isinstance(record, dict) else None
            earlier = self._by_record_id.get(id, Counter()) if isinstance(id, str) else Counter()
            if isinstance(id, str) and id:
                self._by_record_id[id] = Counter(_identity(*part) for part in parts)
            for role, part in parts:
                identity = _identity(role, part)
                is_new = known[identity] <= 0 and earlier[identity] <= 0
                known[identity] -= 1
                earlier[identity] -= 1
                if isinstance(part, ShownCall):
                    self._add_call(part, checkpoint, is_new)
                elif is_new:
                    self._add_line(Line(role, part["text"]))

    def _add_call(self, part: ShownCall, checkpoint: Checkpoint, is_new: bool) -> None:
        arguments = {} if part.arguments in (None, "") else part.arguments
        if not is_new:
            # Changed before it was answered, as by a reviewer, it runs with the new arguments.
            if (at := self._unanswered.get(part["id"])) is not None:
                call = self.turns[-1][at]
                if (call.tool, call.arguments) != (part["name"], arguments):
                    changed = {"tool": part["name"], "arguments": arguments}
                    self.turns[-1][at] = replace(call, **changed, checkpoint=checkpoint)
            return
        if self._is_open:
            lines = self.turns[-1][0].lines
        else:
            lines, self.lines, self._is_open = tuple(self.lines), [], True
            self.turns.append([])
        if part["id"]:
            self._unanswered[part["id"]] = len(self.turns[-1])
        key = f"{part['name']} {_identity('', part)}"
        self.keys[len(self.turns) - 1, len(self.turns[-1])] = key
        self.known.add(key)
        self.turns[-1].append(ToolCall(part["name"], arguments, checkpoint, lines))

    def _add_line(self, line: Line) -> None:
        self.lines.append(line)
        if line.role != Role.ASSISTANT:
            self._is_open, self._unanswered = False, {}


def _parts(record: Any) -> Iterator[tuple[str, Shown]]:
    """Its calls, results and texts, each after the role that it has."""
    shown = show_record(record)
    # An unknown host's record may look like a known one's, around another provider's message.
    if isinstance(record, dict) and not _has_tools(shown):
        inner = (record[key] for key in VOCABULARY.envelopes if "role" in fields(record.get(key)))
        shown = next(filter(_has_tools, map(show_record, inner)), shown)
    for part in shown.get("parts", ()):
        if part["kind"] != "thought" and shown["role"] != "unreadable":
            yield str(Role.TOOL if part["kind"] == "result" else shown["role"]), part


def _has_tools(shown: Shown) -> bool:
    return any(part["kind"] in ("call", "result") for part in shown.get("parts", ()))


def _identity(role: str, part: Shown) -> str:
    """A call or a result with an id stays the same one when its content is later cleared."""
    if part.get("id"):
        return f"{part['kind']} {part['id']}"
    return f"{role} {part.get('name')} {part.get('input')} {part.get('text')}"


def _loaded(item: LazyValue) -> Any:
    return item.value(plain=True, unknown=as_message, opaque=True)
