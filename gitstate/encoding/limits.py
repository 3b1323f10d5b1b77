"""Limits on one value, and the errors for what can't be stored or read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gitstate._util.paths import format_path
from gitstate.errors import CorruptedStoreError, UnstorableValueError, UnsupportedFormatError

MAX_SIZE = 1 << 30
MAX_ENTRIES = 1 << 20
# orjson writes 254 levels, and tags add a few below the deepest container.
MAX_DEPTH = 240

TOO_LARGE = "it would take more than 1 GiB. Keep bulk data in files, and store their paths"
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep. Flatten it"
CYCLIC = "it contains itself. Replace the inner reference with an id or a copy"
_NO_STACK = "it is nested too deeply for what is left of Python's stack. Flatten it"
_MAX_SHOWN_STEPS = 12


class Unstorable(Exception):
    """A value can't be stored. Its path is built while unwinding, so success pays nothing."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self._steps: list[tuple[Any, Any]] = []

    def inside(self, key: Any, value: Any) -> None:
        """Notes that the problem is in `value`, which its container holds at `key`."""
        self._steps.append((key, value))

    def error(self, root: str, value: Any) -> UnstorableValueError:
        path, reason, seen = [root], self.reason, {id(value)}
        for key, inner in reversed(self._steps):
            path.append(key)
            if reason in (TOO_DEEP, CYCLIC) and id(inner) in seen:
                reason = CYCLIC
                break
            seen.add(id(inner))
        shown = (
            f"{format_path(path[:_MAX_SHOWN_STEPS])}..."
            if reason == TOO_DEEP
            else format_path(path)
        )
        return UnstorableValueError(f"Can't store {shown}: {reason}.", path)


@contextmanager
def reporting_unstorable(root: str, value: Any = None) -> Iterator[None]:
    """Turns an `Unstorable` from inside `value` into the public error, with its path."""
    try:
        yield
    except Unstorable as problem:
        raise problem.error(root, value) from problem.__cause__
    except RecursionError:
        raise Unstorable(_NO_STACK).error(root, value) from None


def malformed(problem: str) -> CorruptedStoreError:
    return CorruptedStoreError(
        f"The stored state is malformed: {problem}. "
        "Load an earlier checkpoint, or run `gitstate verify` to see which ones are whole."
    )


def unsupported(what: str) -> UnsupportedFormatError:
    return UnsupportedFormatError(
        f"The stored state has {what}, which this version doesn't know. Upgrade gitstate."
    )
