"""Splits a value into the files that will hold it, reusing the last save's unchanged ones."""

from collections import defaultdict
from typing import Any

import orjson

from gitstate.encoding.chunking import LARGE, chunks_of, ends_segment
from gitstate.encoding.layout import Kind, key_suffix
from gitstate.encoding.limits import CYCLIC, MAX_DEPTH, MAX_SIZE, TOO_DEEP, TOO_LARGE, Unstorable
from gitstate.encoding.mutation_tracker import MutationTracker
from gitstate.encoding.plans import (
    ContainerPlan,
    LargeItem,
    Plan,
    PreviousPlan,
    Segment,
    TaggedPlan,
    TextPlan,
)
from gitstate.encoding.scalars import MAX_INT, MIN_INT, TAG, as_bytes, scalar_serializer
from gitstate.encoding.serializing import (
    UNCHECKED_SIZE,
    OverBudget,
    RawJson,
    Serializer,
    StoredFolder,
    check_size,
    render,
    serialize,
    sort_members,
    unwrap,
)

_MAX_SHORT_TEXT = LARGE // 4


class Planner:
    """Plans one save. Nothing reaches a sink until the whole value has proved storable."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._unchecked: float = UNCHECKED_SIZE
        # By id and depth, for values that appear twice. Holding one keeps its id from being reused.
        self._planned: dict[tuple[int, int], tuple[Any, Plan | None]] = {}
        self._ancestors: set[int] = set()

    def plan_part(self, value: Any, previous: Plan | None = None) -> Plan | bytes:
        """A plan for a large value, or the one file of a small one."""
        if previous is None and (small := _serialize_if_small(value, 0, None)):
            return render(small[0])
        return self.split(value, 0, previous) or render(serialize(value))

    def split(self, value: Any, depth: int, previous: Plan | None) -> Plan | None:
        """The plan of a large value, or None if it turns out to be small."""
        kind = type(value)
        if kind is StoredFolder:
            return value  # type: ignore[no-any-return]
        if kind is str or kind is bytes:
            return self._split_text(value, previous)
        if kind is RawJson or scalar_serializer(kind):
            return None
        if (id(value), depth) in self._planned:
            return self._planned[id(value), depth][1]
        if id(value) in self._ancestors or depth >= MAX_DEPTH:
            raise Unstorable(TOO_DEEP if depth >= MAX_DEPTH else CYCLIC)
        self._ancestors.add(id(value))
        plan: Plan | None
        if kind is list or kind is dict or kind is defaultdict:
            segmenter = Segmenter(self, "list" if kind is list else "dict", depth)
            segmenter.add_all(value, previous)
            plan = segmenter.finish()
        else:
            plan = self._split_tagged(value, depth, previous)
        self._ancestors.remove(id(value))
        self._planned[id(value), depth] = (value, plan)
        return plan

    def spend(self, size: int) -> None:
        """Counts bytes produced. Past `UNCHECKED_SIZE`, checks the whole value's size once."""
        self._unchecked -= size
        if self._unchecked < 0:
            self._unchecked = float("inf")
            check_size(self._root)

    def _split_tagged(self, value: Any, depth: int, previous: Plan | None) -> TaggedPlan | None:
        wrapped = unwrap(value, MutationTracker())
        content = wrapped.content
        if type(value) in (set, frozenset):
            content = sort_members(content, depth + 2)
        hint = previous.content if type(previous) is TaggedPlan else None
        plan = self.split(content, depth + wrapped.levels, hint)
        if plan is None:
            return None
        type_file = render(wrapped.header)
        return TaggedPlan(type_file, plan, len(type_file) + plan.size)

    def _split_text(self, value: Any, previous: Plan | None) -> TextPlan | None:
        if len(value) > MAX_SIZE:
            raise Unstorable(TOO_LARGE)
        kept, start, rest = [], b"", value
        if type(previous) is TextPlan and type(previous.value) is type(value):
            if previous.value == value:
                return previous._replace(value=value)
            if value.startswith(previous.value):
                *kept, start = previous.chunks
                rest = value[len(previous.value) :]
        data = start + as_bytes(rest)
        if not kept and len(data) <= LARGE:
            return None
        self.spend(len(data))
        chunks = kept + chunks_of(data)
        return TextPlan(value, chunks, sum(map(len, chunks)))


def _serialize_if_small(
    value: Any, depth: int, tracker: MutationTracker | None
) -> tuple[Any, bytes] | None:
    """The value as JSON data and as text, if it is small. Gives up early on a large one."""
    savepoint = tracker.savepoint() if tracker else ()
    try:
        data = Serializer(LARGE, tracker).serialize(value, depth)
        if len(text := orjson.dumps(data)) <= LARGE:
            return data, text
    except OverBudget:
        pass
    if tracker:
        tracker.roll_back(savepoint)
    return None


