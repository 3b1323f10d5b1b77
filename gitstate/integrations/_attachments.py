"""A framework's JSON has attachments in base64. They are stored as bytes, so that purge sees in."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def with_bytes(value: Any, is_attachment: Callable[[str, Any], bool], key: str = "") -> Any:
    """Decodes the `data` of each attachment. `is_attachment` is given a key and its dict."""
    if type(value) is list:
        return [with_bytes(item, is_attachment) for item in value]
    if type(value) is not dict:
        return value
    found = {name: with_bytes(item, is_attachment, name) for name, item in value.items()}
    if type(text := found.get("data")) is str and is_attachment(key, found):
        with suppress(ValueError):
            if with_base64(data := urlsafe_b64decode(text)) == text:
                found["data"] = data
    return found


def with_base64(value: Any) -> Any:
    """The reverse of `with_bytes`."""
    if type(value) is dict:
        return {
            key: item if type(item) is str else with_base64(item) for key, item in value.items()
        }
    if type(value) is list:
        return list(map(with_base64, value))
    return urlsafe_b64encode(value).decode() if type(value) is bytes else value
