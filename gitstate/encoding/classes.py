"""Turns instances of users' classes into fields, and rebuilds those that are registered."""

import dataclasses
import inspect
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import Any, Literal, NamedTuple, TypeVar, overload

from gitstate.encoding import annotations, arrays, models
from gitstate.encoding.limits import Unstorable
from gitstate.encoding.mutation_tracker import MutationTracker
from gitstate.encoding.scalars import TAG, Tagged, is_unicode, qualified_name, scalar_serializer
from gitstate.errors import InvalidInputError

RECORD_KINDS = frozenset({"dataclass", "enum", "namedtuple", "model", "object"})
_Class = TypeVar("_Class", bound=type)
_HASHED_TYPES = (str, bytes, int, float, bool)
_BUILTIN_CONTAINERS = (dict, list, tuple, set, frozenset)


@dataclasses.dataclass(frozen=True)
class Record:
    """A stored instance without its class. Saving one stores what the instance would.

    `fields` is a dict, or an enum's value, or what a registered `encode` returned.
    """

    name: str
    fields: Any
    kind: str = "object"
    notes: dict[str, list[str]] = dataclasses.field(default_factory=dict, repr=False)

    def __hash__(self) -> int:
        members = self.fields.values() if type(self.fields) is dict else [self.fields]
        return hash((self.name, *(member for member in members if type(member) in _HASHED_TYPES)))

    def build(self, cls: type) -> Any:
        """An instance of `cls`, which must be the same kind of class as the one stored."""
        if _kind_of(cls) != self.kind:
            raise InvalidInputError(
                f"{self.name} was stored as {self.kind!r}, which {cls.__qualname__} is not. "
                "Register it with a `decode` function."
            )
        if self.kind == "model":
            return models.build(cls, self.fields, self.notes)
        if self.kind == "dataclass":
            return _build_dataclass(cls, self.fields)
        return cls(self.fields) if self.kind == "enum" else cls(**self.fields)


class _Registration(NamedTuple):
    cls: type
    name: str
    encode: Callable[[Any], Any] | None = None
    decode: Callable[[Any], Any] | None = None
    has_extra_fields: bool = False


class _Registry:
    def __init__(self) -> None:
        self.by_class: dict[type, _Registration] = {}
        self.by_name: dict[str, _Registration] = {}
        # Rises with each registration, which may change how a value is stored.
        self.version = 0

    def add(self, registration: _Registration) -> None:
        self.by_class[registration.cls] = registration
        self.by_name[registration.name] = registration
        # What was saved before the class had a name of its own still loads.
        self.by_name[_default_name(registration.cls)] = registration
        self.version += 1


registry = _Registry()


@overload
def register(
    cls: _Class,
    *,
    name: str | None = None,
    encode: Callable[[Any], Any] | None = None,
    decode: Callable[[Any], Any] | None = None,
    nested: bool = False,
) -> _Class: ...


@overload
def register(cls: object, *, nested: Literal[True]) -> Any: ...


@overload
def register(
    *,
    name: str | None = None,
    encode: Callable[[Any], Any] | None = None,
    decode: Callable[[Any], Any] | None = None,
    nested: bool = False,
) -> Callable[[_Class], _Class]: ...


def register(
    cls: Any = None,
    *,
    name: str | None = None,
    encode: Callable[[Any], Any] | None = None,
    decode: Callable[[Any], Any] | None = None,
    nested: bool = False,
) -> Any:
    """Makes instances of `cls` load as that class in this process. Also a decorator.

    A dataclass, enum, named tuple or pydantic model needs nothing more; a model brings along the
    classes that its fields name. Any other class needs `encode`, from an instance to a storable
    value, and `decode`, the way back. `name` is stored in place of `module.ClassName`, so that the
    class can move. With `nested`, any class brings along those that its fields name, and their
    subclasses, at any depth. `cls` may then be a union.
    """
    if cls is None:
        return lambda cls: register(cls, name=name, encode=encode, decode=decode, nested=nested)
    is_annotation = nested and not (isinstance(cls, type) or name or encode or decode)
    if is_annotation and (members := list(filter(_kind_of, annotations.classes_in(cls)))):
        _register_nested(members)
        return cls
    if not isinstance(cls, type):
        raise InvalidInputError(f"register takes a class, not a {type(cls).__name__} instance.")
    if name is not None and not (type(name) is str and name and is_unicode(name)):
        raise InvalidInputError(f"The name of a class must be non-empty text, not {name!r}.")
    if cls in _BUILTIN_CONTAINERS or scalar_serializer(cls):
        raise InvalidInputError(f"{cls.__name__} is stored exactly as it is. Don't register it.")
    if not (encode and decode) and (encode or _kind_of(cls) is None):
        raise InvalidInputError(
            f"To register {cls.__qualname__}, give both `encode`, from an instance to a storable "
            "value, and `decode`, the way back."
        )
    registry.add(_Registration(cls, name or _default_name(cls), encode, decode))
    if nested:
        _register_nested([cls])
    if _kind_of(cls) == "model" and not encode:
        for member in models.member_classes(cls):
            if member not in registry.by_class and _kind_of(member):
                register(member)
    return cls


