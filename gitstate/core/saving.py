"""The save transaction: lock, check for a conflict, encode, ask the hooks, commit."""

import enum
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from gitstate import encoding
from gitstate._util.names import checked_name
from gitstate.core import packer, reading, save_hooks
from gitstate.core.backend import again_if_stale
from gitstate.core.cache import OpenAgent
from gitstate.core.checkpoint import Checkpoint, Ref, describe, find, read_state
from gitstate.core.draft import Draft
from gitstate.core.edits import OMITTED, DraftEdit
from gitstate.core.handle import Handle
from gitstate.core.location import Location, backend_of
from gitstate.core.parts import ALL_PARTS, DECISIONS, EXTRA, MEMORY, PARTS, StatePath, parts_of
from gitstate.core.save_hooks import Save
from gitstate.encoding import Stored
from gitstate.encoding.deserializing import has_newer_tags
from gitstate.errors import ConflictError, InvalidInputError
from gitstate.repo import branches, refs, upgrading, writer
from gitstate.repo.commits import Commit, write_commit
from gitstate.repo.repository import ReadView

if TYPE_CHECKING:
    from gitstate.core.snapshots import Capture

_MAX_META_BYTES = 1 << 20
_FORMAT_WITH_FILES = 2


class AnyHead(enum.Enum):
    ANY = "any"

    def __repr__(self) -> str:
        return "ANY"


ANY: Final = AnyHead.ANY
"""As `expect`: write even if someone else has written."""

Expected = Checkpoint | int | AnyHead | None
"""What the newest checkpoint must be. None means the one that the handle last saw."""


class Options(NamedTuple):
    """The arguments that `Agent.save` and `Agent.append` share."""

    meta: Mapping[str, Any] | None = None
    extra: Any = OMITTED
    time: datetime | None = None
    validate: bool | StatePath = False
    parent: Ref | None = None
    seen_sizes: Mapping[str, int] = {}
    """The parts that the caller counts on being there to carry forward."""


@again_if_stale
def save(
    handle: Handle, step: str, edit: DraftEdit, expect: Expected, options: Options
) -> Checkpoint:
    """Commits the state at `parent`, by default the newest, with `edit` applied to it."""
    meta, extra, time, validate, parent, seen_sizes = options
    time = None if time is None else _in_utc(time)
    step, meta_json = checked_name(step, "A step's name"), _encoded_meta(meta)

    def encode(
        draft: Draft,
        base: Commit | None,
        number: int,
        version: int,
        uid: str = "",
        folder: "Capture | None" = None,
    ) -> tuple[Draft, Commit]:
        edit(draft)
        if extra is not OMITTED:
            draft.replace(EXTRA, extra)
        if base is None:
            _require_nothing_lost(handle, draft, seen_sizes)
        if folder:
            folder.add_to(draft, base)
        tree, sizes = draft.write_tree()
        when, base_id = time or datetime.now(UTC), base.id if base else None
        all_meta = _encoded_meta({**(meta or {}), **draft.meta}) if draft.meta else meta_json
        commit = Commit(b"", tree, base_id, number, step, when, sizes, all_meta, 0, version, uid)
        commit = write_commit(draft.batch, commit)
        if validate:
            from gitstate.core.conversation import require_healthy

            advice = "Nothing was saved. Mend it with repair_history({}), and save that."
            other = "Nothing was saved. Save it without validation, or give the messages' path."
            require_healthy(draft, commit, validate, advice, other)
        return draft, commit

    location, encoded = handle.location, None
    with handle.explaining("save"):
        agent, programs = handle.cached, save_hooks.executables(str(location.path))
        repository = agent.repository
        if not repository.seems_to_exist():
            if parent is not None:
                raise handle.missing()
            require_expected(handle, None, expect)
            # Encode first, so that a refused value leaves no empty repository behind.
            encoded = encode(Draft(repository.objects), None, 1, 1)
            if handle.workdir:
                _capture(handle, None)
            handle.create()
        with writer.writing(repository, location.lock_timeout, may_lag=True) as view:
            view = upgrading.raise_format(repository, view, 1)
            head, number = view.head, view.highest + 1
            require_expected(handle, head, expect)
            base = head if parent is None else find(repository, view, parent)
            folder = _capture(handle, view) if handle.workdir else None
            if folder and repository.journal.version < _FORMAT_WITH_FILES:
                if base:  # A value that is refused must leave the format as it was.
                    encode(_draft_on(agent, view, base), base, number, base.version)
                view = upgrading.raise_format(repository, view, _FORMAT_WITH_FILES)
                head, base = view.head, base and find(repository, view, describe(base))
            version = repository.journal.version
            try:
                if view.highest or not encoded or version > 1:
                    # A pruned agent will be pruned again, and uids in a row keep the record small.
                    uid = agent.uids.peek() if view.removals else ""
                    draft = _draft_on(agent, view, base)
                    encoded = encode(draft, base, number, version, uid, folder)
                if version < upgrading.FORMAT_WITH_NEWER_TAGS and (
                    encoded[0].has_newer_tags() or has_newer_tags(meta_json)
                ):
                    view = upgrading.raise_format(
                        repository, view, upgrading.FORMAT_WITH_NEWER_TAGS
                    )
                    head, base = view.head, base and find(repository, view, describe(base))
                    draft, version = _draft_on(agent, view, base), repository.journal.version
                    encoded = encode(draft, base, number, version, encoded[1].uid)
                draft, commit = encoded
                checkpoint = describe(commit)
                if location.pre_save or programs:
                    proposed = Save(handle.name, checkpoint, partial(read_state, draft, commit))
                    save_hooks.before(location.path, location.pre_save, programs, proposed)
            except BaseException:
                if folder:
                    folder.discard()
                raise
            handle.note_head(head, commit)  # If the commit is interrupted, it may be either.
            may_lag = not (folder and folder.stream.needs_a_pack)
            _commit(location, agent, view, draft, commit, may_lag)
            handle.note_head(commit)
            handle.has_used_workdir = True
    if location.post_save or programs:
        load = partial(reading.load, Handle(location, handle.name), checkpoint)
        saved = Save(handle.name, checkpoint, load)
        save_hooks.after(
            location.path, backend_of(location).events, location.post_save, programs, saved
        )
    return checkpoint


