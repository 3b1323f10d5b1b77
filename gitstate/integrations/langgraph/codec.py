"""Converts a graph's values to readable stored ones and back, through its own serializer.

The serializer's MessagePack is unpacked into values that the store accepts, and packed again for
loading. So the serializer alone decides what can be saved, and which classes may be built.
"""

from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from gitstate import Record

_EXTENSION = "langgraph:extension"
_SERIALIZED = "langgraph:serialized"

# LangGraph's extension codes whose payload is a module, a class and one more value.
_KINDS = {0: "object", 2: "dataclass", 5: "model"}
_CODES = {kind: code for code, kind in _KINDS.items()}
_MODEL_SUFFIX = ["model_validate_json"]

_NATIVE: dict[tuple[int, str, str], Any] = {
    (0, "uuid", "UUID"): UUID,
    (0, "decimal", "Decimal"): Decimal,
    (1, "datetime", "date"): lambda parts: date(*parts),
    (1, "datetime", "timedelta"): lambda parts: timedelta(*parts),
    (3, "datetime", "datetime"): datetime.fromisoformat,
}
_SETS = {"set": set, "frozenset": frozenset}
_PACKER = JsonPlusSerializer()


class Codec:
    def __init__(self, serde: SerializerProtocol) -> None:
        self._serde = serde

    def encode(self, value: Any) -> Any:
        """A private copy of the value, in which a `Record` stands for each instance."""
        kind, data = self._serde.dumps_typed(value)
        if kind == "null":
            return None
        if kind == "bytes":
            return bytes(data)
        if kind == "msgpack":
            try:
                return _unpack(data)
            except (ValueError, TypeError):
                pass  # A custom serializer's extension, which only it can read.
        return Record(_SERIALIZED, {"type": kind, "data": bytes(data)})

    def decode(self, stored: Any) -> Any:
        if stored is None or type(stored) is bytes:
            return stored
        if is_opaque(stored):
            return self._serde.loads_typed((stored.fields["type"], stored.fields["data"]))
        return self._serde.loads_typed(("msgpack", _pack(_with_extensions(stored))))


def is_opaque(stored: Any) -> bool:
    """Whether only the serializer can read it, as with ciphertext."""
    return type(stored) is Record and stored.name == _SERIALIZED


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_from_extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _pack(value: Any) -> bytes:
    return _PACKER.dumps_typed([value])[1][1:]  # In a list, None and bytes are packed too.


def _from_extension(code: int, data: bytes) -> Any:
    payload = _unpack(data)
    match payload:
        case [str(module), str(name), content, *rest] if code <= 5 and "." not in name:
            if native := _NATIVE.get((code, module, name)):
                return native(content)
            is_set = code == 0 and module == "builtins" and name in _SETS
            if is_set and all(type(member) in (str, int) for member in content):
                return _SETS[name](content)
            if code in _KINDS and rest == (_MODEL_SUFFIX if code == 5 else []):
                return Record(f"{module}.{name}", content, _KINDS[code])
    return Record(_EXTENSION, {"code": code, "data": payload})


def _with_extensions(stored: Any) -> Any:
    kind = type(stored)
    if kind is list:
        return [_with_extensions(item) for item in stored]
    if kind is dict:
        return {
            key: item if type(item) is str else _with_extensions(item)
            for key, item in stored.items()
        }
    if kind is not Record:
        return stored
    fields = _with_extensions(stored.fields)
    if stored.name == _EXTENSION:
        return ormsgpack.Ext(fields["code"], _pack(fields["data"]))
    module, _, name = stored.name.rpartition(".")
    suffix = _MODEL_SUFFIX if stored.kind == "model" else []
    return ormsgpack.Ext(_CODES[stored.kind], _pack([module, name, fields, *suffix]))
