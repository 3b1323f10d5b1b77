"""Getting an agent's conversation working again: going back to a healthy one, or repairing it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from gitstate.core import pauses, saving
from gitstate.core.backend import again_if_stale
from gitstate.core.checkpoint import Checkpoint, State, describe, find
from gitstate.core.conversation import (
    StateRepair,
    check_stored,
    newest_healthy,
    recovery_cost,
    repair_stored,
)
from gitstate.core.handle import Handle
from gitstate.core.parts import EXTRA, StatePath
from gitstate.core.restoring import check_out
from gitstate.core.retention import NEEDS
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository
from gitstate.transcripts import Finding, HistoryRepair, HistoryReport


class Rollback(NamedTuple):
    """What `recover` would do."""

    broken: Checkpoint
    healthy: Checkpoint
    messages_lost: int
    repair_would_keep: int


def check(view: ReadView, commit: Commit, path: StatePath | None, **options: Any) -> HistoryReport:
    """Checks the conversation. A paused run answers its own calls, so it need not be ready."""
    awaited = options["ready"] and pauses.waits_for(view, commit)
    options["ready"] = options["ready"] and not awaited
    report = check_stored(view.objects, commit, path, **options)
    if report.pending and awaited:
        message = f"the run waits for {awaited}, so its pending calls are left open"
    elif report.pending and options["ready"] and pauses.is_scheduled(view, commit):
        message = (
            "the run may only be paused, and with its calls answered it would skip their tools"
        )
    else:
        return report
    note = Finding("waiting", "warning", message, ids=report.pending)
    return replace(report, findings=(*report.findings, note))


def plan(handle: Handle, path: StatePath | None) -> Rollback | None:
    """None if the newest checkpoint is healthy."""

    def read(repository: Repository, view: ReadView) -> Rollback | None:
        head = find(repository, view, None)
        healthy, report = newest_healthy(view.objects, _candidates(view, head), path)
        if report.ok:
            return None
        cost = recovery_cost(view.objects, head, healthy, path)
        return Rollback(describe(head), describe(healthy), *cost)

    return handle.read(read)


@again_if_stale
def recover(handle: Handle, path: StatePath | None) -> State:
    with handle.writing("recover") as (repository, view):
        candidates = _candidates(view, find(repository, view, None))
        healthy, report = newest_healthy(view.objects, candidates, path)
        cause = f"the conversation was broken: {report.errors[0]}" if report.errors else ""
        return check_out(handle, repository, view, healthy, "rollback", cause)


def repair(handle: Handle, path: StatePath | None, dry_run: bool, **options: Any) -> StateRepair:
    head = handle.checkpoint()

    def read(repository: Repository, view: ReadView) -> tuple[Commit, HistoryRepair, str, Any]:
        commit = find(repository, view, head)
        # With a result made up for its call, the run would skip the tool once it is approved.
        options["ready"] = options["ready"] and not pauses.waits_for(view, commit)
        return commit, *repair_stored(view.objects, commit, path, **options)

    commit, repaired, part, value = handle.read(read)
    saved = None
    if repaired.changes and not dry_run:
        # A framework goes on from a repair with the bookkeeping of the checkpoint before it.
        meta = {NEEDS: [head.number]} if EXTRA in commit.sizes else None
        saved = saving.save(
            handle, "repair", lambda draft: draft.replace(part, value), head, saving.Options(meta)
        )
        handle.record("repair", " ".join(map(str, repaired.changes[:5])), saved.number)
    return StateRepair(saved, repaired.changes, repaired.invalidates_thinking)


def _candidates(view: ReadView, head: Commit) -> Iterator[Commit]:
    """The head, and what a recovery may go back to. Input that broke the run would do so again."""
    for commit in view.objects.ancestry(head.id):
        if commit.id == head.id or not pauses.holds_input(view, commit):
            yield commit
