"""Finding, checking and repairing the conversation that a state holds."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gitstate import encoding, transcripts
from gitstate._util.objects import Source
from gitstate._util.paths import format_path
from gitstate.core.checkpoint import Checkpoint
from gitstate.core.parts import MEMORY, Keys, StatePath, full_path, parts_of
from gitstate.core.stored_classes import with_classes
from gitstate.encoding import LazyValue, Record
from gitstate.errors import CorruptedSessionError, InvalidInputError, NotFoundError
from gitstate.repo.commits import Commit
from gitstate.transcripts import HistoryRepair, HistoryReport, RepairChange, formats
from gitstate.transcripts.checking import arguments_for, may_be_repaired
from gitstate.transcripts.comparing import count_messages_only_in
from gitstate.transcripts.documents import open_bytes
from gitstate.transcripts.documents.document import LIST_KEYS

Form = Literal["list", "lines", "document"]
"""A list of messages, or a session file's text: JSON Lines, or one JSON document."""
Child = tuple[Any, LazyValue]

_MESSAGES, _CONTENT = "messages", "content"
_MAX_SEARCH_DEPTH, _MAX_SEARCH_WIDTH, _MAX_ITEMS_SAMPLED = 3, 64, 50
_FINDINGS_SHOWN = 5


@dataclass(frozen=True)
class StateRepair:
    """What `Agent.repair` did."""

    checkpoint: Checkpoint | None
    """The repaired state; None if nothing needed repair, and on a dry run."""
    changes: tuple[RepairChange, ...]
    invalidates_thinking: bool = False
    """Signed thinking remains after an edit, and the provider may refuse it."""


class Location(NamedTuple):
    """Where a memory holds its conversation."""

    path: Keys
    form: Form
    value: LazyValue

    @property
    def is_guess(self) -> bool:
        """Whether it is a list whose key does not say that it is the conversation."""
        return self.form == "list" and bool(self.path) and self.path[-1] not in LIST_KEYS


class ConversationFinder:
    """Searches memories for a conversation, skipping the stored pieces that it has ruled out."""

    def __init__(self) -> None:
        self._ruled_out: set[object] = set()

    def find(self, value: LazyValue, path: Keys = ()) -> Location | None:
        shape = value.shape
        if shape in ("str", "bytes") and path == (_CONTENT,):
            form = form_of_text(b"".join(piece.text() for piece in value.pieces()))
            return Location(path, form, value) if form else None
        if shape != "list" and (shape != "dict" or len(path) == _MAX_SEARCH_DEPTH):
            return None
        # A list is judged by its start.
        pieces = value.pieces()[: 1 if shape == "list" else None]
        pieces = [piece for piece in pieces if (piece.id, path) not in self._ruled_out]
        children = [child for piece in pieces for child in piece.children()]
        if shape == "list":
            is_conversation = _are_messages([item for _, item in children[:_MAX_ITEMS_SAMPLED]])
            found = Location(path, "list", value) if is_conversation else None
        elif not path and (preferred := preferred_child(children)):
            return self.find(preferred[1], (preferred[0],))
        else:
            children.sort(key=lambda child: child[0] not in LIST_KEYS)
            inside = (self.find(item, (*path, key)) for key, item in children[:_MAX_SEARCH_WIDTH])
            found = next(filter(None, inside), None)
        if found is None:
            self._ruled_out.update((piece.id, path) for piece in pieces if piece.id)
        return found


def preferred_child(memory: Iterable[Child]) -> Child | None:
    """The list at `memory.messages`. If there is one, no other list is the conversation."""
    return next((c for c in memory if c[0] == _MESSAGES and c[1].shape == "list"), None)


def form_of_text(text: bytes) -> Form | None:
    """None if the text is not a session file."""
    first = parse_line(text[: text.find(b"\n") + 1 or len(text)])
    if isinstance(first, dict) and formats.is_conversation([first]):
        return "lines"
    document = open_bytes(text)
    if not (document.recognise() or formats.why_unchecked([e.value for e in document.entries])):
        return None
    return "lines" if document.has_lines else "document"


