"""A diff as lines for a terminal, or as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from gitstate import Change, Diff
from gitstate._util.paths import format_path, is_file_path
from gitstate.cli.columns import padded, width
from gitstate.cli.file_changes import file_json, file_lines, heading
from gitstate.cli.output import paint, plural, safe
from gitstate.cli.stops import stop_json, stop_lines
from gitstate.cli.text_diff import text_diff
from gitstate.cli.values import (
    LINE_WIDTH,
    as_text,
    block,
    cut_note,
    fits,
    inline,
    preview,
    text_line,
)
from gitstate.core.parts import FILES, MEMORY
from gitstate.encoding import to_json
from gitstate.encoding.npy import Array
from gitstate.history.arrays import ArrayChange
from gitstate.history.files import FileChange

_MARKS = {
    "add": ("+", "green", "added"),
    "remove": ("-", "red", "removed"),
    "change": ("~", "yellow", "changed"),
    "move": (">", "cyan", "moved"),
}
_SHORT_VALUE = 40
# Limits on a run of similar changes under one parent, as when a conversation is compacted.
_MAX_SHOWN_IN_FULL, _MAX_LISTED = 4, 20
_MAX_ARRAY_ITEMS = 10


def change_json(change: Change, full: bool = False) -> dict[str, Any]:
    if isinstance(change, FileChange):
        values = file_json(change, full)
    else:
        values = {"old": to_json(change.old), "new": to_json(change.new)}
        if change.op == "change" and (inside := ArrayChange.between(change.old, change.new)):
            values["array"] = _array_json(inside, full)
    return {
        "op": change.op,
        **path_json(change.path),
        **values,
        "from_path": None if change.from_path is None else _keys_json(change.from_path),
    }


def _array_json(change: ArrayChange, full: bool) -> dict[str, Any]:
    items = [
        {
            "index": change.new.index(at),
            "old": to_json(change.old.items(at, at + 1)[0]),
            "new": to_json(change.new.items(at, at + 1)[0]),
        }
        for at in islice(change.positions(), None if full else _MAX_ARRAY_ITEMS)
    ]
    return {"compared": change.compared, "changed": change.count(), "items": items}


def details_json(diff: Diff, full: bool = False) -> dict[str, Any]:
    changes = [
        change_json(change, full) | {"subgraph": change.subgraph, "is_guess": change.is_guess}
        for change in diff.details
    ]
    return {"changes": changes, "stops": list(map(stop_json, diff.stops))}


def detail_lines(diff: Diff, *, full: bool = False, stat: bool = False) -> Iterator[str]:
    """A diff for people: why the run stopped, its changes, and those of each subgraph."""
    for stop in diff.stops:
        yield from stop_lines(stop, full=full)
    for subgraph, group in groupby(diff.details, lambda change: change.subgraph):
        changes = list(group)
        if subgraph:
            yield paint(f"In the subgraph {safe(':'.join(subgraph))}:", "cyan")
        yield from stat_lines(changes) if stat else diff_lines(changes, full=full)
    yield from guess_lines(change.path for change in diff.details if change.is_guess)


def guess_lines(paths: Iterable[tuple[Any, ...]]) -> Iterator[str]:
    for name in dict.fromkeys(format_path(path[:2]) for path in paths):
        yield paint(f"({name} is a guess: a DeltaChannel's reducer is not stored)", dim=True)


def path_json(path: tuple[Any, ...]) -> dict[str, Any]:
    return {"path": _keys_json(path), "path_text": format_path(path)}


def _keys_json(path: tuple[Any, ...]) -> Any:
    return [FILES, path[1]] if is_file_path(path) else to_json(list(path))


def diff_lines(changes: Sequence[Change], *, full: bool = False) -> Iterator[str]:
    changes, files = _split(changes)
    for (op, parent), group in groupby(changes, lambda change: (change.op, change.path[:-1])):
        alike = list(group)
        if full or op == "change" or len(alike) <= _MAX_SHOWN_IN_FULL:
            for change in alike:
                yield from _change_lines(change, full=full)
            continue
        left_out = max(0, len(alike) - _MAX_LISTED)
        for change in alike[: _MAX_LISTED - 1] if left_out else alike[:-1]:
            yield _one_line(change)
        if left_out:
            yield "  " + cut_note(f"{left_out:,} more {_MARKS[op][2]} in {format_path(parent)}")
        yield _one_line(alike[-1])
    yield from file_lines(files, full=full)


def _split(changes: Sequence[Change]) -> tuple[list[Change], list[FileChange]]:
    files = [change for change in changes if isinstance(change, FileChange)]
    return [change for change in changes if not isinstance(change, FileChange)], files


def _change_lines(change: Change, *, full: bool) -> Iterator[str]:
    mark, colour, _ = _MARKS[change.op]
    if change.op == "change" and (inside := ArrayChange.between(change.old, change.new)):
        yield f"{_heading(change)}: {text_line(str(inside), full=full)}"
        yield from (f"    {line}" for line in _array_lines(inside, full))
        return
    sides = [change.old, change.new]
    if change.op == "change":
        is_short = all(fits(side, _SHORT_VALUE) for side in sides)
    else:
        is_short = change.op == "move" or all(map(fits, sides))
    if is_short:
        yield _one_line(change)
        return
    yield _heading(change)
    if change.op == "change":
        lines = _replacement_lines(change.old, change.new, full=full)
    else:
        lines = _value_lines(mark, colour, change.new if change.op == "add" else change.old, full)
    yield from (f"    {line}" for line in lines)


def _array_lines(change: ArrayChange, full: bool) -> Iterator[str]:
    """The items that changed, then those that only one side has."""
    old, new = change.old, change.new

    def shown(side: Array, at: int) -> str:
        return paint(text_line(side.show(at), full=full), "red" if side is old else "green")

    edited = (f"{new.index(at)}: {shown(old, at)} → {shown(new, at)}" for at in change.positions())
    removed = (f"- {old.index(at)}: {shown(old, at)}" for at in range(change.compared, old.size))
    added = (f"+ {new.index(at)}: {shown(new, at)}" for at in range(change.compared, new.size))
    for lines in (edited, removed, added):
        yield from islice(lines, None if full else _MAX_ARRAY_ITEMS)
        if next(lines, None):
            yield cut_note("more")


def _replacement_lines(old: Any, new: Any, *, full: bool) -> Iterator[str]:
    if isinstance(old, str | bytes | bytearray) and isinstance(new, str | bytes | bytearray):
        if type(old) is not type(new):
            yield paint(f"({type(old).__name__} → {type(new).__name__})", dim=True)
        if as_text(old) != as_text(new):
            yield from text_diff(as_text(old), as_text(new), full=full)
    else:
        yield from _value_lines("-", "red", old, full)
        yield from _value_lines("+", "green", new, full)


def _value_lines(mark: str, colour: str, value: Any, full: bool) -> Iterator[str]:
    return (paint(f"{mark} {line}", colour) for line in block(value, full=full))


def stat_lines(changes: Sequence[Change]) -> Iterator[str]:
    """A line for each key of the memory that changed, for the decisions, and for each file."""
    changes, files = _split(changes)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for change in changes:
        is_key = change.path[0] == MEMORY and type(change.path[1:2] and change.path[1]) is not int
        counts[format_path(change.path[: 2 if is_key else 1])][change.op] += 1
    cells = min(max(map(width, counts), default=0), LINE_WIDTH // 2)
    for path, count in counts.items():
        parts = (paint(f"{count[op]:,} {w}", c) for op, (_, c, w) in _MARKS.items() if count[op])
        yield f"{padded(path, cells)}  {', '.join(parts)}"
    yield from map(heading, files)


def change_count(changes: Sequence[Change]) -> str:
    return plural(len(changes), "change") if changes else "no changes"


def _heading(change: Change) -> str:
    mark, colour, _ = _MARKS[change.op]
    return paint(f"{mark} {format_path(change.path)}", colour, bold=True)


def _one_line(change: Change) -> str:
    heading = _heading(change)
    if change.op == "change":
        return (
            f"{heading}: {paint(inline(change.old), 'red')} → {paint(inline(change.new), 'green')}"
        )
    if change.op != "move":
        value = change.new if change.op == "add" else change.old
        return f"{heading}: {paint(preview(value), _MARKS[change.op][1])}"
    if change.from_path == change.path and change.old is not change.new:
        return f"{heading} moved from position {change.old} to {change.new}"
    origin = format_path(change.from_path or ())
    return f"{heading} moved from {origin}: {preview(change.new, _SHORT_VALUE)}"
