"""Whether a session file is healthy, by its format's rules, its past and the caller's validator."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from gitstate.errors import CorruptedSessionError
from gitstate.sessions import versions

if TYPE_CHECKING:
    from gitstate.agent import Agent
    from gitstate.transcripts import Finding

Validator = Callable[[bytes], object]
Health = Literal["healthy", "broken", "unrecognised"]

_LOST = "lost-content"


class Verdict(NamedTuple):
    health: Health
    format: str | None
    """The format that the file has, or had before it was ruined."""
    errors: tuple[Finding, ...] = ()

    @property
    def is_broken(self) -> bool:
        return self.health == "broken"

    @property
    def is_by_rules_alone(self) -> bool:
        """Whether the same bytes get this verdict whatever the file's past."""
        return bool(self.format) and all(error.code != _LOST for error in self.errors)

    @property
    def meta(self) -> dict[str, str | None]:
        return {"health": self.health, "format": self.format}

    @property
    def cause(self) -> str:
        more = f", and {len(self.errors) - 1:,} more" if len(self.errors) > 1 else ""
        return f"{self.errors[0]}{more}" if self.errors else self.health


def judge(agent: Agent, data: bytes | None, validator: Validator | None) -> Verdict:
    """A file that was a conversation, and is now missing or none at all, is broken."""
    verdict = Verdict("unrecognised", None) if data is None else judge_alone(data, validator)
    if verdict.health != "unrecognised" or not (former := _former_format(agent)):
        return verdict
    if data is None:
        return _broken(former, "missing-file", "the file is missing")
    now = "no longer a conversation" if data.strip() else "now empty"
    return _broken(former, _LOST, f"the file held a conversation, and is {now}")


def judge_alone(data: bytes, validator: Validator | None) -> Verdict:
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
        if format := judge_alone(versions.read(agent, checkpoint).data, None).format:
            return format
    return None
