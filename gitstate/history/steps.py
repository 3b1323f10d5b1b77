"""What changed between two checkpoints, or in one step."""

from collections.abc import Sequence
from typing import Any

from gitstate.checkpoint import parts_of
from gitstate.errors import InvalidInputError
from gitstate.history.diff import Diff, diff_parts
from gitstate.objects import Entry, Source
from gitstate.paths import parse_path
from gitstate.repo.commits import Commit

StatePath = str | Sequence[Any]
"""A path as `diff` prints it (`memory.messages[3]`), or as a tuple of keys."""


def full_path(path: StatePath | None) -> tuple[Any, ...]:
    """The path as a tuple that starts with a part. One that names no part is in the memory."""
    if not isinstance(path, str | tuple | list | None):
        raise InvalidInputError(
            f"A path is text such as 'memory.budget', or a tuple, not {path!r}."
        )
    keys = parse_path(path) if isinstance(path, str) and path else tuple(path or ())
    return keys if not keys or keys[0] in ("memory", "decisions", "extra") else ("memory", *keys)


def visible_parts(source: Source, commit: Commit | None) -> dict[str, Entry]:
    """The parts that count as the state: `extra` is a framework's own bookkeeping."""
    return {part: entry for part, entry in parts_of(source, commit).items() if part != "extra"}


def diff_commits(
    source: Source,
    old: Commit | None,
    new: Commit,
    *,
    new_source: Source | None = None,
    path: tuple[Any, ...] = (),
    ignore: Sequence[str] = (),
) -> Diff:
    new_source = new_source or source
    old_parts, new_parts = visible_parts(source, old), visible_parts(new_source, new)
    return diff_parts(old_parts, new_parts, source, new_source, path=path, ignore=ignore)
