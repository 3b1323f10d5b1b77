"""An index from LangGraph's checkpoint ids to a thread's commits, built on demand."""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Self

from gitstate import Agent, Checkpoint, CheckpointNotFoundError, UnsupportedFormatError
from gitstate.integrations.langgraph.pending import Key

META_KEY = "langgraph"
NEEDS = "gitstate.needs"
"""The key in `meta` that lists the checkpoints that a prune must keep with this one."""
WAITING, INPUT = "waiting", "gitstate.input"
"""The keys in `meta` that tell a repair of a pause, and a recovery of input not yet applied."""
FAILED = "error"
"""The key in `meta` that holds the error at which the run has stopped."""
UNSAVED = "unsaved"
"""The step in which a restore keeps the folder's changes, before it takes them back."""
FORMAT = 1
ROOT = ""

CHECKPOINT, WRITES, LINK, FOREIGN = "checkpoint", "writes", "link", "foreign"


@dataclass
class CommitInfo:
    """A commit's `meta["langgraph"]`, and its number. See docs/internals/langgraph.md."""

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
    def is_stateful_subgraph(self) -> bool:
        """Whether its subgraph keeps state between calls. Such a namespace has no task id."""
        return self.kind == CHECKPOINT and self.ns != ROOT and ":" not in self.ns


_STORED_FIELDS = [each.name for each in fields(CommitInfo) if each.name != "number"]


class History:
    """The thread as of one commit: its ancestors, and the branches that LangGraph's forks left.

    Branches that a restore abandoned are left out. Each commit is read at most once, newest first,
    and only when a question reaches that far back.
    """

    def __init__(self, agent: Agent, tip: Checkpoint | None) -> None:
        self._agent = agent
        self.tip = tip
        self.head: CommitInfo | None = CommitInfo.read(tip) if tip else None
        self._newest_first: deque[CommitInfo] = deque()
        self._checkpoints: dict[Key, CommitInfo] = {}
        self._by_namespace: dict[str, list[CommitInfo]] = {}
        self._write_holders: dict[Key, list[int]] = {}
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
            info = CommitInfo.read(commit)
            if commit.number <= self.tip.number or info.left:
                break
            added.append((commit, info))
        return History(self._agent, head)

    def add(self, commit: Checkpoint, info: CommitInfo) -> None:
        """Notes a commit that was made on the tip."""
        self.tip, self.head = commit, info
        self._note(info, is_newest=True)

    def find(self, key: Key) -> CommitInfo | None:
        while key not in self._checkpoints and self._read_one():
            pass
        return self._checkpoints.get(key)

    def newest(self, ns: str) -> Iterator[CommitInfo]:
        """The checkpoints of a namespace, the last saved first."""
        known, index = self._by_namespace.setdefault(ns, []), 0
        while index < len(known) or self._read_one():
            if index < len(known):
                yield known[index]
                index += 1

    def subgraphs_of(self, parent: CommitInfo) -> list[CommitInfo]:
        """The newest checkpoint of each subgraph that has run inside the step after `parent`."""
        prefix, within = parent.ns and f"{parent.ns}|", parent.within or parent.id
        found: dict[str, CommitInfo] = {}
        for info in self._from_newest():
            if info.is_root and info.id <= within and info.ahead < within:
                break
            if info.kind == CHECKPOINT and info.within == within and info.ns.startswith(prefix):
                found.setdefault(info.ns, info)
        return list(found.values())

    def below_edits(self) -> CommitInfo | None:
        """The graph's last commit, if only someone else's have followed it."""
        if not (self.head and self.head.kind == FOREIGN):
            return None
        return next((info for info in self._from_newest() if info.kind != FOREIGN), None)

    def commits(self) -> list[CommitInfo]:
        while self._read_one():
            pass
        return list(self._newest_first)

    def checkpoints(self) -> list[CommitInfo]:
        self.commits()
        return list(self._checkpoints.values())

    def write_holders(self, key: Key) -> list[int]:
        """The commits that hold a checkpoint's writes, oldest first. Call `find` first."""
        return sorted(self._write_holders.get(key, ()))

    def _from_newest(self) -> Iterator[CommitInfo]:
        index = 0
        while index < len(self._newest_first) or self._read_one():
            yield self._newest_first[index]
            index += 1

    def _read_one(self) -> bool:
        try:
            info = next(self._unread, None)
        except BaseException:
            # A generator that has raised yields no more, which would look like the history's end.
            self.tip = None
            raise
        if info:
            self._note(info, is_newest=False)
        return info is not None

    def _note(self, info: CommitInfo, *, is_newest: bool) -> None:
        self._newest_first.insert(0 if is_newest else len(self._newest_first), info)
        keys = {(ns, id) for ns, id in info.carries}
        if info.kind == WRITES:
            keys.add(info.key)
        elif info.kind == CHECKPOINT:
            keys.add((info.ns, info.parent))
            if is_newest or info.key not in self._checkpoints:
                self._checkpoints[info.key] = info
            known = self._by_namespace.setdefault(info.ns, [])
            known.insert(0 if is_newest else len(known), info)
        for key in keys:
            self._write_holders.setdefault(key, []).append(info.number)


def _walk(agent: Agent, tip: int) -> Iterator[CommitInfo]:
    branches: list[tuple[int, int, Checkpoint, Iterator[Checkpoint]]] = []

    def follow(branch: Iterator[Checkpoint]) -> None:
        if commit := next(branch, None):
            heapq.heappush(branches, (-commit.number, id(branch), commit, branch))

    follow(agent.log(tip))
    last = None
    while branches:
        _, _, commit, branch = heapq.heappop(branches)
        if commit.number == last:
            continue  # This branch has met another.
        last = commit.number
        info = CommitInfo.read(commit)
        yield info
        follow(branch)
        for number in info.left:
            try:
                follow(agent.log(number))
            except CheckpointNotFoundError:
                continue  # Pruned, or not copied by `gitstate fork`.
