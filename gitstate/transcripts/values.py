"""Read and edit dicts and SDK objects alike, without importing an SDK or changing an original."""

import copy
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

Fields = dict[str, Any]
Path = tuple[str | int, ...]

REMOVED: Any = object()

_ATOMS = (str, bytes, bytearray, int, float, list, tuple, set, type, type(None))
_LONE_SURROGATE = "[\ud800-\udbff](?![\udc00-\udfff])|(?<![\ud800-\udbff])[\udc00-\udfff]"
_MAX_DEPTH = 200


def fields(value: Any) -> Fields:
    """A shallow, read-only view. An object's None attributes count as absent."""
    if isinstance(value, dict):
        return value
    if isinstance(value, _ATOMS):
        return {}
    if isinstance(value, Mapping):
        return dict(value)
    if _is_model(value):
        found = vars(value) | (value.__pydantic_extra__ or {})
    else:
        found = {name: _attribute(value, name) for name in dir(value) if name[0] != "_"}
    return {name: item for name, item in found.items() if item is not None and not callable(item)}


def _attribute(value: Any, name: str) -> Any:
    try:
        return getattr(value, name)
    except Exception:  # A property may raise anything, as an image's does for an unknown type.
        return None


def items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (list, tuple)) else ()


def text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def first_value(holder: Fields, keys: Sequence[str]) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def value_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key] if isinstance(key, int) else fields(value).get(key)
    return value


def edited(value: Any, /, **changes: Any) -> Any:
    """A copy of the same kind, with fields replaced or `REMOVED`."""
    if isinstance(value, _ATOMS):
        value = {}
    if isinstance(value, Mapping):
        return {key: item for key, item in {**value, **changes}.items() if item is not REMOVED}
    update = {name: None if item is REMOVED else item for name, item in changes.items()}
    if _is_model(value):
        clone = value.model_copy(update=update)
        # An SDK sends the fields that were set, even those set to None.
        clone.model_fields_set.difference_update(n for n in changes if changes[n] is REMOVED)
        return clone
    clone = copy.copy(value)
    for name, item in update.items():
        object.__setattr__(clone, name, item)
    return clone


def replaced(value: Any, path: Path, new: Any) -> Any:
    """A copy with `new` at the path. Objects that are missing on the way are made."""
    if not path:
        return new
    key, inner = path[0], replaced(value_at(value, path[:1]), path[1:], new)
    if isinstance(key, int):
        return [*value[:key], inner, *value[key + 1 :]]
    return edited(value, **{key: inner})


def scrubbed(value: Any) -> Any:
    """The value with U+FFFD for each unpaired surrogate; the same object where it has none."""
    try:
        orjson.dumps(value)
    except TypeError:
        return _scrub(value, set())
    return value


def _scrub(value: Any, above: set[int]) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else re.sub(_LONE_SURROGATE, "\ufffd", value)
    is_container = isinstance(value, (Mapping, list, tuple)) or _is_model(value)
    if not is_container or id(value) in above or len(above) > _MAX_DEPTH:
        return value
    above.add(id(value))
    result = value
    if isinstance(value, (list, tuple)):
        clean = [_scrub(item, above) for item in value]
        if any(new is not old for new, old in zip(clean, value, strict=True)):
            result = clean if isinstance(value, list) else tuple(clean)
    else:
        before = fields(value)
        after = {_scrub(key, above): _scrub(item, above) for key, item in before.items()}
        changes = {key: item for key, item in after.items() if before.get(key, REMOVED) is not item}
        if changes:
            result = after if isinstance(value, Mapping) else edited(value, **changes)
    above.remove(id(value))
    return result


def size_of(value: Any) -> int:
    """The bytes of a text, or of any other value as JSON."""
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode(errors="replace"))
    return len(value) if isinstance(value, bytes) else size_of(as_text(value))


def as_text(value: Any) -> str:
    """A text as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    try:
        return orjson.dumps(value, default=_as_json).decode()
    except TypeError:
        return str(value)


def _as_json(value: Any) -> Any:
    return b64encode(value).decode() if isinstance(value, bytes) else fields(value) or str(value)


def quoted(name: str) -> str:
    """An id for a message: bounded, and with nothing that a terminal would act on."""
    return repr(name if len(name) <= 120 else name[:117] + "...")


def _is_model(value: Any) -> bool:
    return hasattr(type(value), "__pydantic_fields_set__") and hasattr(value, "model_copy")
