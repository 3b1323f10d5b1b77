"""Uniting two copies of a ledger. It reads only what differs, and writes nothing."""

from typing import NamedTuple

from gitstate.repo import ledger
from gitstate.repo.gitobjects import Batch
from gitstate.repo.ledger import Entry, Ledger


class Union(NamedTuple):
    ledger: Ledger
    """Ours itself, if theirs adds nothing."""
    changed: int
    """How many of our entries were added, replaced or dropped."""
    theirs: list[Entry]
    """The entries that only they had, whether or not those won."""


def unite(batch: Batch, ours: Ledger, theirs: Ledger) -> Union:
    """Checks all that is new in theirs. The batch gets every object that ours lacks."""
    files: dict[str, bytes | None] = {}
    slots: dict[str, dict[bool, tuple[str, Entry]]] = {}
    for is_ours, side, other in ((True, ours, theirs), (False, theirs, ours)):
        for path, id in side.files(unless=other):
            if slot := ledger.slot_of(path):
                slots.setdefault(slot, {})[is_ours] = (path, side.entry(id))
            elif not is_ours:
                files[path] = side.read_file(id)

    dropped = ours.dropped() | theirs.dropped() if slots else set()
    changed = 0
    for found in slots.values():
        versions = [entry for _, entry in found.values() if entry.id not in dropped]
        chosen = ledger.winner(versions)
        path, own = found.get(True, ("", None))
        if chosen != own:
            changed += 1
            files |= {path: None} if own else {}
            files |= ledger.replacing([found[False][0]], chosen) if chosen else {}
    new = [found[False][1] for found in slots.values() if False in found]
    return Union(ours.changed(batch, files, theirs.writes) if files else ours, changed, new)
