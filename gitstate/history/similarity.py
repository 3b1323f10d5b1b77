"""Tells which new list items are edits of old ones, among those that have no equal."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from gitstate.encoding import LazyValue
from gitstate.history.align import Match, gaps, longest_increasing

_MIN_SIMILARITY = 0.5
_MAX_FEATURES = 400
_MAX_WORDS = 100
_MAX_PAIRS = 400
# A feature shared by more items than this doesn't help to tell them apart.
_MAX_SHARING = 8
_MAX_CANDIDATES = 3


def pair_similar(
    old: Sequence[LazyValue], new: Sequence[LazyValue], *, ordered: bool = True
) -> list[Match]:
    """Positions of the items to compare with each other; if `ordered`, rising on both sides."""
    if not old or not new:
        return []
    if len(old) == len(new) == 1:
        return [(0, 0)]
    matches = _best_matches(old, new)
    if not ordered:
        return matches
    matches = longest_increasing(matches)
    # Where a gap has as many old items as new, pair them by position, however different.
    for olds, news in gaps(matches.copy(), len(old), len(new)):
        if len(olds) == len(news):
            matches += zip(olds, news, strict=True)
    return sorted(matches)


def _best_matches(old: Sequence[LazyValue], new: Sequence[LazyValue]) -> list[Match]:
    old_features, new_features = list(map(_features, old)), list(map(_features, new))
    items_with = defaultdict(list)
    for j, features in enumerate(new_features):
        for feature in features:
            items_with[feature].append(j)
    scored = []
    for i, features in enumerate(old_features):
        candidates: Sequence[int] = range(len(new))
        if len(old) * len(new) > _MAX_PAIRS:
            votes = Counter(
                j for t in features if len(items_with[t]) <= _MAX_SHARING for j in items_with[t]
            )
            candidates = [j for j, _ in votes.most_common(_MAX_CANDIDATES)]
        for j in candidates:
            score = (
                2 * len(features & new_features[j]) / (len(features) + len(new_features[j]) or 1)
            )
            score += _same_id(old[i], new[j])
            if score >= _MIN_SIMILARITY:
                scored.append((-score, abs(i - j), i, j))
    partners: dict[int, int] = {}
    taken = set()
    for _, _, i, j in sorted(scored):
        if i not in partners and j not in taken:
            partners[i] = j
            taken.add(j)
    return sorted(partners.items())


def _same_id(old: LazyValue, new: LazyValue) -> bool:
    if old.shape != "dict" or new.shape != "dict":
        return False
    before, after = old.child("id"), new.child("id")
    return bool(before and after and before[1].fingerprint == after[1].fingerprint != b"null")


def _features(item: LazyValue) -> set[Hashable]:
    """A bounded sample of an item's keys, values and words, the outermost first."""
    features: set[Hashable] = set()
    queue: list[tuple[Hashable, LazyValue]] = [(None, item)]
    for key, value in queue:
        if len(features) >= _MAX_FEATURES:
            break
        shape = value.shape
        if value.is_large and shape != "dict":
            features.update(piece.id for piece in value.pieces()[:_MAX_WORDS])
        elif shape == "str":
            words = value.value(plain=True).split(maxsplit=_MAX_WORDS)
            features.update((key, word) for word in words)
        elif shape in ("scalar", "bytes"):
            features.add((key, value.fingerprint))
        if shape in ("list", "dict") and len(queue) < _MAX_FEATURES:
            for piece in value.pieces()[: 1 if shape == "list" else _MAX_SHARING]:
                for _, child in piece.children()[:_MAX_FEATURES]:
                    inner = child.key_fingerprint if shape == "dict" else key
                    features.add(inner)
                    queue.append((inner, child))
    return features
