"""Choosing the version that a damaged session goes back to. Nothing here writes."""

import io
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any, NamedTuple

from gitstate.agent import Agent, Checkpoint
from gitstate.errors import CorruptedSessionError
from gitstate.sessions import versions
from gitstate.sessions.files import Content
from gitstate.sessions.health import Validator, judge, judge_bytes
from gitstate.sessions.results import SessionRecovery
from gitstate.transcripts import check_bytes, repair_bytes
from gitstate.transcripts.comparing import count_messages_only_in

# Each cut costs a full check. For a fault further back than this, a checkpoint is used.
_MAX_CUTS_TRIED = 32


class Target(NamedTuple):
    content: Content
    checkpoint: Checkpoint | None
    """None if the content is the present file, cut short."""


class _Refusal(NamedTuple):
    before: bytes
    """The lines before the first one that the provider may have refused."""
    blamed: bytes
    """That line."""


def choose_target(
    agent: Agent, present: Content | None, validator: Validator | None, *, before_error: bool
) -> Target | None:
    """The newest good checkpoint, or the file up to what was refused if that keeps more."""
    refused = _refusal(present.data) if present and before_error else None
    good = _newest_good(agent, present, validator, refused)
    cut = _cut_before(refused, validator) if refused else None
    if present and cut and (not good or count_messages_only_in(cut, good.content.data)):
        return Target(Content(cut, present.mode), None)
    return good


def count_losses(target: Target, present: Content | None, file_name: str) -> SessionRecovery:
    """Counts the messages that going back loses, and those of them that a repair would keep."""
    kept, lost = 0, 0
    needs: dict[str, Any] = {}
    if present and present.data.strip():
        report = check_bytes(present.data)
        needs = dict.fromkeys(report.repair_needs, True)
        if not report.recognised:
            return SessionRecovery(target.checkpoint, None, 0)
        lost = count_messages_only_in(present.data, target.content.data)
    if present and lost:
        with suppress(CorruptedSessionError):
            repair = repair_bytes(present.data, file_name=file_name, **needs)
            if repair.changes:
                kept = min(lost, count_messages_only_in(repair.data, target.content.data))
    return SessionRecovery(target.checkpoint, lost, kept, repair_needs=tuple(needs))


def _newest_good(
    agent: Agent, present: Content | None, validator: Validator | None, refused: _Refusal | None
) -> Target | None:
    # Each is checked again: many were saved unchecked, and rules and validators change.
    takes_unrecognised = present is None and not judge(agent, None, validator).is_broken
    for checkpoint in versions.since_reset(agent):
        content = versions.read(agent, checkpoint)
        health = judge_bytes(content.data, validator).health
        is_good = health == "healthy" or (health == "unrecognised" and takes_unrecognised)
        if is_good and (not refused or refused.blamed not in content.data):
            return Target(content, checkpoint)
    return None


def _refusal(data: bytes) -> _Refusal | None:
    line = check_bytes(data).refused_from
    lines = list(islice(io.BytesIO(data), line or 0))
    return _Refusal(b"".join(lines[:-1]), lines[-1].strip()) if lines else None


def _cut_before(refused: _Refusal, validator: Validator | None) -> bytes | None:
    """The longest healthy prefix of the file that has none of what was refused."""
    ends = list(accumulate(map(len, io.BytesIO(refused.before))))
    for end in reversed(ends[-_MAX_CUTS_TRIED:]):
        start = refused.before[:end]
        report = check_bytes(start)
        is_complete = report.ok and report.message_count and not report.pending
        if is_complete and not judge_bytes(start, validator).is_broken:
            return start
    return None
