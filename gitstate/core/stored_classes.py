"""Gives repaired messages the classes that they were stored with, registered or not."""

from collections.abc import Iterator
from typing import Any

from gitstate.encoding import Record
from gitstate.transcripts.formats.base import Format


def with_classes(repaired: list[Any], read: list[Any], stored: list[Any], format: Format) -> Any:
    """`read` is `stored` with each `Record` as its fields, and `repaired` was made from it."""
    kept = set(map(id, repaired))
    originals = {id(message): original for message, original in zip(read, stored, strict=True)}
    for message, original in zip(read, stored, strict=True):
        if id(message) not in kept:
            originals.update(_inside(message, original))
    has_records = any(isinstance(original, Record) for original in stored)

    def classed(value: Any) -> Any:
        if id(value) in originals:
            return originals[id(value)]
        if type(value) is list:
            return list(map(classed, value))
        if has_records and type(value) is dict and (name := format.class_of(value)):
            return Record(name, {key: classed(item) for key, item in value.items()}, "dataclass")
        return value

    return list(map(classed, repaired))


def _inside(read: Any, stored: Any) -> Iterator[tuple[int, Any]]:
    """The id of each container in a message that was edited, and what it was stored as."""
    held = stored.fields if isinstance(stored, Record) else stored
    if isinstance(read, dict) and isinstance(held, dict):
        pairs = [(read[key], item) for key, item in held.items() if key in read]
    elif isinstance(read, list | tuple) and isinstance(held, list | tuple):
        pairs = list(zip(read, held, strict=False))
    else:
        return
    yield id(read), stored
    for pair in pairs:
        yield from _inside(*pair)
