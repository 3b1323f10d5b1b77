"""Ages and dates as users type them."""

import re
from datetime import UTC, datetime, timedelta

from gitstate.errors import InvalidInputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)\s*([smhdw])\s*")


def parse_duration(text: str) -> timedelta:
    """Reads `30d`, `12h`, `2m`, `1h30m` and the like."""
    amounts = _AMOUNT.findall(text.strip())
    try:
        if amounts and not _AMOUNT.sub("", text.strip()):
            return timedelta(seconds=sum(float(n) * _SECONDS[unit] for n, unit in amounts))
    except OverflowError:
        pass
    raise InvalidInputError(
        f"{text!r} is not a length of time. Give a number and a unit (s, m, h, d or w), as in 30d."
    )


def parse_time(when: timedelta | datetime | str) -> datetime:
    """Reads a date and time, or an age such as `30d`. One with no zone is local time."""
    if isinstance(when, str):
        try:
            when = datetime.fromisoformat(when) if "-" in when[1:] else parse_duration(when)
        except ValueError:
            raise InvalidInputError(
                f"{when!r} is neither an age nor a date. Give a number and a unit (s, m, h, d or "
                "w), as in 30d, or a date such as 2026-03-01 or 2026-03-01T14:30."
            ) from None
    if not isinstance(when, datetime | timedelta) or (
        isinstance(when, timedelta) and when < timedelta()
    ):
        raise InvalidInputError(f"{when!r} is not an age. Give a timedelta, or text such as '30d'.")
    try:
        return when.astimezone(UTC) if isinstance(when, datetime) else datetime.now(UTC) - when
    except (OverflowError, ValueError):
        is_future = isinstance(when, datetime) and when.year > 1
        return (datetime.max if is_future else datetime.min).replace(tzinfo=UTC)
