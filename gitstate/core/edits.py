"""What `save` and `append` each change in a draft."""

import enum
from collections.abc import Callable, Mapping
from typing import Any, Final

from gitstate.core.draft import Draft
from gitstate.core.parts import DECISIONS, MEMORY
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
    memory: Any, decisions: list[Any] | None, set: Mapping[Any, Any] | None, default: Any
) -> DraftEdit:
    _require_list(decisions)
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
            draft.extend_unsaved(MEMORY, default, memory, set)
        elif memory is not None or set is not None:
            draft.extend(MEMORY, memory, set)
        if decisions:
            draft.extend(DECISIONS, decisions)

    return edit


def _require_list(decisions: object) -> None:
    if decisions is not None and type(decisions) is not list:
        raise InvalidInputError(
            f"decisions must be a list, not {type(decisions).__name__}. Give a list of them."
        )
