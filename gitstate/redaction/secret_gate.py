"""The secret gate: looks through what a push is about to send, and only that."""

from collections.abc import Iterable, Iterator
from typing import Any

from gitstate import encoding
from gitstate._util.objects import TreeEntry
from gitstate._util.paths import format_path
from gitstate._util.progress import Progress
from gitstate.core.parts import parts_of
from gitstate.encoding import raw_text
from gitstate.errors import SecretsFoundError
from gitstate.redaction import rules
from gitstate.redaction.reports import Secret
from gitstate.repo.commits import Commit
from gitstate.repo.gitobjects import TREE, tree_rows
from gitstate.repo.objectstore import ObjectStore

_OVERLAP = 400  # Longer than the part of any credential that a rule needs.
_MAX_LISTED = 20
_MAX_PATHS_REMEMBERED = 1024

Path = tuple[Any, ...]


def require_no_secrets(
    outgoing: Iterable[tuple[str, ObjectStore, list[Commit]]], progress: Progress
) -> None:
    finds = [find for each in outgoing for find in _scan(*each, progress)]
    if not finds:
        return
    rows = [
        f"\n  {find.agent!r} @{find.checkpoint} {format_path(find.path)}: {find.kind} {find.masked}"
        for find in finds[:_MAX_LISTED]
    ]
    if len(finds) > _MAX_LISTED:
        rows.append(f"\n  and {len(finds) - _MAX_LISTED:,} more")
    raise SecretsFoundError(
        f"Nothing was pushed, because this looks like a secret:{''.join(rows)}\n"
        "Take it out with `gitstate purge`, or push it all the same with --allow-secrets.",
        finds,
    )


def _scan(agent: str, objects: ObjectStore, new: list[Commit], progress: Progress) -> list[Secret]:
    ids = {commit.id for commit in new}
    sent = [objects.commit(id) for id in {commit.parent for commit in new} - ids if id]
    scanner = _Scanner(objects, [commit.tree for commit in sent])
    known: dict[str, str] = {}
    finds = []
    for count, commit in enumerate(sorted(new, key=lambda commit: commit.number)):
        if count % 100 == 0:
            progress(f"Looking for secrets: {count:,}/{len(new):,}")
        found = {text: kind for kind, text in scanner.finds(commit) if text not in known}
        if not found:
            continue
        known |= found
        # A segment is sent anew as it grows, with any secret that was let through before.
        left_before = {text for earlier in sent for text in _first_paths(objects, earlier, found)}
        paths = _first_paths(objects, commit, found)
        for text in sorted(found, key=len, reverse=True):
            is_part_of_another = any(text in other and text != other for other in found)
            if text not in left_before and not is_part_of_another:
                path = tuple(_masked_key(key, known) for key in paths.get(text, ("memory",)))
                kind = found[text]
                finds.append(Secret(agent, commit.number, path, kind, rules.masked(kind, text)))
    return finds


class _Scanner:
    """Reads each stored file once, as bytes, which is quick but does not give a path."""

    def __init__(self, objects: ObjectStore, sent_trees: list[bytes]) -> None:
        self._objects = objects
        self._seen = set(objects.reachable(sent_trees, check_files=False))
        self._scanned_pairs: set[tuple[bytes, bytes]] = set()
        self._sent = frozenset(self._seen)
        self._last_versions: dict[bytes, bytes] = {}
        self._names: set[bytes] = set()

    def finds(self, commit: Commit) -> Iterator[tuple[str, str]]:
        yield from rules.find(commit.step.encode(errors="replace") + b"\n" + commit.meta)
        for value in raw_text.binary_values(commit.meta):
            yield from rules.find(value)
        seen, stack = self._seen, [(b"", b"40000", commit.tree)]
        while stack:
            path, mode, id = stack.pop()
            if id in seen:
                continue
            seen.add(id)
            if mode != b"40000":
                yield from self._in_file(path, self._objects.read_file(id))
                continue
            rows = tree_rows(self._objects.read(id, TREE)[1])
            if rows and raw_text.chunked_kind(rows[0][1].decode(errors="replace")):
                yield from self._in_chunks(
                    list(raw_text.chunks(self._objects, TreeEntry(id, True)))
                )
                continue
            for mode, name, child in rows:
                if name not in self._names:  # It may hold the key of a large value.
                    self._names.add(name)
                    yield from rules.find(name)
                if child not in seen:
                    stack.append((b"%s/%s" % (path, name), mode, child))

    def _in_file(self, path: bytes, data: bytes) -> Iterator[tuple[str, str]]:
        if len(self._last_versions) > _MAX_PATHS_REMEMBERED:
            self._last_versions.clear()
        # Mostly a file is its last version with more before the closing bracket.
        start = self._last_versions.get(path, b"")[:-16]
        self._last_versions[path] = data
        yield from rules.find(data, max(0, len(start) - _OVERLAP) if data.startswith(start) else 0)
        for value in raw_text.binary_values(data):
            yield from rules.find(value)

    def _in_chunks(self, ids: list[bytes]) -> Iterator[tuple[str, str]]:
        """Each run of new chunks as one text, with a chunk on either side for what spans a cut."""
        pairs = list(zip([b"", *ids], ids, strict=False))
        run: list[bytes] = []
        for index, pair in enumerate([*pairs, None]):
            is_old = (
                pair is None
                or pair in self._scanned_pairs
                or self._sent.issuperset(filter(None, pair))
            )
            if pair and not is_old:
                self._scanned_pairs.add(pair)
                run += pair[1:] if run else filter(None, pair)
            elif run:
                run += ids[index : index + 1]
                yield from rules.find(b"".join(map(self._objects.read_file, run)))
                run = []


def _first_paths(objects: ObjectStore, commit: Commit, texts: Iterable[str]) -> dict[str, Path]:
    """The first path at which each text is."""
    parts = parts_of(objects, commit)
    values = {part: encoding.decode(entry, objects, plain=True) for part, entry in parts.items()}
    values |= {"meta": encoding.loads(commit.meta or b"{}", plain=True), "step": commit.step}
    paths: dict[str, Path] = {}
    for path, held in _texts(values):
        paths |= {text: path for text in texts if text not in paths and text in held}
    return paths


def _texts(root: Any) -> Iterator[tuple[Path, str]]:
    stack: list[tuple[Path, Any]] = [((), root)]
    while stack:
        path, value = stack.pop()
        if isinstance(value, bytes):
            yield path, value.decode("latin-1")
        elif isinstance(value, dict):
            for key, item in reversed(value.items()):
                stack += [((*path, key), item), ((*path, key), key)]
        elif isinstance(value, Iterable) and not isinstance(value, str):
            stack += reversed([((*path, index), item) for index, item in enumerate(value)])
        elif not isinstance(value, int | float):
            yield path, str(value)


def _masked_key(key: Any, secrets: dict[str, str]) -> Any:
    """A secret may be a key, and so part of a path."""
    shown = format_path([key])
    return next((rules.masked(kind, text) for text, kind in secrets.items() if text in shown), key)
