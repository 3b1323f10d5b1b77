"""Finds the classes that type annotations name."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Annotated, Any, ClassVar, ForwardRef, Literal, TypeVar, get_args, get_origin


def field_classes(cls: Any) -> Iterator[type]:
    """Those in the fields of a class. A name imported only for type checkers is skipped."""
    if hasattr(cls, "__pydantic_fields_set__"):
        if not cls.__pydantic_complete__:
            cls.model_rebuild(raise_errors=False)
        yield from classes_in([field.annotation for field in cls.model_fields.values()], cls)
        return
    for base in cls.__mro__:
        if sys.version_info >= (3, 14):
            from annotationlib import Format, get_annotations

            annotations = get_annotations(base, format=Format.FORWARDREF)
        else:
            annotations = vars(base).get("__annotations__", {})
        if isinstance(annotations, dict):
            yield from classes_in(list(annotations.values()), base)


def subclasses(cls: type) -> Iterator[type]:
    """Those that can be imported by name. None for a class without fields, such as `BaseModel`."""
    has_fields = getattr(cls, "__dataclass_fields__", None) or getattr(cls, "model_fields", None)
    found: list[type] = type.__subclasses__(cls) if has_fields else []
    for subclass in found:
        # `slots=True` replaces a class, and the first one lingers under the same name.
        with suppress(AttributeError, KeyError):
            if attrgetter(subclass.__qualname__)(sys.modules[subclass.__module__]) is subclass:
                yield subclass


def classes_in(annotation: Any, owner: type = object) -> Iterator[type]:
    """Those in one annotation. Names in it are looked up in `owner`'s module, then in `owner`."""
    own = {**vars(owner), owner.__name__: owner}
    waiting, seen = [(annotation, owner.__module__)], dict[tuple[int | str, str], Any]()
    while waiting:
        part, module = waiting.pop()
        key = part if isinstance(part, str) else id(part), module
        if key in seen:
            continue
        seen[key] = part  # Holding it keeps its id from being reused.
        origin, inside = get_origin(part), list(get_args(part))
        if isinstance(part, str):
            inside = [_evaluated(part, module, own)]
        elif isinstance(part, ForwardRef):
            inside, module = [part.__forward_arg__], part.__forward_module__ or module
        elif isinstance(part, list):
            inside = part
        elif origin is Literal:
            inside = list(map(type, inside))
        elif origin is Annotated:
            inside = inside[:1]
        elif origin is ClassVar:
            continue
        elif origin is not None:
            inside.append(origin)
        elif isinstance(part, type):
            yield part
        elif isinstance(part, TypeVar):
            inside = [part.__bound__, *part.__constraints__]
        elif type(part).__name__ == "TypeAliasType":
            with suppress(NameError):
                inside, module = [part.__value__], part.__module__
        else:
            inside = [getattr(part, "__supertype__", None)]  # Of a NewType.
        waiting += ((each, module) for each in inside)


def _evaluated(text: str, module: str, own: dict[str, Any]) -> Any:
    """As `typing.get_type_hints` would, but one unknown name does not hide the others."""
    names = {**own, **getattr(sys.modules.get(module), "__dict__", {})}
    while True:
        try:
            return eval(text, names)  # The program's own source, never stored data.
        except NameError as error:
            if not error.name or error.name in names:
                return None
            names[error.name] = _Unknown
        except Exception:
            return None


class _Anything(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, arguments: Any) -> Any:
        return list[arguments]


class _Unknown(metaclass=_Anything):
    """Stands for a name that is not there at run time, as in `Unknown.Part[Known]`."""
