"""A search's `filter`, with SQLite's rules for missing fields and mixed types. No I/O."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import orjson

from gitstate import InvalidInputError

_OPERATORS = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_LEADING_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)

_Condition = tuple[tuple[str, ...], str, Any]


def matcher(filter: Mapping[str, Any] | None) -> Callable[[Any], bool]:
    """Whether an item's value passes. A filter that can't be used is refused at once."""
    try:
        conditions = list(_conditions((), dict(filter or {})))
    except TypeError as error:
        raise InvalidInputError(f"Can't use that filter ({error}). Give JSON data.") from None
    return lambda value: all(_holds(_at(value, path), *test) for path, *test in conditions)


def _conditions(path: tuple[str, ...], wanted: Any) -> Iterator[_Condition]:
    operations = wanted if isinstance(wanted, Mapping) else {"$eq": wanted}
    for name, inner in ((str(name), inner) for name, inner in operations.items()):
        if not name.startswith("$"):
            yield from _conditions((*path, *name.split(".")), inner)
        elif name in _OPERATORS and path:
            # As JSON data, like the items. That has no infinity, and no huge integer.
            is_number = isinstance(inner, int | float)
            yield path, name, inner if is_number else orjson.loads(orjson.dumps(inner))
        else:
            raise InvalidInputError(
                f"Unsupported operator: {name}. Give a field one of {', '.join(_OPERATORS)}, as in "
                "{'score': {'$gt': 3}}."
            )


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _holds(field: Any, name: str, operand: Any) -> bool:
    compare = _OPERATORS[name]
    if name in ("$eq", "$ne"):
        return (field is not None or operand is None) and bool(compare(field, operand))
    if field is None or not isinstance(operand, str | int | float):
        return False
    if isinstance(field, list | dict):
        field = orjson.dumps(field).decode()
    if isinstance(operand, str):  # Every number comes before every text.
        return bool(compare(field, operand) if isinstance(field, str) else compare(0, 1))
    if isinstance(field, str):
        field = float(number[0]) if (number := _LEADING_NUMBER.match(field)) else 0
    return bool(compare(field, operand))
