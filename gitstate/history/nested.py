"""Finds where two small nested dicts differ, with deepdiff.

deepdiff gets only their outlines. It would compare lists by position and miss `0.0` against `-0.0`,
so everything but a dict is reduced to a number that stands for its exact content.
"""

from typing import Any

from gitstate.encoding import LazyValue

Path = tuple[Any, ...]
# deepdiff takes tens of microseconds a key, and several stack frames a level.
_MAX_KEYS = 64
_MAX_LEVELS = 8


def is_outlined(view: LazyValue) -> bool:
    """Whether this is a small dict of text keys with no tag of its own."""
    if view.is_large or view.shape != "dict" or view.tags:
        return False
    return len(view.data) <= _MAX_KEYS and all(type(key) is str for key, _ in view.children())


def differing_places(
    old: LazyValue, new: LazyValue
) -> list[tuple[Path, LazyValue | None, LazyValue | None]] | None:
    """Each path at which the dicts differ, with what is there. None if shared keys have moved."""
    from deepdiff import DeepDiff

    numbers: dict[bytes, int] = {}
    olds: dict[Path, LazyValue] = {}
    news: dict[Path, LazyValue] = {}
    outlines = _outline(old, (), olds, numbers), _outline(new, (), news, numbers)
    if [path for path in olds if path in news] != [path for path in news if path in olds]:
        return None
    report = DeepDiff(
        *outlines, view="tree", ignore_private_variables=False, threshold_to_diff_deeper=0
    )
    paths = {tuple(level.path(output_format="list")) for kind in report.values() for level in kind}
    return [(path, olds.get(path), news.get(path)) for path in olds | news if path in paths]


def _outline(
    view: LazyValue, path: Path, views: dict[Path, LazyValue], numbers: dict[bytes, int]
) -> Any:
    views[path] = view
    if len(path) >= _MAX_LEVELS or not is_outlined(view):
        return numbers.setdefault(view.fingerprint, len(numbers))
    return {key: _outline(child, (*path, key), views, numbers) for key, child in view.children()}
