"""`verify --fix`: rebuilding what can be rebuilt, and setting aside what can't be read."""

from gitstate.errors import CorruptedStoreError
from gitstate.repo import (
    branches,
    compaction,
    gc_roots,
    layout,
    packing,
    packs,
    recovery,
    refs,
    writer,
)
from gitstate.repo.commits import write_commit
from gitstate.repo.disk import DAMAGED
from gitstate.repo.fsck import Survey, survey
from gitstate.repo.gitobjects import COMMIT, Batch
from gitstate.repo.pruning import reparent
from gitstate.repo.repository import Repository


def fix(repository: Repository, timeout: float) -> Survey:
    """Returns what was wrong. Afterwards only whole checkpoints are on any line."""
    with writer.exclusive(repository, timeout):
        repository.forget()
        found = survey(repository)
        if _reindex_packs(repository):
            # Checkpoints that only a damaged index hid are whole again.
            repository.forget()
            hidden, found = found, survey(repository)
            found.problems += [
                problem for problem in hidden.problems if problem.code == "pack-index"
            ]
        _replace_bad_files(repository, found)
        recovery.tidy_packs(repository)
        _keep_moved_main(repository, found)
        lines, has_losses = _store_whole_lines(repository, found)
        recovery.rebuild(repository, lines, found.highest)
        if has_losses or found.bad_packs:
            _remove_the_rest(repository, found)
        repository.forget()
        return found


def _reindex_packs(repository: Repository) -> bool:
    disk = repository.disk
    present = [packs.Pack(disk, stem) for stem in packs.stems(disk, ".pack")]
    mended = [pack for pack in present if not pack.index_is_valid() and packing.reindex(disk, pack)]
    return bool(mended)


def _replace_bad_files(repository: Repository, found: Survey) -> None:
    disk = repository.disk
    for name in found.bad_files:
        if content := disk.read(name):
            disk.keep_damaged(name, content)
        if name == refs.PACKED:
            readable = {name: id for name, id in refs.read_all(disk).items() if id}
            refs.pack(disk, readable, afresh=True)
        else:
            disk.publish(
                name, layout.HEAD if name == "HEAD" else layout.config(disk.shared), sync=True
            )
    packing.remove_derived_files(disk)
    for name in disk.names(packs.FOLDER):
        if name.endswith((".bitmap", ".rev")):  # Stock git's caches, which nothing here can check.
            disk.remove(f"{packs.FOLDER}/{name}")


def _keep_moved_main(repository: Repository, found: Survey) -> None:
    moved = refs.read(repository.disk, refs.MAIN)
    is_unknown_checkpoint = moved not in found.commits and repository.whole_checkpoint(
        moved, set(found.whole)
    )
    if moved and (found.foreign_main or is_unknown_checkpoint):
        refs.pack(repository.disk, {branches.MOVED + moved.hex()[:12]: moved})


def _store_whole_lines(repository: Repository, found: Survey) -> tuple[dict[str, bytes], bool]:
    batch = Batch()
    # A bridged commit names a lost parent, so it must be written anew, and all after it too.
    commits, keep, renamed = {}, set(), dict[bytes | None, bytes | None]({None: None})
    for old in sorted(found.commits.values(), key=lambda commit: commit.number):
        commit = old._replace(parent=renamed[old.parent])
        if old.id in found.bridged or commit.parent != old.parent:
            commit = write_commit(batch, commit)
        commits[commit.id], renamed[old.id] = commit, commit.id
        if old.id in found.whole:
            keep.add(commit.id)
    tips = {name: tip for name, old_tip in found.branches.items() if (tip := renamed[old_tip])}
    new = reparent(batch, commits, keep, tips, found.highest)
    lines = new.branches
    if lines and refs.MAIN not in lines:
        newest = max(lines, key=lambda name: new.commits[lines[name]].number)
        lines[refs.MAIN] = lines.pop(newest)
    wanted = batch.objects.keys() & new.commits.keys()
    packing.write_pack(repository.disk, wanted, batch.objects.__getitem__)
    repository.objects.packs(rescan=True)
    return lines, any(problem.code in ("state", "commit", "held") for problem in found.problems)


def _remove_the_rest(repository: Repository, found: Survey) -> None:
    """Moves damaged packs, and what is left of damaged checkpoints, out of git's sight."""
    disk, view = repository.disk, repository.view()
    objects = view.objects
    _, foreign = branches.sort_refs(disk, view, view.branches)
    live = objects.reachable(view.branches.values())
    for name, id in foreign.items():
        try:
            live |= objects.reachable([id], live)
        except CorruptedStoreError:
            disk.keep_damaged(name, id.hex().encode() + b"\n")
            refs.pack(disk, {name: None})
    for name, ids in gc_roots.find(disk, objects).items():
        try:
            live |= objects.reachable(ids, live)
        except CorruptedStoreError:
            disk.set_aside(name)

    remains = {id for id in objects.ids() - live.keys() if objects.find(id)}
    packing.write_pack(disk, remains, objects.read, folder=DAMAGED)
    commits = [id for id, kind in live.items() if kind == COMMIT]
    for pack in found.bad_packs:
        # Kept first: the new pack has the same name where it has the content that this one had.
        disk.keep_damaged(pack.data_file, disk.read(pack.data_file) or b"")
        disk.keep_damaged(pack.index_file, disk.read(pack.index_file) or b"")
    good = packing.write_pack(disk, live.keys(), objects.read, commits)
    packing.remove_packs(disk, packs.stems(disk, ".pack") - {good})
    compaction.collect(repository, live)
