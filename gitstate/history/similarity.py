"""Tells which new list items are edits of old ones, among those that have no equal."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from gitstate.encoding import LazyValue
from gitstate.history.align import Match, gaps, longest_rising

_SIMILAR = 0.5
_MAX_TRAITS = 400
_MAX_WORDS = 100
_ALL_PAIRS = 400
# A trait that more items share says little about which of them is meant.
_RARE = 8
_CANDIDATES = 3


def pair_similar(old: Sequence[LazyValue], new: Sequence[LazyValue]) -> list[Match]:
    """Positions of the items to compare with each other, rising on both sides."""
    if not old or not new:
        return []
    matches = [] if len(old) == len(new) == 1 else _best_matches(old, new)
    # As many items in the very place of others have replaced them, however unlike they are.
    for olds, news in gaps(matches.copy(), len(old), len(new)):
        if len(olds) == len(news):
            matches += zip(olds, news, strict=True)
    return sorted(matches)


def _best_matches(old: Sequence[LazyValue], new: Sequence[LazyValue]) -> list[Match]:
    old_traits, new_traits = list(map(_traits, old)), list(map(_traits, new))
    holders = defaultdict(list)
    for j, traits in enumerate(new_traits):
        for trait in traits:
            holders[trait].append(j)
    scored = []
    for i, traits in enumerate(old_traits):
        candidates: Sequence[int] = range(len(new))
        if len(old) * len(new) > _ALL_PAIRS:
            votes = Counter(j for t in traits if len(holders[t]) <= _RARE for j in holders[t])
            candidates = [j for j, _ in votes.most_common(_CANDIDATES)]
        for j in candidates:
            score = 2 * len(traits & new_traits[j]) / (len(traits) + len(new_traits[j]) or 1)
            score += _same_id(old[i], new[j])
            if score >= _SIMILAR:
                scored.append((-score, abs(i - j), i, j))
    partners: dict[int, int] = {}
    taken = set()
    for _, _, i, j in sorted(scored):
        if i not in partners and j not in taken:
            partners[i] = j
            taken.add(j)
    return longest_rising(sorted(partners.items()))


def _same_id(old: LazyValue, new: LazyValue) -> bool:
    if old.shape != "dict" or new.shape != "dict":
        return False
    before, after = old.child("id"), new.child("id")
    return bool(before and after and before[1].fingerprint == after[1].fingerprint != b"null")


def _traits(item: LazyValue) -> set[Hashable]:
    """A bounded sample of an item's keys, values and words, the outermost first."""
    traits: set[Hashable] = set()
    queue: list[tuple[Hashable, LazyValue]] = [(None, item)]
    for key, view in queue:
        if len(traits) >= _MAX_TRAITS:
            break
        shape = view.shape
        if view.is_large and shape != "dict":
            traits.update(piece.id for piece in view.pieces()[:_MAX_WORDS])
        elif shape == "str":
            words = view.value(plain=True).split(maxsplit=_MAX_WORDS)
            traits.update((key, word) for word in words)
        elif shape in ("scalar", "bytes"):
            traits.add((key, view.fingerprint))
        if shape in ("list", "dict") and len(queue) < _MAX_TRAITS:
            for piece in view.pieces()[: 1 if shape == "list" else _RARE]:
                for _, child in piece.children()[:_MAX_TRAITS]:
                    inner = child.key_fingerprint if shape == "dict" else key
                    traits.add(inner)
                    queue.append((inner, child))
    return traits
