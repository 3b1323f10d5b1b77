"""A step's change in a few words. It reads no more of the state than the summary needs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import orjson

from gitstate._util.objects import Source
from gitstate._util.paths import format_path, is_file_path
from gitstate.core.delta_channels import is_guess
from gitstate.core.parts import MEMORY, STATE_PARTS, Keys, value_at
from gitstate.encoding import LazyValue
from gitstate.history.arrays import ArrayChange
from gitstate.history.files import FileChange
from gitstate.history.shallow_diff import are_equal, differing_items, differing_keys
from gitstate.repo.commits import Commit

_MAX_PHRASES, _MAX_DEPTH, _MAX_FILES = 4, 4, 3
# In a larger array, counting what changed at each step would make a log slow.
_MAX_COUNTED_PIECES = 64
_MAX_VALUE_LENGTH, _MAX_GIST_LENGTH, _MAX_ROW_LENGTH = 24, 80, 200

Pair = tuple[Keys, LazyValue | None, LazyValue | None]
"""A path, and what was there before and after."""


class Summary:
    """The phrases for some pairs of values, and for some files."""

    def __init__(self, pairs: Iterable[Pair], files: Sequence[FileChange] = ()) -> None:
        self._phrases: list[str] = []
        self._last_items: dict[str, LazyValue] = {}
        self._loaded: dict[str, Any] = {}
        for pair in pairs:
            self._phrases += islice(_phrases(*pair, self._last_items), _MAX_PHRASES + 1)
        self._named = [f"{format_path(each.path)} {each.verb}" for each in files[:_MAX_FILES]]
        if more := len(files) - len(self._named):
            self._named.append(f"{more:,} more file{'s' * (more != 1)}")

    def text(self, *, calls: bool = False) -> str:
        """Empty if nothing changed. With `calls`, a message that calls tools is shown as those."""
        # The phrase that quotes an item goes last, where a narrow terminal cuts only the quotation.
        quotations = ((phrase, self._quoting(phrase, calls)) for phrase in self._last_items)
        quoting = dict(islice((pair for pair in quotations if pair[1]), 1))
        phrases = [phrase for phrase in self._phrases if phrase not in quoting]
        if len(phrases) + len(quoting) > _MAX_PHRASES:
            phrases[_MAX_PHRASES - len(quoting) :] = ["…"]
        return ", ".join([*self._named, *phrases, *quoting.values()])

    def _quoting(self, phrase: str, calls: bool) -> str:
        from gitstate.transcripts.excerpts import calls_in  # A save imports this module too.

        if phrase not in self._loaded:
            self._loaded[phrase] = self._last_items[phrase].value(plain=True, opaque=True)
        if calls and (made := ", ".join(calls_in(self._loaded[phrase]))):
            made = one_row(made)
            return made if phrase.endswith(" +1") else f"{phrase}: {made}"
        gist = gist_of(self._loaded[phrase])
        return f"{phrase}: {gist}" if gist else ""


def stored_pairs(source: Source, old: Commit | None, new: Commit, path: Keys) -> list[Pair]:
    """What two checkpoints hold at the path, or else in each part of their states."""
    paths = [] if is_file_path(path) else [path] if path else [(part,) for part in STATE_PARTS]
    return [(keys, value_at(source, old, keys), value_at(source, new, keys)) for keys in paths]


def one_row(text: str, max_length: int = _MAX_ROW_LENGTH) -> str:
    words = " ".join(text[: 16 * max_length].split())
    return words if len(words) <= max_length else words[: max_length - 1] + "…"


def _phrases(
    path: Keys, old: LazyValue | None, new: LazyValue | None, last_items: dict[str, LazyValue]
) -> Iterator[str]:
    if are_equal(old, new):
        return
    name = format_path(path[1:] if path[0] == MEMORY and len(path) > 1 else path)
    shape = new.shape if new and (old is None or old.shape == new.shape) else None
    if new is None:
        yield f"{name} removed"
    elif shape == "list":
        counts, last = _list_change(old, new)
        if last:
            last_items[f"{name} {counts}"] = last
        if counts:
            yield f"{name} {counts}"
        elif old or len(path) > 1:
            yield f"{name} {'changed' if old else 'added'}"
    elif shape == "dict" and len(path) < (_MAX_DEPTH if old else 2):
        pairs = differing_keys(old, new)
        mark = " (guessed)" * (is_guess(old) or is_guess(new))
        for key, before, after in pairs:
            inner = _phrases((*path, key), before, after, {} if mark else last_items)
            yield from (phrase + mark for phrase in inner)
        if old and not pairs:
            yield f"{name} {'reordered' if old.tags == new.tags else 'changed'}"
    elif (header := new.array_header()) and header.shape:
        yield f"{name} {one_row(_array_change(old, new), _MAX_GIST_LENGTH)}"
    elif (shown := _short(new)) and (was := _short(old) if old else ""):
        yield f"{name} {was} → {shown}"
    elif old is None:
        yield f"{name} = {shown}" if shown else f"{name} added"
    elif shape in ("str", "bytes"):
        yield f"{name} {_text_change(old, new)}"
    else:
        yield f"{name} changed"


def _list_change(old: LazyValue | None, new: LazyValue) -> tuple[str, LazyValue | None]:
    """How many items were added, removed, edited and moved; and the last that was added."""
    if old is None:
        last = new.child(-1)
        added, removed, edited, moved = last[0] + 1 if last else 0, 0, 0, 0
    else:
        found = differing_items(old, new)
        moved, edited = len(found.moved), len(found.edited)
        added, removed = len(found.added) - moved - edited, len(found.removed) - moved - edited
        fresh = [c for c in found.added if c[0] not in found.moved and c[0] not in found.edited]
        last = fresh[-1] if fresh else None
    counts = ((added, "+{}"), (removed, "-{}"), (edited, "~{}"), (moved, "({} moved)"))
    text = " ".join(form.format(f"{count:,}") for count, form in counts if count)
    return text, last[1] if last else None


def _array_change(old: LazyValue | None, new: LazyValue) -> str:
    was, now = old and old.array_header(), new.array_header()
    if not (old and was):
        return f"= {now}"
    is_small = max(len(old.pieces()), len(new.pieces())) <= _MAX_COUNTED_PIECES
    if is_small and (before := old.array()) and (after := new.array()):
        return str(ArrayChange(before, after))
    return f"{now} changed" if was == now else f"{was} → {now}"


def _short(view: LazyValue) -> str | None:
    if view.tags and type(number := view.number()) in (bool, int, float):
        return orjson.dumps(number).decode() if number - number == 0 else None
    if view.is_large or len(view.fingerprint) > _MAX_VALUE_LENGTH:
        return None
    return view.fingerprint.decode()


def _text_change(old: LazyValue, new: LazyValue) -> str:
    olds, news = old.pieces(), new.pieces()
    shared = {piece.id for piece in olds if piece.id} & {piece.id for piece in news}
    before, after = (
        b"".join(piece.text() for piece in pieces if piece.id not in shared)
        for pieces in (olds, news)
    )
    lines = after.count(b"\n") - before.count(b"\n")
    count = f"{lines:+,} line{'s' * (abs(lines) != 1)}"
    is_at_the_end = after.startswith(before) or before.startswith(after)
    if lines and is_at_the_end:
        gist = gist_of_line(after.splitlines()[-1]) if lines > 0 else None
        return f"{count}: {gist}" if gist else count
    if is_at_the_end and before != after:
        return "extended" if len(after) > len(before) else "cut short"
    return f"edited ({count})" if lines else "edited"


def gist_of_line(line: str | bytes) -> str | None:
    """What a line of a session file says."""
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError:
        return None
    return gist_of(record) if isinstance(record, dict) else None


def gist_of(item: Any) -> str | None:
    """The first thing that a list's item says, such as a message's text or a call's command."""
    from gitstate.transcripts.excerpts import excerpts  # A save imports this module too.

    for text in excerpts(item):
        if words := one_row(text, _MAX_GIST_LENGTH):
            return words
    return None
