"""From a Python value to JSON data, checking exact types all the way down."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson

from gitstate._util.objects import TreeEntry
from gitstate.encoding.classes import decompose
from gitstate.encoding.limits import MAX_DEPTH, MAX_SIZE, TOO_DEEP, TOO_LARGE, Unstorable
from gitstate.encoding.mutation_tracker import MutationTracker
from gitstate.encoding.scalars import (
    MAX_INT,
    MIN_INT,
    TAG,
    Tagged,
    is_unicode,
    scalar_serializer,
    serialize_text,
)

# Before producing more bytes than this, run `check_size`.
UNCHECKED_SIZE = 1 << 20
_ITEM_COST = 5
_FILE_OPTIONS = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE


class RawJson:
    """JSON data read from the store, to be written back unchanged."""

    __slots__ = ("data",)

    def __init__(self, data: Any) -> None:
        self.data = data


class StoredFolder:
    """A large value that is stored already. Its size is not counted again."""

    size = 0

    def __init__(self, entry: TreeEntry) -> None:
        self.entry = entry


class Wrapped(NamedTuple):
    """A tag around content, such as a tuple's around the list of its members."""

    header: Tagged
    content: Any
    # Only we hold a copy, so the mutation tracker need not watch it.
    is_copy: bool = True

    @property
    def levels(self) -> int:
        """What the tag adds to the depth. A tag around a tag takes twice the stack to read."""
        return 1 if type(self.content) in (list, dict) else 2


class OverBudget(Exception):
    """The value is larger than the caller wanted to serialize in one piece."""


