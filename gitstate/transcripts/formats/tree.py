"""Session files whose records form a tree: find the live path, and keep it linked through edits."""

from abc import abstractmethod
from collections.abc import Callable, Container, Mapping
from typing import Any

from gitstate.transcripts.formats.base import GAP_NOTE, Format
from gitstate.transcripts.formats.hosts import derived_uuid
from gitstate.transcripts.model import UNRECOGNISED, Entry, Fault, Kind, Replay, Role
from gitstate.transcripts.values import edited, fields, quoted, text


class TreeFormat(Format):
    is_session_file = True
    id_key: str
    parent_key: str
    id_length = 36

    @abstractmethod
    def pinned(self, replay: Replay) -> set[str]:
        """The ids that a compaction refers to, which must stay in the file."""

    @abstractmethod
    def tombstone(self, record: Any) -> Any:
        """A record with the same links that is not replayed."""

    @abstractmethod
    def could_be_leaf(self, record: Any) -> bool: ...

    def adopt(self, record: Any, inserted: Mapping[str, list[str]]) -> Any:
        """The record, with its lists of ids extended by those inserted after them."""
        return record

    def id_of(self, entry: Entry) -> str:
        return text(entry.value.get(self.id_key))

    def fresh_id(self, seed: str, taken: set[str]) -> str:
        while True:
            seed = derived_uuid(seed)
            if (id := seed[: self.id_length]) not in taken:
                taken.add(id)
                return id

    def records(self, entries: list[Entry]) -> Replay:
        """A replay of no messages yet, all of whose entries are dicts."""
        replay = Replay()
        for entry in entries:
            if isinstance(entry.value, dict):
                replay.entries.append(entry)
            elif found := fields(entry.value):
                replay.entries.append(entry.holding(found))
            else:
                problem = "the item is not a record"
                replay.faults.append(Fault("corrupt-line", entry.index, problem, "removed it"))
        return replay

    def account_for_rows(self, replay: Replay) -> None:
        """Marks a file whose messages are not stored and linked as this host does it."""
        id_key, parent_key, types = self.id_key, self.parent_key, self.message_records
        count, roots = 0, []
        for entry in replay.entries:
            row = entry.value
            body = row.get("message")
            has_role = type(body) is dict and type(body.get("role")) is str
            if row.get("type") not in types:
                if has_role and id_key in row and body["role"] in (Role.USER, Role.ASSISTANT):
                    problem = "a message is in a record of an unknown type"
                    replay.faults.append(Fault(UNRECOGNISED, entry.index, problem))
                continue
            parent = row.get(parent_key, 0)
            if type(row.get(id_key)) is not str or not (parent is None or type(parent) is str):
                problem = f"a message lacks a string for its {id_key} or {parent_key}"
                replay.faults.append(Fault(UNRECOGNISED, entry.index, problem))
            elif not (has_role or fields(body).get("role")) or "parts" in fields(body):
                replay.faults.append(
                    Fault(UNRECOGNISED, entry.index, "a message is in another form")
                )
            elif parent is not None:
                count += 1
            elif self.could_be_leaf(row):
                roots.append(entry)
        # A rewind to the start makes another root, but not for most of what was said.
        replies = [e for e in roots[1:] if fields(e.value["message"])["role"] != Role.USER]
        if (replies and len(roots) > count) or self._is_in_pieces(replay, roots):
            problem = "a message has no parent, like so many that most would not be replayed"
            replay.faults.append(Fault(UNRECOGNISED, roots[1].index, problem))

    def _is_in_pieces(self, replay: Replay, roots: list[Entry]) -> bool:
        """Whether prompt after prompt starts a tree of its own."""
        if len(roots) < 3:
            return False
        rows = [e.value for e in replay.entries if e.value.get("type") in self.message_records]
        prompts = [row for row in rows if self.is_prompt(row)]
        answered = {text(row.get(self.parent_key)) for row in rows if not self.is_prompt(row)}
        pieces = [root for root in roots if self.id_of(root) in answered]
        different = {str(root.value["message"]) for root in pieces}
        return len(different) >= 3 and len(roots) == len(prompts)

    def is_prompt(self, row: Any) -> bool:
        message = self.read(row.get("message"))
        return message.role == Role.USER and all(p.kind is Kind.CONTENT for p in message.parts)

    def walk(
        self,
        rows: Mapping[str, Entry],
        leaf: Entry,
        spliced: Mapping[str, str],
        same_chain: Callable[[Entry], bool],
    ) -> tuple[list[Entry], dict[Entry, tuple[Fault, str | None]]]:
        """The path from the root to the leaf, and the links that had to be guessed on the way."""
        parent_key, id_key = self.parent_key, self.id_key
        path = {leaf: None}
        guesses: dict[Entry, tuple[Fault, str | None]] = {}
        order: list[Entry] = []
        position: dict[Entry, int] = {}
        links: dict[str, str | None] = dict(spliced)
        entry = leaf
        while True:
            id = entry.value[id_key]
            parent_id = links[id] if id in links else text(entry.value.get(parent_key))
            if not parent_id:
                return list(reversed(path)), guesses
            parent = rows.get(parent_id)
            if parent is not None and parent not in path:
                path[parent] = None
                entry = parent
                continue
            if not order:
                order = sorted(rows.values(), key=lambda row: row.index)
                position = {row: n for n, row in enumerate(order)}
            if parent is not None and position[parent] < position[entry]:
                entry = _cut_loop(path, parent, position)
                parent_id = text(entry.value.get(parent_key))
            earlier = (order[n] for n in range(position[entry] - 1, -1, -1))
            guess = next((row for row in earlier if row not in path and same_chain(row)), None)
            links[self.id_of(entry)] = new = self.id_of(guess) if guess else None
            guesses[entry] = _link_fault(entry, parent_id, guess, loops=parent is not None), new

    def relink(self, replay: Replay, guesses: Mapping[Entry, tuple[Fault, str | None]]) -> None:
        """Reports the guessed links and writes them into the replay's own entries."""
        for entry, (fault, parent) in guesses.items():
            replay.faults.append(fault)
            if fault.severity == "error":
                entry.value, entry.source = self._linked(entry, parent).value, None

    def _linked(self, entry: Entry, parent: str | None) -> Entry:
        if entry.value.get(self.parent_key) == parent:
            return entry
        return entry.holding(edited(entry.value, **{self.parent_key: parent}))

    def commit(self, replay: Replay) -> list[Entry]:
        if not replay.path:
            return super().commit(replay)
        own, added = self._edits(replay)
        taken = {self.id_of(entry) for entry in replay.entries}
        pinned = self.pinned(replay)
        gone: dict[str, str | None] = {}  # each removed id, and its parent
        for entry, new in own.items():
            id = self.id_of(entry)
            if new is None and id in pinned:
                own[entry] = entry.holding(self.tombstone(entry.value))
            elif new is None:
                gone[id] = text(entry.value.get(self.parent_key)) or None
        self._preserve_leaf(replay, own, added, gone)

        live_parent: dict[Entry, str | None] = {}
        inserted: dict[str, list[str]] = {}
        tip: str | None = None
        rerouted = False
        for entry in replay.path:
            id = self.id_of(entry)
            if id in gone:
                gone[id] = tip
            else:
                if rerouted:
                    live_parent[entry] = tip
                tip, rerouted = id, False
            followers = added.get(entry, [])
            for n, follower in enumerate(followers):
                new_id = self.id_of(follower)
                if new_id not in gone:
                    new_id = self.fresh_id(f"{id}:{n}", taken)
                links = {self.id_key: new_id, self.parent_key: tip}
                followers[n] = follower.holding(edited(follower.value, **links))
                inserted.setdefault(id, []).append(new_id)
                tip, rerouted = new_id, True
            rerouted = rerouted or id in gone

        entries = []
        for entry in replay.entries:
            new = own.get(entry, entry)
            if new is not None and self.id_of(entry) not in gone:
                parent = text(entry.value.get(self.parent_key))
                if entry in live_parent:
                    new = self._linked(new, live_parent[entry])
                elif parent in gone:
                    new = self._linked(new, _surviving_ancestor(parent, gone))
                entries.append(new.holding(self.adopt(new.value, inserted)))
            entries += added.get(entry, ())
        return entries

    def _edits(self, replay: Replay) -> tuple[dict[Entry, Entry | None], dict[Entry, list[Entry]]]:
        """Each touched entry's replacement, and the new entries to insert after live ones."""
        outcome = self.outcomes(replay.messages)
        depth = {entry: n for n, entry in enumerate(replay.path)}
        own: dict[Entry, Entry | None] = {}
        added: dict[Entry, list[Entry]] = {}
        deepest = 0
        for message in replay.messages:
            entry = message.entry
            # A message from beside the path is replayed after the path's entries so far.
            if not message.fixed and not message.nested:
                deepest = max(deepest, depth.get(entry, 0))
            if (new := outcome.pop(entry, None)) is not None:
                split = 1 if message.nested else len(new) - len(message.followers or ())
                own[entry] = new[0] if split else None
                if new[split:]:
                    added.setdefault(replay.path[deepest], []).extend(new[split:])
        return own, added

    def _preserve_leaf(
        self,
        replay: Replay,
        own: dict[Entry, Entry | None],
        added: Container[Entry],
        gone: dict[str, str | None],
    ) -> None:
        """Replaces a removed leaf with a note if an abandoned branch would become live."""
        leaf = replay.path[-1]
        if self.id_of(leaf) not in gone or leaf in added:
            return
        live = {self.id_of(each) for each in replay.path}
        live.update(self.id_of(message.entry) for message in replay.messages)
        on_path = set(replay.path)
        for entry in reversed(replay.entries):
            id = self.id_of(entry)
            if entry in on_path and id not in gone:
                return
            if id and id not in live and self.could_be_leaf(entry.value):
                note = self.wrap(self.user_message(GAP_NOTE), leaf.value)
                links = {key: leaf.value.get(key) for key in (self.id_key, self.parent_key)}
                own[leaf] = leaf.holding(note | links)
                del gone[self.id_of(leaf)]
                return


