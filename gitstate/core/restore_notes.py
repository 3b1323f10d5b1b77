"""The note that a restore leaves while it writes to a folder, so that another can finish it.

It names checkpoints by number and time, and the folder by a digest. So it holds no text that a
purge would have to reach, and no id that a prune could leave dangling. Callers hold the write lock.
"""

import hashlib
import json
import logging
import os
import re
from itertools import chain

from gitstate.core.files import Files
from gitstate.repo.commits import Commit, position
from gitstate.repo.disk import Disk
from gitstate.repo.layout import RESTORE_NOTES
from gitstate.repo.repository import ReadView, Repository
from gitstate.workdir import trees
from gitstate.workdir.folders import Root

_logger = logging.getLogger("gitstate")


def write(
    disk: Disk, root: Root, head: Commit, old: Commit, new: Commit, *, was_empty: bool
) -> bytes:
    """`main` is at `head`, and the folder as in `old`. Returns the name for temporary files."""
    token = os.urandom(6).hex()
    ends = {"head": position(head), "from": position(old), "to": position(new)}
    note = {**ends, "empty": was_empty, "token": token}
    disk.publish(_file(root), json.dumps(note).encode(), sync=True)
    return temporary_name(token)


def exists(disk: Disk, root: Root) -> bool:
    return disk.exists(_file(root))


def remove(disk: Disk, root: Root) -> None:
    if exists(disk, root):
        disk.remove(_file(root))
        disk.sync_folder("gitstate")


def temporary_name(token: str) -> bytes:
    return f".gitstate-{token}.tmp".encode()


def finish(repository: Repository, view: ReadView, root: Root) -> bool:
    """Finishes any restore that was cut short. False if what it was to do is no longer known."""
    if not view.highest:  # In a cache, a note outlives an agent that is deleted.
        remove(repository.disk, root)
    content = repository.disk.read(_file(root))
    if content is None:
        return True
    from gitstate.workdir import planning, writing

    root.require()
    try:
        note = json.loads(content)
        ends = (note.get("head", note["from"]), note["from"], note["to"])
        head, old, new = (_find(repository, view, end) for end in ends)
        was_empty, token = note["empty"], note["token"]
        if not (head and old and new and re.fullmatch("[0-9a-f]{12}", token)):
            return False
    except (ValueError, TypeError, KeyError, RecursionError):
        return False
    # If `main` never moved, or has been moved back, the folder goes back too.
    index = repository.commit_index(view)
    on_main = [commit for commit in (new, old, head) if index.position_of(commit) is not None]
    if max(on_main, key=lambda commit: commit.number, default=new) != new:
        old, new = new, old
    source, temporary = view.objects, temporary_name(token)
    start, goal = None if was_empty else Files(source, old).tree, Files(source, new)
    paths = [change.path for change in trees.changes(source, start, goal.tree)]
    writing.remove_temporaries(root, paths, temporary)
    # A folder that was wiped since would get only the files that differ.
    if was_empty or os.listdir(root.path):
        plan = planning.plan(root, source, start, goal.tree, goal.skipped)
        writing.carry_out(root, source, plan, temporary, sync=True)
        _logger.warning("Finished a restore of %s that was cut short.", root.path)
    remove(repository.disk, root)
    return True


def _file(root: Root) -> str:
    return RESTORE_NOTES + hashlib.sha256(os.fsencode(root.path)).hexdigest()[:16]


def _find(repository: Repository, view: ReadView, wanted: str) -> Commit | None:
    commits = chain(view.objects.ancestry(view.main), repository.abandoned_commits(view))
    return next((commit for commit in commits if position(commit) == wanted), None)
