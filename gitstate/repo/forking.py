"""Filling a new repository with another's history."""

from gitstate.repo import branches, journal, ledger, packing, refs
from gitstate.repo.commit_index import CommitIndex
from gitstate.repo.commits import Commit
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import COMMIT
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.repository import highest_of


def copy_history(objects: ObjectStore, tip: Commit, effects: bytes | None, target: Disk) -> None:
    """Copies `tip`, its ancestors and the ledger. No file is shared, so either can be deleted."""
    tips = {refs.MAIN: tip.id} | ({refs.EFFECTS: effects} if effects else {})
    wanted = objects.reachable(tips.values(), check_files=False)
    commits = [id for id, kind in wanted.items() if kind == COMMIT]
    packing.write_pack(target, wanted.keys(), objects.read, commits)
    refs.pack(target, tips | branches.tags_of(objects.ancestry(tip.id)))
    CommitIndex().leading_to(tip.id, objects).save(target)
    version = max(tip.version, ledger.VERSION if effects else 1)
    journal.start(target, tips, highest_of([tip]), version=version)
