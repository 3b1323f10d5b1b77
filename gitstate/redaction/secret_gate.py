"""The secret gate: looks through what a push is about to send, and only that."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gitstate._util.paths import format_path
from gitstate._util.progress import Progress
from gitstate.core.effects import key_of
from gitstate.core.parts import FILES
from gitstate.encoding.scalars import as_bytes
from gitstate.errors import SecretsFoundError
from gitstate.redaction import rules, spellings
from gitstate.redaction.digests import TextDigest
from gitstate.redaction.reports import Secret, shown
from gitstate.redaction.scanning import Piece, Scanner, leaves, longest, pieces_of
from gitstate.repo.commits import Commit
from gitstate.repo.ledger import Entry
from gitstate.repo.objectstore import ObjectStore

_OVERLAP = 400  # Longer than the part of any credential that a rule needs.
_MAX_LISTED = 20

Path = tuple[Any, ...]


class Outgoing(NamedTuple):
    agent: str
    objects: ObjectStore
    commits: list[Commit]
    purges: Collection[str]
    """From the agent's record of removals. A text that was purged is known to be a secret."""
    effects: Sequence[Entry] = ()


def require_no_secrets(outgoing: Iterable[Outgoing], progress: Progress) -> None:
    finds = [find for each in outgoing for find in _scan(each, progress)]
    if not finds:
        return
    rows = [
        f"\n  {find.agent!r} @{find.checkpoint} {shown(find.path)}: {find.kind} {find.masked}"
        for find in finds[:_MAX_LISTED]
    ]
    if len(finds) > _MAX_LISTED:
        rows.append(f"\n  and {len(finds) - _MAX_LISTED:,} more")
    raise SecretsFoundError(
        f"Nothing was pushed, because this looks like a secret:{''.join(rows)}\n"
        "Take it out with `gitstate purge`, or push it all the same with --allow-secrets.",
        finds,
    )


def _scan(outgoing: Outgoing, progress: Progress) -> list[Secret]:
    agent, objects, new, purges, effects = outgoing
    purged = list(filter(None, map(TextDigest.parse, purges)))
    ids = {commit.id for commit in new}
    sent = [objects.commit(id) for id in {commit.parent for commit in new} - ids if id]
    scanner = Scanner(objects, [commit.tree for commit in sent], max(_OVERLAP, longest(purged)))
    known: dict[str, str] = {}
    finds = []
    for count, commit in enumerate(sorted(new, key=lambda commit: commit.number)):
        if count % 100 == 0:
            progress(f"Looking for secrets: {count:,}/{len(new):,}")
        found = {
            text: kind for kind, text in _finds(scanner.pieces(commit), purged) if text not in known
        }
        if not found:
            continue
        known |= found
        # A segment is sent anew as it grows, with any secret that was let through before.
        left_before = {text for earlier in sent for text in _first_paths(objects, earlier, found)}
        paths = _first_paths(objects, commit, found)
        for text in sorted(found, key=len, reverse=True):
            is_part_of_another = any(text in other and text != other for other in found)
            if text not in left_before and not is_part_of_another:
                path = _masked_path(paths.get(text, ("memory",)), known)
                kind = found[text]
                finds.append(Secret(agent, commit.number, path, kind, rules.masked(kind, text)))
    for effect in effects:
        pieces = pieces_of(effect)
        found = {text: kind for kind, text in _finds(pieces, purged) if text not in known}
        known |= found
        for text, kind in found.items():
            path = ("effects", _masked_key(key_of(effect), known))
            finds.append(Secret(agent, effect.number, path, kind, rules.masked(kind, text)))
    return finds


def _finds(pieces: Iterable[Piece], purged: list[TextDigest]) -> Iterator[tuple[str, str]]:
    for data, start in pieces:
        yield from rules.find(data, spellings.earliest_start(data, start, _OVERLAP))
        yield from ((rules.PURGED, text) for each in purged if (text := each.find(data, start)))


def _first_paths(objects: ObjectStore, commit: Commit, texts: Collection[str]) -> dict[str, Path]:
    """The first path at which each text is."""
    paths: dict[str, Path] = {}
    for path, held in leaves(objects, commit):
        paths |= {text: path for text in texts if text not in paths and _spells(held, text)}
        if len(paths) == len(texts):
            break
    return paths


def _masked_path(path: Path, secrets: dict[str, str]) -> Path:
    if path[0] == FILES:
        path = FILES, "/".join(_masked_key(name, secrets) for name in path[1].split("/"))
    return tuple(_masked_key(key, secrets) for key in path)


def _masked_key(key: Any, secrets: dict[str, str]) -> Any:
    """A secret may be a key, and so part of a path."""
    text_of_key = key if isinstance(key, str) else format_path([key])
    masks = (
        rules.masked(kind, text) for text, kind in secrets.items() if _spells(text_of_key, text)
    )
    return next(masks, key)


def _spells(held: str, text: str) -> bool:
    return spellings.holds(as_bytes(held), as_bytes(text))
