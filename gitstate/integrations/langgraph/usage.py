"""The tokens that a step spent, from the stored messages that it added. No I/O."""

from collections.abc import Iterable, Iterator
from typing import Any

from gitstate import Record

# The same keys as `gitstate import` gives.
_AMOUNTS = ("input_tokens", "output_tokens", "cost")


def added(before: Any, after: Any) -> list[Record]:
    """The messages with a usage that a channel has gained."""
    if after is before:
        return []
    if type(before) is type(after) is list and after[: len(before)] == before:
        return list(metered(after[len(before) :]))
    return without(metered(after), metered(before))


def metered(stored: Any) -> Iterator[Record]:
    """Those that have a usage, of a message or a list of messages."""
    for item in stored if type(stored) is list else [stored]:
        is_model = type(item) is Record and type(item.fields) is dict
        if is_model and type(item.fields.get("usage_metadata")) is dict:
            yield item


def without(messages: Iterable[Record], counted: Iterable[Record]) -> list[Record]:
    known = set(map(_identity, counted))
    return [message for message in messages if _identity(message) not in known]


def as_meta(messages: list[Record]) -> dict[str, float]:
    usages = {m.fields.get("id") or id(m): m.fields["usage_metadata"] for m in messages}.values()
    totals = {
        key: sum(usage[key] for usage in usages if type(usage.get(key)) in (int, float))
        for key in _AMOUNTS
    }
    return {key: total for key, total in totals.items() if total > 0}


def _identity(message: Record) -> str:
    return str(message.fields.get("id") or message.fields)
