"""Pydantic models. pydantic is never imported here before the user has done so."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from typing import Any, get_args

from gitstate.encoding.arrays import as_array
from gitstate.encoding.mutation_tracker import MutationTracker

_IMMUTABLE = (type(None), bool, int, float, str, bytes, Enum)
_STATE_ATTRIBUTES = ("__class__", "__dict__", "__pydantic_fields_set__", "__pydantic_extra__")
_EMPTY_FACTORIES = (list, dict, set)
# Modules of the types that pydantic itself turns into text and back, such as URLs.
_TEXT_TYPE_MODULES = ("pydantic", "ipaddress", "re", "fractions", "zoneinfo")


def is_model(cls: type) -> bool:
    return "pydantic.main" in sys.modules and hasattr(cls, "__pydantic_fields_set__")


def generic_origin(cls: type) -> type:
    """`Page` for `Page[int]`, whose own name depends on where it was first written."""
    metadata = getattr(cls, "__pydantic_generic_metadata__", None)
    return (metadata and metadata["origin"]) or cls


def member_classes(cls: Any) -> Iterator[type]:
    """The classes that a model's fields name."""
    if not cls.__pydantic_complete__:
        cls.model_rebuild(raise_errors=False)
    for field in cls.model_fields.values():
        yield from _nested_types(field.annotation)


def _nested_types(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type):
        yield annotation
    for argument in get_args(annotation):
        yield from _nested_types(argument)


def decompose(model: Any, tracker: MutationTracker) -> tuple[dict[str, list[str]], Any]:
    """The notes for a model's tag, and its fields as its SDK would send them.

    A field that was never set is kept too where its default would not bring it back: a list that
    was filled in place, or a generated id.
    """
    tracker.watch_attributes(model, _STATE_ATTRIBUTES)
    was_set, extra, attributes = model.model_fields_set, model.model_extra, model.__dict__
    tracker.watch(attributes)
    tracker.watch(was_set)
    if extra is not None:
        tracker.watch(extra)
    cls: Any = type(model)
    excluded = _excluded(model)
    notes: dict[str, list[str]] = {}
    fields = {}
    for name, key, field, has_text_types in _declared(cls):
        if name not in attributes or name in excluded or field.exclude:
            continue
        value = attributes[name]
        if name not in was_set:
            if _holds_default(field, value, tracker):
                continue
            notes.setdefault("unset", []).append(key)
            # The SDKs put None in a required field that a response left out, and don't send it.
            if value is None and field.is_required():
                continue
        if has_text_types and (dumped := _dump(cls, name, value)) is not value:
            tracker.is_incomplete = True
            notes.setdefault("dumped", []).append(key)
            value = dumped
        fields[key] = value
    if extra:
        fields.update((key, value) for key, value in extra.items() if key not in excluded)
    return notes, fields["root"] if cls.__pydantic_root_model__ and fields else fields


def build(cls: Any, stored: Any, notes: Mapping[str, list[str]]) -> Any:
    """Runs no validator: the values passed them once, and a second pass could change them."""
    extra = {"root": stored} if cls.__pydantic_root_model__ else dict(stored)
    values, was_set = {}, set()
    for name, key, field, _ in _declared(cls):
        if key in extra:
            values[name] = extra.pop(key)
            if key in notes.get("dumped", ()):
                values[name] = _adapter(cls, name).validate_python(values[name])
            if key not in notes.get("unset", ()):
                was_set.add(name)
        elif field.is_required():
            if key in notes.get("unset", ()):
                values[name] = None
        else:
            values[name] = field.get_default(call_default_factory=True)
    allows_extra = cls.model_config.get("extra") == "allow"
    if extra and not allows_extra:
        raise TypeError(f"it has no field {next(iter(extra))!r}")
    model = cls.__new__(cls)
    object.__setattr__(model, "__dict__", dict(values))
    object.__setattr__(model, "__pydantic_fields_set__", was_set | extra.keys())
    if not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_extra__", extra if allows_extra else None)
        object.__setattr__(model, "__pydantic_private__", None)
    if cls.__pydantic_post_init__:
        # Run it for the private attributes. Its changes to the fields are overwritten.
        copies = {name: v.copy() for name, v in values.items() if type(v) in _EMPTY_FACTORIES}
        model.__dict__.update(copies)
        model.model_post_init(None)
        model.__dict__.update(values)
    return model


@lru_cache(maxsize=1024)
def _declared(cls: Any) -> list[tuple[str, str, Any, bool]]:
    return [
        (name, field.serialization_alias or field.alias or name, field, _names_text_type(field))
        for name, field in cls.model_fields.items()
    ]


def _names_text_type(field: Any) -> bool:
    return any(
        not is_model(cls) and cls.__module__.partition(".")[0] in _TEXT_TYPE_MODULES
        for cls in _nested_types(field.annotation)
    )


@lru_cache(maxsize=1024)
def _adapter(cls: Any, name: str) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(cls.model_fields[name].annotation)


def _dump(cls: Any, name: str, value: Any) -> Any:
    """Pydantic's JSON form of a field, if that gives the value back. A secret's does not."""
    if not isinstance(value, _IMMUTABLE):
        with suppress(Exception):
            adapter = _adapter(cls, name)
            dumped = adapter.dump_python(value, mode="json", warnings=False)
            back = adapter.validate_python(dumped)
            if back == value and repr(back) == repr(value) != repr(dumped):
                return dumped
    return value


def _excluded(model: Any) -> Any:
    if not hasattr(type(model), "__api_exclude__"):
        return ()
    excluded = model.__api_exclude__ or ()
    if isinstance(excluded, Mapping):
        # Nested entries repeat what the inner models say of themselves.
        return {name for name, rule in excluded.items() if rule is True or rule is ...}
    return excluded


def _holds_default(field: Any, value: Any, tracker: MutationTracker) -> bool:
    if value is field.default and isinstance(value, _IMMUTABLE):
        return True
    kind = type(value)
    if kind in _EMPTY_FACTORIES:
        tracker.watch(value)
        if not value:
            return field.default_factory is kind or (
                type(field.default) is kind and not field.default
            )
    if field.default_factory is None and repr(value) == repr(field.default):
        tracker.is_incomplete = True
        # An array's repr rounds its items, and leaves most of them out.
        ours, default = as_array(value), as_array(field.default)
        return (ours and ours.file) == (default and default.file)
    return False
