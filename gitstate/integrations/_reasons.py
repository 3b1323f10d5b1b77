"""The text under `error` or `waiting` in a checkpoint's `meta`."""

import re

# A purge can't find a text that was cut in two. So nearly all stay whole, and little of the rest.
_MAX_LENGTH, _MAX_CUT_LENGTH = 2000, 100
_FIRST_WORDS = re.compile(rf"(.{{0,{_MAX_CUT_LENGTH}}}?(?=\n|\\n)|.{{0,{_MAX_CUT_LENGTH}}}[ (])")


def as_reason(text: str) -> str:
    """The whole text, or only the first words of a very long one."""
    if len(text) <= _MAX_LENGTH:
        return text
    start = _FIRST_WORDS.match(text)
    return f"{start[0] if start else ''}…"
