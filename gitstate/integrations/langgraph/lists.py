"""Encodes a channel's successive lists, serializing only the items that are new or changed."""

import dataclasses
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from operator import is_
from typing import Any, Self
from uuid import UUID

from pydantic import BaseModel

from gitstate.integrations.langgraph.internals import Witness
from gitstate.integrations.langgraph.values import Codec

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_IMMUTABLE = (Enum, date, time, timedelta, Decimal, UUID)
_DEEPEST = 64


class ListEncoder:
    def __init__(self) -> None:
        self._items: list[Any] = []
        self._stored: list[Any] = []
        self._each: list[Witness] = []
        self._all = Witness()

    @classmethod
    def knowing(cls, items: list[Any], stored: list[Any]) -> Self:
        """An encoder for a list that was just loaded from these stored forms."""
        encoder = cls()
        encoder._items, encoder._stored = items.copy(), stored
        encoder._each = [_witness_of(item) for item in items]
        for witness in encoder._each:
            encoder._all.absorb(witness)
        return encoder

    def has_seen(self, items: list[Any]) -> bool:
        """Whether the list looks like a later state of the last one. It is only a hint."""
        return bool(self._items) and any(item is self._items[-1] for item in reversed(items))

    def encode(self, items: list[Any], codec: Codec) -> Any:
        """What `codec.encode` gives. An unchanged item's stored form is the same object again."""
        items = items.copy()
        is_extension = len(items) >= len(self._items) and all(map(is_, self._items, items))
        if is_extension and self._all.unchanged():
            start, stored, each = len(self._items), self._stored.copy(), self._each
            known = {}
        else:
            pairs = zip(self._stored, self._each, strict=True)
            known = dict(zip(map(id, self._items), pairs, strict=True))
            start, stored, each, self._all = 0, [], [], Witness()
        self._items, self._stored, self._each = [], [], []  # A failure leaves nothing half known.
        fresh = []
        for place in range(start, len(items)):
            form, witness = known.get(id(items[place]), (None, None))
            if witness is None or not witness.unchanged():
                witness = _witness_of(items[place])
                fresh.append(place)
            stored.append(form)
            each.append(witness)
            self._all.absorb(witness)
        forms = codec.encode([items[place] for place in fresh])
        if type(forms) is not list:  # The serializer encrypts, or fell back on pickle.
            self._all = Witness()
            return forms if len(fresh) == len(items) else codec.encode(items)
        for place, form in zip(fresh, forms, strict=True):
            stored[place] = form
        self._items, self._stored, self._each = items, stored, each
        return stored


def _witness_of(item: Any) -> Witness:
    witness = Witness()
    _watch(item, witness, 0)
    return witness


def _watch(value: Any, witness: Witness, depth: int) -> None:
    kind = type(value)
    members: Any
    if kind in _SCALARS:
        return
    if depth > _DEEPEST:
        witness.blind = True
        return
    if kind is dict:
        witness.watch(value)
        members = list(value.values())
    elif kind is list or kind is set:
        witness.watch(value)
        members = list(value)
    elif kind is tuple or kind is frozenset:
        members = value
    elif isinstance(value, BaseModel):
        witness.watch_object(value)
        members = (value.__dict__, value.__pydantic_extra__, value.__pydantic_private__)
    elif dataclasses.is_dataclass(kind):
        attributes = getattr(value, "__dict__", {})
        witness.watch_object(value)
        witness.watch(attributes)
        members = [getattr(value, field.name, None) for field in dataclasses.fields(kind)]
    else:
        witness.blind |= not isinstance(value, _IMMUTABLE)
        return
    for member in members:
        if type(member) not in _SCALARS and not witness.blind:
            _watch(member, witness, depth + 1)