class Segmenter:
    """Takes the items of one list or dict in order, and groups them into pieces."""

    def __init__(self, planner: Planner, kind: Kind, depth: int) -> None:
        self._planner = planner
        self._kind = kind
        self._depth = depth
        self._open = Segment()
        self._size = 0
        self.pieces: list[Segment | LargeItem] = []

    @property
    def at_boundary(self) -> bool:
        return not self._open.values

    def add_all(self, container: Any, previous: Plan | None) -> None:
        is_list = self._kind == "list"
        snapshot = container.copy()
        keys, values = ([], snapshot) if is_list else (list(snapshot), list(snapshot.values()))
        last, layout = None, (self._kind, self._depth)
        if type(previous) is ContainerPlan and (previous.kind, previous.depth) == layout:
            last = PreviousPlan(previous)
        position = 0
        while position < len(values):
            if last and self.at_boundary and (segment := last.find(position, keys, values)):
                self._reuse(segment)
                position += len(segment.values)
                continue
            key, value = position if is_list else keys[position], values[position]
            self.add(key, value, last.plans.get(id(value) if is_list else key) if last else None)
            position += 1
            if last and self.at_boundary and isinstance(made := self.pieces[-1], Segment):
                last.replaced_by(made)

    def add(self, key: Any, value: Any, hint: Plan | None = None) -> None:
        segment, kind, depth = self._open, type(value), self._depth + 1
        if (kind is str and len(value) <= _MAX_SHORT_TEXT and value.isascii()) or (
            kind is int and MIN_INT <= value <= MAX_INT
        ):
            data, text = value, orjson.dumps(value)
        else:
            try:
                if hint is None and (small := _serialize_if_small(value, depth, segment.tracker)):
                    data, text = small
                elif plan := self._planner.split(value, depth, hint):
                    self._add_large(key, value, plan)
                    return
                else:
                    data = serialize(value, depth, segment.tracker)
                    text = orjson.dumps(data)
            except Unstorable as problem:
                if problem.reason != TOO_LARGE:
                    problem.inside(key, value)
                raise
        json_size = len(text) + 1
        if self._kind == "dict":
            is_plain = type(key) is str and key.isascii()
            json_key = key if is_plain else serialize(key, self._depth + 3, segment.tracker)
            segment.keys.append(key)
            segment.json_keys.append(json_key)
            text = orjson.dumps(json_key)
            json_size += len(text) + 1
        segment.values.append(value)
        segment.json_values.append(data)
        segment.json_size += json_size
        segment.text = b""
        if ends_segment(segment.json_size, json_size, text):
            segment.closed = True
            self.flush()

    def resume(self, stored: list[Any]) -> None:
        """Reopens a list's last stored segment, so that new items can join it."""
        *before, last = stored
        if before:
            json_size = len(orjson.dumps(before)) - 1
            self._open = Segment(values=before.copy(), json_values=before, json_size=json_size)
        self.add(len(before), RawJson(last))

    def flush(self) -> None:
        segment = self._open
        if not segment.values:
            return
        if not segment.text:
            segment.text = render(self._content(segment))
            self._planner.spend(len(segment.text))
        if segment.closed:
            segment.json_keys, segment.json_values = [], []
        self._open = Segment()
        self._append(segment, len(segment.text))

    def finish(self) -> ContainerPlan | None:
        """The plan, or None if the items are small enough to stay together."""
        self.flush()
        sizes = (piece.json_size if type(piece) is Segment else LARGE + 1 for piece in self.pieces)
        if sum(sizes) <= LARGE:
            return None
        return ContainerPlan(self._kind, self.pieces, self._depth, self._size)

    def _add_large(self, key: Any, value: Any, plan: Plan) -> None:
        self.flush()
        named = self._kind == "list" or key_suffix(key)
        key_file = b"" if named else render(serialize(key, self._depth + 3))
        self._append(LargeItem(key, value, plan, key_file), plan.size + len(key_file))

    def _reuse(self, segment: Segment) -> None:
        if segment.closed:
            self._append(segment, len(segment.text))
            return
        # A copy, since a failed save must leave the last plan as it was.
        self._open = Segment(
            segment.keys.copy(),
            segment.values.copy(),
            MutationTracker(),
            segment.json_keys.copy(),
            segment.json_values.copy(),
            segment.json_size,
            text=segment.text,
        )
        self._open.tracker.update(segment.tracker)

    def _append(self, piece: Segment | LargeItem, size: int) -> None:
        self.pieces.append(piece)
        self._size += size
        if self._size > MAX_SIZE:
            raise Unstorable(TOO_LARGE)

    def _content(self, segment: Segment) -> Any:
        keys, values = segment.json_keys, segment.json_values
        if self._kind == "list":
            return values
        if set(map(type, keys)) == {str} and TAG not in keys:
            return dict(zip(keys, values, strict=True))
        return {TAG: "dict", "value": list(zip(keys, values, strict=True))}
