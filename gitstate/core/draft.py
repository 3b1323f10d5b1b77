"""A checkpoint that is encoded in memory, and not yet written."""

from collections.abc import Mapping
from typing import Any

from gitstate import encoding
from gitstate._util.objects import FileSource, TreeEntry, TreeRow
from gitstate.core.parts import ALL_PARTS, MEMORY, PARTS, SORTED, file_name, is_sorted
from gitstate.encoding import Encoder, Stored, sorted_dicts
from gitstate.encoding.deserializing import has_newer_tags
from gitstate.repo.commits import Commit
from gitstate.repo.gitobjects import TREE, Batch, parse_rows, parse_tree


class Draft:
    """Starts from the `parts` that are carried forward. It can be read like a stored state."""

    def __init__(
        self,
        source: FileSource,
        parts: Mapping[str, Stored] = {},
        encoders: Mapping[str, tuple[Encoder, TreeEntry]] = {},
        base: Commit | None = None,
    ) -> None:
        self._source = source
        self._base = base
        self.meta: dict[str, Any] = {}
        """What the edits add to the caller's `meta`."""
        self.parts = dict(parts)
        self.encoders = dict(encoders)
        """For each part, its encoder and what that last produced."""
        self.batch = Batch()

    def replace(self, part: str, value: Any) -> None:
        encoder = self.encoders[part][0] if part in self.encoders else Encoder(part)
        self.parts[part] = encoder.encode(value, self.batch)
        self.encoders[part] = (encoder, self.parts[part].entry)

    def extend(
        self,
        part: str,
        items: Any,
        keys: Mapping[Any, Any] | None = None,
        drop: Mapping[Any, int] | None = None,
    ) -> None:
        """Shortens the part's lists by `drop`, extends them with `items`, and replaces `keys`."""
        self.parts[part] = encoding.append(
            self.parts.get(part),
            self._source,
            self.batch,
            root=part,
            extend=items,
            set=keys,
            drop=drop,
        )

    def update(self, edits: Mapping[str, Any]) -> None:
        """Sets and removes keys of the memory, and leaves it sorted."""
        old = self.parts.get(MEMORY)
        was_sorted = is_sorted(self._base, old.entry if old else None)
        self.parts[MEMORY] = new = sorted_dicts.update(
            old, self._source, self.batch, root=MEMORY, edits=edits, is_sorted=was_sorted
        )
        if new.entry.is_folder:
            self.meta[SORTED] = new.entry.id.hex()

    def extend_unsaved(
        self,
        part: str,
        start: Any,
        items: Any,
        keys: Mapping[Any, Any] | None,
        drop: Mapping[Any, int] | None,
    ) -> None:
        """Like `extend`, from a value that is in no checkpoint. Only the result is stored."""
        scratch = Draft(self._source)
        scratch.replace(part, start)
        stored = encoding.append(
            scratch.parts[part],
            scratch,
            scratch.batch,
            root=part,
            extend=items,
            set=keys,
            drop=drop,
        )
        self.replace(part, encoding.decode(stored.entry, scratch, plain=True, unknown=lambda r: r))

    def write_tree(self) -> tuple[bytes, dict[str, int]]:
        """Adds the commit's tree to the batch. Returns its id, and the size of each part."""
        for name, part in PARTS.items():
            if part.empty and name not in self.parts:
                self.replace(name, part.empty())
        parts = {name: self.parts[name] for name in ALL_PARTS if name in self.parts}
        entries = {file_name(name, stored.entry): stored.entry for name, stored in parts.items()}
        sizes = {name: stored.size for name, stored in parts.items()}
        return self.batch.add_folder(entries).id, sizes

    def has_newer_tags(self) -> bool:
        """Whether what it adds holds a tag that format 2 lacks. Call it after `write_tree`."""
        objects = self.batch.objects
        found = {id for id, (_, data) in objects.items() if has_newer_tags(data)}
        # A chunk of a long text may only quote one.
        return bool(found) and any(
            entry.id in found and name.endswith(".json")
            for kind, data in objects.values()
            if kind == TREE
            for name, entry in parse_tree(data).items()
        )

    def read_file(self, id: bytes) -> bytes:
        new = self.batch.objects.get(id)
        return new[1] if new else self._source.read_file(id)

    def read_folder(self, id: bytes) -> Mapping[str, TreeEntry]:
        new = self.batch.objects.get(id)
        return parse_tree(new[1]) if new else self._source.read_folder(id)

    def read_rows(self, id: bytes) -> list[TreeRow]:
        new = self.batch.objects.get(id)
        return parse_rows(new[1]) if new else self._source.read_rows(id)
