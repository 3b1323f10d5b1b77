"""From a caller's values to a committed checkpoint."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Final

from gitstate import encoding
from gitstate._util.objects import Source, TreeEntry
from gitstate.core.checkpoint import Ref
from gitstate.core.parts import PARTS, StatePath, parts_of
from gitstate.encoding import Encoder, Stored
from gitstate.encoding.deserializing import keep_record
from gitstate.errors import InvalidInputError
from gitstate.repo import branches, refs, writer
from gitstate.repo.commits import Commit, write_commit
from gitstate.repo.gitobjects import Batch, parse_tree
from gitstate.repo.repository import ReadView, Repository

_LONGEST_NAME = 65_536
_LARGEST_META = 1 << 20


class Omitted(enum.Enum):
    """An argument that was left out, where None is a value like any other."""

    OMITTED = "omitted"

    def __repr__(self) -> str:
        return "..."


OMITTED: Final = Omitted.OMITTED


@dataclass
class Draft:
    """A state that is encoded but not yet written. It can be read like a stored one."""

    source: Source
    parts: dict[str, Stored]
    encoders: dict[str, Encoder]
    batch: Batch = field(default_factory=Batch)
    encoded: dict[str, TreeEntry] = field(default_factory=dict)
    """What each encoder last produced."""
    commit: Commit = field(init=False)

    def replace(self, part: str, value: Any) -> None:
        encoder = self.encoders.get(part) or self.encoders.setdefault(part, Encoder(part))
        self.parts[part] = encoder.encode(value, self.batch)
        self.encoded[part] = self.parts[part].entry

    def read_file(self, id: bytes) -> bytes:
        new = self.batch.objects.get(id)
        return new[1] if new else self.source.read_file(id)

    def read_folder(self, id: bytes) -> Mapping[str, TreeEntry]:
        new = self.batch.objects.get(id)
        return parse_tree(new[1]) if new else self.source.read_folder(id)

    def extend(self, part: str, items: Any, keys: Mapping[Any, Any] | None = None) -> None:
        self.parts[part] = encoding.append(
            self.parts.get(part), self.source, self.batch, root=part, extend=items, set=keys
        )

    def extend_unsaved(
        self, part: str, start: Any, items: Any, keys: Mapping[Any, Any] | None
    ) -> None:
        """Extends a value that is in no checkpoint, and so must not be written as it is now."""
        trial = Draft(self.source, {}, {})
        trial.replace(part, start)
        stored = encoding.append(
            trial.parts[part], trial, trial.batch, root=part, extend=items, set=keys
        )
        self.replace(part, encoding.decode(stored.entry, trial, plain=True, unknown=keep_record))


class Request:
    """What a caller asked to save, checked."""

    def __init__(
        self,
        step: str,
        edit: Callable[[Draft], None],
        meta: Mapping[str, Any] | None = None,
        extra: Any = OMITTED,
        time: datetime | None = None,
        validate: bool | StatePath = False,
        parent: Ref | None = None,
    ) -> None:
        if time is not None:
            time = _in_utc(time)
        self.parent = parent
        self._step, self._meta = checked_name(step, "A step's name"), _encoded_meta(meta)
        self._edit, self._extra, self._time, self._validate = edit, extra, time, validate

    def fill(self, draft: Draft, base: Commit | None, number: int) -> Draft:
        self._edit(draft)
        if self._extra is not OMITTED:
            draft.replace("extra", self._extra)
        if "memory" not in draft.parts:
            draft.replace("memory", {})
        if "decisions" not in draft.parts:
            draft.replace("decisions", [])

        parts = {part: draft.parts[part] for part in PARTS if part in draft.parts}
        tree = draft.batch.add_folder(
            {
                part if stored.entry.is_folder else f"{part}.json": stored.entry
                for part, stored in parts.items()
            }
        )
        sizes = {part: stored.size for part, stored in parts.items()}
        time = self._time or datetime.now(UTC)
        parent = base.id if base else None
        draft.commit = write_commit(
            draft.batch, Commit(b"", tree.id, parent, number, self._step, time, sizes, self._meta)
        )
        if self._validate:
            from gitstate.core.conversation import require_healthy

            advice = "Nothing was saved. Mend it with repair_history(), and save that."
            require_healthy(draft, draft.commit, self._validate, advice)
        return draft


class Saver:
    """Saves to one repository, and remembers the last state so as to encode only what changes."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._encoders: dict[str, tuple[Encoder, TreeEntry]] = {}
        self._last_commit: bytes | None = None

    @property
    def weight(self) -> int:
        held = [encoder.weight for encoder, _ in list(self._encoders.values())]
        return self.repository.weight + sum(held)

    def forget(self) -> None:
        self._encoders = {}

    def first_draft(self, request: Request) -> Draft:
        """Needs no repository, so that a refused value leaves none behind."""
        return request.fill(Draft(self.repository.objects, {}, {}), None, 1)

    def draft(self, view: ReadView, base: Commit | None, request: Request) -> Draft:
        """Only while holding the lock."""
        entries = parts_of(view.objects, base)
        # An encoder skips what it has seen stored, so those objects must still be: either `base`
        # holds them, or the history does, unchanged since our last save. They are taken out, and
        # come back only with a commit.
        remembered, self._encoders = self._encoders, {}
        is_unchanged = base is not None and base.id == self._last_commit
        usable = {
            part: (encoder, entry)
            for part, (encoder, entry) in remembered.items()
            if is_unchanged or entries.get(part) == entry
        }
        carried = {
            part: Stored(entry, base.sizes.get(part, 0))
            for part, entry in entries.items()
            if base and part != "extra"
        }
        draft = Draft(view.objects, carried, {part: pair[0] for part, pair in usable.items()})
        draft.encoded = {part: pair[1] for part, pair in usable.items()}
        return request.fill(draft, base, view.highest + 1)

    def commit(self, view: ReadView, draft: Draft, *, durable: bool) -> None:
        commit = draft.commit
        changes: dict[str, bytes | None] = {}
        if commit.parent and commit.parent != view.main:
            changes = branches.checkout(self.repository, view, view.objects.commit(commit.parent))
        # Recovery can tell a lost save from another program's work, but not a lost restore.
        sync = durable or bool(changes)
        changes |= {refs.tag(commit.step): commit.id, refs.MAIN: commit.id}
        writer.commit(self.repository, draft.batch.objects, changes, commit.number, sync=sync)
        self.repository.objects.remember(commit)
        self._last_commit = commit.id
        self._encoders = {
            part: (draft.encoders[part], entry) for part, entry in draft.encoded.items()
        }


def checked_name(name: str, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidInputError(f"{what} must be some text, not {name!r}. Any text will do.")
    if len(name) > _LONGEST_NAME:
        raise InvalidInputError(
            f"{what} has {len(name):,} characters, and the limit is {_LONGEST_NAME:,}. Put long "
            "text in the state instead."
        )
    return name if type(name) is str else "".join(name)  # A str enum's own text, not its repr.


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
    if len(encoded) > _LARGEST_META:
        raise InvalidInputError(
            f"meta takes {len(encoded):,} bytes, and the limit is {_LARGEST_META:,}. Every `log` "
            "reads it, so put large values in the memory instead."
        )
    return encoded
