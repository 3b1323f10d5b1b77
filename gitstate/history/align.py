"""Matches the equal items of two sequences, in near-linear time whatever they hold."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

Match = tuple[int, int]
Tokens = Sequence[Hashable]
_SEARCH_STEPS_PER_ITEM = 50


def align(old: Tokens, new: Tokens) -> list[Match]:
    """Positions of equal items, increasing on both sides: as many as can be found quickly."""
    return _match_ends(old, new, _align_middle)


def align_unhashed(old: Sequence[Any], new: Sequence[Any]) -> list[Match]:
    """`align` for items that have only `==`, such as numbers that are equal when close."""

    def match_middle(left: Tokens, right: Tokens) -> list[Match]:
        in_place = [(at, at) for at in range(min(len(left), len(right))) if left[at] == right[at]]
        return max(in_place, _myers(left, right) or [], key=len)

    return _match_ends(old, new, match_middle)


def anchors(old: Tokens, new: Tokens) -> list[Match]:
    """Only the certain matches: the common prefix and suffix, and items that occur once."""
    return _match_ends(old, new, _unique_matches)


def gaps(matches: Sequence[Match], old_count: int, new_count: int) -> Iterator[tuple[range, range]]:
    """The unmatched ranges of both sequences, before each match and after the last."""
    old_start = new_start = 0
    for old_end, new_end in [*matches, (old_count, new_count)]:
        if old_end > old_start or new_end > new_start:
            yield range(old_start, old_end), range(new_start, new_end)
        old_start, new_start = old_end + 1, new_end + 1


def longest_increasing(matches: Sequence[Match]) -> list[Match]:
    """The longest subsequence whose new positions increase. `matches` is sorted by old ones."""
    ends: list[int] = []
    chains: list[int] = []
    before = []
    for index, (_, position) in enumerate(matches):
        length = bisect_left(ends, position)
        before.append(chains[length - 1] if length else -1)
        ends[length : length + 1], chains[length : length + 1] = [position], [index]
    kept, index = [], chains[-1] if chains else -1
    while index >= 0:
        kept.append(matches[index])
        index = before[index]
    return kept[::-1]


def match_occurrences(old: Tokens, new: Tokens) -> list[Match]:
    """Matches each item's first occurrences, then its second, and so on, in any order."""
    waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for position, token in enumerate(new):
        waiting[token].append(position)
    return [(at, waiting[token].popleft()) for at, token in enumerate(old) if waiting.get(token)]


def _match_ends(
    old: Tokens, new: Tokens, match_middle: Callable[[Tokens, Tokens], list[Match]]
) -> list[Match]:
    """Matches the common prefix and suffix, and leaves the rest to `match_middle`."""
    limit, head, tail = min(len(old), len(new)), 0, 0
    while head < limit and old[head] == new[head]:
        head += 1
    while head + tail < limit and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    middle = match_middle(old[head : len(old) - tail], new[head : len(new) - tail])
    return [
        *((at, at) for at in range(head)),
        *((head + i, head + j) for i, j in middle),
        *((len(old) - back, len(new) - back) for back in range(tail, 0, -1)),
    ]


def _align_middle(old: Tokens, new: Tokens) -> list[Match]:
    matches = _shortest_edit(old, new)
    if matches is None:
        matches = _unique_matches(old, new)
        for olds, news in gaps(matches.copy(), len(old), len(new)):
            left, right = old[olds.start : olds.stop], new[news.start : news.stop]
            found = _shortest_edit(left, right) or longest_increasing(
                match_occurrences(left, right)
            )
            matches += [(olds[i], news[j]) for i, j in found]
        matches.sort()
    if len(old) == len(new):
        # Among equal items, edits in place read better than as many shifts.
        in_place = [(at, at) for at in range(len(old)) if old[at] == new[at]]
        if len(in_place) >= len(matches):
            return in_place
    return matches


def _unique_matches(old: Tokens, new: Tokens) -> list[Match]:
    old_counts, new_counts = Counter(old), Counter(new)
    positions = {token: at for at, token in enumerate(new) if new_counts[token] == 1}
    return longest_increasing(
        [(at, positions[t]) for at, t in enumerate(old) if old_counts[t] == 1 and t in positions]
    )


def _shortest_edit(old: Tokens, new: Tokens) -> list[Match] | None:
    """The best alignment, or None where finding it would take more than linear time."""
    shared = set(old) & set(new)
    olds = [at for at, token in enumerate(old) if token in shared]
    news = [at for at, token in enumerate(new) if token in shared]
    left, right = [old[at] for at in olds], [new[at] for at in news]
    if len(left) == len(right) == len(shared):
        matches: list[Match] | None = longest_increasing(match_occurrences(left, right))
    else:
        matches = _myers(left, right)
    return None if matches is None else [(olds[i], news[j]) for i, j in matches]


def _myers(old: Tokens, new: Tokens) -> list[Match] | None:
    """Myers' greedy search. Each round allows one more edit, and notes how far it gets."""
    steps_left = _SEARCH_STEPS_PER_ITEM * (len(old) + len(new))
    rounds: list[dict[int, int]] = [{1: 0}]
    while steps_left >= 0:
        edits, reached = len(rounds) - 1, {}
        for diagonal in range(-edits, edits + 1, 2):
            start = at = _enter(rounds[-1], diagonal)[1]
            while at < len(old) and at - diagonal < len(new) and old[at] == new[at - diagonal]:
                at += 1
            reached[diagonal] = at
            steps_left -= at - start + 4
            if at >= len(old) and at - diagonal >= len(new):
                return _trace_back(rounds, diagonal, at)
        rounds.append(reached)
    return None


def _enter(reached: dict[int, int], diagonal: int) -> tuple[int, int]:
    """The neighbouring diagonal from which one edit gets furthest on this one, and how far."""
    by_adding, by_removing = reached.get(diagonal + 1, -1), reached.get(diagonal - 1, -2) + 1
    return (diagonal + 1, by_adding) if by_adding >= by_removing else (diagonal - 1, by_removing)


def _trace_back(rounds: list[dict[int, int]], diagonal: int, end: int) -> list[Match]:
    matches: list[Match] = []
    for reached in reversed(rounds):
        source, start = _enter(reached, diagonal)
        matches += [(at, at - diagonal) for at in range(end - 1, start - 1, -1)]
        diagonal, end = source, reached[source]
    return matches[::-1]
