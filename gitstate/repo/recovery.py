"""Making git's files match the journal again, after a crash, a clone or another program.

Usually the journal is ahead, and its objects and refs are written out again. If it is missing (a
clone) or behind (`git push`), a new one is built from git's files. Unreadable data is set aside,
not deleted. Every step can be interrupted and run again. Callers hold the write lock.
"""

import logging
import os
from collections.abc import Mapping

from gitstate.errors import ConflictError
from gitstate.repo import (
    branches,
    compaction,
    journal,
    layout,
    loose,
    packing,
    packs,
    refs,
)
from gitstate.repo.disk import DAMAGED, TEMPORARY, Disk
from gitstate.repo.gitobjects import COMMIT
from gitstate.repo.refs import EFFECTS, MAIN, REMOVALS
from gitstate.repo.remote_state import note_clone
from gitstate.repo.repository import ReadView, Repository

_logger = logging.getLogger("gitstate")


def recover(repository: Repository, view: ReadView, *, main_was_current: bool = False) -> None:
    """Finishes what the last writer left. If another program moved `main`, keeps both and raises.

    `main_was_current` means that this process left `main` up to date, so an old value is a move.
    """
    layout.require_no_links(repository.disk)
    if clean_up_packs(repository):
        repository.forget()
        view = repository.view()
    log = repository.journal
    if log.records <= 1 and not repository.is_cache:
        # A killed writer may have renamed the journal, or the repository, and not synced that.
        repository.disk.sync_folder("gitstate")
        Disk(os.path.dirname(repository.disk.root)).sync_folder()
    if view.is_from_files:
        note_clone(repository, view)
        tips = [*view.abandoned.values(), log.refs.get(MAIN)]
        rebuild(repository, _name_branches(view, tips), view.highest)
        return

    may_lag = view.main_file in log.former_mains and not main_was_current
    was_moved = view.main_file != view.main and not may_lag
    if was_moved and view.main_file and _keep_moved_main(repository, view, view.main_file):
        raise _moved_error(repository, view, view.main_file)
    if _ledger_is_in_doubt(repository):
        rebuild(repository, view.branches, view.highest)
        return
    ledger_lags = EFFECTS in log.refs and refs.read(repository.disk, EFFECTS) != log.refs[EFFECTS]
    if log.is_torn or view.main_file != view.main or ledger_lags:
        # The last writer may have failed in its sync, so start a new journal, not add to this one.
        _logger.info("%s: finishing a write that was delayed or cut short", repository.disk.root)
        _keep_unreadable_records(repository.disk, log.end)
        compaction.compact(repository)
    else:
        _replay(repository)
    _sweep_loose_objects(repository)
    _sweep_tags(repository, view)
    log = repository.journal
    repository.recovered, repository.written_to = log.generation, log.end


def rebuild(
    repository: Repository, tips: Mapping[str, bytes], highest: int, *, is_fix: bool = False
) -> None:
    """Starts a new journal with these branch tips, and rewrites the branches and tags to match."""
    from gitstate.repo import ledger, ledger_recovery

    disk, objects, log = repository.disk, repository.objects, repository.journal
    if disk.read("HEAD") != layout.HEAD:  # A clone's is its remote's default branch.
        disk.publish("HEAD", layout.HEAD, sync=True)
    for folder in layout.FOLDERS:
        disk.make_folder(folder)
    for folder in ("objects", "refs", ""):
        disk.sync_folder(folder)
    candidates = {*log.objects, *loose.ids(disk)}
    kinds = {id: found[0] for id in candidates if (found := objects.find(id))}
    unpacked = {id for id in kinds if not objects.find_packed(id)}
    commits = [id for id in sorted(unpacked) if kinds[id] == COMMIT]
    packing.write_pack(disk, unpacked, objects.read, commits)

    wanted = {**tips, **branches.tags_of(objects.ancestry(tips.get(MAIN)))}
    if effects := ledger_recovery.settle(repository, thorough=is_fix):
        wanted[EFFECTS] = effects
    present = refs.read_all(disk)
    # Git's copy may lag behind the journal, but a damaged journal may have lost the newest value.
    versions = [log.refs.get(REMOVALS), present.get(REMOVALS)][:: -1 if log.is_torn else 1]
    if record := next((id for id in versions if id and objects.is_complete([id])), None):
        wanted[REMOVALS] = record
    obsolete = [
        name
        for name, id in present.items()
        if name not in wanted
        and (refs.is_our_branch(name) or branches.is_disposable(objects, name, id))
    ]
    if log.is_torn:
        _keep_unreadable_records(disk, log.end if log.generation else 0)
    changes = {**dict.fromkeys(filter(journal.can_hold, obsolete)), **wanted}
    ends = [objects.commit(id) for name, id in tips.items() if refs.is_our_branch(name)]
    version = max(
        [log.version, ledger.VERSION if effects else 1, *(commit.version for commit in ends)]
    )
    # Where records were lost, or another program wrote, the time of the last write is unknown.
    written = log.written if not log.is_torn and log.refs.get(MAIN) == tips.get(MAIN) else 0
    former = [present.get(MAIN)]
    journal.start(disk, changes, highest, former_mains=former, version=version, written=written)
    if odd_names := [name for name in obsolete if name not in changes]:
        refs.pack(disk, dict.fromkeys(odd_names))
    repository.refresh()
    compaction.compact(repository)
    _sweep_loose_objects(repository)


