"""What `save` and `append` each change in a draft."""

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

from gitstate.core.draft import Draft
from gitstate.core.parts import DECISIONS, MEMORY
from gitstate.encoding.sorted_dicts import REMOVED
from gitstate.errors import InvalidInputError

DraftEdit = Callable[[Draft], None]


class Omitted(enum.Enum):
    """An argument that was left out, where None is a value like any other."""

    OMITTED = "omitted"

    def __repr__(self) -> str:
        return "..."


OMITTED: Final = Omitted.OMITTED


def replacing(memory: Any, decisions: list[Any] | None, default: Any) -> DraftEdit:
    """`default` is the memory of an agent that has no checkpoint yet."""
    _require_list(decisions)

    def edit(draft: Draft) -> None:
        value = default if memory is OMITTED and not draft.parts else memory
        if value is not OMITTED:
            draft.replace(MEMORY, value)
        if decisions is not None:
            draft.replace(DECISIONS, decisions)

    return edit


def extending(
    memory: Any,
    decisions: list[Any] | None,
    set: Mapping[Any, Any] | None,
    drop: Mapping[Any, int] | None,
    default: Any,
) -> DraftEdit:
    _require_list(decisions)
    if drop is not None:
        if not (
            isinstance(drop, Mapping) and all(type(n) is int and n >= 0 for n in drop.values())
        ):
            raise InvalidInputError(
                f"drop is {drop!r:.80}. Give how many items a list loses, as in {{'messages': 1}}."
            )
        if isinstance(set, Mapping) and (both := [key for key in drop if key in set]):
            raise InvalidInputError(f"{both[0]!r} is in both `drop` and `set`. Give it in one.")
    additions = memory.items() if isinstance(memory, Mapping) else [(MEMORY, memory)]
    for key, added in additions:
        if isinstance(added, str | bytes):
            raise InvalidInputError(
                f"append extends lists, and {key!r} was given text. To add it as an item, wrap it "
                "in a list. To replace the value, use `set`."
            )
        if isinstance(memory, Mapping) and isinstance(set, Mapping) and key in set:
            raise InvalidInputError(
                f"{key!r} is both extended and in `set`, which would drop the new items. Give it "
                "in one place."
            )

    def edit(draft: Draft) -> None:
        if default is not OMITTED and not draft.parts:
            draft.extend_unsaved(MEMORY, default, memory, set, drop)
        elif memory is not None or set is not None or drop:
            draft.extend(MEMORY, memory, set, drop)
        if decisions:
            draft.extend(DECISIONS, decisions)

    return edit


def updating(entries: Mapping[str, Any], remove: Iterable[str], default: Any) -> DraftEdit:
    is_list = isinstance(remove, Iterable) and not isinstance(remove, str)
    if not (isinstance(entries, Mapping) and is_list):
        raise InvalidInputError(
            "update takes a dict of the keys to set, and a list of those to remove, as in "
            "update('step', {'a': 1}, ['b'])."
        )
    edits = dict(entries)
    for key in (*edits, *(removed := list(remove))):
        if type(key) is not str:
            raise InvalidInputError(
                f"update sorts the keys, so they must be text, and {key!r} is not. Pass str(key)."
            )
    if both := edits.keys() & removed:
        raise InvalidInputError(f"{min(both)!r} is both set and removed. Give it in one place.")
    edits |= dict.fromkeys(removed, REMOVED)

    def edit(draft: Draft) -> None:
        is_first = isinstance(default, Mapping) and not draft.parts
        draft.update({**default, **edits} if is_first else edits)

    return edit


def _require_list(decisions: object) -> None:
    if decisions is not None and type(decisions) is not list:
        raise InvalidInputError(
            f"decisions must be a list, not {type(decisions).__name__}. Give a list of them."
        )
