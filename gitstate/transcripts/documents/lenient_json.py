"""Corrects JSON syntax errors whose meaning is unambiguous."""

import re

REMEDY = "corrected the JSON, keeping all that it holds"

_STRING_OR_LAST_COMMA = re.compile(r'"(?:[^"\\]++|\\.?)*+"?|,(?=\s*[}\]])', re.DOTALL)
# NULs are left: they stand where a crash lost data.
_ESCAPES = {code: f"\\u{code:04x}" for code in range(1, 32)} | {9: "\\t", 10: "\\n", 13: "\\r"}


def corrected(source: str) -> str:
    """Without commas before closing brackets, or raw line ends and the like inside strings."""
    return _STRING_OR_LAST_COMMA.sub(
        lambda m: "" if m[0] == "," else m[0].translate(_ESCAPES), source
    )
