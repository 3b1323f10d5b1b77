"""A whole value as one piece of JSON, outside any tree."""

from typing import Any

import orjson

from gitstate.encoding.deserializing import PLAIN, Deserializer, reporting_damage
from gitstate.encoding.limits import refusing
from gitstate.encoding.scalars import TAG
from gitstate.encoding.serializing import lower

# Python's json module refuses integers of more than 4,300 digits.
_PRINTABLE_BITS = 14_000
# Room for the envelope that a command puts around a value of the greatest depth.
_ENVELOPE_DEPTH = 8


def dumps(value: Any, *, root: str) -> bytes:
    """One line of tagged JSON, without a newline. `root` starts the path in an error."""
    return orjson.dumps(_lower(value, root, 0))


def loads(text: bytes, *, plain: bool = False) -> Any:
    with reporting_damage():
        return Deserializer(plain).lift_text(text)


def to_json(value: Any) -> Any:
    """Data for Python's `json.dumps`, with tags only on what JSON can't say. Not for storage.

    Long integers and lone surrogates stay as they are, so keep `ensure_ascii` on.
    """
    return _untag(_lower(value, "value", -_ENVELOPE_DEPTH))


def _lower(value: Any, root: str, depth: int) -> Any:
    with refusing(root, value):
        return lower(value, depth)


def _untag(data: Any) -> Any:
    kind = type(data)
    if kind is not dict and kind is not list:
        return data
    tag = data.get(TAG) if kind is dict else None
    if tag in ("str", "int"):
        value = PLAIN.lift(data)
        return data if tag == "int" and value.bit_length() > _PRINTABLE_BITS else value
    for key, item in data.items() if kind is dict else enumerate(data):
        data[key] = _untag(item)
    if tag == "dict" and all(type(key) is str for key, _ in data["value"]):
        return dict(data["value"])
    return data
