"""Which entries of a list or a dict differ between two states, one level deep."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gitstate.core.delta_channels import Assembled
from gitstate.encoding import LazyValue, Piece
from gitstate.history.align import align, anchors, gaps, match_occurrences
from gitstate.history.similarity import pair_similar

Child = tuple[Any, LazyValue]
ByKey = dict[Any, Child | None]
KeyChange = tuple[Any, LazyValue | None, LazyValue | None]
Hunk = tuple[list[Child], list[Child]]
"""Adjacent old items, and the new ones that replace them."""


class ListDiff(NamedTuple):
    """The items that two lists do not share. `removed` and `added` include moves and edits."""

    hunks: list[Hunk]
    removed: list[Child]
    added: list[Child]
    moved: dict[int, int]
    """The old index of each item that only moved, by its new one."""
    edited: dict[int, int]
    """The same for each item that was changed."""


def are_equal(old: LazyValue | None, new: LazyValue | None) -> bool:
    if old is None or new is None:
        return old is new
    if type(old) is Assembled or type(new) is Assembled:
        return old is new or (old.shape == new.shape and _have_equal_children(old, new))
    return bool(old.entry and old.entry == new.entry) or old.fingerprint == new.fingerprint


def _have_equal_children(old: LazyValue, new: LazyValue) -> bool:
    olds, news = old.children(), new.children()
    return len(olds) == len(news) and all(
        a[0] == b[0] and (a[1] is b[1] or are_equal(a[1], b[1]))
        for a, b in zip(olds, news, strict=True)
    )


def differing_items(old: LazyValue, new: LazyValue) -> ListDiff:
    hunks = list(_hunks(old, new))
    removed = [child for olds, _ in hunks for child in olds]
    added = [child for _, news in hunks for child in news]
    if not removed or not added:
        return ListDiff(hunks, removed, added, {}, {})
    moves = match_occurrences(_fingerprints(removed), _fingerprints(added))
    moved = {added[j][0]: removed[i][0] for i, j in moves}
    origins, edited = set(moved.values()), {}
    for olds, news in [] if old.is_set else hunks:
        olds = [child for child in olds if child[0] not in origins]
        news = [child for child in news if child[0] not in moved]
        pairs = pair_similar(_values(olds), _values(news))
        edited.update({news[j][0]: olds[i][0] for i, j in pairs})
    return ListDiff(hunks, removed, added, moved, edited)


def differing_keys(old: LazyValue | None, new: LazyValue) -> list[KeyChange]:
    """Each key whose value differs, in the new dict's order."""
    olds, news = children_by_key(old, new)
    return list(differing_children(news | olds, olds, news))


def children_by_key(old: LazyValue | None, new: LazyValue) -> list[ByKey]:
    """Both dicts' children by exact key. A shared piece is not read: None marks its position."""
    sides = old.pieces() if old else [], new.pieces()
    shared = set(piece_ids(sides[0])) & set(piece_ids(sides[1]))
    found: list[ByKey] = [{}, {}]
    for children, pieces in zip(found, sides, strict=True):
        for piece in pieces:
            if piece.id in shared:
                children[piece.id] = None
            else:
                children.update((child[1].key_fingerprint, child) for child in piece.children())
    return found


def differing_children(order: ByKey, olds: ByKey, news: ByKey) -> Iterator[KeyChange]:
    for identity in order:
        old, new = olds.get(identity), news.get(identity)
        before, after = old[1] if old else None, new[1] if new else None
        if (child := new or old) and not are_equal(before, after):
            yield child[0], before, after


def _hunks(old: LazyValue, new: LazyValue) -> Iterator[Hunk]:
    """The items that lie between the equal ones of two lists. Shared pieces are not read."""
    old_pieces, new_pieces = old.unshared_pieces(new)
    shared = anchors(piece_ids(old_pieces), piece_ids(new_pieces))
    for old_range, new_range in gaps(shared, len(old_pieces), len(new_pieces)):
        olds = _children(old_pieces[position] for position in old_range)
        news = _children(new_pieces[position] for position in new_range)
        equal = align(_fingerprints(olds), _fingerprints(news))
        for before, after in gaps(equal, len(olds), len(news)):
            yield olds[before.start : before.stop], news[after.start : after.stop]


def piece_ids(pieces: list[Piece]) -> list[Any]:
    return [piece.id or object() for piece in pieces]


def _children(pieces: Iterable[Piece]) -> list[Child]:
    return [child for piece in pieces for child in piece.children()]


def _values(children: list[Child]) -> list[LazyValue]:
    return [value for _, value in children]


def _fingerprints(children: list[Child]) -> list[bytes]:
    return [value.fingerprint for _, value in children]
