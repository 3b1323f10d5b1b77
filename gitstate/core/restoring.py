"""Going on from an earlier checkpoint: in the same agent, or in a fork."""

from gitstate.core.checkpoint import Ref, State, find, read_state, require_ref
from gitstate.core.handle import Handle
from gitstate.errors import ConflictError
from gitstate.repo import branches, forking, ledger_recovery, writer
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository


def restore(handle: Handle, ref: Ref) -> State:
    require_ref(ref, "restore")
    with handle.writing("restore") as (repository, view):
        return check_out(handle, repository, view, find(repository, view, ref), "restore")


def check_out(
    handle: Handle,
    repository: Repository,
    view: ReadView,
    target: Commit,
    event: str,
    reason: str = "",
) -> State:
    """Moves `main` to `target`, and records the event. The caller holds the write lock."""
    # Read first, so that a damaged checkpoint never becomes the newest.
    left, state = find(repository, view, None), read_state(view.objects, target)
    if target.id != left.id:
        handle.note_head(left, target)  # If the commit is interrupted, it may be either.
        move_main(repository, view, target)
        cause = f"from @{left.number} to @{target.number}" + (f", as {reason}" if reason else "")
        handle.record(event, cause, target.number, left=left.number)
    handle.note_head(target)
    return state


def move_main(repository: Repository, view: ReadView, target: Commit) -> None:
    """What `main` leaves behind stays, on an abandoned branch. The caller holds the write lock."""
    if target.id != view.main:
        writer.commit(repository, {}, branches.checkout(repository, view, target), view.highest)


def fork(source: Handle, ref: Ref | None, target: Handle) -> None:
    def copy(repository: Repository, view: ReadView) -> bool:
        tip = find(repository, view, ref)
        effects = ledger_recovery.to_copy(repository)
        return target.create(lambda disk: forking.copy_history(view.objects, tip, effects, disk))

    if not source.read(copy, action="fork"):
        raise ConflictError(
            f"There is already an agent {target.name!r}. Choose another name, or delete it first."
        )
