"""Which entries of a list or a dict differ between two states, one level deep."""

from typing import Any, NamedTuple

from gitstate.encoding import View
from gitstate.history.align import equal_in_turn
from gitstate.history.diff import _unmatched_stretches as unmatched_stretches
from gitstate.history.similarity import pair_similar

Child = tuple[Any, View]


class Items(NamedTuple):
    """The items of two lists that are not equal and in the same order in both."""

    gone: list[Child]
    come: list[Child]
    moved: dict[int, int]
    """The old index of each item that only moved, by its new one."""
    edited: dict[int, int]
    """The same for each item that was changed."""


def differing_items(old: View, new: View) -> Items:
    stretches = list(unmatched_stretches(old, new))
    gone = [child for olds, _ in stretches for child in olds]
    come = [child for _, news in stretches for child in news]
    if not gone or not come:
        return Items(gone, come, {}, {})
    moves = equal_in_turn(*([view.fingerprint for _, view in side] for side in (gone, come)))
    moved = {come[j][0]: gone[i][0] for i, j in moves}
    origins, edited = set(moved.values()), {}
    for olds, news in [] if old.is_set else stretches:
        olds = [child for child in olds if child[0] not in origins]
        news = [child for child in news if child[0] not in moved]
        pairs = pair_similar([view for _, view in olds], [view for _, view in news])
        edited.update({news[j][0]: olds[i][0] for i, j in pairs})
    return Items(gone, come, moved, edited)


def differing_keys(old: View | None, new: View) -> list[tuple[Any, View | None, View | None]]:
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
