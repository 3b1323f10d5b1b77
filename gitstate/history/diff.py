"""The structural diff of two states. It reads only the pieces that differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gitstate._util.objects import Source, TreeEntry
from gitstate._util.paths import format_path, step_matches
from gitstate.core.parts import MEMORY, Keys
from gitstate.encoding import LazyValue
from gitstate.encoding.deserializing import keep_record
from gitstate.encoding.limits import MAX_DEPTH, malformed
from gitstate.encoding.scalars import TAG
from gitstate.errors import NotFoundError
from gitstate.history.align import gaps, longest_increasing, match_occurrences
from gitstate.history.changes import Change, Diff
from gitstate.history.shallow_diff import (
    ListDiff,
    are_equal,
    children_by_key,
    differing_children,
    differing_items,
)
from gitstate.history.similarity import pair_similar

if TYPE_CHECKING:
    from decimal import Decimal

    from gitstate.history.noise import Noise


class _Pair(NamedTuple):
    """Two values still to be compared. None is a value that isn't there."""

    path: Keys
    old: LazyValue | None
    new: LazyValue | None


def diff_parts(
    old: Mapping[str, TreeEntry],
    new: Mapping[str, TreeEntry],
    old_source: Source,
    new_source: Source,
    *,
    path: Keys = (),
    ignore: Sequence[Keys] = (),
    noise: Noise | None = None,
) -> Diff:
    """The changes between two states, each given as the entries of its parts by name.

    `path` narrows the diff to a value that at least one side has. `ignore` leaves out paths, which
    may hold wildcards; a single key is left out at any depth.
    """
    olds = {name: LazyValue.of(entry, old_source) for name, entry in old.items()}
    news = {name: LazyValue.of(entry, new_source) for name, entry in new.items()}
    return diff_values(olds, news, path, ignore, noise)


def diff_values(
    olds: dict[str, LazyValue],
    news: dict[str, LazyValue],
    path: Keys,
    ignore: Sequence[Keys],
    noise: Noise | None,
) -> Diff:
    """`diff_parts`, for parts that are already open."""
    if path:
        pairs = [_narrow(path, olds, news)]
    else:
        names = sorted(olds | news, key=lambda name: name != MEMORY)
        pairs = [_Pair((name,), olds.get(name), news.get(name)) for name in names]
    return Diff(_changes(pairs, ignore, noise))


def noise_of(
    ignore_order: bool, tolerance: float | Decimal | None, ignore: Sequence[Keys] = ()
) -> Noise | None:
    """What a comparison with these options overlooks. None for an exact one."""
    if not ignore_order and tolerance is None:
        return None
    from gitstate.history.noise import Noise  # deepdiff takes long to import.

    return Noise(ignore_order, tolerance, partial(is_ignored, patterns=ignore) if ignore else None)


def is_ignored(path: Keys, patterns: Sequence[Keys]) -> bool:
    return any(
        any(step_matches(pattern[0], step) for step in path)
        if len(pattern) == 1
        else 0 < len(pattern) <= len(path) and all(map(step_matches, pattern, path))
        for pattern in patterns
    )


def _narrow(steps: Keys, olds: Mapping[str, LazyValue], news: Mapping[str, LazyValue]) -> _Pair:
    (old_path, old), (new_path, new) = _follow(steps, olds), _follow(steps, news)
    if old is None and new is None:
        raise NotFoundError(
            f"Neither state has anything at {format_path(steps)}. "
            "A path starts with memory or decisions, like memory.messages[3]."
        )
    return _Pair(new_path or old_path, old, new)


def _follow(steps: Keys, parts: Mapping[str, LazyValue]) -> tuple[Keys, LazyValue | None]:
    path, value = steps[:1], parts.get(steps[0])
    for step in steps[1:]:
        child = value.child(step) if value else None
        if child is None:
            return (), None
        path, value = (*path, child[0]), child[1]
    return path, value


def _changes(pairs: list[_Pair], ignore: Sequence[Keys], noise: Noise | None) -> Iterator[Change]:
    # A stack of our own, since states may be nested deeper than Python likes to recurse.
    stack: list[Iterator[Change | _Pair]] = [iter(pairs)]
    while stack:
        found = next(stack[-1], None)
        if found is None:
            stack.pop()
        elif len(found.path) > 2 * MAX_DEPTH:
            raise malformed("it is nested too deeply")
        elif ignore and is_ignored(found.path, ignore):
            continue
        elif isinstance(found, Change):
            yield found
        else:
            stack.append(_compare(*found, noise))


