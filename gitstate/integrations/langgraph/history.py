"""What each commit of a thread is to LangGraph, and an index of them that is read on demand."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Self

from gitstate import Agent, Checkpoint, CheckpointNotFoundError, UnsupportedFormatError
from gitstate.integrations.langgraph.pending import Key

META_KEY = "langgraph"
NEEDS = "gitstate.needs"
"""The key in `meta` that lists the checkpoints that a prune must keep with this one."""
FORMAT = 1
ROOT = ""

CHECKPOINT, WRITES, LINK, FOREIGN = "checkpoint", "writes", "link", "foreign"


@dataclass
class CommitInfo:
    """A commit's `meta["langgraph"]`, and its number. docs/langgraph.md explains each field."""

    kind: str
    ns: str = ROOT
    id: str = ""
    parent: str = ""
    run: str = ""
    within: str = ""
    ahead: str = ""
    replays: list[str] = field(default_factory=list)
    carries: list[list[str]] = field(default_factory=list)
    left: list[int] = field(default_factory=list)
    lasting: dict[str, int] = field(default_factory=dict)
    number: int = 0

    @classmethod
    def read(cls, commit: Checkpoint) -> Self:
        stored = commit.meta.get(META_KEY)
        if not isinstance(stored, dict) or "format" not in stored:
            return cls(FOREIGN, number=commit.number)
        if stored["format"] != FORMAT:
            raise UnsupportedFormatError(
                f"Checkpoint @{commit.number} holds a LangGraph thread in format "
                f"{stored['format']!r}, and this gitstate reads format {FORMAT}. Upgrade gitstate."
            )
        known = {name: stored[name] for name in _STORED_FIELDS if name in stored}
        return cls(**known, number=commit.number)

    def as_meta(self) -> dict[str, Any]:
        given = {name: value for name in _STORED_FIELDS if (value := getattr(self, name))}
        return {META_KEY: {"format": FORMAT, **given}}

    @property
    def key(self) -> Key:
        return self.ns, self.id

    @property
    def is_root(self) -> bool:
        return self.kind == CHECKPOINT and self.ns == ROOT

    @property
    def is_lasting(self) -> bool:
        """Whether it is of a subgraph that remembers between calls: its name has no task id."""
        return self.kind == CHECKPOINT and self.ns != ROOT and ":" not in self.ns


_STORED_FIELDS = [each.name for each in fields(CommitInfo) if each.name != "number"]


class History:
    """The thread as of one commit: its line, and the lines that forks on it left behind.

    Lines that a restore left are no part of it. Each commit is read at most once, newest first,
    and only when a question reaches that far back.
    """

    def __init__(self, agent: Agent, tip: Checkpoint | None) -> None:
        self._agent = agent
        self.tip = tip
        self.head: CommitInfo | None = CommitInfo.read(tip) if tip else None
        self._entries: dict[int, CommitInfo] = {}
        self._checkpoints: dict[Key, CommitInfo] = {}
        self._by_namespace: dict[str, list[CommitInfo]] = {}
        self._carriers: dict[Key, list[int]] = {}
        self._unread = _walk(agent, tip.number) if tip else iter(())

    def caught_up(self) -> "History":
        """The history of the agent's present head, reusing this one if it only grew."""
        head = self._agent.head
        if not (head and self.tip):
            return History(self._agent, head)
        added: list[tuple[Checkpoint, CommitInfo]] = []
        for commit in [head] if head.commit == self.tip.commit else self._agent.log(head):
            if commit.commit == self.tip.commit:
                for new in reversed(added):
                    self.add(*new)
                return self
            entry = CommitInfo.read(commit)
            if commit.number <= self.tip.number or entry.left:
                break
            added.append((commit, entry))
        return History(self._agent, head)

    def add(self, commit: Checkpoint, entry: CommitInfo) -> None:
        """Notes a commit that was made on the tip."""
        self.tip, self.head = commit, entry
        self._note(entry, is_newest=True)

    def find(self, key: Key) -> CommitInfo | None:
        while key not in self._checkpoints and self._read_one():
            pass
        return self._checkpoints.get(key)

    def newest(self, ns: str) -> Iterator[CommitInfo]:
        """The checkpoints of a namespace, in the reverse of the order that they were saved."""
        known, place = self._by_namespace.setdefault(ns, []), 0
        while place < len(known) or self._read_one():
            if place < len(known):
                yield known[place]
                place += 1

    def entries(self) -> list[CommitInfo]:
        while self._read_one():
            pass
        return sorted(self._entries.values(), key=lambda entry: entry.number, reverse=True)

    def checkpoints(self) -> list[CommitInfo]:
        self.entries()
        return list(self._checkpoints.values())

    def carriers(self, key: Key) -> list[int]:
        """The commits that hold a checkpoint's writes, oldest first. `find` it beforehand."""
        return sorted(self._carriers.get(key, ()))

    def _read_one(self) -> bool:
        try:
            entry = next(self._unread, None)
        except BaseException:
            # A generator that has raised is spent, and would pass for the end of the history.
            self.tip = None
            raise
        if entry:
            self._note(entry, is_newest=False)
        return entry is not None

    def _note(self, entry: CommitInfo, *, is_newest: bool) -> None:
        self._entries[entry.number] = entry
        keys = {(ns, id) for ns, id in entry.carries}
        if entry.kind == WRITES:
            keys.add(entry.key)
        elif entry.kind == CHECKPOINT:
            keys.add((entry.ns, entry.parent))
            if is_newest or entry.key not in self._checkpoints:
                self._checkpoints[entry.key] = entry
            known = self._by_namespace.setdefault(entry.ns, [])
            known.insert(0 if is_newest else len(known), entry)
        for key in keys:
            self._carriers.setdefault(key, []).append(entry.number)


def _walk(agent: Agent, tip: int) -> Iterator[CommitInfo]:
    lines: list[tuple[int, int, Checkpoint, Iterator[Checkpoint]]] = []

    def follow(line: Iterator[Checkpoint]) -> None:
        if commit := next(line, None):
            heapq.heappush(lines, (-commit.number, id(line), commit, line))

    follow(agent.log(tip))
    last = None
    while lines:
        _, _, commit, line = heapq.heappop(lines)
        if commit.number == last:
            continue  # This line has met another.
        last = commit.number
        entry = CommitInfo.read(commit)
        yield entry
        follow(line)
        for number in entry.left:
            try:
                follow(agent.log(number))
            except CheckpointNotFoundError:
                continue  # Pruned, or not copied by `gitstate fork`.