def clean_up_packs(repository: Repository) -> bool:
    """Removes temporary files and lone indexes. True if a pack's missing index was rebuilt."""
    disk = repository.disk
    disk.remove(TEMPORARY)
    disk.remove(packing.TEMPORARY_PACK)
    disk.remove_tree(layout.SPARES)
    with_data, with_index = packs.stems(disk, ".pack"), packs.stems(disk, ".idx")
    reindexed = [packing.reindex(disk, packs.Pack(disk, stem)) for stem in with_data - with_index]
    packing.remove_packs(disk, with_index - with_data)
    if with_data:
        # A killed writer's pack may not be durable yet, and we are about to rely on it.
        disk.sync_folder(packs.FOLDER)
    disk.durable_packs = with_data
    repository.objects.packs(rescan=True)
    return any(reindexed)


def _ledger_is_in_doubt(repository: Repository) -> bool:
    if not repository.may_have_effects():
        return False
    from gitstate.repo import ledger_recovery

    return ledger_recovery.is_in_doubt(repository)


def _name_branches(view: ReadView, tips: list[bytes | None]) -> dict[str, bytes]:
    others = {str(position): tip for position, tip in enumerate(tips) if tip}
    commits = view._replace(abandoned=others).commits()
    return branches.name_branches(commits, view.main, others.values())


def _replay(repository: Repository) -> None:
    """Writes out the journal's objects and refs wherever git's files lack them."""
    disk, log = repository.disk, repository.journal
    for id, found in log.objects.items():
        if loose.read(disk, id):
            continue
        if disk.exists(loose.name(id)) or not repository.objects.find_packed(id):
            loose.write(disk, id, *found)
    refs.write(disk, refs.outdated(disk, {MAIN: None, **log.refs}))


def _sweep_loose_objects(repository: Repository) -> None:
    """Of loose objects outside the journal, removes the packed and sets aside the corrupt."""
    disk, unreachable = repository.disk, set()
    repository.objects.packs(rescan=True)
    for id in loose.ids(disk) - repository.journal.objects.keys():
        if repository.objects.find_packed(id):
            disk.remove(loose.name(id))
        elif loose.read(disk, id):
            unreachable.add(id)
        else:
            disk.set_aside(loose.name(id))
    repository.unreachable = unreachable


def _sweep_tags(repository: Repository, view: ReadView) -> None:
    """Removes the tags of unsynced saves that were lost in a power cut."""
    disk, objects = repository.disk, repository.objects
    for name in refs.loose_names(disk, refs.TAGS.rstrip("/")):
        id = None if name in repository.journal.refs else refs.read_file(disk, name)
        if id is None:
            continue
        if not objects.find(id):
            disk.set_aside(name)
        elif branches.is_step_tag(objects, name, id) and objects.commit(id).number > view.highest:
            disk.remove(name)
            disk.sync_folder(refs.TAGS)


def _keep_unreadable_records(disk: Disk, start: int) -> None:
    if unreadable := (disk.read(journal.FILE) or b"")[start:].rstrip(b"\0"):
        _logger.warning("%s: the journal's unreadable end is kept in %s", disk.root, DAMAGED)
        disk.keep_damaged(journal.FILE, unreadable)


def _keep_moved_main(repository: Repository, view: ReadView, moved: bytes) -> bool:
    """Puts the commit that `main` was moved to on a branch, and resets `main`. False if damaged."""
    if repository.complete_checkpoint(moved, set(view.branches.values())):
        rebuild(repository, _name_branches(view, [*view.abandoned.values(), moved]), view.highest)
    elif view.objects.find(moved) and not branches.is_checkpoint(view.objects, moved):
        refs.pack(repository.disk, {branches.MOVED + moved.hex()[:12]: moved})
        rebuild(repository, view.branches, view.highest)
    else:
        return False
    return True


def _moved_error(repository: Repository, view: ReadView, moved: bytes) -> ConflictError:
    short = moved.hex()[:12]
    if branches.is_checkpoint(view.objects, moved):
        kept = f"To go on from there instead, run `gitstate restore` with the ref {short}."
    else:
        kept = f"That commit is no checkpoint, and is kept on the branch moved/{short}."
    back = f" at @{head.number}" if (head := view.head) else ""
    return ConflictError(
        f"Another program moved `main` of {repository.name!r} to {short}, so this write was not "
        f"made. Nothing is lost: `main` is back{back}, and trying again goes on from there. {kept}"
    )
