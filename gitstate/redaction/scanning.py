"""Going through all the text in checkpoints, for the secret gate and for purged texts."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from gitstate import encoding
from gitstate._util.objects import TreeEntry
from gitstate.core import side_log
from gitstate.core.parts import Keys, parts_of
from gitstate.encoding import raw_text
from gitstate.encoding.scalars import as_bytes
from gitstate.redaction.digests import TextDigest
from gitstate.redaction.long_values import Chunks, Ids
from gitstate.repo.commits import Commit
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import TREE, tree_rows
from gitstate.repo.ledger import Entry
from gitstate.repo.objectstore import ObjectStore

_MAX_PATHS_REMEMBERED = 1024

Piece = tuple[bytes, int]
"""Some bytes, and how many at their start were in an earlier piece."""


class Scanner:
    """Gives the bytes that checkpoints hold, each file once. That is quick, but gives no path."""

    def __init__(self, objects: ObjectStore, sent_trees: list[bytes], longest: int = 0) -> None:
        """A text of up to `longest` bytes is whole in some piece, however it is spelled."""
        self._objects, self._chunks, self._longest = objects, Chunks(objects), longest
        self._seen = set(objects.reachable(sent_trees, check_files=False))
        self._scanned_pairs: set[tuple[bytes, bytes]] = set()
        self._sent = frozenset(self._seen)
        self._last_versions: dict[bytes, bytes] = {}
        self._names: set[bytes] = set()

    def pieces(self, commit: Commit) -> Iterator[Piece]:
        yield as_bytes(commit.step), 0
        yield from _in_json(commit.meta)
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
                yield from self._in_chunks(self._chunks.ids(TreeEntry(id, True)))
                continue
            for mode, name, child in rows:
                if name not in self._names:  # It may hold the key of a large value.
                    self._names.add(name)
                    yield name, 0
                if child not in seen:
                    stack.append((b"%s/%s" % (path, name), mode, child))

    def _in_file(self, path: bytes, data: bytes) -> Iterator[Piece]:
        if len(self._last_versions) > _MAX_PATHS_REMEMBERED:
            self._last_versions.clear()
        # Mostly a file is its last version with more before the closing bracket.
        start = self._last_versions.get(path, b"")[:-16]
        self._last_versions[path] = data
        yield from _in_json(data, len(start) if data.startswith(start) else 0)

    def _in_chunks(self, ids: Ids) -> Iterator[Piece]:
        """Each run of new chunks as one text, with its neighbours for what spans a cut."""
        pairs = list(zip((b"", *ids), ids, strict=False))
        is_new = [
            not (pair in self._scanned_pairs or self._sent.issuperset(filter(None, pair)))
            for pair in pairs
        ]
        self._scanned_pairs.update(pairs)
        end = 0
        for is_fresh, run in groupby(is_new):
            start, end = end, end + len(list(run))
            if is_fresh:
                before = self._chunks.around(ids, start, self._longest)[0]
                after = self._chunks.around(ids, end, self._longest)[1]
                yield self._chunks.join(before + ids[start:end] + after), 0


def _in_json(data: bytes, start: int = 0) -> Iterator[Piece]:
    yield data, start
    for value in raw_text.hidden_values(data):
        yield value, 0


def longest(digests: Iterable[TextDigest]) -> int:
    return max((digest.length for digest in digests), default=0)


def find_purged(
    purges: Collection[str],
    objects: ObjectStore,
    commits: Iterable[Commit],
    agent: Disk | None = None,
    effects: Iterable[Entry] = (),
) -> dict[str, str]:
    """The texts of these purges that the commits, side logs or effects hold, by purge."""
    wanted = {line: digest for line in sorted(purges) if (digest := TextDigest.parse(line))}
    scanner, found = Scanner(objects, [], longest(wanted.values())), {}
    pieces = (p for c in sorted(commits, key=lambda c: c.number) for p in scanner.pieces(c))
    logs = [agent.read(file) or b"" for file in side_log.files(agent)] if agent and wanted else []
    in_logs = chain(
        ((log, 0) for log in logs),  # For the records that are torn.
        (piece for log in logs for record in side_log.parse(log) for piece in _in_json(record)),
    )
    in_effects = (piece for entry in effects for piece in pieces_of(entry))
    for data, start in chain(pieces, in_logs, in_effects) if wanted else ():
        for line, digest in wanted.items():
            if line not in found and (text := digest.find(data, start)):
                found[line] = text
        if len(found) == len(wanted):
            break
    return found


def pieces_of(effect: Entry) -> Iterator[Piece]:
    """The bytes in an effect's key and result. The rest of it is digests and times."""
    return chain(_in_json(effect.key), _in_json(effect.result))


def leaves(objects: ObjectStore, commit: Commit) -> Iterator[tuple[Keys, str]]:
    """Each key and each value of a checkpoint as text, with its path."""
    parts = parts_of(objects, commit)
    root = {part: encoding.decode(entry, objects, plain=True) for part, entry in parts.items()}
    root |= {"meta": encoding.loads(commit.meta or b"{}", plain=True), "step": commit.step}
    stack: list[tuple[Keys, Any]] = [((), root)]
    while stack:
        path, value = stack.pop()
        if isinstance(value, bytes):
            yield path, value.decode(errors="surrogateescape")
        elif isinstance(value, dict):
            for key, item in reversed(value.items()):
                stack += [((*path, key), item), ((*path, key), key)]
        elif isinstance(value, Iterable) and not isinstance(value, str):
            items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
            stack += reversed([((*path, index), item) for index, item in enumerate(items)])
        elif not (isinstance(value, int) and value.bit_length() > 2000):
            yield path, str(value)
