"""Fitting text to a terminal's cells, of which a Chinese character or an emoji takes two."""

import re

# ASCII, and the symbols that gitstate prints itself. They need no wcwidth, which is slow to import.
_ONE_CELL_EACH = re.compile("[ -~…→−●○│]*")  # noqa: RUF001


def width(text: str) -> int:
    """The cells that the text takes. It must have been through `output.safe`."""
    if _ONE_CELL_EACH.fullmatch(text):
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)


def padded(text: str, cells: int) -> str:
    return text + " " * (cells - width(text))


def cut_middle(text: str, cells: int) -> str:
    """For a step's name, whose end says as much as its start."""
    if 2 * len(text) <= cells or width(text) <= cells:
        return text
    start = cut(text, cells // 2)
    return start + cut(text[::-1], cells - width(start) + 1)[-2::-1]


def cut(text: str, cells: int) -> str:
    if 2 * len(text) <= cells or width(text) <= cells:
        return text
    kept = text[: cells - 1]
    while width(kept) >= cells:
        kept = kept[:-1]
    return kept + "…"
