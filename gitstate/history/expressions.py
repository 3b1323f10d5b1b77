"""Evaluates a JMESPath expression on a state, as true, false or unknown.

JMESPath reads a name that is not there as null, so a typo in an expression would give a confident
wrong answer. The usual mistakes are refused here, before any state is judged.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.parser import ParsedResult

from gitstate.core.parts import STATE_PARTS
from gitstate.errors import InvalidInputError

Node = Any

_FIELDS = (*STATE_PARTS, "number", "step", "commit", "time", "size", "meta")
_SYNTAX_HINT = "Numbers go in backticks and text in single quotes: memory.budget >= `0`."
# In these nodes only the first child reads the node's input. The others read its result.
_LOOKUPS = (
    "subexpression",
    "index_expression",
    "projection",
    "value_projection",
    "filter_projection",
)


class Expression:
    def __init__(self, text: str) -> None:
        self._text = text
        try:
            self._tree: Node = _with_wide_negation(jmespath.compile(text).parsed)
            self._refuse_mistakes()
        except (JMESPathError, RecursionError) as error:
            raise InvalidInputError(
                f"{text!r} is not a JMESPath expression. {error}\n{_SYNTAX_HINT}"
            ) from None

    def is_true_of(self, document: dict[str, Any]) -> bool | None:
        """None where the answer depends on a value that is missing or of the wrong type."""
        return self._truth(self._tree, document)

    def _truth(self, node: Node, document: dict[str, Any]) -> bool | None:
        kind = node["type"]
        if kind == "not_expression":
            truth = self._truth(node["children"][0], document)
            return None if truth is None else not truth
        if kind in ("and_expression", "or_expression"):
            deciding = kind == "or_expression"
            truths = [self._truth(child, document) for child in node["children"]]
            return deciding if deciding in truths else None if None in truths else not deciding
        try:
            answer = ParsedResult(self._text, node).search(document)
        except (JMESPathTypeError, TypeError):
            return None
        if answer is None and kind == "comparator":
            return None
        # Unlike Python, JMESPath holds 0 to be true.
        return type(answer) in (int, float) or bool(answer)

    def _refuse_mistakes(self) -> None:
        for name in _names_compared_with(self._tree):
            quoted = json.dumps(name, ensure_ascii=False)
            if re.search(rf"[=<>,]\s*{re.escape(quoted)}", self._text):
                raise InvalidInputError(
                    f"In JMESPath, {quoted} is a key. For text, use single quotes: '{name}'. "
                    f"If you mean the key, write @.{quoted}."
                )
        for name in _outermost_names(self._tree):
            if name not in _FIELDS:
                raise InvalidInputError(
                    f"A state has no {name!r}: an expression starts from {', '.join(_FIELDS)}. "
                    f"For a key of the memory, put memory. before it. {_SYNTAX_HINT}"
                )


def _with_wide_negation(node: Node) -> Node:
    """JMESPath reads `!a.b` as `(!a).b`, which is always null. People mean `!(a.b)`."""
    if not isinstance(node, dict):
        return node
    children = list(map(_with_wide_negation, node["children"]))
    if node["type"] in (*_LOOKUPS, "flatten") and children[0]["type"] == "not_expression":
        inside = {**node, "children": [*children[0]["children"], *children[1:]]}
        return {**children[0], "children": [_with_wide_negation(inside)]}
    return {**node, "children": children}


def _children(node: Node) -> list[Node]:
    return [child for child in node["children"] if isinstance(child, dict)]


def _outermost_names(node: Node) -> Iterator[str]:
    """The keys that are looked up in the document itself."""
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] != "expref":
        for child in _children(node)[: 1 if node["type"] in (*_LOOKUPS, "pipe") else None]:
            yield from _outermost_names(child)


def _names_compared_with(node: Node) -> Iterator[str]:
    """Bare keys where text is more likely meant: right of a comparison, or a later argument."""
    children = _children(node)
    if node["type"] in ("comparator", "function_expression"):
        yield from (child["value"] for child in children[1:] if child["type"] == "field")
    for child in children:
        yield from _names_compared_with(child)
