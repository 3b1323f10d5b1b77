"""`verify --fix`: rebuilding what can be rebuilt, and setting aside what can't be read."""

from gitstate.errors import CorruptedStoreError
from gitstate.repo import branches, compaction, gc_roots, layout, packing, packs, recovery, refs
from gitstate.repo.commits import write_commit
from gitstate.repo.disk import DAMAGED
from gitstate.repo.fsck import Findings, check
from gitstate.repo.gitobjects import COMMIT, Batch
from gitstate.repo.pruning import reparent
from gitstate.repo.repository import Repository
from gitstate.repo.writer import exclusive


def fix(repository: Repository, timeout: float) -> Findings:
    """Returns what was wrong. Afterwards every checkpoint on a branch can be read in full."""
    disk = repository.disk
    with exclusive(repository, timeout):
        repository.forget()
        found = check(repository)
        present = [packs.Pack(disk, stem) for stem in packs.stems(disk, ".pack")]
        if sum(packing.reindex(disk, pack) for pack in present if not pack.index_is_valid()):
            # Checkpoints that only a damaged index hid can be read again.
            repository.forget()
            earlier, found = found.problems, check(repository)
            found.problems += [problem for problem in earlier if problem.code == "pack-index"]
        _replace_bad_files(repository, found)
        recovery.clean_up_packs(repository)
        _keep_moved_main(repository, found)
        rebuilt, has_losses = _store_valid_branches(repository, found)
        recovery.rebuild(repository, rebuilt, found.highest, is_fix=True)
        if has_losses or found.bad_packs:
            _set_aside_damage(repository, found)
        repository.forget()
        return found


def _replace_bad_files(repository: Repository, found: Findings) -> None:
    disk = repository.disk
    for name in found.bad_files:
        if content := disk.read(name):
            disk.keep_damaged(name, content)
        if name == refs.PACKED:
            readable = {name: id for name, id in refs.read_all(disk).items() if id}
            refs.pack(disk, readable, afresh=True)
        else:
            fresh = layout.HEAD if name == "HEAD" else layout.config(disk.shared)
            disk.publish(name, fresh, sync=True)
    packing.remove_derived_files(disk)
    for name in disk.names(packs.FOLDER):
        if name.endswith((".bitmap", ".rev")):  # Stock git's caches, which nothing here can check.
            disk.remove(f"{packs.FOLDER}/{name}")


def _keep_moved_main(repository: Repository, found: Findings) -> None:
    """If another program moved `main`, keeps that commit on a branch of its own."""
    moved = refs.read(repository.disk, refs.MAIN)
    unknown = moved not in found.commits and repository.complete_checkpoint(moved, set(found.valid))
    if moved and (found.foreign_main or unknown):
        refs.pack(repository.disk, {branches.MOVED + moved.hex()[:12]: moved})


def _store_valid_branches(repository: Repository, found: Findings) -> tuple[dict[str, bytes], bool]:
    """Rewrites history without damaged checkpoints. Returns the tips, and whether any is lost."""
    batch = Batch()
    # A commit whose parent is lost must be rewritten, and so must its descendants.
    commits, keep, renamed = {}, set(), dict[bytes | None, bytes | None]({None: None})
    for old in sorted(found.commits.values(), key=lambda commit: commit.number):
        commit = old._replace(parent=renamed[old.parent])
        if old.id in found.reparented or commit.parent != old.parent:
            commit = write_commit(batch, commit)
        commits[commit.id], renamed[old.id] = commit, commit.id
        if old.id in found.valid:
            keep.add(commit.id)
    tips = {name: tip for name, old_tip in found.branches.items() if (tip := renamed[old_tip])}
    new = reparent(batch, commits, keep, tips, found.highest)
    rebuilt = new.branches
    if rebuilt and refs.MAIN not in rebuilt:
        newest = max(rebuilt, key=lambda name: new.commits[rebuilt[name]].number)
        rebuilt[refs.MAIN] = rebuilt.pop(newest)
    wanted = batch.objects.keys() & new.commits.keys()
    packing.write_pack(repository.disk, wanted, batch.objects.__getitem__)
    repository.objects.packs(rescan=True)
    losses = ("state", "commit", "held", "effects")
    return rebuilt, any(problem.code in losses for problem in found.problems)


def _set_aside_damage(repository: Repository, found: Findings) -> None:
    """Moves damaged packs, and what is left of damaged checkpoints, into `DAMAGED`."""
    disk, view = repository.disk, repository.view()
    objects = view.objects
    _, foreign = branches.partition_refs(disk, view, view.branches)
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
        # Copy it first: a new pack with the same content has the same name, and replaces it.
        disk.keep_damaged(pack.data_file, disk.read(pack.data_file) or b"")
        disk.keep_damaged(pack.index_file, disk.read(pack.index_file) or b"")
    good = packing.write_pack(disk, live.keys(), objects.read, commits)
    packing.remove_packs(disk, packs.stems(disk, ".pack") - {good})
    compaction.collect(repository, live)