def _compare(
    path: Keys, old: LazyValue | None, new: LazyValue | None, noise: Noise | None
) -> Iterator[Change | _Pair]:
    if old is None or new is None:
        yield from _one_sided(path, old, new)
    elif are_equal(old, new):
        return
    elif old.tags != new.tags:
        if loaded := _as_loaded(old, new):
            yield _Pair(path, *loaded)
            return
        # Without their class names, two instances could look the same.
        before, after = (side.value(unknown=keep_record) for side in (old, new))
        yield Change("change", path, before, after)
    elif old.shape != new.shape or old.shape not in ("list", "dict") or _is_enum(old):
        if not (noise and old.shape == new.shape == "scalar" and noise.hides(old, new, path)):
            yield Change("change", path, old.value(), new.value())
    elif old.shape == "list":
        found = _items_beyond(noise, path, old, new) if noise else differing_items(old, new)
        yield from _list_changes(path, found)
    else:
        yield from _compare_dicts(path, old, new, ordered=not (noise and noise.ignore_order))


def _one_sided(
    path: Keys, old: LazyValue | None, new: LazyValue | None
) -> Iterator[Change | _Pair]:
    value = old or new
    assert value is not None
    if len(path) == 1 and value.shape in ("list", "dict"):
        for key, child in value.children():
            yield _Pair((*path, key), old and child, new and child)
    elif len(path) > 1 or value.fingerprint != b"null":
        loaded = value.value()
        yield Change("add", path, None, loaded) if new else Change("remove", path, loaded)


def _items_beyond(noise: Noise, path: Keys, old: LazyValue, new: LazyValue) -> ListDiff:
    """`differing_items`, where items that differ only by noise are equal."""
    olds, news = old.children(), new.children()
    ordered = not (noise.ignore_order or old.is_set)
    equal = noise.match_in_order(olds, news, path) if ordered else []
    hunks = [
        (olds[before.start : before.stop], news[after.start : after.stop])
        for before, after in gaps(equal, len(olds), len(news))
    ]
    removed, added = ([child for hunk in hunks for child in hunk[side]] for side in (0, 1))
    moved = {j: i for i, j in noise.match(removed, added, path)}
    origins = set(moved.values())
    rest = [
        ([c for c in before if c[0] not in origins], [c for c in after if c[0] not in moved])
        for before, after in hunks
    ]
    edited = {
        after[j][0]: before[i][0]
        for before, after in ([] if old.is_set else rest)
        for i, j in pair_similar([v for _, v in before], [v for _, v in after], ordered=ordered)
    }
    return ListDiff(hunks if ordered else rest, removed, added, moved, edited)


def _list_changes(path: Keys, found: ListDiff) -> Iterator[Change | _Pair]:
    removed, kept = dict(found.removed), {*found.moved.values(), *found.edited.values()}
    for olds, news in found.hunks:
        for index, value in olds:
            if index not in kept:
                yield _Pair((*path, index), value, None)
        for index, value in news:
            if index in found.moved:
                item = value.value()
                yield Change("move", (*path, index), item, item, (*path, found.moved[index]))
            else:
                yield _Pair((*path, index), removed.get(found.edited.get(index)), value)


def _compare_dicts(
    path: Keys, old: LazyValue, new: LazyValue, ordered: bool
) -> Iterator[Change | _Pair]:
    olds, news = children_by_key(old, new)
    if ordered and [key for key in olds if key in news] != [key for key in news if key in olds]:
        yield from _moved_keys(path, old, new)
    for key, before, after in differing_children(olds | news, olds, news):
        yield _Pair((*path, key), before, after)


def _moved_keys(path: Keys, old: LazyValue, new: LazyValue) -> Iterator[Change]:
    olds, news = (
        {child.key_fingerprint: key for key, child in side.children()} for side in (old, new)
    )
    before, after = [key for key in olds if key in news], [key for key in news if key in olds]
    matches = match_occurrences(before, after)
    stayed = set(longest_increasing(matches))
    for was, now in sorted(set(matches) - stayed, key=lambda match: match[1]):
        moved = (*path, news[after[now]])
        yield Change("move", moved, was, now, moved)


def _as_loaded(old: LazyValue, new: LazyValue) -> tuple[LazyValue, LazyValue] | None:
    """Both values as loaded, if one is an instance and the other may be just its fields.

    A resumed agent loads each SDK object as its fields and saves those, which is not a change.
    """
    if (old.class_name is None) == (new.class_name is None) or old.shape != new.shape:
        return None
    before, after = old.as_loaded(), new.as_loaded()
    return (before, after) if before.tags == after.tags else None


def _is_enum(value: LazyValue) -> bool:
    return any(tag[TAG] == "enum" for tag in value.tags)