def _cut_loop(path: dict[Entry, None], start: Entry, position: Mapping[Entry, int]) -> Entry:
    """Shortens the path to the loop's earliest entry, the one that must point forward."""
    loop = [path.popitem()[0]]
    while loop[-1] is not start:
        loop.append(path.popitem()[0])
    earliest = min(loop, key=position.__getitem__)
    path.update(dict.fromkeys(reversed(loop[loop.index(earliest) :])))
    return earliest


def _link_fault(entry: Entry, parent: str, guess: Entry | None, loops: bool) -> Fault:
    remedy = "linked it to the record before it, as a guess" if guess else "made it the root"
    if loops:
        problem = f"the parent {quoted(parent)} is the record's own descendant"
        return Fault("parent-cycle", entry.index, problem, remedy, ids=(parent,))
    problem = f"the parent {quoted(parent)} is not in the file"
    if guess is None or entry.value.get("isCompactSummary"):
        return Fault.warning(
            "broken-parent", entry.index, f"{problem}; the replay starts here", parent
        )
    fault = Fault("broken-parent", entry.index, f"{problem}, so all before it is lost", remedy)
    fault.ids, fault.loses_record, fault.loss_range = (parent,), True, (guess.index, entry.index)
    return fault


def _surviving_ancestor(id: str, gone: dict[str, str | None]) -> str | None:
    """The nearest ancestor that stays."""
    trail = set()
    found: str | None = id
    while found in gone and found not in trail:
        trail.add(found)
        found = gone[found]
    found = None if found in trail else found
    gone.update(dict.fromkeys(trail, found))
    return found
