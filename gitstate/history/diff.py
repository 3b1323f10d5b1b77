"""What changed between two states, as a person would say it, reading only what differs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gitstate._util.objects import Source, TreeEntry
from gitstate._util.paths import format_path, parse_path, step_matches
from gitstate.encoding import LazyValue, Piece, Record
from gitstate.encoding.limits import MAX_DEPTH, malformed
from gitstate.errors import NotFoundError
from gitstate.history.align import equal_in_turn, longest_rising
from gitstate.history.changes import Change, Diff
from gitstate.history.differing import Child, differing_items, piece_ids
from gitstate.history.nested import differing_places, is_outlined

__all__ = ["Change", "Diff", "diff_parts"]

Path = tuple[Any, ...]


class _Pair(NamedTuple):
    """Two values still to be compared. None is a value that isn't there."""

    path: Path
    old: LazyValue | None
    new: LazyValue | None


def diff_parts(
    old: Mapping[str, TreeEntry],
    new: Mapping[str, TreeEntry],
    old_source: Source,
    new_source: Source,
    *,
    path: str | Sequence[Any] = (),
    ignore: str | Iterable[str | Sequence[Any]] = (),
    unknown: Callable[[Record], Any] | None = None,
) -> Diff:
    """The changes between two states, each given as the entries of its parts by name.

    `path` narrows the diff to a value that at least one side has. `ignore` leaves out paths, in
    which `*` is a wildcard; a single key is left out at any depth. `unknown` is as for `decode`.
    """
    steps = parse_path(path) if isinstance(path, str) else tuple(path)
    olds = {name: LazyValue.of(entry, old_source) for name, entry in old.items()}
    news = {name: LazyValue.of(entry, new_source) for name, entry in new.items()}
    if steps:
        pairs = [_narrow(steps, olds, news)]
    else:
        names = sorted(olds | news, key=lambda name: name != "memory")
        pairs = [_Pair((name,), olds.get(name), news.get(name)) for name in names]
    return Diff(_Comparison([ignore] if isinstance(ignore, str) else ignore, unknown).run(pairs))


def is_ignored(path: Path, patterns: list[Path]) -> bool:
    return any(
        any(step_matches(pattern[0], step) for step in path)
        if len(pattern) == 1
        else 0 < len(pattern) <= len(path) and all(map(step_matches, pattern, path))
        for pattern in patterns
    )


def _narrow(steps: Path, olds: Mapping[str, LazyValue], news: Mapping[str, LazyValue]) -> _Pair:
    (old_path, old), (new_path, new) = _follow(steps, olds), _follow(steps, news)
    if old is None and new is None:
        raise NotFoundError(
            f"Neither state has anything at {format_path(steps)}. "
            "A path starts with memory or decisions, like memory.messages[3]."
        )
    return _Pair(new_path or old_path, old, new)


def _follow(steps: Path, parts: Mapping[str, LazyValue]) -> tuple[Path, LazyValue | None]:
    path, view = steps[:1], parts.get(steps[0])
    for step in steps[1:]:
        child = view.child(step) if view else None
        if child is None:
            return (), None
        path, view = (*path, child[0]), child[1]
    return path, view


