"""A whole value as one JSON document, for metadata, side data and `--json` output."""

from typing import Any

import orjson

from gitstate.encoding import arrays, npy
from gitstate.encoding.deserializing import PLAIN, Deserializer, reporting_damage
from gitstate.encoding.limits import reporting_unstorable
from gitstate.encoding.scalars import TAG
from gitstate.encoding.serializing import serialize

# Python's json module refuses integers of more than 4,300 digits.
_MAX_PRINTABLE_BITS = 14_000
# A command's output wraps a value in a few more levels, even if it is at `MAX_DEPTH`.
_ENVELOPE_DEPTH = 8


def dumps(value: Any, *, root: str) -> bytes:
    """One line of tagged JSON, without a newline. `root` starts the path in an error."""
    with reporting_unstorable(root, value):
        return orjson.dumps(serialize(value))


def loads(text: bytes, *, plain: bool = False) -> Any:
    with reporting_damage():
        return Deserializer(plain).loads(text)


def to_json(value: Any) -> Any:
    """Data for Python's `json.dumps`, with tags only on what JSON can't express. Not for storage.

    Long integers and lone surrogates stay as they are, so keep `ensure_ascii` on. An array has
    its items as one list, row by row.
    """
    with reporting_unstorable("value", value):
        return _untag(serialize(value, -_ENVELOPE_DEPTH))


def _untag(data: Any) -> Any:
    kind = type(data)
    if kind is not dict and kind is not list:
        return data
    tag = data.get(TAG) if kind is dict else None
    if tag in ("str", "int"):
        value = PLAIN.deserialize(data)
        return data if tag == "int" and value.bit_length() > _MAX_PRINTABLE_BITS else value
    if arrays.holds_file(data):
        array = npy.Array(PLAIN.deserialize(data["value"]))
        items = _untag(serialize(array.items(0, array.size)))
        if tag == arrays.SCALAR:
            return {TAG: tag, "dtype": str(array.type), "value": items[0]}
        shape = list(array.header.shape)
        return {TAG: tag, "dtype": str(array.type), "shape": shape, "value": items}
    for key, item in data.items() if kind is dict else enumerate(data):
        data[key] = _untag(item)
    if tag == "dict" and all(type(key) is str for key, _ in data["value"]):
        return dict(data["value"])
    return data