class Serializer:
    """Makes a private copy as JSON data, and gives up once about `budget` bytes are spent."""

    __slots__ = ("budget", "tracker")

    def __init__(self, budget: int, tracker: MutationTracker | None = None) -> None:
        self.budget = budget
        self.tracker = tracker

    def serialize(self, value: Any, depth: int, watch: bool = True) -> Any:
        kind = type(value)
        if kind is not dict and kind is not list and kind is not defaultdict:
            return self._serialize_other(value, depth)
        if depth >= MAX_DEPTH:
            raise Unstorable(TOO_DEEP)
        self.budget -= _ITEM_COST * len(value)
        if self.budget < 0:
            raise OverBudget
        if watch and self.tracker is not None:
            self.tracker.watch(value)

        # This loop is most of a small save, so the commonest types are handled without a call.
        copy: Any
        items: Iterable[tuple[Any, Any]]
        spent = 0
        if kind is list:
            copy = value.copy()
            items = enumerate(copy)
        else:
            copy = dict(value)
            for key in copy:
                if type(key) is not str or not (key.isascii() or is_unicode(key)) or key == TAG:
                    return self._serialize_pairs(copy, depth)
                spent += len(key)
            items = copy.items()
        for key, item in items:
            kind = type(item)
            if kind is str and item.isascii():
                spent += len(item)
            elif not (
                (kind is int and MIN_INT <= item <= MAX_INT)
                or item is None
                or kind is bool
                or (kind is float and item - item == 0)
            ):
                try:
                    copy[key] = self.serialize(item, depth + 1)
                except Unstorable as problem:
                    problem.inside(key, item)
                    raise
        self.budget -= spent
        if self.budget < 0:
            raise OverBudget
        return copy

    def _serialize_pairs(self, mapping: dict[Any, Any], depth: int) -> Tagged:
        pairs = []
        for key, item in mapping.items():
            json_key = self.serialize(key, depth + 3)
            try:
                pairs.append([json_key, self.serialize(item, depth + 3)])
            except Unstorable as problem:
                problem.inside(key, item)
                raise
        return {TAG: "dict", "value": pairs}

    def _serialize_other(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is RawJson:
            return value.data
        if kind is StoredFolder:
            raise OverBudget
        if kind is str or kind is bytes:
            self.budget -= len(value)
            if self.budget < 0:
                raise OverBudget
        if serialize_scalar := scalar_serializer(kind):
            return serialize_scalar(value)
        if depth >= MAX_DEPTH:
            raise Unstorable(TOO_DEEP)
        wrapped = unwrap(value, self.tracker or MutationTracker())
        content = self.serialize(wrapped.content, depth + wrapped.levels, watch=not wrapped.is_copy)
        if kind is set or kind is frozenset:
            pairs = zip(wrapped.content, content, strict=True)
            content = [data for _, data in sorted(pairs, key=lambda pair: _sort_key(*pair))]
        return {**wrapped.header, "value": content}


def unwrap(value: Any, tracker: MutationTracker) -> Wrapped:
    """The tag and content of anything but a scalar, a list or a dict. Sets are not yet sorted."""
    kind = type(value)
    if kind is Wrapped:
        return value  # type: ignore[no-any-return]
    if kind is tuple or kind is frozenset:
        return Wrapped({TAG: kind.__name__}, list(value))
    if kind not in (set, deque, OrderedDict, Counter):
        return Wrapped(*decompose(value, tracker))
    tracker.watch(value)
    header: Tagged = {TAG: kind.__name__}
    if kind is deque and value.maxlen is not None:
        header["maxlen"] = value.maxlen
    return Wrapped(header, dict(value.items()) if isinstance(value, dict) else list(value))


def sort_members(members: list[Any], depth: int) -> list[Any]:
    """The members of a set in their stored order."""
    if set(map(type, members)) in ({int}, {str}):
        return sorted(members)
    return sorted(members, key=lambda member: _sort_key(member, serialize(member, depth)))


def _sort_key(member: Any, data: Any) -> tuple[int, Any]:
    kind = type(member)
    return (0, member) if kind is int else (1, member) if kind is str else (2, orjson.dumps(data))


def serialize(value: Any, depth: int = 0, tracker: MutationTracker | None = None) -> Any:
    """The whole value as JSON data, whatever its size within the limit."""
    if type(value) is str:
        return serialize_text(value)
    try:
        return Serializer(UNCHECKED_SIZE, tracker).serialize(value, depth)
    except OverBudget:
        check_size(value)
    try:
        return Serializer(MAX_SIZE, tracker).serialize(value, depth)
    except OverBudget:
        raise Unstorable(TOO_LARGE) from None


def render(data: Any) -> bytes:
    """JSON data as the content of a file."""
    # orjson hands over its whole buffer, which can be several times the text. A copy is exact.
    return bytes(memoryview(orjson.dumps(data, option=_FILE_OPTIONS)))


def check_size(root: Any) -> None:
    """Refuses a value that is certainly too large. Takes time in proportion to its memory.

    A few lists that share their members can expand to more than any disk holds.
    """
    # Holding each value keeps its id from being reused.
    sizes: dict[int, tuple[Any, int]] = {}

    def measure(value: Any, depth: int) -> int:
        kind = type(value)
        if kind is bytes:
            return len(value)
        if id(value) in sizes:
            return sizes[id(value)][1]
        members = value
        if kind is dict or kind is defaultdict:
            members = [*value, *value.values()]
        elif kind is not list:
            if kind is RawJson or scalar_serializer(kind):
                return 0
            try:
                members = [unwrap(value, MutationTracker()).content]
            except Unstorable:
                return 0
        if depth > MAX_DEPTH:
            return 0
        sizes[id(value)] = (value, 0)
        size = _ITEM_COST * len(value if isinstance(value, dict) else members)
        for member in members:
            kind = type(member)
            if kind is str:
                size += len(member)
            elif kind is not int and kind is not float:
                size += measure(member, depth + 1)
            if size > MAX_SIZE:
                raise Unstorable(TOO_LARGE)
        # Remembering every small container of a large state would take more memory than saving it.
        if size > 4096 or len(sizes) < 50_000:
            sizes[id(value)] = (value, size)
        else:
            del sizes[id(value)]
        return size

    measure([root], -1)
