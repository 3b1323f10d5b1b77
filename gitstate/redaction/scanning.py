"""Going through all the text in checkpoints, for the secret gate and for purged texts."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from cachetools import LRUCache

from gitstate import encoding
from gitstate._util.objects import TreeEntry
from gitstate.core import labels
from gitstate.core.files import Files
from gitstate.core.parts import FILES, PARTS, SKIPPED, Keys, parts_of
from gitstate.encoding import arrays, raw_text
from gitstate.encoding.layout import TYPE_FILE
from gitstate.encoding.scalars import as_bytes
from gitstate.redaction.digests import TextDigest
from gitstate.redaction.long_values import Chunks, Ids
from gitstate.repo import side_files
from gitstate.repo.commits import Commit
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import TREE, tree_rows
from gitstate.repo.ledger import Entry
from gitstate.repo.objectstore import ObjectStore
from gitstate.workdir.trees import FOLDER

_MAX_BYTES_REMEMBERED = 16 << 20
_IN_FILES = f"/{FILES}/".encode()

Piece = tuple[bytes, int]
"""Some bytes, and how many at their start were in an earlier piece."""


class Scanner:
    """Gives the bytes that checkpoints hold, each file once. That is quick, but gives no path."""

    def __init__(self, objects: ObjectStore, sent_trees: list[bytes], longest: int = 0) -> None:
        """A text of up to `longest` bytes is whole in some piece, however it is spelled."""
        self._objects, self._chunks, self._longest = objects, Chunks(objects), longest
        self._sent = frozenset(objects.reachable(sent_trees, check_files=False))
        self._seen: set[tuple[bytes, bool]] = set()
        self._scanned_pairs: set[tuple[bytes, bytes]] = set()
        self._last_versions = LRUCache[bytes, bytes](_MAX_BYTES_REMEMBERED, len)
        self._names: set[bytes] = set()

    def pieces(self, commit: Commit) -> Iterator[Piece]:
        yield as_bytes(commit.step), 0
        yield from _in_json(commit.meta)
        yield from _in_json(commit.labels) if commit.labels else ()
        stack = [(b"", FOLDER, commit.tree)]
        while stack:
            path, mode, id = stack.pop()
            # A user's file is plain bytes, whatever its name or content looks like.
            is_state = not (path + b"/").startswith(_IN_FILES)
            if id in self._sent or (id, is_state) in self._seen:
                continue
            self._seen.add((id, is_state))
            if mode != FOLDER:
                data = self._objects.read_file(id)
                start = self._known_start(path, data)
                yield from _in_json(data, start) if is_state else [(data, start)]
                continue
            rows = tree_rows(self._objects.read(id, TREE)[1])
            if is_state and rows and raw_text.chunked_kind(rows[0][1].decode(errors="replace")):
                yield from self._in_chunks(self._chunks.ids(TreeEntry(id, True)))
                continue
            is_tagged = is_state and rows and rows[0][1] == TYPE_FILE.encode()
            if is_tagged and (array := raw_text.array_of_text(self._objects, TreeEntry(id, True))):
                yield array.texts(), 0
            for mode, name, child in rows:
                if name not in self._names:  # A file's, or one with the key of a large value.
                    self._names.add(name)
                    yield name, 0
                if (child, is_state) not in self._seen or not path:
                    stack.append((b"%s/%s" % (path, name), mode, child))

    def _known_start(self, path: bytes, data: bytes) -> int:
        """Mostly a file is its last version, with more at the end or before a closing bracket."""
        start = self._last_versions.pop(path, b"")[:-16]
        if len(data) <= _MAX_BYTES_REMEMBERED:
            self._last_versions[path] = data
        return len(start) if data.startswith(start) else 0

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
    logs = [agent.read(file) or b"" for file in side_files.files(agent)] if agent and wanted else []
    in_logs = chain(
        ((log, 0) for log in logs),  # For the records that are torn.
        (piece for log in logs for record in side_files.parse(log) for piece in _in_json(record)),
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
    """Each key, value and file of a checkpoint as text, with its path."""
    parts = parts_of(objects, commit, (*PARTS, SKIPPED))
    root = {part: encoding.decode(entry, objects, plain=True) for part, entry in parts.items()}
    root |= {"meta": encoding.loads(commit.meta or b"{}", plain=True), "step": commit.step}
    stack: list[tuple[Keys, Any]] = [(("meta",), each) for each in labels.kept(commit).values()]
    stack.append(((), root))
    while stack:
        path, value = stack.pop()
        if array := arrays.as_array(value):
            stack += [(path, array.file), (path, array.texts())]
        elif isinstance(value, bytes | bytearray):
            yield path, value.decode(errors="surrogateescape")
        elif isinstance(value, dict):
            for key, item in reversed(value.items()):
                stack += [((*path, key), item), ((*path, key), key)]
        elif isinstance(value, Iterable) and not isinstance(value, str | range):
            items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
            stack += reversed([((*path, index), item) for index, item in enumerate(items)])
        elif not (isinstance(value, int) and value.bit_length() > 2000):
            yield path, str(value)
    files = Files(objects, commit)
    for name, file in files.entries.items():
        yield (FILES, name), name
        yield (FILES, name), files.read(file).decode(errors="surrogateescape")
