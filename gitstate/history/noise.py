"""Tells, with deepdiff, which values differ only by noise: in order, or by a little in a number.

deepdiff is given outlines, in which all but dicts, lists and numbers is a digest. On the values
themselves it would take `True` for 1, tell NaN from NaN, and pass over keys that start with `__`.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from decimal import MAX_PREC, Context, Decimal
from functools import cached_property, reduce
from hashlib import blake2b
from typing import Any

from deepdiff import DeepDiff, DeepHash
from deepdiff.operator import BaseOperator

from gitstate.core.parts import Keys
from gitstate.encoding import LazyValue
from gitstate.errors import InvalidInputError
from gitstate.history.align import Match, align_unhashed, match_occurrences
from gitstate.history.arrays import ArrayChange
from gitstate.history.shallow_diff import Child

# deepdiff takes several stack frames a level. What lies deeper is outlined as one digest.
_MAX_LEVELS = 24
# Exact arithmetic on a number such as 1e999999 would take a digit for each power of ten.
_MAX_EXPONENT = 10_000
_EXACT = Context(prec=MAX_PREC)


class Noise:
    """The differences that one comparison overlooks. It remembers its answers."""

    def __init__(
        self,
        ignore_order: bool,
        tolerance: float | Decimal | None,
        is_ignored: Callable[[Keys], bool] | None = None,
    ) -> None:
        self.ignore_order = ignore_order
        self._tolerance = None if tolerance is None else _as_number(tolerance)
        if tolerance is not None and (self._tolerance is None or self._tolerance < 0):
            raise InvalidInputError(
                f"The tolerance is {tolerance!r}. Give the most by which two numbers may differ: "
                "0 or more, such as 0.01."
            )
        self._is_ignored = is_ignored
        self._items: dict[tuple[Keys, str], _Item] = {}

    def hides(self, old: LazyValue, new: LazyValue, path: Keys = ()) -> bool:
        """Whether two values differ by noise at most."""
        if self._tolerance is not None and (before := old.array()) and (after := new.array()):
            return before.header == after.header and self._are_close(ArrayChange(before, after))
        return self._item(old, path) == self._item(new, path)

    def _are_close(self, change: ArrayChange) -> bool:
        for at in change.positions():
            a, b = (_as_number(side.items(at, at + 1)[0]) for side in (change.old, change.new))
            if a is None or b is None or _EXACT.subtract(a, b).copy_abs() > (self._tolerance or 0):
                return False
        return True

    def match_in_order(self, olds: list[Child], news: list[Child], path: Keys) -> list[Match]:
        """The indexes of two lists' items that differ by noise at most, rising on both sides."""
        return align_unhashed(self._listed(olds, path), self._listed(news, path))

    def match(self, olds: list[Child], news: list[Child], path: Keys) -> list[Match]:
        """The indexes of as many such items as can be paired, in any order."""
        found = []
        # Within a tolerance, an item's equal may be the only partner that another item has.
        if self._tolerance is None:
            equal = match_occurrences(*([v.fingerprint for _, v in side] for side in (olds, news)))
            found = [(olds[i][0], news[j][0]) for i, j in equal]
            old_taken, new_taken = {i for i, _ in found}, {j for _, j in found}
            olds = [child for child in olds if child[0] not in old_taken]
            news = [child for child in news if child[0] not in new_taken]
        if olds and news:
            pairs = _pair_up(self._listed(olds, path), self._listed(news, path))
            found += [(olds[i][0], news[j][0]) for i, j in pairs]
        return found

    def _listed(self, children: list[Child], path: Keys) -> list["_Item"]:
        return [self._item(value, (*path, index)) for index, value in children]

    def _item(self, value: LazyValue, path: Keys) -> "_Item":
        key = (path if self._is_ignored else (), _digest(value.fingerprint))
        if key not in self._items:
            outline = self._outline(value, path, _MAX_LEVELS)
            self._items[key] = _Item(outline, self.ignore_order, self._tolerance)
        return self._items[key]

    def _outline(self, value: LazyValue, path: Keys, levels: int) -> Any:
        shape, tags = value.shape, value.tags
        if shape == "scalar" and self._tolerance is not None:
            number = _as_number(value.number())
            return _digest(value.fingerprint) if number is None else number
        if shape not in ("list", "dict") or not levels:
            return _digest(value.fingerprint)
        children = [
            (child.key_fingerprint, self._outline(child, (*path, key), levels - 1))
            for key, child in value.children()
            if not (self._is_ignored and self._is_ignored((*path, key)))
        ]
        outline: Any = [child for _, child in children]
        if shape == "dict":
            outline = {_digest(ascii(key).encode()): child for key, child in children}
            if not self.ignore_order:
                outline["order"] = "".join(outline)
        return {"types": ascii(tags), "value": outline} if tags else outline


