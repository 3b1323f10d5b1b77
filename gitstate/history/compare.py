"""Aligns runs on their tool calls, and finds the first call that differs."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple, cast

from gitstate.core.handle import Handle
from gitstate.core.location import Location
from gitstate.encoding import LazyValue, to_json
from gitstate.encoding.serializing import serialize
from gitstate.errors import NotFoundError
from gitstate.history.align import align, gaps
from gitstate.history.compare_calls import Run, ToolCall, read_run
from gitstate.history.compare_pairs import Find, listed, pairs_of, with_changed_label
from gitstate.history.diff import noise_of

_logger = logging.getLogger("gitstate")


class Row(NamedTuple):
    """Two calls side by side. None is a call that only the other run made."""

    good: ToolCall | None
    bad: ToolCall | None
    same: bool
    arguments: tuple[str, ...] = ()
    """As in `FirstDifference`."""


class FirstDifference(NamedTuple):
    """The first calls that differ."""

    good: ToolCall
    bad: ToolCall
    arguments: tuple[str, ...]
    """If the tool is the same, the names of the arguments that differ."""


@dataclass(frozen=True)
class Comparison:
    """Two runs, aligned on their tool calls."""

    good: str
    bad: str
    shared: int
    """How many calls agree before `first`."""
    first: FirstDifference | None
    """None if the runs made the same calls."""
    rows: tuple[Row, ...] = field(repr=False)
    """Every call of both runs, and last their ends."""


def compare(
    location: Location,
    find: Find,
    good: Handle | str,
    bad: Handle | str,
    changed: str | None,
    ignore: str | Sequence[str],
    ignore_order: bool,
    tolerance: float | None,
) -> list[Comparison]:
    """See `Store.compare`."""
    aligner = _Aligner([ignore] if isinstance(ignore, str) else ignore, ignore_order, tolerance)
    pairs = pairs_of(location, find, good, bad)
    if changed is not None:
        pairs = with_changed_label(pairs, changed)
    runs = {h: h.read(read_run) for h in dict.fromkeys(h for pair in pairs for h in pair)}
    if encrypted := [handle.name for handle, run in runs.items() if run.is_encrypted]:
        raise NotFoundError(
            f"The calls of {listed(encrypted)} are encrypted, and only the graph can read them. "
            "Compare threads that were saved without encryption."
        )
    if silent := [handle.name for handle, run in runs.items() if not run.has_conversation]:
        if len(silent) == len(runs):
            raise NotFoundError(
                f"There is no conversation in {listed(silent)}, and so no tool call to compare. "
                "`gitstate diff GOOD --against BAD --first` compares any states."
            )
        _logger.warning("These hold no conversation, and so made no call: %s.", listed(silent))
    found = [aligner.compare(a.name, b.name, runs[a], runs[b]) for a, b in pairs]
    return [comparison for group in groups_of(found) for comparison in group]


def groups_of(comparisons: Sequence[Comparison]) -> list[list[Comparison]]:
    """By the tools of their first difference, most common first. Those with none come last."""
    groups = defaultdict(list)
    for each in comparisons:
        groups[each.first and (each.first.good.tool, each.first.bad.tool)].append(each)
    return sorted(groups.values(), key=lambda group: (not group[0].first, -len(group)))


def verdict_of(comparison: Comparison) -> str:
    """What the pairs of its group have in common."""
    if comparison.first is None:
        return "the same calls"
    good, bad = comparison.first.good.tool, comparison.first.bad.tool
    if good == bad:
        return f"{good} with other arguments"
    return f"{bad or 'no call'} instead of {good or 'no call'}"


class _Aligner:
    def __init__(self, ignore: Sequence[str], ignore_order: bool, tolerance: float | None) -> None:
        self._ignore = set(ignore)
        self._noise = noise_of(ignore_order, tolerance)

    def compare(self, good_name: str, bad_name: str, good: Run, bad: Run) -> Comparison:
        # Each side's turns, the next one last. Within a turn the calls have no order.
        goods, bads = ([[run.end], *map(list, reversed(run.turns))] for run in (good, bad))
        rows: list[Row] = []
        first = None
        while goods and first is None:
            candidates = [
                (i, j)
                for i, ours in enumerate(goods[-1])
                for j, theirs in enumerate(bads[-1])
                if ours.tool == theirs.tool
            ]
            equal = (p for p in candidates if self._agree(goods[-1][p[0]], bads[-1][p[1]]))
            match = next(equal, None)
            i, j = match or next(iter(candidates), (0, 0))
            ours, theirs = _take(goods, i), _take(bads, j)
            if match:
                rows.append(Row(ours, theirs, True))
            else:
                first = FirstDifference(ours, theirs, self._differing(ours, theirs))
        shared = sum(1 for row in rows if row.good and row.good.tool is not None)
        if first:
            rows += self._rest([first.good, *_flat(goods)], [first.bad, *_flat(bads)])
        return Comparison(good_name, bad_name, shared, first, tuple(rows))

    def _rest(self, goods: list[ToolCall], bads: list[ToolCall]) -> Iterator[Row]:
        """Lines up equal calls, and between those the calls of one tool."""
        tokens = ([(c.tool, self._text(c.arguments)) for c in side] for side in (goods, bads))
        matches = align(*tokens)
        for olds, news in gaps(matches.copy(), len(goods), len(bads)):
            by_tool = align([goods[i].tool for i in olds], [bads[j].tool for j in news])
            matches += [(olds[i], news[j]) for i, j in by_tool]
        old_start = new_start = 0
        for i, j in sorted(matches):  # The last is that of the two ends.
            for ours, theirs in zip_longest(goods[old_start:i], bads[new_start:j]):
                yield Row(ours, theirs, False)
            both = goods[i], bads[j]
            yield Row(*both, self._agree(*both), self._differing(*both))
            old_start, new_start = i + 1, j + 1

    def _differing(self, good: ToolCall, bad: ToolCall) -> tuple[str, ...]:
        ours, theirs = good.arguments, bad.arguments
        if good.tool != bad.tool or not (isinstance(ours, dict) and isinstance(theirs, dict)):
            return ()
        return tuple(
            str(name)
            for name in ours | theirs
            if name not in self._ignore
            and not (name in ours and name in theirs and self._are_same(ours[name], theirs[name]))
        )

    def _agree(self, good: ToolCall, bad: ToolCall) -> bool:
        return self._are_same(good.arguments, bad.arguments)

    def _are_same(self, ours: Any, theirs: Any) -> bool:
        if self._text(ours) == self._text(theirs):
            return True
        if self._noise is None:
            return False
        # A small value reads nothing from the store, so it needs no reader.
        old, new = (
            LazyValue(cast(Any, None), None, serialize(self._canonical(value)))
            for value in (ours, theirs)
        )
        return self._noise.hides(old, new)

    def _text(self, value: Any) -> str:
        return json.dumps(to_json(self._canonical(value)))

    def _canonical(self, value: Any) -> Any:
        """The value as a tool would get it in JSON, where keys have no order and 1.0 is 1."""
        if isinstance(value, dict):
            names = sorted(value.keys() - self._ignore, key=str)
            return {str(name): self._canonical(value[name]) for name in names}
        if isinstance(value, list | tuple):
            return list(map(self._canonical, value))
        return int(value) if isinstance(value, float) and value.is_integer() else value


def _take(turns: list[list[ToolCall]], position: int) -> ToolCall:
    call = turns[-1].pop(position)
    if not turns[-1]:
        turns.pop()
    return call


def _flat(turns: list[list[ToolCall]]) -> list[ToolCall]:
    return [call for turn in reversed(turns) for call in turn]
