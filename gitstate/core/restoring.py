"""Going on from an earlier checkpoint: in the same agent, or in a fork."""

import os
from functools import partial
from typing import TYPE_CHECKING

from gitstate.core import deletions, packer
from gitstate.core.backend import again_if_stale
from gitstate.core.checkpoint import Ref, State, find, read_state, require_ref
from gitstate.core.files import Files
from gitstate.core.handle import Handle
from gitstate.core.reading import watched
from gitstate.errors import ConflictError, InvalidInputError
from gitstate.repo import branches, writer
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository

if TYPE_CHECKING:
    from gitstate.core.workdirs import FolderReport


def restore(handle: Handle, ref: Ref, files: bool | None = None) -> State:
    return _warned(*restore_reporting(handle, ref, files))


@again_if_stale
def restore_reporting(
    handle: Handle, ref: Ref, files: bool | None
) -> "tuple[State, FolderReport | None]":
    """The report is None if the folder was left alone."""
    require_ref(ref, "restore")
    files = wants_files(handle, files)
    with handle.writing("restore") as (repository, view):
        target = find(repository, view, ref)
        return _check_out(handle, repository, view, target, "restore", "", files)


def rehearse(handle: Handle, ref: Ref) -> "FolderReport | None":
    """What `restore_reporting` would report. It writes nothing."""
    if not handle.workdir:
        return None
    from gitstate.core import workdirs

    return workdirs.rehearse(handle, ref)


@again_if_stale
def resume_files(handle: Handle) -> State:
    """Puts the folder back as the newest checkpoint has it, and makes it if it is missing."""
    from gitstate.core.snapshots import root_of

    with handle.writing("resume") as (repository, view):
        head = find(repository, view, None)
        if Files(view.objects, head).tree:
            os.makedirs(root_of(handle).path, exist_ok=True)
        return _warned(*_check_out(handle, repository, view, head, "restore", "", True))


def wants_files(handle: Handle, files: bool | None) -> bool:
    """None means whenever there is a working folder."""
    if not isinstance(files, bool | None):
        raise InvalidInputError(f"files is {files!r}. Give True or False.")
    if files and not handle.workdir:
        raise InvalidInputError(
            f"This object for {handle.name!r} has no folder to put files in. Get it with "
            "store.agent(name, workdir=...)."
        )
    return bool(handle.workdir) if files is None else files


def check_out(
    handle: Handle,
    repository: Repository,
    view: ReadView,
    target: Commit,
    event: str,
    reason: str = "",
) -> State:
    """Moves `main` to `target`, with any working folder. The caller holds the write lock."""
    files = bool(handle.workdir) and target.id != view.main
    return _warned(*_check_out(handle, repository, view, target, event, reason, files))


def _check_out(
    handle: Handle,
    repository: Repository,
    view: ReadView,
    target: Commit,
    event: str,
    reason: str,
    files: bool,
) -> "tuple[State, FolderReport | None]":
    def move(view: ReadView, left: Commit) -> None:
        if target.id != left.id:
            handle.note_head(view.head, target)  # If the commit is interrupted, it may be either.
            move_main(repository, view, target)
            why = f", as {reason}" if reason else ""
            cause = f"from @{left.number} to @{target.number}{why}"
            handle.record(event, cause, target.number, left=left.number)
        handle.note_head(target)

    # Read first, so that a damaged checkpoint never becomes the newest.
    state = watched(handle, read_state(view.objects, target))
    if not (files and state.files.tree):
        move(view, find(repository, view, None))
        return state, None
    from gitstate.core import workdirs

    return state, workdirs.restore(handle, repository, view, target, move)


def _warned(state: State, report: "FolderReport | None") -> State:
    if report:
        from gitstate.core import workdirs

        workdirs.warn_of(report.left_alone)
    return state


def move_main(repository: Repository, view: ReadView, target: Commit) -> None:
    """What `main` leaves behind stays, on an abandoned branch. The caller holds the write lock."""
    if target.id != view.main:
        writer.commit(repository, {}, branches.checkout(repository, view, target), view.highest)


@again_if_stale
def fork(source: Handle, ref: Ref | None, target: Handle) -> None:
    from gitstate.repo import forking, ledger_recovery

    def copy(repository: Repository, view: ReadView) -> bool:
        tip = find(repository, view, ref)
        effects = ledger_recovery.to_copy(repository)
        fill = partial(forking.copy_history, view.objects, tip, effects)
        return target.create(fill, [deletions.new_fork()])

    packer.catch_up(source.repository)
    if not source.read(copy, action="fork"):
        raise ConflictError(
            f"There is already an agent {target.name!r}. Choose another name, or delete it first."
        )