def _register_nested(waiting: list[type]) -> None:
    """Registers all that these classes lead to. One that is registered already stays as it is."""
    seen = set(waiting)
    while waiting:
        cls = waiting.pop()
        kind, origin = _kind_of(cls), models.generic_origin(cls)
        if kind and not (cls in registry.by_class or origin in registry.by_class):
            registry.add(_Registration(cls, _default_name(cls)))
        if kind == "dataclass" and _takes_any_field(cls):
            registry.by_class[cls] = registry.by_class[cls]._replace(has_extra_fields=True)
            registry.version += 1
        if kind or issubclass(cls, dict):  # A TypedDict has fields too.
            found = [*annotations.field_classes(cls), *annotations.subclasses(cls)]
            members = [each for each in dict.fromkeys(found) if each not in seen]
            seen.update(members)
            waiting += members


def decompose(value: Any, tracker: MutationTracker) -> tuple[Tagged, Any, bool]:
    """The tag and the content of an instance, and whether that content is a private copy."""
    cls = type(value)
    if cls is Record:
        if value.kind not in RECORD_KINDS or type(value.name) is not str:
            raise Unstorable(f"a Record needs a name, and a kind out of {sorted(RECORD_KINDS)}")
        return {TAG: value.kind, "class": value.name, **value.notes}, value.fields, False
    known = registry.by_class.get(cls) or registry.by_class.get(models.generic_origin(cls))
    name = known.name if known else _default_name(cls)
    if known and known.encode:
        tracker.is_incomplete = True
        return {TAG: "object", "class": name}, _encode_with(known.encode, value), False
    kind = _kind_of(cls)
    if cls is range:
        return {TAG: "range"}, [value.start, value.stop, value.step], True
    if cls is bytearray:
        return {TAG: "bytearray"}, tracker.watch_content(value, bytes), True
    if kind is None and arrays.is_numpy(value):
        return *tracker.watch_content(value, arrays.decompose), True
    if kind is None:
        raise Unstorable(
            f"{name.removeprefix('builtins.')} is not a storable type. Convert it, or call "
            f"gitstate.register({cls.__name__}, encode=..., decode=...)"
        )
    header = {TAG: kind, "class": name}
    if kind == "enum":
        return header, value.value, False
    if kind == "namedtuple":
        return header, dict(zip(value._fields, value, strict=True)), True
    if kind == "model":
        notes, fields = models.decompose(value, tracker)
        return {**header, **notes}, fields, not value.__pydantic_root_model__
    names = [field.name for field in dataclasses.fields(value)]
    if known and known.has_extra_fields:
        tracker.watch(vars(value))
        names += [name for name in vars(value) if name not in names and _is_free(cls, name)]
    tracker.watch_attributes(value, ["__class__", *names])
    return header, {name: getattr(value, name) for name in names if hasattr(value, name)}, True


def rebuild(record: Record) -> Any:
    """The instance, if its class is registered; otherwise the record."""
    known = registry.by_name.get(record.name)
    if known is None:
        return record
    try:
        return known.decode(record.fields) if known.decode else record.build(known.cls)
    except Exception as error:
        raise InvalidInputError(
            f"A stored {record.name} doesn't fit the registered class: {error}. If the class has "
            "changed, register it with a `decode` function that takes the stored fields."
        ) from error


def _encode_with(encode: Callable[[Any], Any], value: Any) -> Any:
    try:
        return encode(value)
    except Exception as error:
        raise Unstorable(f"its registered `encode` function raised {error!r}") from error


def _default_name(cls: type) -> str:
    return qualified_name(models.generic_origin(cls))


def _kind_of(cls: type) -> str | None:
    if issubclass(cls, Enum):
        return "enum"
    if issubclass(cls, _BUILTIN_CONTAINERS):
        return "namedtuple" if issubclass(cls, tuple) and hasattr(cls, "_fields") else None
    if dataclasses.is_dataclass(cls):
        return "dataclass"
    return "model" if models.is_model(cls) else None


def _takes_any_field(cls: Any) -> bool:
    """Whether a dataclass has its own `__init__(**kwargs)`, as Pydantic AI's usage does."""
    code = getattr(cls.__init__, "__code__", None)
    is_open = code is not None and code.co_flags & inspect.CO_VARKEYWORDS
    return bool(is_open and cls.__dictoffset__ and not hasattr(cls, "__pydantic_fields__"))


def _is_free(cls: type, name: str) -> bool:
    """Whether an attribute of this name is public, and hides nothing of its class."""
    return not (name.startswith("_") or hasattr(cls, name))


def _build_dataclass(cls: Any, stored: dict[str, Any]) -> Any:
    declared = {field.name: field for field in dataclasses.fields(cls)}
    values = {name: value for name, value in stored.items() if name not in declared}
    for name in values:
        if not (_takes_any_field(cls) and _is_free(cls, name)):
            raise TypeError(f"it has no field {name!r}")
    for name, field in declared.items():
        if name in stored:
            values[name] = stored[name]
        elif field.default is not dataclasses.MISSING:
            values[name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            values[name] = field.default_factory()
        elif field.init:
            raise TypeError(f"the field {name!r} was not stored and has no default")
    instance = object.__new__(cls)
    if hasattr(cls, "__post_init__"):
        # Run it for the other attributes that it sets. It has converted the fields once already,
        # so its changes to them are overwritten below, and its errors ignored.
        for name, value in values.items():
            copy = value.copy() if type(value) in (list, dict, set) else value
            object.__setattr__(instance, name, copy)
        with suppress(Exception):
            instance.__post_init__()
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    return instance
