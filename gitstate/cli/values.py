"""Stored values as a person reads them on a terminal."""

import json
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from gitstate._util.paths import format_path
from gitstate.cli.output import paint, plural, safe, shorten
from gitstate.encoding import Record, arrays
from gitstate.history.files import is_binary
from gitstate.history.summary import gist_of

LINE_WIDTH = 100
_MAX_LINE_LENGTH, _MAX_TEXT_LINES, _MAX_LINES = 400, 10, 40
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_PRINTABLE_BITS = 2000


def inline(value: Any, max_length: int = LINE_WIDTH) -> str:
    """The value as one line of JSON-like text. Only the part that fits is formatted."""
    text = ""
    for token in _tokens(value, max_length):
        text += token
        if len(text) > max_length:
            break
    return shorten(safe(text), max_length)


def preview(value: Any, max_length: int = LINE_WIDTH) -> str:
    """Like `inline`, but a long message shows its calls or its text, and not its ids and times."""
    from gitstate.transcripts.excerpts import calls_in  # `gitstate save` imports this module.

    is_long = isinstance(value, dict) and not fits(value, max_length)
    gist = (", ".join(calls_in(value)) or gist_of(value)) if is_long else None
    return shorten(f"{{…}} {safe(gist)}", max_length) if gist else inline(value, max_length)


def fits(value: Any, max_length: int = LINE_WIDTH) -> bool:
    return len(inline(value, max_length + 1)) <= max_length


def block(value: Any, *, full: bool) -> Iterator[str]:
    """A value of any size as an indented outline."""
    lines = _outline(value, full)
    yield from lines if full else islice(lines, _MAX_LINES)
    if next(lines, None) is not None:
        yield cut_note("more")


def cut_note(what: str) -> str:
    return paint(f"… {what} (--full shows all)", dim=True)


def as_text(value: str | bytes | bytearray) -> str:
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def text_line(line: str, *, full: bool) -> str:
    return safe(line if full else shorten(line, _MAX_LINE_LENGTH), multiline=True)


def text_lines(text: str, *, full: bool) -> Iterator[str]:
    lines = text.removesuffix("\n").split("\n")
    for line in lines if full else lines[:_MAX_TEXT_LINES]:
        yield text_line(line, full=full)
    if not full and len(lines) > _MAX_TEXT_LINES:
        yield cut_note(plural(len(lines) - _MAX_TEXT_LINES, "more line"))


def _outline(value: Any, full: bool) -> Iterator[str]:
    if fits(value):
        yield inline(value)
    elif isinstance(value, bytes | bytearray) and not full and is_binary(value):
        yield f"{inline(value, 40)} ({len(value):,} bytes)"
    elif isinstance(value, str | bytes | bytearray):
        yield from text_lines(as_text(value), full=full)
    elif isinstance(value, Record):
        yield f"{safe(value.name)}:"
        yield from (f"  {line}" for line in _outline(value.fields, full))
    elif isinstance(value, Mapping):
        if type(value) is not dict:
            yield f"({type(value).__name__})"
        for key, item in value.items():
            name = format_path([key])
            if fits(item):
                yield f"{name}: {inline(item)}"
            else:
                yield f"{name}:"
                yield from (f"  {line}" for line in _outline(item, full))
    elif isinstance(value, _COLLECTIONS):
        if type(value) is not list:
            yield f"({type(value).__name__})"
        for item in value:
            for index, line in enumerate(_outline(item, full)):
                yield f"  {line}" if index else f"• {line}"
    else:
        yield text_line("".join(_tokens(value, 0)), full=full)


def _tokens(value: Any, max_length: int) -> Iterator[str]:
    kind = type(value)
    if kind is str:
        yield json.dumps(value[: max_length + 1], ensure_ascii=False)
    elif kind is bytes or kind is bytearray:
        yield repr(value[: max_length + 1])
    elif kind is int and value.bit_length() > _PRINTABLE_BITS:
        yield hex(value)
    elif kind in (bool, int, float, type(None)):
        yield json.dumps(value)
    elif arrays.is_numpy(value):
        yield arrays.describe(value)
    elif isinstance(value, Record):
        yield f"{value.name}("
        yield from _tokens(value.fields, max_length)
        yield ")"
    elif isinstance(value, (Mapping, *_COLLECTIONS)):
        is_mapping = isinstance(value, Mapping)
        yield ("" if kind in (dict, list) else kind.__name__) + ("{" if is_mapping else "[")
        for index, item in enumerate(value):
            yield ", " if index else ""
            yield from _tokens(item, max_length)
            if isinstance(value, Mapping):
                yield ": "
                yield from _tokens(value[item], max_length)
        yield "}" if is_mapping else "]"
    elif hasattr(value, "isoformat"):
        yield f"{kind.__name__}({value.isoformat()})"
    else:
        yield repr(value)
