"""Which agents to compare with which."""

import logging
import re
from collections.abc import Callable, Iterable
from fnmatch import translate

from gitstate.core import agents, labels, selecting
from gitstate.core.handle import Handle
from gitstate.core.location import Location
from gitstate.core.summaries import AgentInfo
from gitstate.errors import AgentNotFoundError, InvalidInputError, NotFoundError

Pair = tuple[Handle, Handle]
Find = Callable[[str], Iterable[AgentInfo]]
"""`Store.find`."""
_Matches = dict[tuple[str, ...], Handle]
"""Agents by what each `*` matched in their names."""

_GLOB_TOKEN = re.compile(r"\*+|\[!?+.[^\]]*\]|.", re.DOTALL)
_MAX_NAMED = 20
_logger = logging.getLogger("gitstate")


def pairs_of(location: Location, find: Find, good: Handle | str, bad: Handle | str) -> list[Pair]:
    """Pairs two globs by what `*` matched. One agent is paired with all on the other side."""
    goods, bads = _matches(location, find, good), _matches(location, find, bad)
    if () in goods or () in bads:
        found = [(one, other) for one in goods.values() for other in bads.values()]
        return [p for p in found if len(found) == 1 or p[0].name != p[1].name]
    if len(next(iter(goods))) != len(next(iter(bads))):
        raise InvalidInputError(
            f"Agents are paired by what each * matches, so give {good!r} and {bad!r} as many."
        )
    single = [h.name for a, b in ((goods, bads), (bads, goods)) for k, h in a.items() if k not in b]
    if goods.keys().isdisjoint(bads):
        raise NotFoundError(
            f"No agent of {good!r} has a partner in {bad!r}: {listed(single)}. Put * only where "
            "the two names are the same."
        )
    if single:
        _logger.warning("Left out, since they have no partner: %s.", listed(single))
    return [(handle, bads[key]) for key, handle in goods.items() if key in bads]


def with_changed_label(pairs: list[Pair], key: str) -> list[Pair]:
    """Those whose agents differ in the label, or of which only one has it."""
    found = [(_labels_of(good), _labels_of(bad)) for good, bad in pairs]
    known = sorted({name for both in found for side in both for name in side})
    if key not in known:
        others = f"They have {listed(known)}." if known else "They have none."
        raise NotFoundError(
            f"None of these agents has the label {key!r}. {others} A label comes from a "
            "checkpoint's meta, such as `import --each --meta` writes."
        )
    changed = (not _are_same(good.get(key), bad.get(key)) for good, bad in found)
    return [pair for pair, is_changed in zip(pairs, changed, strict=True) if is_changed]


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def _matches(location: Location, find: Find, given: Handle | str) -> _Matches:
    if isinstance(given, Handle):
        return {(): given}
    if not set(given) & set("*?[") or agents.exists(lambda: Handle(location, given)):
        return {(): Handle(location, given)}
    # The store says which names match. This only tells what each star stood for.
    tokens = _GLOB_TOKEN.findall(given)
    parts = ("(.*)" if t[0] == "*" else translate(t)[:-2] for t in tokens)  # Less its anchor.
    stars, found = re.compile("".join(parts), re.DOTALL), _Matches()
    names = [info.name for info in find(given)]
    for name in sorted(names, key=_in_natural_order):
        match = stars.fullmatch(name)
        key = match.groups() if match else ()
        if key in found:
            raise InvalidInputError(
                f"{given!r} matches both {found[key].name} and {name}, and no * tells them "
                "apart. Put * where they differ, or match only one."
            )
        found[key] = Handle(location, name)
    if not found:
        raise AgentNotFoundError(
            f"No agent in {location.address} matches {given!r}. `gitstate agents` lists them."
        )
    return found


def _in_natural_order(name: str) -> list[tuple[int, str]]:
    """Puts task 9 before task 10."""
    runs = enumerate(re.split("([0-9]+)", name))
    return [(len(run) if index % 2 else 0, run) for index, run in runs]


def _labels_of(handle: Handle) -> dict[str, labels.Label]:
    handle.checkpoint(None)  # Says so if there is no such agent.
    reading = selecting.Selector().read(handle.location, handle.name)
    return dict(reading.info.labels) if reading else {}


def _are_same(a: labels.Label | None, b: labels.Label | None) -> bool:
    """As text, like `where`, except that 1 and 1.0 are one number."""
    if a is None or b is None:
        return a is b
    are_numbers = {type(a), type(b)} <= {int, float}
    return labels.as_text(a) == labels.as_text(b) or (are_numbers and a == b)
