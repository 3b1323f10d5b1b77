"""Ages and dates as users type them, and timestamps as programs write them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from gitstate.errors import InvalidInputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)\s*([smhdw])\s*")
# Seconds since 1970, from 2001 to 2096. A smaller number is a duration or a counter.
_MIN_TIMESTAMP, _MAX_TIMESTAMP = 1e9, 4e9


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


def parse_timestamp(value: object) -> datetime | None:
    """ISO text (UTC unless it says otherwise), or seconds to nanoseconds since 1970."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            time = datetime.fromisoformat(value)
            time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
            # A time that was never set is written as the year 1 or 1970.
            return time if time.year > 1970 else None
        if isinstance(value, int | float | str):
            for per_second in (1, 1e3, 1e6, 1e9):
                if _MIN_TIMESTAMP <= (seconds := float(value) / per_second) < _MAX_TIMESTAMP:
                    return datetime.fromtimestamp(seconds, UTC)
    return None
