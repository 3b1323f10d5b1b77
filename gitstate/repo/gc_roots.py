"""Objects that stock git needs though no ref reaches them. `git fsck` fails if one is gone."""

import re
from collections.abc import Mapping

from gitstate.repo import refs
from gitstate.repo.disk import Disk
from gitstate.repo.objectstore import ObjectStore

_LOG_ENTRY = re.compile(rb"^([0-9a-f]{40}) ([0-9a-f]{40}) ", re.MULTILINE)


def find(disk: Disk, objects: ObjectStore) -> dict[str, set[bytes]]:
    """The ids in each reflog (stashes are one), and in each work tree's index and own refs."""
    found = {name: _logged(disk, name) for name in disk.files_below("logs")}
    for tree in disk.names("worktrees"):
        folder = f"worktrees/{tree}"
        found |= {name: _logged(disk, name) for name in disk.files_below(f"{folder}/logs")}
        found |= {name: {id} for name, id in refs.read_loose(disk, f"{folder}/refs").items() if id}
        # Every version of the index, and each of its extensions, has its ids as plain bytes.
        index, stored = disk.read(f"{folder}/index") or b"", objects.ids()
        windows = (index[start : start + 20] for start in range(len(index)))
        found[f"{folder}/index"] = stored.intersection(windows)
    return {name: ids for name, ids in found.items() if ids}


def roots(held: Mapping[str, set[bytes]], objects: ObjectStore) -> list[bytes]:
    """The ids from `find` that are still stored, and so must be kept."""
    return list(filter(objects.find, set[bytes]().union(*held.values())))


def _logged(disk: Disk, name: str) -> set[bytes]:
    entries = _LOG_ENTRY.findall(disk.read(name) or b"")
    return {bytes.fromhex(id.decode()) for entry in entries for id in entry} - {bytes(20)}
