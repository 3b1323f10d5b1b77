"""Rewriting history without some checkpoints, and giving their space back."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from gitstate._util.files import explaining_failures
from gitstate.repo import branches, compaction, gc_roots, journal, loose, removals, writer
from gitstate.repo.commits import Commit, write_commit
from gitstate.repo.gitobjects import Batch
from gitstate.repo.refs import EFFECTS, MAIN, REMOVALS
from gitstate.repo.repository import ReadView, Repository

MAX_COMMITS_TO_CACHE = 32  # The next prune, if it comes soon, starts by reading them.

Chooser = Callable[[ReadView, list[Commit], list[Commit]], Collection[bytes]]
"""Takes the commits on `main` (newest first) and the abandoned ones; returns the ids to keep."""

Relabel = Callable[[ReadView, list[Commit], list[Commit], Collection[bytes]], Mapping[bytes, bytes]]
"""Takes the same, and the ids to keep; returns the new `labels` of some of those, by id."""


class Rewritten(NamedTuple):
    commits: dict[bytes, Commit]
    branches: dict[str, bytes]


class PruneResult(NamedTuple):
    kept: list[Commit]
    dropped: list[Commit]
    abandoned: list[Commit]
    """The kept commits that are not on `main`."""
    bytes_before: int
    bytes_after: int
    abandoned_bytes: int
    held_by: list[str]


def prune(
    repository: Repository,
    choose: Chooser,
    relabel: Relabel,
    timeout: float,
    *,
    dry_run: bool = False,
    thorough: bool = False,
) -> PruneResult:
    """Drops the checkpoints that `choose` does not keep. `thorough` also recompresses all packs."""
    if dry_run:
        return repository.reading(
            lambda view: _prune(repository, view, choose, relabel, True, False)
        )
    with writer.writing(repository, timeout) as view:
        return _prune(repository, view, choose, relabel, False, thorough)


def reparent(
    batch: Batch,
    commits: Mapping[bytes, Commit],
    keep: Collection[bytes],
    tips: Mapping[str, bytes],
    highest: int,
    version: int = 1,
    labels: Mapping[bytes, bytes] | None = None,
) -> Rewritten:
    """Puts each kept commit on its nearest kept ancestor, and names the resulting branches.

    All get the newest format that any of the commits has, and at least `version`.
    """
    version = max([version, *(commit.version for commit in commits.values())])
    dropped_the_highest = all(max(commits[id].number, commits[id].highest) < highest for id in keep)
    nearest: dict[bytes | None, bytes | None] = {None: None}
    new: dict[bytes, Commit] = {}
    for old in sorted(commits.values(), key=lambda commit: commit.number):
        nearest[old.id] = nearest[old.parent]
        if old.id in keep:
            commit = old._replace(parent=nearest[old.parent], version=version)
            if labels and old.id in labels:
                commit = commit._replace(labels=labels[old.id])
            if commit != old:
                commit = write_commit(batch, commit)
            nearest[old.id], new[commit.id] = commit.id, commit
    main = nearest[tips.get(MAIN)]
    others = [tip for name, old in tips.items() if name != MAIN and (tip := nearest[old])]
    renamed = branches.name_branches(new, main, others)
    if dropped_the_highest and main:
        return _record_highest(batch, new, renamed, highest)
    return Rewritten(new, renamed)


def ancestry_in(commits: Mapping[bytes, Commit], tip: bytes | None) -> Iterator[Commit]:
    while tip:
        yield commits[tip]
        tip = commits[tip].parent


def _record_highest(
    batch: Batch, commits: dict[bytes, Commit], tips: dict[str, bytes], highest: int
) -> Rewritten:
    """Records the highest number on the newest commit, a tip, so that a clone does not reuse it."""
    newest = max(commits.values(), key=lambda commit: commit.number)
    updated = write_commit(batch, newest._replace(highest=highest))
    del commits[newest.id]
    batch.objects.pop(newest.id, None)
    tips = {name: updated.id if tip == newest.id else tip for name, tip in tips.items()}
    return Rewritten(commits | {updated.id: updated}, tips)


def _prune(
    repository: Repository,
    view: ReadView,
    choose: Chooser,
    relabel: Relabel,
    dry_run: bool,
    thorough: bool,
) -> PruneResult:
    if not view.main:
        raise repository.missing()
    objects, commits = view.objects, view.commits()
    history = list(ancestry_in(commits, view.main))
    off_main = list(commits.values())[len(history) :]
    keep = {view.main, *choose(view, history, off_main)}
    old_refs = view.branches | branches.tags_of(history)
    on_disk, foreign = branches.partition_refs(repository.disk, view, old_refs)
    compaction.require_valid_packs(repository)
    held = gc_roots.find(repository.disk, objects)
    foreign.pop(REMOVALS, None)
    record = removals.tip_of(repository, view)
    others = [*foreign.values(), *gc_roots.roots(held, objects)]
    ids_by_pack = {pack.stem: pack.ids() for pack in repository.objects.packs()}
    packed = set[bytes]().union(*ids_by_pack.values())
    present = objects.reachable(
        filter(None, [*view.branches.values(), *others, record]), verified=packed
    )

    batch = Batch()
    labels = relabel(view, history, off_main, keep)
    new = reparent(batch, commits, keep, view.branches, view.highest, labels=labels)
    new_history = list(ancestry_in(new.commits, new.branches[MAIN]))
    new_refs = new.branches | branches.tags_of(new_history)

    def read(id: bytes) -> tuple[int, bytes]:
        return batch.objects.get(id) or objects.read(id)

    def reachable(roots: Iterable[bytes]) -> dict[bytes, int]:
        return objects.reachable(roots, read=read, check_files=False)

    changes = branches.differences(old_refs, new_refs) | branches.differences(on_disk, new_refs)
    dropped = [commit for commit in commits.values() if commit.id not in keep]
    if dropped:
        changes[REMOVALS] = record = removals.extend(
            batch, objects, record, map(removals.uid, dropped)
        )
    live = (
        reachable(filter(None, [*new.branches.values(), *others, record])) if changes else present
    )
    before = _disk_usage(repository)
    if dry_run:
        unwanted = present.keys() - live.keys() - keep
        after = max(0, before - _footprint(repository, unwanted))
    else:
        if changes and (
            error := writer.commit(repository, batch.objects, changes, view.highest, is_upkeep=True)
        ):
            with explaining_failures("return the space of the pruned checkpoints (`gc` will)"):
                raise error
        if thorough:
            repository.republish()
        compaction.collect(repository, live, ids_by_pack, thorough=thorough)
        after = _disk_usage(repository)
        for commit in new_history[:MAX_COMMITS_TO_CACHE]:
            repository.objects.remember(commit)

    on_main = {commit.id for commit in new_history}
    abandoned = [commit for commit in new.commits.values() if commit.id not in on_main]
    only_abandoned = (
        live.keys() - reachable(filter(None, [new.branches[MAIN], record])).keys()
        if abandoned
        else ()
    )
    still_held = any(commit.id in live for commit in dropped)
    return PruneResult(
        kept=[commits[id] for id in keep] if dry_run else list(new.commits.values()),
        dropped=dropped,
        abandoned=abandoned,
        bytes_before=before,
        bytes_after=after,
        abandoned_bytes=_footprint(repository, only_abandoned) if abandoned else 0,
        held_by=sorted([*foreign.keys() - {EFFECTS}, *held]) if still_held else [],
    )


def _disk_usage(repository: Repository) -> int:
    files = [journal.FILE, *map(loose.name, (*repository.journal.objects, *repository.unreachable))]
    packed = sum([pack.size() for pack in repository.objects.packs()])
    return packed + sum([repository.disk.size(name) or 0 for name in files])


def _footprint(repository: Repository, ids: Collection[bytes]) -> int:
    """The bytes that these objects take on disk now."""
    journaled = repository.journal.objects
    total = sum([2 * len(journaled[id][1]) for id in ids if id in journaled])
    for pack in repository.objects.packs(rescan=True):
        end = (repository.disk.size(pack.data_file) or 20) - 20
        for id, offset, _ in sorted(pack.rows(), key=lambda row: row[1], reverse=True):
            total += end - offset + 28 if id in ids else 0
            end = offset
    return total