def _capture(handle: Handle, view: ReadView | None) -> "Capture":
    from gitstate.core import snapshots

    return snapshots.capture(handle, handle.repository, view)


def _draft_on(agent: OpenAgent, view: ReadView, base: Commit | None) -> Draft:
    """A draft that holds what `base` carries forward. The caller holds the write lock."""
    entries = parts_of(view.objects, base, ALL_PARTS)
    # An encoder skips the objects that it has stored before. So it can be used again only if
    # they are surely still there: `base` holds them, or nothing has changed since our last save.
    # The encoders go back to the cache only with a commit.
    encoders, agent.encoders = agent.encoders, {}
    if base is None or base.id != agent.last_commit:
        encoders = {part: pair for part, pair in encoders.items() if entries.get(part) == pair[1]}
    carried = {
        part: Stored(entry, base.sizes.get(part, 0))
        for part, entry in entries.items()
        if base and ALL_PARTS[part].is_carried
    }
    return Draft(view.objects, carried, encoders, base)


def _commit(
    location: Location,
    agent: OpenAgent,
    view: ReadView,
    draft: Draft,
    commit: Commit,
    may_lag: bool,
) -> None:
    repository, changes = agent.repository, dict[str, bytes | None]()
    if commit.parent and commit.parent != view.main:
        changes = branches.checkout(repository, view, view.objects.commit(commit.parent))
    # A save that also restores is always synced. After a power cut, recovery could not tell the
    # lost restore from another program moving `main`.
    sync = location.durable or bool(changes)
    delay = (location.git_delay or backend_of(location).git_delay) if may_lag and not changes else 0
    delay = packer.note_write(location, repository, delay)
    changes |= {refs.tag(commit.step): commit.id, refs.MAIN: commit.id}
    agent.uids.count += 1
    writer.commit(repository, draft.batch.objects, changes, commit.number, sync=sync, delay=delay)
    repository.objects.remember(commit)
    agent.last_commit, agent.encoders = commit.id, draft.encoders


def require_expected(
    handle: Handle, head: Commit | None, expect: Expected, undone: str = "saved"
) -> None:
    next_step = "Load it and try again."
    if expect is ANY:
        return
    if expect is None:
        is_expected = handle.has_seen(head) is not False
        next_step = "Load it and try again, or pass expect=ANY to append all the same."
    elif isinstance(expect, Checkpoint):
        is_expected = head is not None and (head.number, head.time) == (expect.number, expect.time)
    elif type(expect) is int:
        is_expected = (head.number if head else 0) == expect
    else:
        raise InvalidInputError(f"expect is a Checkpoint, a number or ANY, not {expect!r}.")
    if not is_expected:
        now = f"is now at @{head.number} {head.step!r}" if head else "now has no checkpoint"
        raise ConflictError(
            f"Someone else wrote to {handle.name!r} first: it {now}, and nothing was {undone}. "
            + next_step
        )


def _require_nothing_lost(handle: Handle, draft: Draft, seen_sizes: Mapping[str, int]) -> None:
    """Refuses a first checkpoint that leaves out what an earlier one, now gone, held."""
    if MEMORY in draft.parts and backend_of(handle.location).exists():
        return  # The agent was deleted, and a save of a new memory starts it afresh.
    left_out = [name for name in PARTS if PARTS[name].is_carried and name not in draft.parts]
    if lost := [
        name
        for name in left_out
        if name in seen_sizes and (name, seen_sizes[name]) != (DECISIONS, len("[]\n"))
    ]:
        raise ConflictError(
            f"{handle.name!r} now has no checkpoint in {handle.location.address}, so its "
            f"{' and '.join(lost)} can't be carried forward, and nothing was saved. If the store "
            "was moved, put it back. To start afresh, give every part, or pass expect=0."
        )


def _in_utc(time: datetime) -> datetime:
    if not isinstance(time, datetime):
        raise InvalidInputError(f"time must be a datetime, not {type(time).__name__}.")
    try:
        return time.astimezone(UTC)
    except (OverflowError, ValueError, OSError):
        raise InvalidInputError(
            f"The time {time} is out of range. Give when the step happened, or leave it out."
        ) from None


def _encoded_meta(meta: Mapping[str, Any] | None) -> bytes:
    if meta is not None and not isinstance(meta, Mapping):
        raise InvalidInputError(f"meta must be a dict, not {type(meta).__name__}.")
    encoded = encoding.dumps(dict(meta), root="meta").strip() if meta else b""
    if len(encoded) > _MAX_META_BYTES:
        raise InvalidInputError(
            f"meta takes {len(encoded):,} bytes, and the limit is {_MAX_META_BYTES:,}. Every `log` "
            "reads it, so put large values in the memory instead."
        )
    return encoded
