"""Replacing a repository's history, for pull and purge. Call only inside `writer.writing`."""

from collections.abc import Mapping

from gitstate.repo import branches, compaction, gc_roots, journal, loose, packing, refs, writer
from gitstate.repo.commits import Commit
from gitstate.repo.disk import TEMPORARY, Disk
from gitstate.repo.gitobjects import GitObject
from gitstate.repo.layout import STAT_CACHE
from gitstate.repo.pruning import Rewritten, ancestry_in
from gitstate.repo.repository import ReadView, Repository

# Files that may hold purged text. Stock git's logs name refs, and so steps.
_TRACES = (TEMPORARY, packing.TEMPORARY_PACK, STAT_CACHE, "logs", "FETCH_HEAD", "lost-found")


def foreign_refs(repository: Repository, view: ReadView) -> dict[str, bytes]:
    """The refs that a user made with stock git."""
    found = branches.partition_refs(repository.disk, view, view.branches)[1]
    return {name: id for name, id in found.items() if name not in (refs.REMOVALS, refs.EFFECTS)}


def ref_changes(
    view: ReadView, old: Mapping[bytes, Commit], new: Rewritten
) -> dict[str, bytes | None]:
    """What moves every branch and tag to the new history. `old` is every commit of the view."""
    old_refs = view.branches | branches.tags_of(ancestry_in(old, view.main))
    new_refs = new.branches | branches.tags_of(ancestry_in(new.commits, new.branches[refs.MAIN]))
    return branches.differences(old_refs, new_refs)


def replace(
    repository: Repository,
    changes: refs.Changes,
    objects: Mapping[bytes, GitObject],
    highest: int,
    *,
    is_upkeep: bool = True,
) -> None:
    """Moves the refs atomically, and raises if git's own files could not follow."""
    if changes and (
        error := writer.commit(repository, objects, changes, highest, is_upkeep=is_upkeep)
    ):
        raise error  # The change is made, and running it again tidies up.


def drop_unreachable(repository: Repository, *, keep_held: bool = True) -> None:
    """Repacks what is reachable and empties the journal, so that no file names a removed step.

    `keep_held` spares what stock git's reflogs and work trees hold.
    """
    repository.republish()
    view = repository.view()
    compaction.require_valid_packs(repository)
    roots = [
        *view.branches.values(),
        *branches.partition_refs(repository.disk, view, view.branches)[1].values(),
    ]
    if keep_held:
        roots += gc_roots.roots(gc_roots.find(repository.disk, view.objects), view.objects)
    compaction.collect(repository, view.objects.reachable(roots), thorough=True)


def move_foreign_refs(repository: Repository, changes: refs.Changes) -> None:
    if changes:
        refs.pack(repository.disk, changes)


def remove_traces(repository: Repository) -> None:
    """Leaves one pack of what the refs reach, an empty journal, and no other copy of anything."""
    disk = repository.disk
    drop_unreachable(repository, keep_held=False)
    leftovers = [name for name in disk.files_below("objects") if not _is_pack(name)]
    folders = {name.rpartition("/")[0] for name in leftovers} | set(loose.folders(disk))
    for name in (*leftovers, *_TRACES):
        disk.remove_tree(name)
    for folder in sorted({*folders, "gitstate", ""}):
        disk.sync_folder(folder)


def other_files(disk: Disk) -> list[str]:
    """Every file but those that hold objects."""
    names = disk.files_below("")
    return sorted(name for name in names if not _is_pack(name) and name != journal.FILE)


def _is_pack(name: str) -> bool:
    return name.startswith("objects/pack/pack-") and name.endswith((".pack", ".idx"))