class _Item:
    """An outline, which equals those that differ from it by noise at most."""

    def __init__(self, outline: Any, ignore_order: bool, tolerance: Decimal | None) -> None:
        self.outline = outline
        self.ignore_order = ignore_order
        self.tolerance = tolerance
        self.numbers = sorted(_numbers_in(outline))
        self.total = reduce(_EXACT.add, self.numbers, Decimal())
        self._verdicts: dict[int, tuple[_Item, bool]] = {}

    @cached_property
    def form(self) -> str:
        """A hash of all but the numbers."""
        if not isinstance(self.outline, dict | list):
            return "" if self.numbers else str(self.outline)
        hashes = DeepHash(
            self.outline,
            ignore_iterable_order=self.ignore_order,
            ignore_repetition=False,
            significant_digits=0,
            number_to_string_func=lambda *_, **__: "",
        )
        return str(hashes[self.outline])

    def __eq__(self, other: Any) -> bool:
        if self is other:
            return True
        # Equal items have close numbers once both are sorted, which is far quicker to rule out.
        if len(self.numbers) != len(other.numbers) or not all(
            map(self.are_close, self.numbers, other.numbers)
        ):
            return False
        if isinstance(self.outline, Decimal) or (self.ignore_order and not self.numbers):
            return bool(self.form == other.form)
        if id(other) not in self._verdicts:
            same = self.form == other.form and not DeepDiff(
                self.outline,
                other.outline,
                custom_operators=[_Tolerant(self)],
                zip_ordered_iterables=True,
            )
            # Kept, so that no other item is given its id.
            self._verdicts[id(other)] = other, same
        return self._verdicts[id(other)][1]

    def are_close(self, a: Decimal, b: Decimal) -> bool:
        return _EXACT.subtract(a, b).copy_abs() <= (self.tolerance or 0)


class _Tolerant(BaseOperator):
    """Compares numbers, and lists in any order, for deepdiff.

    Its `math_epsilon` rounds to floats and adds a relative tolerance. Its `ignore_order` pairs
    close items greedily, which misses pairs, and compares each with each.
    """

    def __init__(self, item: _Item) -> None:
        super().__init__(types=[Decimal, list] if item.ignore_order else [Decimal])
        self._item = item

    def give_up_diffing(self, level: Any, diff_instance: Any) -> bool:
        if isinstance(level.t1, Decimal):
            same = self._item.are_close(level.t1, level.t2)
        else:
            olds, news = (
                [_Item(outline, True, self._item.tolerance) for outline in side]
                for side in (level.t1, level.t2)
            )
            same = len(olds) == len(news) == len(_pair_up(olds, news))
        if not same:
            diff_instance.custom_report_result("values_changed", level)
        return True


def _pair_up(olds: Sequence[_Item], news: Sequence[_Item]) -> list[Match]:
    """The positions of as many pairs of equal items as there can be."""
    groups: defaultdict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((olds, news)):
        for position in sorted(range(len(items)), key=lambda at: items[at].total):
            groups[items[position].form][side].append(position)
    return [pair for group in groups.values() for pair in _pair_group(olds, news, *group)]


def _pair_group(
    olds: Sequence[_Item], news: Sequence[_Item], lefts: list[int], rights: list[int]
) -> list[Match]:
    """Pairs items of one form, whose positions are sorted by the sums of their numbers."""

    def equals(left: int, among: list[int]) -> Iterator[int]:
        item = olds[left]
        reach = _EXACT.multiply(item.tolerance or 0, len(item.numbers))
        low = bisect_left(among, _EXACT.subtract(item.total, reach), key=lambda j: news[j].total)
        high = bisect_right(among, _EXACT.add(item.total, reach), key=lambda j: news[j].total)
        return (at for at in range(low, high) if item == news[among[at]])

    partners: dict[int, int] = {}
    free, single = rights.copy(), []
    for left in lefts:
        if (at := next(equals(left, free), None)) is None:
            single.append(left)
        else:
            partners[free.pop(at)] = left
    # An item that is left over may take another's partner, if that one can move on in turn.
    unseen = rights.copy()
    for left in single:
        chain: list[tuple[int, int]] = []
        seeker = left
        while len(partners) < len(rights):
            if (at := next(equals(seeker, unseen), None)) is not None:
                chain.append((unseen.pop(at), seeker))
                if chain[-1][0] not in partners:
                    partners.update(chain)
                    unseen = rights.copy()
                    break
                seeker = partners[chain[-1][0]]
            elif chain:
                seeker = chain.pop()[1]
            else:
                break
    return [(left, right) for right, left in partners.items()]


def _as_number(value: Any) -> Decimal | None:
    """A finite number as it is written, so that 1.1 is exactly 0.1 away from 1."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(str(value) if isinstance(value, float) else value)
    return number if number.is_finite() and abs(number.adjusted()) <= _MAX_EXPONENT else None


def _numbers_in(outline: Any) -> Iterator[Decimal]:
    if isinstance(outline, Decimal):
        yield outline
    elif not isinstance(outline, str):
        for child in outline.values() if isinstance(outline, dict) else outline:
            yield from _numbers_in(child)


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()
