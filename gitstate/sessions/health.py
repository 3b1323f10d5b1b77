"""Whether a session file is healthy, by its format's rules, its past and the caller's validator."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from gitstate.agent import Agent
from gitstate.errors import CorruptedSessionError
from gitstate.sessions import versions

if TYPE_CHECKING:
    from gitstate.transcripts import Finding

Validator = Callable[[bytes], object]
Health = Literal["healthy", "broken", "unrecognised"]

_LOST = "lost-content"
_JSON_KEY = re.compile(rb'"\s*:')


class Verdict(NamedTuple):
    health: Health
    format: str | None
    """The format that the file has, or had before it was damaged."""
    errors: tuple[Finding, ...] = ()

    @property
    def is_broken(self) -> bool:
        return self.health == "broken"

    @property
    def depends_on_history(self) -> bool:
        """Whether the same bytes could get another verdict once more has been saved."""
        return not self.format or any(error.code == _LOST for error in self.errors)

    @property
    def meta(self) -> dict[str, str | None]:
        return {"health": self.health, "format": self.format}

    @property
    def cause(self) -> str:
        return first_of(self.errors) if self.errors else self.health


UNCHECKED = Verdict("unrecognised", None)


def first_of(items: Sequence[object]) -> str:
    """Such as "the first, and 2 more"."""
    return f"{items[0]}, and {len(items) - 1:,} more" if len(items) > 1 else str(items[0])


def judge(
    agent: Agent, data: bytes | None, validator: Validator | None, unattended: bool = False
) -> Verdict:
    """`judge_bytes`, except that a file is also broken if it has lost its conversation.

    A file may also stop being recognised because it has grown into a format that only looked like
    a known one. So `unattended` takes it for lost only if it is cut short or overwritten.
    """
    verdict = UNCHECKED if data is None else judge_bytes(data, validator)
    if verdict.health != "unrecognised" or not (former := _former_format(agent)):
        return verdict
    if data is None:
        return _broken(former, "missing-file", "the file is missing")
    if unattended and not _is_remnant(agent, data):
        return verdict
    now = "no longer a conversation" if data.strip() else "now empty"
    return _broken(former, _LOST, f"the file held a conversation, and is {now}")


def judge_bytes(data: bytes, validator: Validator | None) -> Verdict:
    """Applies the format's rules, and then the validator."""
    from gitstate.transcripts import check_bytes

    report = check_bytes(data)
    format = report.format if report.recognised else None
    if format and not report.ok:
        return Verdict("broken", format, report.errors)
    if validator is not None:
        try:
            if not validator(data):
                return _broken(format, "validator-refused", "the validator refused it")
        except (ValueError, CorruptedSessionError) as error:
            return _broken(format, "validator-refused", f"the validator refused it: {error}")
    return Verdict("healthy" if format or validator else "unrecognised", format)


def _broken(format: str | None, code: str, message: str) -> Verdict:
    from gitstate.transcripts import Finding

    return Verdict("broken", format, (Finding(code, "error", message),))


def _former_format(agent: Agent) -> str | None:
    for checkpoint in versions.since_reset(agent):
        if "health" in checkpoint.meta:
            format: str | None = checkpoint.meta.get("format")
            return format
        if format := judge_bytes(versions.read(agent, checkpoint).data, None).format:
            return format
    return None


def _is_remnant(agent: Agent, data: bytes) -> bool:
    """Whether the file has no JSON record left, or is the start of its last recognised version."""
    left = data.rstrip(b"\0 \t\r\n")
    if not _JSON_KEY.search(left):
        return True
    for checkpoint in versions.since_reset(agent):
        earlier = versions.read(agent, checkpoint).data
        if judge_bytes(earlier, None).format:
            return earlier.startswith(left)
    return False
