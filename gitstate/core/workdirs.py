"""Putting a checkpoint's files in a folder: a restore, its dry run, and an export."""

import logging
import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from gitstate import encoding
from gitstate.core import restore_notes
from gitstate.core.checkpoint import Checkpoint, Ref, describe, find, require_ref
from gitstate.core.draft import Draft
from gitstate.core.files import Files
from gitstate.core.handle import Handle
from gitstate.core.parts import ALL_PARTS, EXTRA, SKIPPED, parts_of
from gitstate.core.retention import NEEDS
from gitstate.core.snapshots import Capture, Preview, root_of
from gitstate.encoding import Stored
from gitstate.errors import InvalidInputError, NotFoundError, StorageError
from gitstate.repo import branches, writer
from gitstate.repo.commits import Commit, write_commit
from gitstate.repo.repository import ReadView, Repository
from gitstate.workdir import ignoring, planning, writing
from gitstate.workdir.folders import Root
from gitstate.workdir.planning import Plan
from gitstate.workdir.trees import FileChange, to_bytes

UNSAVED = "unsaved"
"""The step of the checkpoint that holds what a restore found in the folder."""

_logger = logging.getLogger("gitstate")


class FolderReport(NamedTuple):
    """What a restore did to the folder, or would do."""

    changes: list[FileChange]
    left_alone: dict[str, str]
    saves_first: bool
    """Whether the folder had changes that no checkpoint held."""
    unsaved: Checkpoint | None = None
    """The checkpoint that now holds them."""


def restore(
    handle: Handle,
    repository: Repository,
    view: ReadView,
    target: Commit,
    move: Callable[[ReadView, Commit], None],
) -> FolderReport:
    """Makes the folder as `target` has it, and has `move` take `main` there, in between.

    `move` is also given the checkpoint that undoes the restore.
    """
    root, disk = root_of(handle), repository.disk
    restore_notes.finish(repository, view, root)
    head, goal = find(repository, view, None), Files(view.objects, target)
    parts = parts_of(view.objects, head, ALL_PARTS)
    draft = Draft(view.objects, {n: Stored(e, head.sizes.get(n, 0)) for n, e in parts.items()})
    taken = Capture(repository, root)
    try:
        tree = taken.add_to(draft, head)
        plan = planning.plan(root, draft, tree, goal.tree, goal.skipped)
        # New objects beside an equal tree are replacements for damaged ones.
        differs = tree != Files(view.objects, head).tree or taken.stream.count > 0
        skips_differ = draft.parts[SKIPPED].entry != parts.get(SKIPPED)
        saves_first = _must_save(plan, taken.scan.files, differs, skips_differ)
    except BaseException:
        taken.discard()
        raise
    left = head
    if saves_first:
        left = _commit_unsaved(handle, repository, view, draft, head)
        view = repository.view()
    else:
        taken.discard()
    if plan.changes:
        was_empty = not taken.scan.files
        temporary = restore_notes.write(disk, root, head, left, target, was_empty=was_empty)
        move(view, left)
        try:
            plan = writing.carry_out(root, repository.objects, plan, temporary, sync=True)
        except OSError as cause:
            raise _half_done(root, cause) from cause
    else:
        move(view, left)
    restore_notes.remove(disk, root)
    handle.has_used_workdir = True
    return FolderReport(
        plan.changes, plan.left_alone, saves_first, describe(left) if saves_first else None
    )


def rehearse(handle: Handle, ref: Ref) -> FolderReport | None:
    """What a restore would report. None if it would leave the folder alone. It writes nothing."""

    def read(repository: Repository, view: ReadView) -> FolderReport | None:
        goal, root = Files(view.objects, find(repository, view, ref)), root_of(handle)
        if goal.tree is None:
            return None
        if restore_notes.exists(repository.disk, root):
            _logger.warning("A restore of %s was cut short, and is finished first.", root.path)
        now, saved = Preview(repository, root, view.head), Files(view.objects, view.head)
        plan = planning.plan(root, now, now.files.tree, goal.tree, goal.skipped)
        differences = (now.files.tree != saved.tree, now.scan.skipped != saved.skipped)
        saves_first = _must_save(plan, now.scan.files, *differences)
        return FolderReport(plan.changes, plan.left_alone, saves_first)

    return handle.read(read)


def export(handle: Handle, ref: Ref | None, path: str) -> Files:
    """Writes a checkpoint's files into a new or empty folder, and returns them."""
    root = root_of(handle, path)

    def read(repository: Repository, view: ReadView) -> Files:
        commit = find(repository, view, checkpoint)
        files = Files(view.objects, commit)
        if files.tree is None:
            raise NotFoundError(
                f"Checkpoint @{commit.number} of {handle.name!r} has no files. They are saved by "
                "an agent that has a workdir (--workdir)."
            )
        plan = planning.plan(root, view.objects, None, files.tree, ())
        os.makedirs(root.path, exist_ok=True)
        temporary = restore_notes.temporary_name(os.urandom(6).hex())
        warn_of(writing.carry_out(root, view.objects, plan, temporary, sync=False).left_alone)
        return files

    checkpoint = handle.checkpoint(require_ref(ref, "export"))
    with handle.explaining("export the files of"):
        if os.path.lexists(root.path) and not (os.path.isdir(path) and not os.listdir(path)):
            raise InvalidInputError(
                f"{path} is not an empty folder, so nothing was written. Give a new or empty one."
            )
    return handle.read(read, action="export the files of")


def warn_of(left_alone: dict[str, str]) -> None:
    if left_alone:
        named = [f"{path!a} ({why})" for path, why in list(left_alone.items())[:5]]
        more = f" and {len(left_alone) - 5:,} more" if len(left_alone) > 5 else ""
        _logger.warning("Left alone, and not as in the checkpoint: %s%s.", ", ".join(named), more)


def _must_save(plan: Plan, files: int, differs: bool, skips_differ: bool) -> bool:
    """New ignore rules may expose a skipped file, which the undo must know not to remove."""
    names = {to_bytes(change.path).rpartition(b"/")[2] for change in plan.changes}
    changes_rules = not names.isdisjoint((ignoring.GITIGNORE, ignoring.OWN_IGNORE))
    return bool(plan.changes and files) and (differs or (skips_differ and changes_rules))


def _commit_unsaved(
    handle: Handle, repository: Repository, view: ReadView, draft: Draft, head: Commit
) -> Commit:
    """Beside `main`: there, after a kill, the next resume would take it for the agent's work.

    No hook is asked: one that refused would stand between the user and going back.
    """
    uids, (tree, sizes) = handle.cached.uids, draft.write_tree()
    # A framework goes on from here with the bookkeeping of the checkpoint before.
    meta = encoding.dumps({NEEDS: [head.number]}, root="meta").strip() if EXTRA in sizes else b""
    commit = Commit(b"", tree, head.id, view.highest + 1, UNSAVED, datetime.now(UTC), sizes, meta)
    uid = uids.peek() if view.removals else ""
    commit = write_commit(draft.batch, commit._replace(version=head.version, uid=uid))
    uids.count += 1
    changes = {branches.abandoned_name(commit, view.abandoned): commit.id}
    if error := writer.commit(repository, draft.batch.objects, changes, commit.number):
        raise error
    return commit


def _half_done(root: Root, cause: OSError) -> StorageError:
    error = StorageError(
        f"Could not write {os.fsdecode(cause.filename or root.path)}: {cause.strerror}. The "
        "folder is half restored, and nothing is lost. Once that is put right, the next save or "
        "restore with this folder finishes it."
    )
    error.errno = cause.errno
    return error
