"""Why a run stopped: the errors that it raised, and the questions that it waits on."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from gitstate.core import graphs, pauses
from gitstate.core.checkpoint import describe
from gitstate.core.graphs import CHECKPOINT, WRITES, Place, Write
from gitstate.core.parts import EXTRA, value_at
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore

Kind = Literal["error", "waiting"]

ENCRYPTED = "(encrypted)"
_KINDS: dict[str, Kind] = {"__error__": "error", "__interrupt__": "waiting"}
_RESUME = "__resume__"


@dataclass(frozen=True)
class Stop:
    """An error that a step raised, or a question that it waits on."""

    kind: Kind
    text: str
    """For people: the wording may change. Empty where the thread is encrypted."""
    node: str = ""
    """In a graph, the node that stopped, if the thread shows it."""
    subgraph: tuple[str, ...] = ()
    """The nodes that lead to the subgraph which it is in, outermost first."""
    value: Any = field(default=None, hash=False)
    """What was stored: an error's text, or what was passed to `interrupt`."""

    @property
    def where(self) -> str:
        """The subgraph and the node, as in a step's name."""
        return ":".join(filter(None, (*self.subgraph, self.node)))

    @property
    def is_cancellation(self) -> bool:
        """LangGraph cancels the tasks beside one that fails, and records that as their error."""
        return self.kind == "error" and self.text.startswith("CancelledError")

    @property
    def heading(self) -> str:
        return f"{self.kind} in {self.where}" if self.where else self.kind

    def __str__(self) -> str:
        return f"{self.heading}: {self.text or ENCRYPTED}"


def stops(source: ObjectStore, commit: Commit) -> tuple[Stop, ...]:
    """Those that this commit records: a graph's, or any agent's `meta["error"]` and `"waiting"`."""
    place = graphs.place_of(commit)
    if place is None:
        return _declared(commit)
    if place.kind != WRITES:
        return ()
    writes = graphs.writes_in(source, commit, place.ns, place.id)
    return tuple(stop for write in writes for stop in _stops_in(source, commit, place, write))


def open_stops(source: ObjectStore, tip: Commit) -> tuple[Stop, ...]:
    """Those that the run has not got past at `tip`, errors first.

    One that rose out of a subgraph is given once, at the node where it began.
    """
    found = list(_declared(tip)) if graphs.place_of(tip) is None else []
    if graphs.is_thread(source, tip):
        found += _open_in_thread(source, tip)
    elif not found:
        declaring = pauses.declaring_wait(source, tip)
        found += [s for s in _declared(declaring) if s.kind == "waiting"] if declaring else []
    innermost = [stop for stop in found if not any(_rose_from(stop, other) for other in found)]
    causes = [s for s in innermost if not s.is_cancellation] or innermost
    return tuple(sorted(dict.fromkeys(causes), key=lambda stop: stop.kind))


def answer_at(source: ObjectStore, commit: Commit, parent: Commit | None) -> str:
    """What a graph was resumed with, if this is its first step since. Else empty text."""
    place, before = graphs.place_of(commit), parent and graphs.place_of(parent)
    if not (place and before and before.kind == WRITES):
        return ""
    start = place.id if place.kind == WRITES else place.parent
    given = [w for w in graphs.writes_in(source, commit, place.ns, start) if w.channel == _RESUME]
    # A task has a list of all its answers so far. The write with no path is the caller's own.
    answers = [last[1] for write in given if write.path and (last := write.value.child(-1))]
    answers = answers or [write.value for write in given if not (write.path or before.ns)]
    if not answers or graphs.is_ciphertext(answers[-1]):
        return ""
    return _question_text(answers[-1].value(plain=True))


def _declared(commit: Commit) -> tuple[Stop, ...]:
    if b'"error"' not in commit.meta and b'"waiting"' not in commit.meta:
        return ()
    texts = {kind: describe(commit).meta.get(kind) for kind in _KINDS.values()}
    return tuple(Stop(kind, t, value=t) for kind, t in texts.items() if t and isinstance(t, str))


