"""Taking a text out of everything that a store keeps of one agent."""

import logging
from collections.abc import Mapping

from gitstate._util.progress import Progress
from gitstate.core.backend import again_if_stale
from gitstate.core.effects import require_agent
from gitstate.core.handle import Handle
from gitstate.core.location import backend_of
from gitstate.errors import ConflictError, InvalidInputError
from gitstate.redaction.commits import CommitScrubber, relinked
from gitstate.redaction.digests import TextDigest
from gitstate.redaction.ledger import scrubbed_ledger
from gitstate.redaction.purged_text import PurgedText
from gitstate.redaction.reports import LeftValue, PurgeReport, shown
from gitstate.redaction.scrubbing import Scrubber
from gitstate.repo import (
    branches,
    compaction,
    ledger_recovery,
    refs,
    remote_state,
    removals,
    rewriting,
    side_files,
    writer,
)
from gitstate.repo.commits import Commit
from gitstate.repo.disk import DAMAGED
from gitstate.repo.gitobjects import Batch
from gitstate.repo.ledger import Ledger
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.pruning import Rewritten
from gitstate.repo.quarantine import Quarantine
from gitstate.repo.repository import ReadView, Repository

_DERIVED = b'{"gitstate.derived":'
"""The start of a side log's record that was worked out from the checkpoints, as a vector is."""

_logger = logging.getLogger("gitstate")


def require_content(handle: Handle) -> None:
    """Raises unless the agent has a checkpoint, an effect or a side log's record."""
    with handle.explaining("read"):
        disk = handle.repository.disk
        if not any(side_files.parse(disk.read(file) or b"") for file in side_files.files(disk)):
            require_agent(handle)


@again_if_stale
def purge(handle: Handle, secret: str, dry_run: bool, progress: Progress) -> PurgeReport:
    """Rewrites every commit and side log without the text. A rerun finishes an interrupted one."""
    job = _Purge(handle, secret, progress)
    return job.preview() if dry_run else job.run()


def purge_as_elsewhere(handle: Handle, secret: str, fact: str | None) -> None:
    """Repeats another copy's purge, and records its fact, or a new one if it recorded none."""
    # The first release recorded none, and left a snapshot's hash. The commits must match its own.
    job = _Purge(handle, secret, lambda _: None, fact or str(TextDigest.of(secret)), bool(fact))
    _warn_of([left.path for left in job.run().left_values])


def redacted(
    objects: ObjectStore, commits: Mapping[bytes, Commit], secret: str, place: Quarantine
) -> dict[bytes, Commit]:
    """Those of the commits that hold the text, without it. Their trees go to the quarantine."""
    batch = Batch()
    scrubber = CommitScrubber(PurgedText(secret), objects, batch)
    versions = scrubber.versions(commits, lambda _: None)
    scrubber.files.write(place.disk)
    place.add(batch.objects)
    _warn_of([*scrubber.left])
    return versions


def redacted_ledger(objects: ObjectStore, effects: Ledger, secret: str) -> Ledger:
    """The ledger without the text, in memory."""
    batch = Batch()
    redacted, _, left = scrubbed_ledger(
        Scrubber(PurgedText(secret), objects, batch), effects, batch
    )
    _warn_of(left)
    return redacted


class _Purge:
    """One purge. `fact` is its line in the record of removals, if another copy made it first."""

    def __init__(
        self,
        handle: Handle,
        secret: str,
        progress: Progress,
        fact: str | None = None,
        rehashes: bool = True,
    ) -> None:
        self._handle, self._secret, self._text = handle, secret, PurgedText(secret)
        self._progress, self._fact, self._rehashes = progress, fact, rehashes
        self._backend, self._repository = backend_of(handle.location), handle.repository
        if self._text.redact(handle.name) != handle.name:
            raise InvalidInputError(
                "That text is in the agent's own name. Fork the agent to another name, purge the "
                "fork, and delete this one."
            )

    def preview(self) -> PurgeReport:
        """Takes no lock and writes nothing, so it works on a read-only store."""
        logs = side_files.files(self._repository.disk)
        plan = self._repository.reading(lambda view: self._plan(view, logs))
        return plan.report(self._mask_events(dry_run=True), (), dry_run=True)

    def run(self) -> PurgeReport:
        handle, repository = self._handle, self._repository
        timeout = handle.location.lock_timeout
        self._backend.sweep(timeout)  # The store's lock is always taken before an agent's.
        with (
            side_files.lock_all(repository, timeout) as logs,
            writer.writing(repository, timeout) as view,
        ):
            handle.guard()
            compaction.require_valid_packs(repository)
            plan = self._plan(view, logs)
            # The history goes last: until then, a pull that was killed can find the text again.
            in_events = self._mask_events()
            plan.write_side_logs()
            handle.cached.encoders = {}
            is_news = plan.versions or plan.records or plan.effects or plan.left
            own_fact = str(TextDigest.of(self._secret)) if is_news else None
            plan.write_history(self._fact or own_fact)
            self._remove_traces()
            report = plan.report(in_events, self._files_that_hold_it(logs), dry_run=False)
        if report.checkpoints or report.effects:
            more = f" and {report.effects} effects" if report.effects else ""
            handle.record("purge", f"rewrote {len(report.checkpoints)} checkpoints{more}")
        return report

    def _plan(self, view: ReadView, logs: list[str]) -> "_Plan":
        plan = _Plan(self._repository, view, self._text, self._rehashes)
        plan.add_history(self._progress)
        plan.add_side_logs(logs)
        plan.add_ledger()
        return plan

    def _mask_events(self, *, dry_run: bool = False) -> int:
        found: list[tuple[int, int]] = []

        def mask(file: str, content: bytes) -> dict[int, bytes]:
            found.extend(spans := self._text.spans(content))
            return {} if dry_run else {start: b"*" * (end - start) for start, end in spans}

        self._backend.events.edit(mask)
        return len(found)

    def _remove_traces(self) -> None:
        self._progress("Packing")
        if not self._fact:  # Otherwise no one here asked to lose them.
            remote_state.remove_damaged(self._repository.disk)
        rewriting.remove_traces(self._repository)
        self._backend.uncatalog(self._handle.name)

    def _files_that_hold_it(self, side_logs: list[str]) -> tuple[str, ...]:
        disk, text = self._repository.disk, self._text
        others = [file for file in rewriting.other_files(disk) if file not in side_logs]
        return tuple(text.redact(file) for file in others if text.is_in(disk.read(file) or b""))