def parse_line(line: bytes) -> Any:
    """None if the line is not JSON."""
    try:
        return json.loads(line.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None


def value_in(memory: Any, path: StatePath | None = None) -> Any:
    """The conversation in a memory that is already loaded."""
    keys = full_path(path) or _default_path(memory if isinstance(memory, Mapping) else None)
    value = memory
    try:
        for key in keys[1:]:
            value = value[key]
    except (LookupError, TypeError):
        raise _no_conversation(keys) from None
    return value


def check_stored(
    source: Source,
    commit: Commit,
    path: StatePath | None = None,
    *,
    format: str | None = None,
    ready: bool = False,
    model: str | None = None,
    search: bool = True,
) -> HistoryReport:
    """Checks a checkpoint's conversation. Without `search`, only the default path is tried."""
    return check_value(_load(source, commit, path, search=search)[1], format, ready, model)


def require_healthy(
    source: Source, commit: Commit, validate: bool | StatePath, advice: str, unchecked: str
) -> None:
    """Raises `CorruptedSessionError`, unless the conversation is healthy.

    The error ends on `advice`, in which `{}` stands for a repair's options, or else on
    `unchecked` where no repair is known.
    """
    path = None if isinstance(validate, bool) else validate
    keys, history = _load(source, commit, path)
    report = check_value(history)
    if not report.ok:
        verdict = "is broken" if report.recognised else "is not a conversation that can be checked"
        advice = advice.format(arguments_for(report)) if may_be_repaired(report) else unchecked
        shown = [f"  {finding}" for finding in report.errors[:_FINDINGS_SHOWN]]
        message = "\n".join([f"{format_path(keys)} {verdict}:", *shown, advice])
        raise CorruptedSessionError(message, report.errors)


def newest_healthy(
    source: Source, history: Iterable[Commit], path: StatePath | None
) -> tuple[Commit, HistoryReport]:
    """The first healthy checkpoint of a history given newest first, and the newest's check."""
    commits = iter(history)
    newest = next(commits)
    report = check_stored(source, newest, path, search=False)
    if report.ok:
        return newest, report
    if report.recognised:
        for commit in commits:
            with suppress(NotFoundError):
                if check_stored(source, commit, path, search=False).ok:
                    return commit, report
    advice = "Try `repair`, or give" if report.recognised else "Restore one from its log, or give"
    raise CorruptedSessionError(
        f"No checkpoint has a healthy conversation to go back to ({report.errors[0]}). Nothing "
        f"was changed. {advice} the path of the messages.",
        report.errors,
    )


def recovery_cost(
    source: Source, broken: Commit, healthy: Commit, path: StatePath | None
) -> tuple[int, int]:
    """How many messages going back would lose, and how many of those a repair would keep."""
    now, then = (_as_history(_load(source, commit, path)[1]) for commit in (broken, healthy))
    lost, kept = count_messages_only_in(now, then), 0
    if lost and isinstance(now, list):
        with suppress(CorruptedSessionError):
            kept = count_messages_only_in(transcripts.repair_history(now).messages, then)
    return lost, min(lost, kept)


def repair_stored(
    source: Source, commit: Commit, path: StatePath | None, **options: Any
) -> tuple[HistoryRepair, str, Any]:
    """The repair, the part that holds the conversation, and that part's repaired value."""
    keys, messages = _load(source, commit, path, search=True)
    if not isinstance(messages, list):
        raise InvalidInputError(
            f"{format_path(keys)} is not a list of messages. Name the list's path; for a session "
            "file, use `gitstate repair FILE`."
        )
    repair = transcripts.repair_history(messages, **options)

    # Everything that the repair did not touch is saved again with its class, registered or not.
    part = encoding.decode(parts_of(source, commit)[keys[0]], source, unknown=lambda found: found)
    stored = part
    for key in keys[1:]:
        stored = (stored.fields if isinstance(stored, Record) else stored)[key]
    stored[:] = with_classes(
        repair.messages, messages, stored, formats.named(repair.report.format or "")
    )
    return repair, keys[0], part


def check_value(
    value: Any, format: str | None = None, ready: bool = False, model: str | None = None
) -> HistoryReport:
    if isinstance(history := _as_history(value), bytes):
        return transcripts.check_bytes(history, format=format, ready=ready, model=model)
    return transcripts.check_history(history, format=format, ready=ready, model=model)


def _as_history(value: Any) -> Any:
    """A text is a file's content."""
    return value.encode(errors="surrogatepass") if isinstance(value, str) else value


def _are_messages(items: list[LazyValue]) -> bool:
    if not any(item.shape in ("dict", "list") for item in items):
        return False
    values = [item.value(plain=True, unknown=as_message, opaque=True) for item in items]
    return formats.is_conversation(values)


def _default_path(keys: Any) -> Keys:
    """Where the conversation is in a memory with these keys, or in one that is not a dict."""
    if keys is None:
        return (MEMORY,)
    return (MEMORY, _CONTENT if _MESSAGES not in keys and _CONTENT in keys else _MESSAGES)


def _load(
    source: Source, commit: Commit, path: StatePath | None, *, search: bool = False
) -> tuple[Keys, Any]:
    """The conversation's path and value.

    Validation and recovery don't `search`: a guess must not refuse a save or move HEAD.
    """
    parts = parts_of(source, commit)
    keys = full_path(path)
    if not keys:
        memory = LazyValue.of(parts[MEMORY], source)
        present = [key for key in (_MESSAGES, _CONTENT) if memory.child(key)]
        keys = _default_path(present if memory.shape == "dict" else None)
        # A snapshot holds only its file's content, which a search would read a second time.
        is_certain = _MESSAGES in present or (present and len(memory.children()) == 1)
        if search and len(keys) > 1 and not is_certain:
            found = ConversationFinder().find(memory)
            keys = (MEMORY, *found.path) if found else keys
    try:
        stored = LazyValue.of(parts[keys[0]], source).at(keys[1:])
    except (KeyError, NotFoundError):
        raise _no_conversation(keys) from None
    return keys, stored.value(unknown=as_message, opaque=True)


def _no_conversation(keys: Keys) -> NotFoundError:
    return NotFoundError(
        f"The state has no conversation at {format_path(keys)}. Give the path of its messages."
    )


def as_message(record: Record) -> Any:
    """The fields of a stored object whose class is not registered."""
    # A LangChain message's role is its class, which its stored fields leave out.
    module, _, name = record.name.rpartition(".")
    if module.startswith("langchain_core.messages") and name.endswith("Message"):
        return {"type": name.removesuffix("Message").lower(), **record.fields}
    return record.fields