def _open_in_thread(source: ObjectStore, tip: Commit) -> Iterator[Stop]:
    newest: dict[str, str] = {}  # Each namespace's checkpoint.
    heard_from: set[str] = set()  # Tasks, of which only the last report counts.
    running: set[str] = set()  # Subgraphs that have gone on, and whose earlier stops are over.
    is_behind = False
    for commit, place in graphs.thread_commits(source, tip):
        if place.kind not in (CHECKPOINT, WRITES):
            continue
        is_newest = newest.setdefault(place.ns, place.id) == place.id
        if not place.ns and (place.is_root or not is_newest):
            if not place.has_earlier_news(newest[""]):
                return
            is_behind = not is_newest
        # Among earlier checkpoints, only the subgraph of a task that has stopped counts.
        elif not is_newest or (is_behind and not any(task in place.ns for task in heard_from)):
            continue
        elif place.kind == WRITES:
            writes = list(graphs.writes_in(source, commit, place.ns, place.id))
            # A copy from another saver has all of a task's reports in one commit.
            ended = {w.task for w in writes if w.place >= 0 or w.channel == "__error__"}
            for write in writes:
                is_over = write.task in heard_from or any(write.task in ns for ns in running)
                if not (is_over or (write.channel == "__interrupt__" and write.task in ended)):
                    yield from _stops_in(source, commit, place, write)
            heard_from.update(write.task for write in writes)
        else:
            running.add(place.ns)


def _rose_from(stop: Stop, other: Stop) -> bool:
    path = (*stop.subgraph, stop.node) if stop.node else stop.subgraph
    is_inside = len(other.subgraph) > len(stop.subgraph) and other.subgraph[: len(path)] == path
    return is_inside and (stop.kind, stop.text) == (other.kind, other.text)


def _stops_in(source: ObjectStore, commit: Commit, place: Place, write: Write) -> Iterator[Stop]:
    if not (kind := _KINDS.get(write.channel)):
        return
    where = _node(source, commit, place, write), place.subgraph
    if graphs.is_ciphertext(write.value):
        yield Stop(kind, "", *where)
        return
    stored = write.value.value(plain=True)
    if kind == "error":
        yield Stop(kind, _error_text(stored), *where, stored)
        return
    for each in stored if isinstance(stored, list) else [stored]:
        asked = each.get("value", each) if isinstance(each, dict) else each
        yield Stop(kind, _question_text(asked), *where, asked)


def _node(source: ObjectStore, commit: Commit, place: Place, write: Write) -> str:
    """A task's path has the name of its node, or the position of the `Send` that started it."""
    if named := re.search(r"~__pregel_pull, (.*?)(?:, \d{10})*$", write.path):
        return named[1]
    if sent := re.search(r"~__pregel_push, (\d+)", write.path):
        start = graphs.checkpoint_named(source, commit, place.ns, place.id)
        path = (EXTRA, "channels", "__pregel_tasks", int(sent[1]), "data", 2, 0)
        if node := value_at(source, start, path):
            return str(node.value(plain=True))
    *names, channel = commit.step.split(":")[len(place.subgraph) :] or [""]
    return ":".join(names) if channel == write.channel else ""


def _error_text(stored: Any) -> str:
    """An exception is stored as its `repr`. This gives it as a traceback would."""
    if isinstance(stored, str) and (found := re.fullmatch(r"(\w+)\((['\"].*)\)", stored)):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            if isinstance(message := ast.literal_eval(found[2]), str):
                return f"{found[1]}: {message}"
    return _question_text(stored)


def _question_text(asked: Any) -> str:
    from gitstate.transcripts.excerpts import call_text, one_line  # A save imports this module.

    match asked:
        case {"action_requests": [*requests]} if requests:  # LangChain's human in the loop.
            with suppress(LookupError, TypeError):
                return "approval of " + ", ".join(call_text(r["name"], r["args"]) for r in requests)
        case dict() if len(asked) == 1:
            (only,) = asked.values()
            asked = only if isinstance(only, str) else asked
    return asked if asked and isinstance(asked, str) else one_line(asked)