class _Plan:
    """What a purge will write. Whatever can refuse it does so while this is made, in memory."""

    def __init__(
        self, repository: Repository, view: ReadView, text: PurgedText, rehashes: bool
    ) -> None:
        self._repository, self._view, self._text, self._batch = repository, view, text, Batch()
        self._scrubber = CommitScrubber(text, view.objects, self._batch, rehashes)
        self._foreign = rewriting.foreign_refs(repository, view)
        self._movable = {
            ref: id
            for ref, id in self._foreign.items()
            if ref.startswith("refs/") and branches.is_checkpoint(view.objects, id)
        }
        self._damaged = len(repository.disk.names(DAMAGED))
        self._new: dict[bytes, Commit] = {}
        self._logs: dict[str, list[bytes]] = {}
        self.versions: dict[bytes, Commit] = {}
        self.left = self._scrubber.left
        self.records = self.effects = 0
        self._ledger = ledger_recovery.current(repository)

    def add_history(self, progress: Progress) -> None:
        view, batch = self._view, self._batch
        commits = view._replace(abandoned={**view.abandoned, **self._movable}).commits()
        self.versions = self._scrubber.versions(commits, progress)
        self._new = relinked(batch, commits, self.versions)
        for id, commit in self._new.items():
            raw = (batch.objects.get(commit.id) or view.objects.read(id))[1]
            # The meta and the labels have been checked.
            self._text.require_gone(raw.replace(commit.labels, b"").replace(commit.meta, b""))
        self._require_not_held({id for id, commit in self._new.items() if commit.id != id})

    def add_side_logs(self, files: list[str]) -> None:
        for file in files:
            self._logs[file] = []
            for index, old in enumerate(side_files.parse(self._repository.disk.read(file) or b"")):
                if self.versions and old.startswith(_DERIVED):
                    continue
                new, left = self._scrubber.values.json(old)
                self._logs[file].append(new)
                self.records += new != old
                self.left.update({(file, index, *path): [] for path in left})

    def add_ledger(self) -> None:
        self._ledger, self.effects, left = scrubbed_ledger(
            self._scrubber.values, self._ledger, self._batch
        )
        self.left.update({path: [] for path in left})

    def write_side_logs(self) -> None:
        """All of them, since a torn record may hold the text too."""
        for file, records in self._logs.items():
            side_files.overwrite(self._repository.disk, file, side_files.serialize(records))

    def write_history(self, fact: str | None) -> None:
        repository, view, batch, new = self._repository, self._view, self._batch, self._new
        ours, tips = view.commits(), {ref: new[tip].id for ref, tip in view.branches.items()}
        history = Rewritten({new[i].id: new[i] for i in ours}, tips)
        changes = rewriting.ref_changes(view, ours, history) if view.main else {}
        if self.effects:
            changes[refs.EFFECTS] = self._ledger.tip
        if fact:
            record = removals.tip_of(repository, view)
            changes[refs.REMOVALS] = removals.extend(batch, view.objects, record, [fact])
        self._scrubber.files.write(repository.disk)
        repository.objects.packs(rescan=True)
        rewriting.replace(repository, changes, batch.objects, view.highest)
        moved = {ref: new[id].id for ref, id in self._movable.items() if new[id].id != id}
        rewriting.move_foreign_refs(repository, moved)

    def report(self, in_events: int, left_in: tuple[str, ...], dry_run: bool) -> PurgeReport:
        return PurgeReport(
            tuple(sorted(commit.number for commit in self.versions.values())),
            self._text.replacement,
            in_events,
            self._damaged,
            left_in,
            dry_run,
            tuple(LeftValue(path, tuple(numbers)) for path, numbers in self.left.items()),
            self.records,
            self.effects,
        )

    def _require_not_held(self, replaced: set[bytes]) -> None:
        """A user's ref to a checkpoint moves with it. Any other that keeps the text is an error."""
        objects, text, tips = self._view.objects, self._text, self._view.branches.values()
        clean = objects.reachable(tips, check_files=False) if self._foreign else {}
        for ref, id in self._foreign.items():
            own = () if ref in self._movable else objects.reachable([id], clean.keys() - replaced)
            holds_it = any(held in replaced or text.is_in(objects.read(held)[1]) for held in own)
            if holds_it or text.redact(ref) != ref:
                raise ConflictError(
                    f"{text.redact(ref)}, which was made with stock git, would keep that text. "
                    "Nothing was changed. Delete it (`git update-ref -d`), and purge again."
                )


def _warn_of(left: list[tuple[object, ...]]) -> None:
    if left:
        _logger.warning(
            "A purged text stays in %s, which a replacement would break. Save without that value, "
            "and prune the checkpoints that hold it: `gitstate purge --dry-run` lists them.",
            shown(left[0]),
        )
