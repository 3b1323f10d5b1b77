"""Paths into a state, as text that can be printed and pasted back: `memory.messages[3].content`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gitstate.errors import InvalidInputError

_BARE_KEY = re.compile(r"[^\W\d][\w-]*")
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_STEP = re.compile(
    rf"""(?P<dot>\.?)(?P<name>[^.\[\]]+)|\[(?P<literal>(?:{_QUOTED}|[^\]"'])+)\]""", re.DOTALL
)
# Python refuses to write much longer integers in decimal.
_MAX_DECIMAL_BITS = 2000

FILE_PREFIX = "files:"


@dataclass(frozen=True)
class KeyText:
    """A key that has no literal, such as a date, identified by how it is printed."""

    text: str


@dataclass(frozen=True)
class Wildcard:
    """A step of a pattern, in which `*` stands for any text. Alone, it matches any key or index."""

    pattern: str


class _FilesPart(str):
    """The first step of a file's path. A plain "files" there is a key of the memory."""

    __slots__ = ()


def file_path(name: str | Wildcard) -> tuple[Any, ...]:
    """Equal to `("files", name)`. The name is empty for the whole folder."""
    return _FilesPart("files"), name


def is_file_path(path: Sequence[Any]) -> bool:
    return len(path) == 2 and type(path[0]) is _FilesPart


def parse_file_path(text: str, *, wildcards: bool = False) -> tuple[Any, ...]:
    """Reads `files:src/a.py`, or `files:"any\\tname"` with Python's escapes."""
    name = text.removeprefix(FILE_PREFIX)
    is_quoted = name.startswith('"')
    try:
        name = _parse_literal(name) if is_quoted else name
        str.encode(name, errors="surrogateescape")
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise InvalidInputError(
            f"Can't read the path {text!r}. Write it like files:src/a.py, or "
            'files:"a\\tname" with Python\'s escapes.'
        ) from None
    name = "/".join(step for step in name.split("/") if step not in ("", "."))
    return file_path(Wildcard(name) if wildcards and "*" in name and not is_quoted else name)


def format_path(path: Iterable[Any]) -> str:
    """One printable line, which `parse_path` reads back, or for a file `parse_file_path`."""
    path = tuple(path)
    if is_file_path(path):
        name: str = path[1]
        is_bare = name.isprintable() and name == name.strip() and not re.search(r'^"|\*', name)
        return FILE_PREFIX + (name if is_bare else _quote(name))
    return "".join(map(_format_step, path)).removeprefix(".")


def parse_path(text: str, *, wildcards: bool = False) -> tuple[Any, ...]:
    """The steps of a path. With `wildcards`, an unquoted `*` makes a step a `Wildcard`."""
    steps: list[Any] = []
    position = 0
    while position < len(text):
        match = _STEP.match(text, position)
        if match is None or (match["name"] and steps and not match["dot"]):
            raise _unreadable(text, position)
        name = match["name"]
        if wildcards and ("*" in name if name else match["literal"] == "*"):
            steps.append(Wildcard(name or "*"))
        elif name:
            steps.append(name)
        else:
            try:
                steps.append(_parse_literal(match["literal"].strip()))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                raise _unreadable(text, position) from None
        position = match.end()
    return tuple(steps)


def step_matches(step: Any, key: Any) -> bool:
    """Whether a step of a parsed path or pattern names this key or index."""
    if isinstance(step, Wildcard):
        if step.pattern == "*":
            return True
        pattern = ".*".join(map(re.escape, step.pattern.split("*")))
        return isinstance(key, str) and re.fullmatch(pattern, key, re.DOTALL) is not None
    if isinstance(step, KeyText):
        return _format_step(step) == _format_step(key)
    return bool(step == key) or (step != step and key != key)


def _format_step(step: Any) -> str:
    if type(step) is str and _BARE_KEY.fullmatch(step) and step.isprintable():
        return f".{step}"
    return f"[{_literal(step) or f'<{_quote(_describe(step))}>'}]"


def _literal(key: Any) -> str | None:
    kind = type(key)
    if kind is str:
        return _quote(key)
    if kind is int:
        return str(key) if key.bit_length() <= _MAX_DECIMAL_BITS else hex(key)
    if key is None or kind in (bool, bytes) or (kind is float and key - key == 0):
        return repr(key)
    if kind is tuple:
        members = [literal for literal in map(_literal, key) if literal]
        if len(members) == len(key):
            return f"({', '.join(members)}{',' if len(key) == 1 else ''})"
    return None


def _describe(key: Any) -> str:
    """Like `repr`, but the same in every process."""
    if isinstance(key, KeyText):
        return key.text
    if type(key) is frozenset:
        return f"{{{', '.join(sorted(map(_describe, key)))}}}"
    if type(key) is tuple:
        return f"({', '.join(map(_describe, key))})"
    return _literal(key) or repr(key)


def _quote(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    if not escaped.isprintable():
        escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in escaped)
    return f'"{escaped}"'


def _parse_literal(text: str) -> Any:
    from ast import literal_eval

    if text.startswith("<") and text.endswith(">"):
        return KeyText(str(literal_eval(text[1:-1])))
    key = literal_eval(text)
    if _literal(key) is None:
        raise ValueError(text)
    return key


def _unreadable(text: str, position: int) -> InvalidInputError:
    return InvalidInputError(
        f"Can't read the path {text!r} at character {position + 1}. "
        'Write it like memory.messages[3].content, or memory["a key"] for any other key.'
    )
