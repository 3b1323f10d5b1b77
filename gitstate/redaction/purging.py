"""Taking a text out of everything that a store keeps of one agent."""

from collections.abc import Mapping

from gitstate._util.objects import TreeEntry
from gitstate._util.progress import Progress
from gitstate.core import events, side_log
from gitstate.core.handle import Handle
from gitstate.core.parts import part_name
from gitstate.errors import ConflictError, InvalidInputError
from gitstate.redaction.digests import TextDigest
from gitstate.redaction.reports import PurgeReport
from gitstate.redaction.scrubbing import PurgedText, Scrubber
from gitstate.repo import (
    branches,
    compaction,
    quarantine,
    refs,
    remote_state,
    removals,
    rewriting,
    writer,
)
from gitstate.repo.commits import Commit, write_commit
from gitstate.repo.disk import DAMAGED, Disk
from gitstate.repo.gitobjects import Batch
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.pruning import Rewritten
from gitstate.repo.repository import ReadView


def purge_as_elsewhere(handle: Handle, secret: str, fact: str | None) -> None:
    """Repeats another copy's purge, and records its fact, or a new one if it recorded none."""
    purge(handle, secret, False, lambda _: None, fact or str(TextDigest.of(secret)))


def purge(
    handle: Handle, secret: str, dry_run: bool, progress: Progress, fact: str | None = None
) -> PurgeReport:
    """Rewrites every commit and side log without the text. A rerun finishes an interrupted one."""
    text, store, name = PurgedText(secret), handle.location, handle.name
    if text.redact(name) != name:
        raise InvalidInputError(
            "That text is in the agent's own name. Fork the agent to another name, purge the "
            "fork, and delete this one."
        )
    agent, timeout = handle.cached, store.lock_timeout
    repository, disk = agent.repository, agent.repository.disk
    with side_log.lock_all(disk, timeout) as side_logs, writer.writing(repository, timeout) as view:
        compaction.require_valid_packs(repository)
        foreign = rewriting.foreign_refs(repository, view)
        movable = {
            ref: id
            for ref, id in foreign.items()
            if ref.startswith("refs/") and branches.is_checkpoint(view.objects, id)
        }
        batch, ours = Batch(), view.commits()
        everything = view._replace(abandoned={**view.abandoned, **movable}).commits()
        versions = redacted(view.objects, everything, secret, batch, progress)
        new = _relinked(batch, everything, versions)
        replaced = {id for id, commit in new.items() if commit.id != id}
        for id, commit in new.items():
            text.require_gone((batch.objects.get(commit.id) or view.objects.read(id))[1])
        _require_not_held(view, foreign, movable, replaced, text)
        scrubber = Scrubber(text, view.objects, batch)
        logged = {file: side_log.parse(disk.read(file) or b"") for file in side_logs}
        records = {file: [*map(scrubber.json, old)] for file, old in logged.items()}
        damaged, top = len(disk.names(DAMAGED)), Disk(str(store.path))
        logs = [top.read(file) or b"" for file in events.log_files(top)]
        in_events = sum(log.count(known) for log in logs for known in text.spellings)
        if not dry_run:
            # The history goes last: until then, a pull that was killed can find the text again.
            quarantine.sweep(top.root)
            in_events = sum(
                rewriting.mask_in_place(top, f, text.spellings) for f in events.log_files(top)
            )
            for file, purged in records.items():
                side_log.overwrite(disk, file, side_log.serialize(purged))
            agent.encoders = {}
            tips = {ref: new[tip].id for ref, tip in view.branches.items()}
            history = Rewritten({new[id].id: new[id] for id in ours}, tips)
            changes = rewriting.ref_changes(view, ours, history)
            if fact or versions or records != logged:
                record, fact_line = (
                    removals.tip_of(repository, view),
                    fact or str(TextDigest.of(secret)),
                )
                changes[refs.REMOVALS] = removals.extend(batch, view.objects, record, [fact_line])
            rewriting.replace(repository, changes, batch.objects, view.highest)
            moved = {ref: new[id].id for ref, id in movable.items() if id in replaced}
            rewriting.move_foreign_refs(repository, moved)
            progress("Packing")
            if not fact:  # Otherwise no one here asked to lose them.
                remote_state.remove_damaged(disk)
            rewriting.remove_traces(repository)
        others = () if dry_run else rewriting.other_files(disk)
        left_in = tuple(text.redact(file) for file in others if text.is_in(disk.read(file) or b""))

    numbers = sorted(commit.number for commit in versions.values())
    if numbers and not dry_run:
        handle.record("purge", f"rewrote {len(numbers)} checkpoints")
    return PurgeReport(tuple(numbers), text.replacement, in_events, damaged, left_in, dry_run)


def redacted(
    objects: ObjectStore,
    commits: Mapping[bytes, Commit],
    secret: str,
    batch: Batch,
    progress: Progress = lambda _: None,
) -> dict[bytes, Commit]:
    """Those of the commits that hold the text, without it. Their trees are added to the batch."""
    text = PurgedText(secret)
    scrubber, versions = Scrubber(text, objects, batch), {}
    for count, (id, old) in enumerate(sorted(commits.items(), key=lambda pair: pair[1].number)):
        if count % 50 == 0:
            progress(f"Searching: {count:,}/{len(commits):,}")
        parts = objects.read_folder(old.tree)
        growth = {part_name(name): scrubber.entry(part)[1] for name, part in parts.items()}
        commit = old._replace(
            tree=scrubber.entry(TreeEntry(old.tree, True))[0].id,
            step=text.redact(old.step),
            meta=scrubber.json(old.meta),
            sizes={part: size + growth.get(part, 0) for part, size in old.sizes.items()},
        )
        if commit != old:
            versions[id] = commit._replace(uid=removals.uid(old))
    return versions


def _relinked(
    batch: Batch, commits: Mapping[bytes, Commit], versions: Mapping[bytes, Commit]
) -> dict[bytes, Commit]:
    """Each commit as it is after the purge, by its old id."""
    new: dict[bytes, Commit] = {}
    for old in sorted(commits.values(), key=lambda commit: commit.number):
        commit = versions.get(old.id, old)._replace(parent=old.parent and new[old.parent].id)
        new[old.id] = old if commit == old else write_commit(batch, commit)
    return new


def _require_not_held(
    view: ReadView,
    foreign: dict[str, bytes],
    movable: dict[str, bytes],
    replaced: set[bytes],
    text: PurgedText,
) -> None:
    """A user's ref to a checkpoint moves with it. Any other that keeps the text is an error."""
    objects = view.objects
    clean = objects.reachable(view.branches.values(), check_files=False) if foreign else {}
    for ref, id in foreign.items():
        own = () if ref in movable else objects.reachable([id], clean.keys() - replaced)
        holds_it = any(held in replaced or text.is_in(objects.read(held)[1]) for held in own)
        if holds_it or text.redact(ref) != ref:
            raise ConflictError(
                f"{text.redact(ref)}, which was made with stock git, would keep that text. "
                "Nothing was changed. Delete it (`git update-ref -d`), and purge again."
            )
