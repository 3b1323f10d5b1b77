"""Raising an agent to a newer format, before it holds anything that an older release would drop.

The journal says the format, and so does every commit. So whichever commit a restore, a prune or a
fork leaves at the tip of `main`, an older release refuses the folder, a clone and a remote.
"""

from gitstate.repo import compaction, rewriting
from gitstate.repo.gitobjects import Batch
from gitstate.repo.pruning import reparent
from gitstate.repo.repository import ReadView, Repository

FORMAT_WITH_NEWER_TAGS = 3
"""A reader of format 2 would purge around an array's text, or break the array."""


def raise_format(repository: Repository, view: ReadView, version: int) -> ReadView:
    """Durably brings the agent to at least this format. Call only inside `writer.writing`.

    Returns the view to go on with: as after a prune, checkpoints keep their numbers and get new
    commit ids. It also finishes a raise that was cut short, and is free if there is nothing to do.
    """
    head = view.head
    version = max(version, repository.journal.version, head.version if head else 1)
    if repository.journal.version < version:
        compaction.raise_journal(repository, version)
        view = repository.view()
    if head and head.version < version:
        batch, commits = Batch(), view.commits()
        new = reparent(batch, commits, commits, view.branches, view.highest, version)
        changes = rewriting.ref_changes(view, commits, new)
        rewriting.replace(repository, changes, batch.objects, view.highest)
        view = repository.view()
    return view
