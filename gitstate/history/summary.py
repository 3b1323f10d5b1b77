"""A step's change in a few words. It reads no more of the state than the summary needs."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import orjson

from gitstate._util.objects import Source
from gitstate._util.paths import format_path, is_file_path
from gitstate.core.parts import MEMORY, STATE_PARTS, Keys, value_at
from gitstate.encoding import LazyValue
from gitstate.history.files import FileChange
from gitstate.history.shallow_diff import are_equal, differing_items, differing_keys
from gitstate.repo.commits import Commit

_MAX_PHRASES, _MAX_DEPTH, _MAX_FILES = 4, 4, 3
_MAX_VALUE_LENGTH, _MAX_GIST_LENGTH = 24, 80


def summarize(
    source: Source, old: Commit | None, new: Commit, path: Keys, files: Sequence[FileChange]
) -> str:
    phrases: list[str] = []
    gists: dict[str, str] = {}
    for keys in [path] if path else [(part,) for part in STATE_PARTS]:
        if is_file_path(keys):
            continue
        before, after = value_at(source, old, keys), value_at(source, new, keys)
        phrases += islice(_phrases(keys, before, after, gists), _MAX_PHRASES + 1)
    # The phrase that quotes an item goes last, where a narrow terminal cuts only the quotation.
    quoting = [f"{phrase}: {gist}" for phrase, gist in gists.items()]
    phrases = [phrase for phrase in phrases if phrase not in gists]
    if len(phrases) + len(quoting) > _MAX_PHRASES:
        phrases[_MAX_PHRASES - len(quoting) :] = ["…"]
    named = [f"{format_path(change.path)} {change.verb}" for change in files[:_MAX_FILES]]
    if more := len(files) - len(named):
        named.append(f"{more:,} more file{'s' * (more != 1)}")
    return ", ".join(named + phrases + quoting) or "no change"


def _phrases(
    path: Keys, old: LazyValue | None, new: LazyValue | None, gists: dict[str, str]
) -> Iterator[str]:
    if are_equal(old, new):
        return
    name = format_path(path[1:] if path[0] == MEMORY and len(path) > 1 else path)
    shape = new.shape if new and (old is None or old.shape == new.shape) else None
    if new is None:
        yield f"{name} removed"
    elif shape == "list":
        counts, last = _list_change(old, new)
        if last and not gists and (gist := gist_of(last.value(plain=True))):
            gists[f"{name} {counts}"] = gist
        if counts:
            yield f"{name} {counts}"
        elif old or len(path) > 1:
            yield f"{name} {'changed' if old else 'added'}"
    elif shape == "dict" and len(path) < (_MAX_DEPTH if old else 2):
        pairs = differing_keys(old, new)
        for key, before, after in pairs:
            yield from _phrases((*path, key), before, after, gists)
        if old and not pairs:
            yield f"{name} {'reordered' if old.tags == new.tags else 'changed'}"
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


def _short(view: LazyValue) -> str | None:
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
        if words := " ".join(text[: 16 * _MAX_GIST_LENGTH].split()):
            return words if len(words) <= _MAX_GIST_LENGTH else words[: _MAX_GIST_LENGTH - 1] + "…"
    return None
