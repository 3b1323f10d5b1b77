"""Working out what a purge took, so that a pull can take it out of the saves that it missed.

State is carried forward, so the other side's newer saves nearly always hold the text too. It never
travels: a pull reads it off a checkpoint that it has both as it was and as it was purged.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from gitstate import encoding
from gitstate.core.parts import parts_of
from gitstate.encoding import raw_text
from gitstate.errors import InvalidInputError
from gitstate.redaction.scrubbing import PurgedText
from gitstate.repo.commits import Commit
from gitstate.repo.gitobjects import TREE, tree_rows
from gitstate.repo.objectstore import ObjectStore

_MARKER = re.compile(r"(PURGED-[0-9a-f]{4})")
_MAX_ENDS_TRIED = 256


def purged_texts(objects: ObjectStore, twins: Iterable[tuple[Commit, Commit]]) -> list[str]:
    """`twins` are checkpoints before and after a purge."""
    texts: dict[str, str] = {}
    read: set[bytes] = set()
    for old, new in twins:
        is_first, markers = not read, _new_markers(objects, new, read)
        if is_first or markers - texts.keys():  # A marker may span two chunks.
            for before, after in zip(_leaves(objects, old), _leaves(objects, new), strict=False):
                if before != after:
                    texts |= _taken(before, after)
            texts = dict.fromkeys(markers, "") | texts  # An older purge's is not sought again.
    return sorted(filter(None, texts.values()), key=lambda text: (-len(text), text))


def _new_markers(objects: ObjectStore, commit: Commit, read: set[bytes]) -> set[str]:
    """Reads each object once, where decoding every state would take far longer."""
    found: set[str] = set()
    stack = [commit.id, commit.tree]
    while stack:
        if (id := stack.pop()) not in read:
            read.add(id)
            kind, data = objects.read(id)
            for content in (data, *raw_text.binary_values(data)):
                found.update(_MARKER.findall(content.decode("latin-1")))
            stack += [child for _, _, child in tree_rows(data)] if kind == TREE else []
    return found


def _leaves(objects: ObjectStore, commit: Commit) -> Iterator[str]:
    stack: list[Any] = [commit.step, encoding.loads(commit.meta or b"{}", plain=True)]
    stack += [encoding.decode(e, objects, plain=True) for e in parts_of(objects, commit).values()]
    while stack:
        value = stack.pop()
        if isinstance(value, bytes):
            yield value.decode(errors="surrogateescape")
        elif isinstance(value, dict):
            stack += value.items()
        elif isinstance(value, set | frozenset):
            yield "\0".join(sorted(map(str, value)))
        elif isinstance(value, Iterable) and not isinstance(value, str):
            stack += value
        else:
            yield str(value)


def _taken(before: str, after: str) -> dict[str, str]:
    """The text behind each marker. It must fit what is around it, and give that marker."""
    start, *rest = _MARKER.split(after)
    if not before.startswith(start):
        return {}
    texts, at = dict[str, str](), len(start)
    for place, (marker, following) in enumerate(zip(rest[::2], rest[1::2], strict=True)):
        if before.startswith(marker, at):
            at += len(marker) + len(following)
            continue
        is_last = 2 * place + 2 == len(rest)
        end = len(before) - len(following) - 1 if is_last else at
        for _ in range(_MAX_ENDS_TRIED):
            if (end := before.find(following, end + 1)) < 0:
                return texts
            if text := _behind(marker, before[at:end]):
                texts[marker], at = text, end + len(following)
                break
        else:
            return texts
    return texts


def _behind(marker: str, spelled: str) -> str | None:
    with suppress(ValueError, InvalidInputError):
        for _ in range(4):
            if PurgedText(spelled).replacement == marker:
                return spelled
            spelled = json.loads(f'"{spelled}"')
    return None
