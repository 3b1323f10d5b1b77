"""Saves whole values, writing only the files and folders that the last save did not have."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gitstate._util.objects import Sink, TreeEntry
from gitstate.encoding.classes import registry
from gitstate.encoding.layout import (
    KEY_FILE,
    SUFFIXES,
    TYPE_FILE,
    VALUE_FOLDER,
    FolderWriter,
    Kind,
    key_suffix,
)
from gitstate.encoding.limits import (
    MAX_ENTRIES,
    MAX_SIZE,
    TOO_LARGE,
    Unstorable,
    reporting_unstorable,
)
from gitstate.encoding.planning import Planner
from gitstate.encoding.plans import LargeItem, Plan, Segment, TaggedPlan, TextPlan
from gitstate.encoding.serializing import StoredFolder


class Stored(NamedTuple):
    """A value in the store. `size` is the total bytes of its files."""

    entry: TreeEntry
    size: int


class Encoder:
    """Encodes the successive values of one part. `root` starts the path in an error.

    Discard it after a failed save: it assumes that all it gave to a sink was stored.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._plan: Plan | None = None
        self._known: dict[Any, TreeEntry] = {}
        self._registry_version = registry.version
        self.weight = 0
        """About how many bytes this keeps alive: the files, and the objects they came from."""

    def encode(self, value: Any, sink: Sink) -> Stored:
        version = registry.version
        previous = self._plan if version == self._registry_version else None
        writer = PlanWriter(sink, self._known)
        with reporting_unstorable(self._root, value):
            plan = Planner(value).plan_part(value, previous)
            entry = writer.write(plan)
        self._plan = None if isinstance(plan, bytes) else plan
        self._known, self._registry_version = writer.written, version
        self.weight = writer.size * (1 if self._plan is None else 3)
        return Stored(entry, writer.size)


class PlanWriter:
    """Writes a plan's files to a sink, skipping duplicates and the content in `known`."""

    def __init__(self, sink: Sink, known: Mapping[Any, TreeEntry]) -> None:
        self._sink = sink
        self._known = known
        self._entries = 0
        self.written: dict[Any, TreeEntry] = {}
        self.size = 0

    def add_file(self, data: bytes) -> TreeEntry:
        self.size += len(data)
        if self.size > MAX_SIZE:
            raise Unstorable(TOO_LARGE)
        entry = self._known.get(data) or self.written.get(data) or self._sink.add_file(data)
        self.written[data] = entry
        return entry

    def add_folder(self, entries: Mapping[str, TreeEntry]) -> TreeEntry:
        self._entries += len(entries)
        if self._entries > MAX_ENTRIES:
            raise Unstorable(TOO_LARGE)
        content = tuple(entries.items())
        entry = self._known.get(content) or self.written.get(content)
        self.written[content] = entry = entry or self._sink.add_folder(entries)
        return entry

    def write(self, plan: Plan | bytes) -> TreeEntry:
        if isinstance(plan, bytes):
            return self.add_file(plan)
        if isinstance(plan, StoredFolder):
            return plan.entry
        if isinstance(plan, TaggedPlan):
            return self._write_labelled(TYPE_FILE, plan.type_file, plan.content)
        if isinstance(plan, TextPlan):
            kind: Kind = "str" if isinstance(plan.value, str) else "bytes"
            folder = FolderWriter(kind, self)
            for chunk in plan.chunks:
                folder.add(SUFFIXES[kind, "file"], self.add_file(chunk))
        else:
            folder = FolderWriter(plan.kind, self)
            for piece in plan.pieces:
                self.write_piece(piece, plan.kind, folder)
        return folder.finish()

    def write_piece(self, piece: Segment | LargeItem, kind: Kind, folder: FolderWriter) -> None:
        if isinstance(piece, Segment):
            folder.add(SUFFIXES[kind, "file"], self.add_file(piece.text), len(piece.values))
        elif piece.key_file:
            pair = self._write_labelled(KEY_FILE, piece.key_file, piece.plan)
            folder.add(SUFFIXES[kind, "pair"], pair)
        else:
            folder.add(key_suffix(piece.key) or SUFFIXES[kind, "item"], self.write(piece.plan))

    def _write_labelled(self, name: str, label: bytes, plan: Plan) -> TreeEntry:
        return self.add_folder({name: self.add_file(label), VALUE_FOLDER: self.write(plan)})
