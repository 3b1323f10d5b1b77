"""Fitting text to a terminal's cells, of which a Chinese character or an emoji takes two."""

import unicodedata


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_cells, text))


def padded(text: str, cells: int) -> str:
    return text + " " * (cells - width(text))


def cut(text: str, cells: int) -> str:
    if width(text) <= cells:
        return text
    kept = text[: cells - 1]
    while width(kept) >= cells:
        kept = kept[:-1]
    return kept + "…"


def _cells(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
