"""The record of what was pruned or purged. It travels with pushes and pulls.

It is a tree of text files at `refs/gitstate/removals`, and not a commit, which `git log --all`
would show. Each line is one fact. Facts are only ever added, so two records merge by union. See
docs/internals/remotes.md.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from gitstate.repo import packing, refs
from gitstate.repo.commits import Commit, fingerprint
from gitstate.repo.disk import Disk
from gitstate.repo.gitobjects import Batch
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.repository import ReadView, Repository

# A prune rewrites the record's last file. Past this size it starts another instead.
_MAX_FILE_BYTES = 2048
_UIDS = re.compile(r"([0-9a-f]{16})(?:\.([0-9]{1,18})(?:-([0-9]{1,18}))?)?")


def uid(commit: Commit) -> str:
    """Names a checkpoint in every copy, and through every prune and purge."""
    return commit.uid or fingerprint(commit)[:8].hex()


class UidSequence:
    """Gives out uids in a row, so that the record holds any run of them as one range."""

    def __init__(self) -> None:
        self._writer = os.urandom(8).hex()
        self.count = 0

    def peek(self) -> str:
        """The next uid. Add one to `count` before writing it anywhere."""
        return f"{self._writer}.{self.count + 1}"


class Removals:
    """A set of facts: the uids of removed checkpoints, and other lines such as purges."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self._ranges: dict[str, list[tuple[int, int]]] = {}
        self._others: set[str] = set()
        found = []
        for line in filter(None, lines):
            if match := _UIDS.fullmatch(line):
                found.append((match[1], int(match[2] or 0), int(match[3] or match[2] or 0)))
            else:
                self._others.add(line)
        for writer, first, last in sorted(found):
            ranges = self._ranges.setdefault(writer, [])
            if ranges and first <= ranges[-1][1] + 1:
                ranges[-1] = (ranges[-1][0], max(last, ranges[-1][1]))
            else:
                ranges.append((first, last))

    def __iter__(self) -> Iterator[str]:
        """The lines, in the same order in every copy."""
        for writer, ranges in self._ranges.items():
            for first, last in ranges:
                yield writer + (f".{first}" if last else "") + (f"-{last}" if last > first else "")
        yield from sorted(self._others)

    def __contains__(self, line: str) -> bool:
        """Whether it has this fact: a uid, a whole range of them, or another line."""
        if not (match := _UIDS.fullmatch(line)):
            return line in self._others
        first, last = int(match[2] or 0), int(match[3] or match[2] or 0)
        ranges = self._ranges.get(match[1], [])
        index = bisect_right(ranges, first, key=lambda pair: pair[0])
        return index > 0 and last <= ranges[index - 1][1]

    def of_kind(self, kind: str) -> set[str]:
        """The other lines that start with this word."""
        return {line for line in self._others if line.partition(" ")[0] == kind}

    def shares_a_checkpoint(self, other: "Removals") -> bool:
        return any(
            first <= its_last and its_first <= last
            for writer in self._ranges.keys() & other._ranges.keys()
            for first, last in self._ranges[writer]
            for its_first, its_last in other._ranges[writer]
        )


def tip_of(repository: Repository, view: ReadView) -> bytes | None:
    """The record's tree. Git's file has it where the journal was rebuilt without it."""
    return view.removals or refs.read(repository.disk, refs.REMOVALS) or None


def read(objects: ObjectStore, tip: bytes | None) -> Removals:
    files = objects.read_folder(tip).values() if tip else ()
    return Removals(line for file in files for line in _lines(objects.read_file(file.id)))


def extend(batch: Batch, objects: ObjectStore, tip: bytes | None, lines: Iterable[str]) -> bytes:
    """Adds facts to a record, reading only its last file. Returns the new tree."""
    files = list(objects.read_folder(tip).values()) if tip else []
    if files and len(last := objects.read_file(files[-1].id)) < _MAX_FILE_BYTES:
        files, lines = files[:-1], [*_lines(last), *lines]
    files.append(batch.add_file("".join(f"{line}\n" for line in Removals(lines)).encode()))
    return batch.add_folder({f"{index:08}": file for index, file in enumerate(files)}).id


def start(disk: Disk, lines: Iterable[str]) -> None:
    """Gives a record to a repository that is being created."""
    batch = Batch()
    tip = extend(batch, ObjectStore(disk, {}), None, lines)
    packing.write_pack(disk, batch.objects.keys(), batch.objects.__getitem__)
    refs.pack(disk, {refs.REMOVALS: tip})


def _lines(data: bytes) -> list[str]:
    return data.decode("ascii", "ignore").split("\n")
