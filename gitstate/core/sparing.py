"""The agents that a selector must not destroy, though it chooses them."""

from contextlib import suppress

from gitstate.core import effects
from gitstate.core.handle import Handle
from gitstate.core.labels import SHARED, Labels, as_text
from gitstate.core.selecting import Selector
from gitstate.errors import ConflictError
from gitstate.repo import ledger_recovery, side_files
from gitstate.repo.disk import Disk
from gitstate.repo.ledger import STARTED
from gitstate.repo.repository import ReadView, Repository


class SparedError(ConflictError):
    """An agent was judged again under its lock, and is left as it is."""


def reason(handle: Handle, selector: Selector) -> str | None:
    """Why the agent is spared, if it is."""

    def read(repository: Repository, view: ReadView) -> str | None:
        if repository.may_have_effects():
            if any(entry.status == STARTED for entry in effects.listed(repository)):
                return "It has an unresolved effect, which `gitstate effects` shows."
            if ledger_recovery.current(repository).losses:
                return "Damage took some of its effects, as `gitstate effects` shows."
        if selector.idle is not None and _has_side_records_since(repository.disk, selector.idle):
            return "It is not idle: a step has left results that no checkpoint has yet."
        key, commits = SHARED.encode(), view.commits().values()
        labels = Labels(view.objects, [c for c in commits if key in c.meta or key in c.labels])
        if as_text(labels.values.get(SHARED, False)) == "true":
            return "It holds shared state. To include it, give its name."
        return None

    return handle.read(read, may_be_missing=True)


def guard(handle: Handle, selector: Selector) -> None:
    """Has a prune, a purge or a delete through this handle judge the agent again first."""

    def judge() -> None:
        if not (selector.is_by_name or selector.chooses(handle.location, handle.name)):
            raise SparedError("It was written after it was chosen, and no longer matches.")
        if why := reason(handle, selector):
            raise SparedError(why)

    handle.guard = judge


def _has_side_records_since(disk: Disk, time: int) -> bool:
    """A graph that is resumed writes only to its side log until the step ends."""
    for file in side_files.files(disk):
        with suppress(FileNotFoundError):
            if disk.modified(file) >= time and side_files.parse(disk.read(file) or b""):
                return True
    return False
