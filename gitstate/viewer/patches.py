"""A state as a patch on the one before it.

A patch is `{"value": new}`, `{"text": [[start, length, new text]]}` in UTF-16 units, or
`{"edits": [[start, count, entries]]}`. An entry is a patch too: in a dict it has its `key`, and
if it is a version of an old item, that item's index as `from`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from gitstate.core.conversation import Child
from gitstate.encoding import LazyValue
from gitstate.history.similarity import pair_similar
from gitstate.viewer.edits import Comparer, Hunk, common_start, line_edits
from gitstate.viewer.values import is_plain_text, page_key, page_value

Patch = dict[str, Any]

_MIN_PATCHED_LENGTH = 256
# A patch nests four times as deep as its value, and `json` recurses.
_MAX_PATCH_DEPTH = 40


def state_patch(
    comparer: Comparer, old: Mapping[str, LazyValue], new: Mapping[str, LazyValue]
) -> Patch:
    """The parts of a state count as one dict, which starts out empty."""
    entries = []
    for part, view in new.items():
        before = old.get(part)
        origin = {"from": list(old).index(part)} if before else {}
        entries.append({"key": part, **origin, **_patch(comparer, before, view, 0)})
    return {"edits": [[0, len(old), entries]]}


def _patch(comparer: Comparer, old: LazyValue | None, new: LazyValue, depth: int) -> Patch:
    if old is None:
        return {"value": page_value(new)}
    if (old.entry and old.entry == new.entry) or old.fingerprint == new.fingerprint:
        return {}
    shape = comparer.shape(new)
    if comparer.shape(old) == shape and old.tags == new.tags and depth < _MAX_PATCH_DEPTH:
        if shape in ("list", "dict"):
            return {"edits": _edits(comparer, old, new, depth)}
        if shape != "scalar" and not new.tags:
            encoding = "latin-1" if shape == "bytes" else "utf-8"
            if edits := _text_edits(comparer.text(old), comparer.text(new), encoding):
                return {"text": edits}
    return {"value": page_value(new)}


def _edits(comparer: Comparer, old: LazyValue, new: LazyValue, depth: int) -> list[Any]:
    edits, is_dict = comparer.child_edits(old, new), comparer.shape(new) == "dict"
    gone = {at: view for edit in edits for at, (_, view) in enumerate(edit.old, edit.start)}
    origins = _origins(edits, gone, is_dict, may_be_edited=not (is_dict or new.is_set))
    written = []
    for edit, starts in zip(edits, origins, strict=True):
        entries = []
        for (key, view), origin in zip(edit.new, starts, strict=True):
            entry = _patch(comparer, None if origin is None else gone[origin], view, depth + 1)
            if origin is not None:
                entry["from"] = origin
            if is_dict:
                entry["key"] = page_key(key)
            entries.append(entry)
        written.append([edit.start, len(edit.old), entries])
    return written


def _origins(
    edits: Sequence[Hunk[Child]],
    gone: Mapping[int, LazyValue],
    by_key: bool,
    *,
    may_be_edited: bool,
) -> list[list[int | None]]:
    """For each new item, the index of its old version, as `diff` pairs them."""

    def identity(view: LazyValue) -> str | bytes:
        return view.key_fingerprint if by_key else view.fingerprint

    waiting: dict[str | bytes, list[int]] = {}
    for position in reversed(list(gone)):
        waiting.setdefault(identity(gone[position]), []).append(position)

    def claim(view: LazyValue) -> int | None:
        positions = waiting.get(identity(view)) if waiting else None
        return positions.pop() if positions else None

    origins = [[claim(view) for _, view in edit.new] for edit in edits]
    if may_be_edited:
        free = {position for positions in waiting.values() for position in positions}
        for edit, found in zip(edits, origins, strict=True):
            olds = [at for at in range(edit.start, edit.start + len(edit.old)) if at in free]
            news = [at for at, origin in enumerate(found) if origin is None]
            if olds and news:
                for i, j in pair_similar([gone[at] for at in olds], [edit.new[n][1] for n in news]):
                    found[news[j]] = olds[i]
    return origins


def _text_edits(old: bytes, new: bytes, encoding: str) -> list[Any]:
    """The edits from `old` to `new`. Empty if the new text should be sent in full."""

    def decoded(data: bytes) -> str:
        return data.decode(encoding, "surrogatepass")

    # Only a text with this byte can hold half of a surrogate pair.
    has_halves = any(b"\xed" in text and not is_plain_text(decoded(text)) for text in (old, new))
    if len(new) < _MIN_PATCHED_LENGTH or has_halves:
        return []
    edits, done, position = [], 0, 0
    for offset, edit in line_edits(old, new):
        position, done = position + _units(decoded(old[done:offset])), offset
        before, after = decoded(b"".join(edit.old)), decoded(b"".join(edit.new))
        head = common_start(before, after)
        tail = common_start(before[head:][::-1], after[head:][::-1])
        start, length = position + _units(before[:head]), _units(before[head : len(before) - tail])
        edits.append([start, length, after[head : len(after) - tail]])
    return edits


def _units(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2
