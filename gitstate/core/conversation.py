"""Checking and repairing the conversation that a state holds."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gitstate import encoding, transcripts
from gitstate._util.objects import Source
from gitstate._util.paths import format_path
from gitstate.core.checkpoint import Checkpoint
from gitstate.core.parts import Keys, StatePath, full_path, parts_of
from gitstate.encoding import LazyValue, Record
from gitstate.errors import CorruptedSessionError, InvalidInputError, NotFoundError
from gitstate.repo.commits import Commit
from gitstate.transcripts import HistoryRepair, HistoryReport, RepairChange
from gitstate.transcripts.comparing import count_messages_only_in

_FINDINGS_SHOWN = 5


@dataclass(frozen=True)
class StateRepair:
    """What `Agent.repair` did."""

    checkpoint: Checkpoint | None
    """The repaired state; None if nothing needed repair, and on a dry run."""
    changes: tuple[RepairChange, ...]
    invalidates_thinking: bool = False
    """Signed thinking remains after an edit, and the provider may refuse it."""


def check_state(memory: Any, path: StatePath | None = None) -> HistoryReport:
    """Checks the conversation in a memory that is already loaded."""
    keys = full_path(path) or _usual_place(memory if isinstance(memory, Mapping) else None)
    value = memory
    try:
        for key in keys[1:]:
            value = value[key]
    except (LookupError, TypeError):
        raise _no_conversation(keys) from None
    return _check(value, None, False)


def check_stored(
    source: Source,
    commit: Commit,
    path: StatePath | None = None,
    *,
    format: str | None = None,
    ready: bool = False,
) -> HistoryReport:
    return _check(_locate(source, commit, path)[1].value(unknown=as_message), format, ready)


def require_healthy(
    source: Source, commit: Commit, validate: bool | StatePath, advice: str
) -> None:
    path = None if isinstance(validate, bool) else validate
    keys, view = _locate(source, commit, path)
    report = _check(view.value(unknown=as_message), None, False)
    if not report.ok:
        verdict = "is broken" if report.recognised else "is not a conversation that can be checked"
        shown = [f"  {finding}" for finding in report.errors[:_FINDINGS_SHOWN]]
        message = "\n".join([f"{format_path(keys)} {verdict}:", *shown, advice])
        raise CorruptedSessionError(message, report.errors)


def newest_healthy(
    source: Source, line: Iterable[Commit], path: StatePath | None
) -> tuple[Commit, HistoryReport]:
    """The first healthy checkpoint of a line given newest first, and the check of the newest."""
    commits = iter(line)
    newest = next(commits)
    report = check_stored(source, newest, path)
    if report.ok:
        return newest, report
    if report.recognised:
        for commit in commits:
            with suppress(NotFoundError):
                if check_stored(source, commit, path).ok:
                    return commit, report
    raise CorruptedSessionError(
        f"No checkpoint has a healthy conversation to go back to ({report.errors[0]}). Nothing "
        "was changed. Try `repair`, or give the path of the messages.",
        report.errors,
    )


def recovery_cost(
    source: Source, broken: Commit, healthy: Commit, path: StatePath | None
) -> tuple[int, int]:
    """How many messages going back would lose, and how many of those a repair would keep."""
    now, then = (
        _as_history(_locate(source, commit, path)[1].value(unknown=as_message))
        for commit in (broken, healthy)
    )
    lost, kept = count_messages_only_in(now, then), 0
    if lost and isinstance(now, list):
        with suppress(CorruptedSessionError):
            kept = count_messages_only_in(transcripts.repair_history(now).messages, then)
    return lost, min(lost, kept)


def repair_stored(
    source: Source, commit: Commit, path: StatePath | None, **options: Any
) -> tuple[HistoryRepair, str, Any]:
    """The repair, the part that holds the conversation, and that part's repaired value."""
    keys, view = _locate(source, commit, path)
    messages = view.value(unknown=as_message)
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
    originals = {id(message): original for message, original in zip(messages, stored, strict=True)}
    stored[:] = [originals.get(id(message), message) for message in repair.messages]
    return repair, keys[0], part


def _check(value: Any, format: str | None, ready: bool) -> HistoryReport:
    if isinstance(history := _as_history(value), bytes):
        return transcripts.check_bytes(history, format=format, ready=ready)
    return transcripts.check_history(history, format=format, ready=ready)


def _as_history(value: Any) -> Any:
    """A text is a file's content."""
    return value.encode(errors="surrogatepass") if isinstance(value, str) else value


def _usual_place(keys: Any) -> Keys:
    """Where the conversation is in a memory with these keys, or in one that is not a dict."""
    if keys is None:
        return ("memory",)
    return ("memory", "content" if "messages" not in keys and "content" in keys else "messages")


def _locate(source: Source, commit: Commit, path: StatePath | None) -> tuple[Keys, LazyValue]:
    parts = parts_of(source, commit)
    keys = full_path(path)
    if not keys:
        memory = LazyValue.of(parts["memory"], source)
        present = [key for key in ("messages", "content") if memory.child(key)]
        keys = _usual_place(present if memory.shape == "dict" else None)
    try:
        return keys, LazyValue.of(parts[keys[0]], source).at(keys[1:])
    except (KeyError, NotFoundError):
        raise _no_conversation(keys) from None


def _no_conversation(keys: Keys) -> NotFoundError:
    return NotFoundError(
        f"The state has no conversation at {format_path(keys)}. Give the path of its messages."
    )


def as_message(record: Record) -> Any:
    # A LangChain message's role is its class, which its stored fields leave out.
    module, _, name = record.name.rpartition(".")
    if module.startswith("langchain_core.messages") and name.endswith("Message"):
        return {"type": name.removesuffix("Message").lower(), **record.fields}
    return record.fields
