"""Which entries of a list or a dict differ between two states, one level deep."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gitstate.encoding import LazyValue, Piece
from gitstate.history.align import align, anchors, equal_in_turn, gaps
from gitstate.history.similarity import pair_similar

Child = tuple[Any, LazyValue]
Stretch = tuple[list[Child], list[Child]]
"""Old items, and the new ones in their place."""


class Items(NamedTuple):
    """The items of two lists that are not equal and in the same order in both."""

    stretches: list[Stretch]
    gone: list[Child]
    come: list[Child]
    moved: dict[int, int]
    """The old index of each item that only moved, by its new one."""
    edited: dict[int, int]
    """The same for each item that was changed."""


def differing_items(old: LazyValue, new: LazyValue) -> Items:
    stretches = list(_unmatched_stretches(old, new))
    gone = [child for olds, _ in stretches for child in olds]
    come = [child for _, news in stretches for child in news]
    if not gone or not come:
        return Items(stretches, gone, come, {}, {})
    moves = equal_in_turn(_fingerprints(gone), _fingerprints(come))
    moved = {come[j][0]: gone[i][0] for i, j in moves}
    origins, edited = set(moved.values()), {}
    for olds, news in [] if old.is_set else stretches:
        olds = [child for child in olds if child[0] not in origins]
        news = [child for child in news if child[0] not in moved]
        pairs = pair_similar(_views(olds), _views(news))
        edited.update({news[j][0]: olds[i][0] for i, j in pairs})
    return Items(stretches, gone, come, moved, edited)


def differing_keys(
    old: LazyValue | None, new: LazyValue
) -> list[tuple[Any, LazyValue | None, LazyValue | None]]:
    """Each key whose value differs, with the value on each side that has one."""
    sides = old.pieces() if old else [], new.pieces()
    shared = {piece.id for piece in sides[0] if piece.id} & {piece.id for piece in sides[1]}
    olds, news = (
        {
            child[1].key_fingerprint: child
            for piece in pieces
            if piece.id not in shared
            for child in piece.children()
        }
        for pieces in sides
    )
    found = []
    for identity, (key, _) in (news | olds).items():
        before, after = olds.get(identity), news.get(identity)
        if not (before and after and before[1].fingerprint == after[1].fingerprint):
            found.append((key, before[1] if before else None, after[1] if after else None))
    return found


def _unmatched_stretches(old: LazyValue, new: LazyValue) -> Iterator[Stretch]:
    """The items that lie between the equal ones of two lists. Shared pieces are not read."""
    old_pieces, new_pieces = old.pieces_apart(new)
    shared = anchors(piece_ids(old_pieces), piece_ids(new_pieces))
    for old_places, new_places in gaps(shared, len(old_pieces), len(new_pieces)):
        olds = _children(old_pieces[place] for place in old_places)
        news = _children(new_pieces[place] for place in new_places)
        equal = align(_fingerprints(olds), _fingerprints(news))
        for before, after in gaps(equal, len(olds), len(news)):
            yield olds[before.start : before.stop], news[after.start : after.stop]


def piece_ids(pieces: list[Piece]) -> list[Any]:
    return [piece.id or object() for piece in pieces]


def _children(pieces: Iterable[Piece]) -> list[Child]:
    return [child for piece in pieces for child in piece.children()]


def _views(children: list[Child]) -> list[LazyValue]:
    return [view for _, view in children]


def _fingerprints(children: list[Child]) -> list[bytes]:
    return [view.fingerprint for _, view in children]
