"""Removals that the first release made. It kept no record, so they are worked out here.

Its pushes left a note of the checkpoints that they dropped. What it dropped and did not push shows
as a checkpoint that this copy once had, and now lacks.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from gitstate.errors import CorruptedStoreError, InvalidInputError
from gitstate.redaction.purged_text import PurgedText
from gitstate.redaction.scanning import leaves
from gitstate.remotes.merging import Side
from gitstate.repo.commits import Commit, position
from gitstate.repo.gitobjects import COMMIT
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.remote_state import RemoteState

_MARKER = re.compile(r"PURGED-[0-9a-f]{4}")
_MAX_TEXT_LENGTH = 16_384


def removals(
    ours: Side, theirs: Side, note: bytes | None, last_seen: RemoteState
) -> tuple[set[str], list[str]]:
    """The uids of the checkpoints that were pruned, and the texts that were purged.

    Where this copy did the purging, `theirs` is given the purged versions.
    """
    objects, noted = theirs.view.objects, set[str]()
    with suppress(CorruptedStoreError):  # Without the note, a pull only keeps more.
        noted = set(objects.read(note or b"", COMMIT)[1].decode("latin-1").split())
    only_ours = {uid: c for uid, c in ours.commits.items() if uid not in theirs.commits}
    only_theirs = {uid: c for uid, c in theirs.commits.items() if uid not in ours.commits}
    dropped = {u: c for u, c in only_ours.items() if ours.fingerprints[c.id][:6].hex() in noted}
    once_had = last_seen.fingerprints
    dropped |= {u: c for u, c in only_theirs.items() if theirs.fingerprints[c.id] in once_had}

    # A dropped checkpoint was purged if another has taken its number and time.
    successors = {position(c): c for u, c in (only_ours | only_theirs).items() if u not in dropped}
    pruned, texts, done = set(), dict[str, str](), set[bytes]()
    for uid, old in sorted(dropped.items(), key=lambda pair: pair[1].number):
        new = successors.get(position(old))
        if new and _markers(objects, new, done) - texts.keys():
            texts |= _purged_texts(objects, old, new)
        if not (new and any(texts.values())):
            # This release records its prunes, so a checkpoint that it merely lacks was lost.
            if uid in only_ours or last_seen.is_from_first_release:
                pruned.add(uid)
        elif uid in only_theirs:
            theirs.redact({old.id: new._replace(uid=uid)})
    return pruned, sorted(filter(None, texts.values()), key=lambda text: (-len(text), text))


def _markers(objects: ObjectStore, commit: Commit, done: set[bytes]) -> set[str]:
    """Reads each object once, where decoding every state would take far longer."""
    new = objects.reachable([commit.tree], done, check_files=False)
    done.update(new)
    contents = (objects.read(id)[1].decode("latin-1") for id in (commit.id, *new))
    return {marker for content in contents for marker in _MARKER.findall(content)}


def _purged_texts(objects: ObjectStore, old: Commit, new: Commit) -> dict[str, str]:
    """The text behind each marker of `new`. Empty for a marker that an earlier purge left."""
    texts: dict[str, str] = {}
    for (_, before), (_, after) in zip(leaves(objects, old), leaves(objects, new), strict=False):
        for marker in _MARKER.finditer(after):
            if not texts.get(marker[0]) and not before.startswith(marker[0], marker.start()):
                following = _MARKER.split(after[marker.end() :][:64])[0][:32]
                found = _candidates(before[marker.start() :], following)
                texts[marker[0]] = next((t for t in found if _marker_of(t) == marker[0]), "")
            if text := texts.setdefault(marker[0], ""):
                before = PurgedText(text).redact(before)
    return texts


def _candidates(rest: str, following: str) -> Iterator[str]:
    """Each start of `rest` that ends where `following` begins, as it is and unescaped."""
    ends = range(min(len(rest), _MAX_TEXT_LENGTH), 0, -1)
    for end in ends if not following else reversed(ends):
        if rest.startswith(following, end):
            with suppress(ValueError):
                text = rest[:end]
                for _ in range(4):
                    yield text
                    text = json.loads(f'"{text}"')


def _marker_of(text: str) -> str | None:
    try:
        return PurgedText(text).replacement
    except InvalidInputError:
        return None