class _Comparison:
    def __init__(
        self, ignore: Iterable[str | Sequence[Any]], unknown: Callable[[Record], Any] | None
    ) -> None:
        self._unknown = unknown
        self._ignored = [
            parse_path(pattern, wildcards=True) if isinstance(pattern, str) else tuple(pattern)
            for pattern in ignore
        ]

    def run(self, pairs: list[_Pair]) -> Iterator[Change]:
        # A stack of our own, since states may be nested deeper than Python likes to recurse.
        stack: list[Iterator[Change | _Pair]] = [iter(pairs)]
        while stack:
            found = next(stack[-1], None)
            if found is None:
                stack.pop()
            elif len(found.path) > 2 * MAX_DEPTH:
                raise malformed("it is nested too deeply")
            elif self._ignored and is_ignored(found.path, self._ignored):
                continue
            elif isinstance(found, Change):
                yield found
            else:
                stack.append(self._compare(*found))

    def _value(self, view: LazyValue) -> Any:
        return view.value(unknown=self._unknown)

    def _compare(
        self, path: Path, old: LazyValue | None, new: LazyValue | None
    ) -> Iterator[Change | _Pair]:
        if old is None or new is None:
            yield from self._one_sided(path, old, new)
        elif (old.entry and old.entry == new.entry) or old.fingerprint == new.fingerprint:
            return
        elif old.tags != new.tags:
            if not self._unknown and (loaded := _as_loaded(old, new)):
                yield _Pair(path, *loaded)
                return
            # Without their class names, two instances could look the same.
            before, after = (view.value(unknown=self._unknown or _named) for view in (old, new))
            yield Change("change", path, before, after)
        elif old.shape != new.shape or old.shape not in ("list", "dict") or _is_enum(old):
            yield Change("change", path, self._value(old), self._value(new))
        elif old.shape == "list":
            yield from self._compare_lists(path, old, new)
        elif (
            len(path) > 1
            and is_outlined(old)
            and is_outlined(new)
            and (places := differing_places(old, new)) is not None
        ):
            yield from (_Pair(path + inner, before, after) for inner, before, after in places)
        else:
            yield from _compare_dicts(path, old, new)

    def _one_sided(
        self, path: Path, old: LazyValue | None, new: LazyValue | None
    ) -> Iterator[Change | _Pair]:
        view = old or new
        assert view is not None
        if len(path) == 1 and view.shape in ("list", "dict"):
            for key, child in view.children():
                yield _Pair((*path, key), old and child, new and child)
        elif len(path) > 1 or view.fingerprint != b"null":
            value = self._value(view)
            yield Change("add", path, None, value) if new else Change("remove", path, value)

    def _compare_lists(
        self, path: Path, old: LazyValue, new: LazyValue
    ) -> Iterator[Change | _Pair]:
        found = differing_items(old, new)
        gone, kept = dict(found.gone), {*found.moved.values(), *found.edited.values()}
        for olds, news in found.stretches:
            for index, view in olds:
                if index not in kept:
                    yield _Pair((*path, index), view, None)
            for index, view in news:
                if index in found.moved:
                    value = self._value(view)
                    yield Change("move", (*path, index), value, value, (*path, found.moved[index]))
                else:
                    yield _Pair((*path, index), gone.get(found.edited.get(index)), view)


def _compare_dicts(path: Path, old: LazyValue, new: LazyValue) -> Iterator[Change | _Pair]:
    old_pieces, new_pieces = old.pieces(), new.pieces()
    shared = set(piece_ids(old_pieces)) & set(piece_ids(new_pieces))
    olds, news = _by_key(old_pieces, shared), _by_key(new_pieces, shared)
    if [key for key in olds if key in news] != [key for key in news if key in olds]:
        yield from _moved_keys(path, _by_key(old_pieces, set()), _by_key(new_pieces, set()))
    for identity in olds | news:
        before, after = olds.get(identity), news.get(identity)
        if before and after and before[1].fingerprint == after[1].fingerprint:
            continue
        if child := after or before:
            yield _Pair((*path, child[0]), before and before[1], after and after[1])


def _by_key(pieces: list[Piece], shared: set[Any]) -> dict[Any, Child | None]:
    """A dict's children by exact key. A shared piece stays unread, and only holds its place."""
    children: dict[Any, Child | None] = {}
    for piece in pieces:
        if piece.id in shared:
            children[piece.id] = None
        else:
            children.update((child[1].key_fingerprint, child) for child in piece.children())
    return children


def _moved_keys(
    path: Path, olds: dict[Any, Child | None], news: dict[Any, Child | None]
) -> Iterator[Change]:
    before, after = [key for key in olds if key in news], [key for key in news if key in olds]
    matches = equal_in_turn(before, after)
    stayed = set(longest_rising(matches))
    for was, now in sorted(set(matches) - stayed, key=lambda match: match[1]):
        if child := news[after[now]]:
            yield Change("move", (*path, child[0]), was, now, (*path, child[0]))


def _as_loaded(old: LazyValue, new: LazyValue) -> tuple[LazyValue, LazyValue] | None:
    """Both values, where one may be the other after a load and a save have dropped its class.

    A resumed agent does that to every SDK object that it holds, and has changed nothing.
    """
    if (old.class_name is None) == (new.class_name is None) or old.shape != new.shape:
        return None
    before, after = old.as_loaded(), new.as_loaded()
    return (before, after) if before.tags == after.tags else None


def _is_enum(view: LazyValue) -> bool:
    return any(tag["$type"] == "enum" for tag in view.tags)


def _named(record: Record) -> Record:
    return record
