"""Encodes a channel's successive lists, serializing only the items that are new or changed."""

import dataclasses
from collections.abc import Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from gc import get_referents
from itertools import chain, repeat
from operator import is_
from typing import Any, Self
from uuid import UUID

from pydantic import BaseModel

from gitstate.integrations.langgraph.codec import Codec

MAX_DEPTH = 64
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_IMMUTABLE = (Enum, date, time, timedelta, Decimal, UUID)
_MODEL_STATE = ["__dict__", "__pydantic_extra__", "__pydantic_private__"]
_MISSING = object()


class ListEncoder:
    """Remembers the last list that it encoded: each item, its stored form and a snapshot."""

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._stored: list[Any] = []
        self._each: list[_Snapshot] = []
        # The same snapshots as one, which is quicker to check where the list has only grown.
        self._all = _Snapshot()

    @classmethod
    def knowing(cls, items: list[Any], stored: list[Any]) -> Self:
        """An encoder for a list that was just loaded from these stored forms."""
        encoder = cls()
        encoder._items, encoder._stored = items.copy(), stored
        encoder._each = list(map(_Snapshot, items))
        encoder._all.merge(encoder._each)
        return encoder

    def has_seen(self, items: list[Any]) -> bool:
        """Whether the list looks like a later state of the last one. It is only a hint."""
        return bool(self._items) and any(item is self._items[-1] for item in reversed(items))

    def encode(self, items: list[Any], codec: Codec) -> Any:
        """Like `codec.encode`, but it reuses the stored form of each unchanged item."""
        items = items.copy()
        is_extension = len(items) >= len(self._items) and all(map(is_, self._items, items))
        if is_extension and self._all.is_current():
            stored, each, merged, known = self._stored.copy(), self._each.copy(), self._all, {}
        else:
            stored, each, merged = [], [], _Snapshot()
            pairs = zip(self._stored, self._each, strict=True)
            known = dict(zip(map(id, self._items), pairs, strict=True))
        start, changed = len(stored), []
        for index in range(start, len(items)):
            form, snapshot = known.get(id(items[index]), (None, None))
            if snapshot is None or not snapshot.is_current():
                snapshot = _Snapshot(items[index])
                changed.append(index)
            stored.append(form)
            each.append(snapshot)
        forms = codec.encode([items[index] for index in changed])
        if type(forms) is not list:  # The serializer encrypts, or fell back on pickle.
            return forms if len(changed) == len(items) else codec.encode(items)
        for index, form in zip(changed, forms, strict=True):
            stored[index] = form
        merged.merge(each[start:])
        self._items, self._stored, self._each, self._all = items, stored, each, merged
        return stored


class _Snapshot:
    """The objects that each container and instance in a value holds, to compare by identity."""

    def __init__(self, value: Any = None) -> None:
        # Flat lists, so that a check runs no Python code for each object. `is_current` names them.
        self._columns: tuple[list[Any], ...] = tuple([] for _ in range(9))
        self._is_complete = self._add(value, 0)

    def is_current(self) -> bool:
        empties, containers, lengths, members, dicts, keys = self._columns[:6]
        instances, names, attributes = self._columns[6:]
        now = get_referents(*containers)  # All their members in one call, but for keys of text.
        return (
            self._is_complete
            and not any(empties)
            and list(map(len, containers)) == lengths
            and len(now) == len(members)
            and all(map(is_, now, members))
            and list(chain.from_iterable(dicts)) == keys
            and all(map(is_, map(getattr, instances, names, repeat(_MISSING)), attributes))
        )

    def merge(self, others: Iterable["_Snapshot"]) -> None:
        for other in others:
            self._is_complete &= other._is_complete
            for ours, theirs in zip(self._columns, other._columns, strict=True):
                ours += theirs

    def _add(self, value: Any, depth: int) -> bool:
        """False if the value holds something in which a change can't be seen."""
        empties, containers, lengths, members, dicts, keys = self._columns[:6]
        instances, names, attributes = self._columns[6:]
        kind = type(value)
        inner: Any = ()
        if kind is tuple or kind is frozenset:
            inner = value
        elif kind is dict or kind is list or kind is set:
            if not value:
                empties.append(value)
                return True
            containers.append(value)
            lengths.append(len(value))
            members += (inner := get_referents(value))
            if kind is dict:
                dicts.append(value)
                keys += value
        elif (is_model := isinstance(value, BaseModel)) or dataclasses.is_dataclass(kind):
            fields = _MODEL_STATE if is_model else [f.name for f in dataclasses.fields(kind)]
            inner = [getattr(value, name, _MISSING) for name in fields]
            instances += [value] * (1 + len(fields))
            names += ["__class__", *fields]
            attributes += [kind, *inner]
        else:
            return kind in _SCALARS or isinstance(value, _IMMUTABLE)
        return depth < MAX_DEPTH and all(
            self._add(member, depth + 1) for member in inner if type(member) not in _SCALARS
        )
