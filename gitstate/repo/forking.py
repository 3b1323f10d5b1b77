"""Filling a new repository with another's history."""

from gitstate.repo import branches, journal, packing, refs
from gitstate.repo.commit_index import CommitIndex
from gitstate.repo.commits import Commit
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import COMMIT
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.repository import highest_of


def copy_history(objects: ObjectStore, tip: Commit, target: Disk) -> None:
    """Copies `tip` and its ancestors. No file is shared, so either can be pruned or deleted."""
    wanted = objects.reachable([tip.id], check_files=False)
    commits = [id for id, kind in wanted.items() if kind == COMMIT]
    packing.write_pack(target, wanted.keys(), objects.read, commits)
    refs.pack(target, {refs.MAIN: tip.id, **branches.tags_of(objects.ancestry(tip.id))})
    CommitIndex().leading_to(tip.id, objects).save(target)
    journal.start(target, {refs.MAIN: tip.id}, highest_of([tip]), version=tip.version)
