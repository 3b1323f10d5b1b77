"""A guess at a LangGraph `DeltaChannel`'s value from its updates, since its reducer is not stored.

Dicts are merged by key, where None removes one. Lists are extended, and messages merged by id.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal, cast

from gitstate.encoding import LazyValue, Piece
from gitstate.encoding.deserializing import Unknown
from gitstate.encoding.scalars import Tagged

Child = tuple[Any, LazyValue]

_OVERWRITE, _REMOVE_ALL = "__overwrite__", "__remove_all__"
PREVIEW_KEYS = ["snapshot", "updates"]
_ROLES = ("human", "user", "ai", "assistant", "system", "developer", "tool")


class Assembled(LazyValue):
    """A list or a dict that is stored nowhere, made of values that are. It is its one piece."""

    id = None
    start = 0
    is_large_item = False
    is_guess = False
    """Whether another reducer might well have given another value."""
    by_id: dict[object, LazyValue] | None = None
    """For a replayed list, its items by their ids, so that the next step need not read them."""

    def __init__(self, shape: Literal["list", "dict"], children: list[Child]) -> None:
        self.entry = None
        self._shape, self._children, self._key = shape, children, None

    @classmethod
    def of_items(cls, items: Sequence[LazyValue]) -> "Assembled":
        return cls("list", list(enumerate(items)))

    @classmethod
    def of_fields(cls, fields: dict[str, LazyValue]) -> "Assembled":
        return cls("dict", [(name, value.under(name)) for name, value in fields.items()])

    @property
    def is_large(self) -> bool:
        return True

    @cached_property
    def fingerprint(self) -> bytes:
        digest = hashlib.sha256(self._shape.encode())
        for key, child in self._children:
            digest.update(b"%r %d %b" % (key, len(found := child.fingerprint), found))
        return b"/" + digest.digest()

    @property
    def tags(self) -> list[Tagged]:
        return []

    @property
    def shape(self) -> Literal["list", "dict"]:
        return self._shape

    def value(
        self, *, plain: bool = False, unknown: Unknown | None = None, opaque: bool = False
    ) -> Any:
        values = {
            key: child.value(plain=plain, unknown=unknown, opaque=opaque)
            for key, child in self._children
        }
        return values if self._shape == "dict" else list(values.values())

    def pieces(self) -> list[Piece]:
        return [cast(Piece, self)]

    def unshared_pieces(self, other: LazyValue) -> tuple[list[Piece], list[Piece]]:
        if not isinstance(other, Assembled):
            return self.pieces(), other.pieces()
        pairs = zip(self._children, other._children, strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0][1] is pair[1][1], pairs))
        ours, theirs = (Assembled("list", side._children[shared:]) for side in (self, other))
        return ours.pieces(), theirs.pieces()

    def children(self) -> list[Child]:
        return self._children

    @property
    def _unwrapped(self) -> tuple[list[Tagged], LazyValue]:
        return [], self


def replayed(
    channel: str, base: LazyValue | None, updates: Sequence[LazyValue]
) -> LazyValue | None:
    """The value after the updates. If no guess fits, it is a dict of `snapshot` and `updates`."""
    if base and (earlier := _preview_parts(base)):
        base, updates = earlier[0], [*earlier[1], *updates]
    for index in reversed(range(len(updates))):
        if whole := _overwritten_with(updates[index]):
            base, updates = whole, updates[index + 1 :]
            break
    base = base if base and base.fingerprint != b"null" else None
    if not updates:
        return base
    shapes = {each.shape for each in (base, *updates) if each}
    if shapes == {"dict"} and channel != "messages" and not any(u.class_name for u in updates):
        return _merged_dicts(base, updates)
    if base.shape == "list" if base else shapes == {"list"} or channel == "messages":
        return _merged_lists(channel, base, updates)
    snapshot = base or Assembled.of_items([])
    return Assembled.of_fields({"snapshot": snapshot, "updates": Assembled.of_items(updates)})


def by_key(channel: str, shown: LazyValue | None) -> LazyValue | None:
    """A channel as a thread's memory has it, with any updates that it only lists applied."""
    found = replayed(channel, shown, []) if shown and _preview_parts(shown) else None
    return shown if found is None or _preview_parts(found) else found


def is_guess(value: LazyValue | None) -> bool:
    return isinstance(value, Assembled) and value.is_guess


def _preview_parts(value: LazyValue) -> tuple[LazyValue, list[LazyValue]] | None:
    """The last snapshot and the updates since, if that is how the saver shows this channel."""
    if value.shape != "dict" or len(value.pieces()) > len(PREVIEW_KEYS):
        return None
    fields = dict(value.children())
    if list(fields) != PREVIEW_KEYS or fields["updates"].shape != "list":
        return None
    return fields["snapshot"], [update for _, update in fields["updates"].children()]


def _overwritten_with(update: LazyValue) -> LazyValue | None:
    if update.shape != "dict":
        return None
    is_typed = update.class_name == "langgraph.types.Overwrite"
    found = update.child("value" if is_typed or _text(update, "type") == _OVERWRITE else _OVERWRITE)
    return found[1] if found else None


def _merged_dicts(base: LazyValue | None, updates: Sequence[LazyValue]) -> LazyValue:
    merged = {child[1].key_fingerprint: child for child in (base.children() if base else ())}
    for update in updates:
        for key, value in update.children():
            merged[value.key_fingerprint] = key, value
            if not value.is_large and value.data is None:
                del merged[value.key_fingerprint]
    found = Assembled("dict", list(merged.values()))
    found.is_guess = True
    return found


def _merged_lists(channel: str, base: LazyValue | None, updates: Sequence[LazyValue]) -> LazyValue:
    if isinstance(base, Assembled) and base.by_id:
        merged = base.by_id.copy()
    else:
        merged = {_message_id(v) or object(): v for _, v in (base.children() if base else ())}
    for update in updates:
        batch = [item for _, item in update.children()] if update.shape == "list" else [update]
        # A (role, text) tuple is stored as a list.
        if len(batch) == 2 and batch[0].shape == "str" and batch[0].value() in _ROLES:
            batch = [update]
        for item in batch:
            id = _message_id(item)
            if not id or _text(item, "type") != "remove":
                merged[id or object()] = item
            elif id == _REMOVE_ALL:
                merged.clear()
            else:
                merged.pop(id, None)
    found = Assembled.of_items(list(merged.values()))
    found.by_id, found.is_guess = merged, channel != "messages"
    return found


def _message_id(item: LazyValue) -> str:
    return _text(item, "id") if item.shape == "dict" and item.child("content") else ""


def _text(holder: LazyValue, key: str) -> str:
    found = holder.child(key)
    return found[1].value() if found and found[1].shape == "str" else ""
