"""Finds where two small nested dicts differ, with deepdiff.

deepdiff would compare lists by position and miss `0.0` against `-0.0`. So it gets an outline, in
which every value but a dict is replaced by a number that identifies its exact content.
"""

from typing import Any

from gitstate.core.parts import Keys
from gitstate.encoding import LazyValue

# deepdiff takes tens of microseconds a key, and several stack frames a level.
_MAX_KEYS = 64
_MAX_LEVELS = 8


def is_small_dict(value: LazyValue) -> bool:
    """Whether this is a small dict of text keys with no tag of its own."""
    if value.is_large or value.shape != "dict" or value.tags:
        return False
    return len(value.data) <= _MAX_KEYS and all(type(key) is str for key, _ in value.children())


def differing_paths(
    old: LazyValue, new: LazyValue
) -> list[tuple[Keys, LazyValue | None, LazyValue | None]] | None:
    """Each path at which the dicts differ, with what is there. None if shared keys have moved."""
    from deepdiff import DeepDiff

    numbers: dict[bytes, int] = {}
    olds: dict[Keys, LazyValue] = {}
    news: dict[Keys, LazyValue] = {}
    outlines = _outline(old, (), olds, numbers), _outline(new, (), news, numbers)
    if [path for path in olds if path in news] != [path for path in news if path in olds]:
        return None
    report = DeepDiff(
        *outlines, view="tree", ignore_private_variables=False, threshold_to_diff_deeper=0
    )
    paths = {tuple(level.path(output_format="list")) for kind in report.values() for level in kind}
    return [(path, olds.get(path), news.get(path)) for path in olds | news if path in paths]


def _outline(
    value: LazyValue, path: Keys, values: dict[Keys, LazyValue], numbers: dict[bytes, int]
) -> Any:
    values[path] = value
    if len(path) >= _MAX_LEVELS or not is_small_dict(value):
        return numbers.setdefault(value.fingerprint, len(numbers))
    return {key: _outline(child, (*path, key), values, numbers) for key, child in value.children()}
