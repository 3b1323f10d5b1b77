"""Serializes and deserializes scalars: text, numbers, bytes, times, paths and the like."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from functools import cache
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any

from gitstate.encoding.limits import Unstorable

TAG = "$type"
MIN_INT, MAX_INT = -(1 << 63), (1 << 64) - 1
# Python can be set to refuse decimal integers of more than 640 digits.
_MAX_DECIMAL_BITS = 2000
_SURROGATE = re.compile("([\ud800-\udfff])")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")

Tagged = dict[str, Any]


def is_unicode(text: str) -> bool:
    """False for text with a lone surrogate, which UTF-8 and so JSON can't hold."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def as_bytes(text: str | bytes) -> bytes:
    return text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text


def serialize_text(text: str) -> str | Tagged:
    if text.isascii() or is_unicode(text):
        return text
    runs = enumerate(_SURROGATE.split(text))
    return {TAG: "str", "value": [ord(run) if index % 2 else run for index, run in runs if run]}


def _serialize_int(number: int) -> int | Tagged:
    if MIN_INT <= number <= MAX_INT:
        return number
    digits = str(number) if number.bit_length() <= _MAX_DECIMAL_BITS else hex(number)
    return {TAG: "int", "value": digits}


def _serialize_float(number: float) -> float | Tagged:
    return number if number - number == 0 else {TAG: "float", "value": repr(number)}


def _serialize_bytes(data: bytes) -> Tagged:
    if b"\0" not in data:
        try:
            return {TAG: "bytes", "value": _LINE.findall(data.decode())}
        except UnicodeDecodeError:
            pass
    return {TAG: "bytes", "value": b64encode(data).decode()}


def _serialize_time(moment: datetime | time) -> Tagged:
    tagged: Tagged = {TAG: type(moment).__name__, "value": moment.isoformat()}
    if moment.fold:
        tagged["fold"] = 1
    zone = moment.tzinfo
    if zone is None:
        return tagged
    if qualified_name(type(zone)) == "zoneinfo.ZoneInfo" and (key := getattr(zone, "key", None)):
        tagged["zone"] = key
    elif (offset := zone.utcoffset(None)) is None:
        raise Unstorable(
            f"its time zone, a {qualified_name(type(zone))}, has rules that can't be stored. "
            "Convert it with astimezone() to a zoneinfo.ZoneInfo or to UTC"
        )
    elif type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None):
        tagged["name"] = serialize_text(zone.tzname(None))
    return tagged


def _serialize_timedelta(span: timedelta) -> Tagged:
    return {TAG: "timedelta", "value": [span.days, span.seconds, span.microseconds]}


def _as_text(tag: str) -> Callable[[Any], Tagged]:
    return lambda value: {TAG: tag, "value": serialize_text(str(value))}


def qualified_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


_SERIALIZERS: dict[type, Callable[[Any], Any]] = {
    type(None): lambda value: value,
    bool: bool,
    str: serialize_text,
    int: _serialize_int,
    float: _serialize_float,
    bytes: _serialize_bytes,
    datetime: _serialize_time,
    time: _serialize_time,
    date: _as_text("date"),
    timedelta: _serialize_timedelta,
    PosixPath: _as_text("Path"),
    WindowsPath: _as_text("Path"),
    PurePosixPath: _as_text("PurePosixPath"),
    PureWindowsPath: _as_text("PureWindowsPath"),
}
# Known by name, so that their modules load only for those who use them.
_SERIALIZERS_BY_NAME = {"decimal.Decimal": _as_text("Decimal"), "uuid.UUID": _as_text("UUID")}


def scalar_serializer(kind: type) -> Callable[[Any], Any] | None:
    """The function that serializes values of exactly this type, if they are scalars."""
    return _SERIALIZERS.get(kind) or _SERIALIZERS_BY_NAME.get(qualified_name(kind))


def _text(data: Any) -> str:
    if type(data) is str:
        return data
    if data[TAG] != "str":
        raise TypeError("expected text")
    return _deserialize_str(data)


def _deserialize_str(tagged: Tagged) -> str:
    return "".join(run if type(run) is str else chr(run) for run in tagged["value"])


def _deserialize_bytes(tagged: Tagged) -> bytes:
    value = tagged["value"]
    return b64decode(value, validate=True) if type(value) is str else "".join(value).encode()


@cache
def _known_zones() -> set[str]:
    from zoneinfo import available_timezones

    return available_timezones()


def _deserialize_time(tagged: Tagged) -> datetime | time:
    kind = datetime if tagged[TAG] == "datetime" else time
    moment = kind.fromisoformat(tagged["value"]).replace(fold=tagged.get("fold", 0))
    # ZoneInfo opens or imports whatever name it is given, so pass it only known ones.
    if "zone" in tagged and tagged["zone"] in _known_zones():
        from zoneinfo import ZoneInfo

        return moment.replace(tzinfo=ZoneInfo(tagged["zone"]))
    if "name" in tagged and (offset := moment.utcoffset()) is not None:
        return moment.replace(tzinfo=timezone(offset, _text(tagged["name"])))
    return moment


def _deserialize_decimal(tagged: Tagged) -> Any:
    from decimal import Decimal

    return Decimal(_text(tagged["value"]))


def _deserialize_uuid(tagged: Tagged) -> Any:
    from uuid import UUID

    return UUID(tagged["value"])


SCALAR_DESERIALIZERS: dict[str, Callable[[Tagged], Any]] = {
    "str": _deserialize_str,
    "int": lambda tagged: int(tagged["value"], 0),
    "float": lambda tagged: float(tagged["value"]),
    "bytes": _deserialize_bytes,
    "datetime": _deserialize_time,
    "time": _deserialize_time,
    "date": lambda tagged: date.fromisoformat(tagged["value"]),
    "timedelta": lambda tagged: timedelta(*tagged["value"]),
    "Decimal": _deserialize_decimal,
    "UUID": _deserialize_uuid,
    "Path": lambda tagged: Path(_text(tagged["value"])),
    "PurePosixPath": lambda tagged: PurePosixPath(_text(tagged["value"])),
    "PureWindowsPath": lambda tagged: PureWindowsPath(_text(tagged["value"])),
}
