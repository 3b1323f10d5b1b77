"""Taking a text out of everything that a store keeps of one agent."""

from __future__ import annotations

import os

from gitstate._util.objects import TreeEntry
from gitstate._util.progress import Progress
from gitstate.core import events, side_log
from gitstate.core.handle import Handle
from gitstate.core.parts import part_name
from gitstate.errors import ConflictError, InvalidInputError
from gitstate.redaction.reports import PurgeReport
from gitstate.redaction.scrubbing import PurgedText, Scrubber
from gitstate.repo import branches, compaction, quarantine, remote_state, rewriting, writer
from gitstate.repo.commits import Commit, write_commit
from gitstate.repo.disk import DAMAGED, Disk
from gitstate.repo.gitobjects import Batch
from gitstate.repo.pruning import Rewritten
from gitstate.repo.repository import ReadView


def purge(
    handle: Handle,
    secret: str,
    dry_run: bool,
    progress: Progress,
    *,
    keep_damaged: bool = False,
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
        new, numbers = _rewritten(view, everything, text, batch, progress)
        replaced = {id for id, commit in new.items() if commit.id != id}
        _require_not_held(view, foreign, movable, replaced, text)
        scrubber = Scrubber(text, view.objects, batch)
        records = {
            file: [scrubber.json(record) for record in side_log.parse(disk.read(file) or b"")]
            for file in side_logs
        }
        damaged = len(disk.names(DAMAGED))
        if not dry_run:
            for file, purged in records.items():
                side_log.overwrite(disk, file, side_log.serialize(purged))
            agent.encoders = {}
            lines = {ref: new[tip].id for ref, tip in view.branches.items()}
            history = Rewritten({new[id].id: new[id] for id in ours}, lines)
            rewriting.replace(repository, view, ours, history, batch.objects, view.highest)
            moved = {ref: new[id].id for ref, id in movable.items() if id in replaced}
            rewriting.move_foreign_refs(repository, moved)
            progress("Packing")
            if not keep_damaged:
                remote_state.remove_damaged(disk)
            rewriting.remove_traces(repository)
        others = () if dry_run else rewriting.other_files(disk)
        left_in = tuple(text.redact(file) for file in others if text.is_in(disk.read(file) or b""))

    top = Disk(str(store.path))
    if dry_run:
        logs = [top.read(file) or b"" for file in _logs(top)]
        in_events = sum(log.count(known) for log in logs for known in text.spellings)
    else:
        quarantine.sweep(top.root)
        in_events = sum(rewriting.mask_in_place(top, file, text.spellings) for file in _logs(top))
        if numbers:
            handle.record("purge", f"rewrote {len(numbers)} checkpoints")
    return PurgeReport(tuple(numbers), text.replacement, in_events, damaged, left_in, dry_run)


def _rewritten(
    view: ReadView, commits: dict[bytes, Commit], text: PurgedText, batch: Batch, progress: Progress
) -> tuple[dict[bytes, Commit], list[int]]:
    """Each commit's new version by its old id, and the numbers of those that held the text."""
    scrubber = Scrubber(text, view.objects, batch)
    new: dict[bytes, Commit] = {}
    numbers = []
    for old in sorted(commits.values(), key=lambda commit: commit.number):
        if len(new) % 50 == 0:
            progress(f"Searching: {len(new):,}/{len(commits):,}")
        parts = view.objects.read_folder(old.tree)
        growth = {part_name(name): scrubber.entry(part)[1] for name, part in parts.items()}
        commit = old._replace(
            tree=scrubber.entry(TreeEntry(old.tree, True))[0].id,
            step=text.redact(old.step),
            meta=scrubber.json(old.meta),
            sizes={part: size + growth.get(part, 0) for part, size in old.sizes.items()},
        )
        if commit != old:
            numbers.append(old.number)
        commit = commit._replace(parent=new[old.parent].id if old.parent else None)
        if commit != old:
            commit = write_commit(batch, commit)
        text.require_gone((batch.objects.get(commit.id) or view.objects.read(commit.id))[1])
        new[old.id] = commit
    return new, numbers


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


def _logs(store: Disk) -> list[str]:
    """The events, the backup hook's log, and what revived agents printed."""
    revived = () if os.path.islink(store.path("logs")) else store.names("logs")
    names = [*events.FILES, "push.log", *(f"logs/{n}" for n in revived if n.endswith(".log"))]
    return [n for n in names if os.path.isfile(store.path(n)) and not os.path.islink(store.path(n))]
