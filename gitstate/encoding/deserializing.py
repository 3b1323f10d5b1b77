"""From stored JSON data back to Python values."""

import re
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import orjson

from gitstate.encoding import arrays
from gitstate.encoding.classes import RECORD_KINDS, Record, rebuild
from gitstate.encoding.limits import malformed, unsupported
from gitstate.encoding.scalars import SCALAR_DESERIALIZERS, TAG, Tagged
from gitstate.errors import GitStateError

Unknown = Callable[[Record], Any]
_MARKER = orjson.dumps(TAG)
_CONTAINERS: dict[str, Any] = {
    cls.__name__: cls for cls in (tuple, set, frozenset, deque, OrderedDict, Counter, bytearray)
}
_CONTENT_TYPES: dict[str, Any] = dict.fromkeys(("tuple", "set", "frozenset", "deque"), list)
_CONTENT_TYPES |= dict.fromkeys(("OrderedDict", "Counter", "dataclass", "namedtuple"), dict)
_CONTENT_TYPES |= {"range": list, "bytearray": bytes, arrays.ARRAY: bytes}
INDIVISIBLE = frozenset({"range", arrays.ARRAY, arrays.SCALAR})
"""The tags whose content is only a way to store them. No path leads into one."""
WRAPPERS = frozenset(_CONTENT_TYPES.keys() | RECORD_KINDS | INDIVISIBLE)
_NEWER_TAG = re.compile(rb'"\$type": ?"(?:range|bytearray|ndarray|numpy)"')


def parse(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise malformed(f"a file is not JSON ({error})") from None


def has_tags(text: bytes) -> bool:
    # The search for one byte is ten times faster, and usually settles it.
    return b"$" in text and _MARKER in text


def has_newer_tags(json: bytes) -> bool:
    """Whether it holds a tag that format 2 lacks."""
    return b"$" in json and bool(_NEWER_TAG.search(json))


def tag_of(data: Any) -> str | None:
    if type(data) is not dict or TAG not in data:
        return None
    tag = data[TAG]
    if type(tag) is not str or "value" not in data:
        raise malformed("a tag has no name or no value")
    return tag


def pairs_of(data: Any) -> Sequence[Sequence[Any]]:
    """The keys and values of a stored dict, still as JSON data."""
    tag = tag_of(data)
    if type(data) is dict and tag is None:
        return list(data.items())
    pairs = data["value"] if tag == "dict" else None
    if type(pairs) is not list or any(type(pair) is not list or len(pair) != 2 for pair in pairs):
        raise malformed("a dict is not made of keys and values")
    return pairs


@contextmanager
def reporting_damage() -> Iterator[None]:
    """Stored data is untrusted: reports any exception that it causes as a corrupt store."""
    try:
        yield
    except GitStateError:
        raise
    except _CallbackFailed as failure:
        raise failure.error from None
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise malformed(f"a tagged value can't be read ({error!r:.200})") from error
    except RecursionError:
        raise malformed("it is nested too deeply") from None


class _CallbackFailed(Exception):
    """Carries the caller's own exception past `reporting_damage`."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def _hashable(record: Record) -> Any:
    """A hashable form of an instance whose class is unknown, for a dict key or set member."""
    key = tuple(record.fields.values()) if record.kind == "namedtuple" else record.fields
    try:
        hash(key)
    except TypeError:
        return record
    return key


def keep_record(record: Record) -> Record:
    return record


class Deserializer:
    """Builds fresh values. `unknown` gets each instance whose class is not to be rebuilt."""

    def __init__(
        self, plain: bool = False, unknown: Unknown | None = None, opaque: bool = False
    ) -> None:
        self._opaque = opaque
        self._plain = plain
        self._unknown = unknown

    def loads(self, text: bytes) -> Any:
        return self.deserialize(parse(text)) if has_tags(text) else parse(text)

    def deserialize(self, data: Any) -> Any:
        kind = type(data)
        if kind is not dict and kind is not list:
            return data
        if kind is dict and TAG in data:
            return self._deserialize_tagged(data)
        copy = data.copy()
        for key, item in data.items() if kind is dict else enumerate(data):
            kind = type(item)
            if kind is dict or kind is list:
                copy[key] = self.deserialize(item)
        return copy

    def deserialize_keys(self, keys: Sequence[Any]) -> list[Any]:
        return self._distinct(lambda deserializer: [deserializer.deserialize(key) for key in keys])

    def wrap(self, header: Tagged, read_content: Callable[["Deserializer"], Any]) -> Any:
        """Builds the container or instance that a tag names, around its content."""
        tag = header[TAG]
        if tag not in WRAPPERS:
            raise unsupported(f"a value of type {tag!r:.80}")
        content = (
            self._distinct(read_content) if tag in ("set", "frozenset") else read_content(self)
        )
        if type(content) is not _CONTENT_TYPES.get(tag, type(content)):
            raise malformed(f"a {tag} holds a {type(content).__name__}")
        if tag in RECORD_KINDS:
            return self._instance(header, content)
        if tag == "deque":
            return deque(content, header.get("maxlen"))
        if tag == "range":
            # It is text once a purge has taken a piece out of a number.
            is_purged = str in map(type, content)
            return "range({}, {}, {})".format(*content) if is_purged else range(*content)
        if tag in INDIVISIBLE:
            return arrays.build(header, content, self._opaque)
        return _CONTAINERS[tag](content)

    def _deserialize_tagged(self, tagged: Tagged) -> Any:
        tag = tag_of(tagged)
        if tag in SCALAR_DESERIALIZERS:
            return SCALAR_DESERIALIZERS[tag](tagged)
        if tag != "dict":
            return self.wrap(tagged, lambda deserializer: deserializer.deserialize(tagged["value"]))
        pairs = pairs_of(tagged)
        keys = self.deserialize_keys([pair[0] for pair in pairs])
        return dict(zip(keys, [self.deserialize(pair[1]) for pair in pairs], strict=True))

    def _instance(self, header: Tagged, fields: Any) -> Any:
        if type(header["class"]) is not str:
            raise malformed("an instance has no class name")
        notes: dict[str, list[str]] = {
            note: list(header[note]) for note in ("unset", "dumped") if note in header
        }
        record = Record(header["class"], fields, header[TAG], notes)
        value = record if self._plain else rebuild(record)
        if value is not record:
            return value
        try:
            return self._unknown(record) if self._unknown else record.fields
        except Exception as error:
            raise _CallbackFailed(error) from None

    def _distinct(self, read: Callable[["Deserializer"], list[Any]]) -> list[Any]:
        """Reads keys or set members. Instances stay records if their fields would collide."""
        if self._unknown in (_hashable, keep_record):
            return read(self)
        for unknown in filter(None, (self._unknown, _hashable)):
            members = read(Deserializer(self._plain, unknown))
            try:
                if len(set(members)) == len(members):
                    return members
            except TypeError:
                continue
        return read(Deserializer(self._plain, keep_record))


PLAIN = Deserializer(plain=True)
