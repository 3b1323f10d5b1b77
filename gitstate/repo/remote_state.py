"""What each remote held when this copy last saw it.

It is a file and not refs, which would keep pruned checkpoints on the disk. Losing it is safe: the
next transfer compares the two histories in full.
"""

import hashlib
import io
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gitstate.repo import branches, commit_index, refs
from gitstate.repo.commits import fingerprint, position
from gitstate.repo.disk import DAMAGED, Disk
from gitstate.repo.repository import ReadView, Repository

ORIGIN = "origin"
"""In place of a URL: wherever stock git cloned this repository from."""

STORE_RECORDS = ".work/remote"
"""Where a whole store keeps its last URL."""
COPIED = "gitstate/copied"
"""Digests of what `gitstate copy` last put here."""
FILES = re.compile(r"gitstate/(?:copied|remote|seen-[0-9a-f]{16})")

_LAST_URL = "gitstate/remote"
_PAST_DAMAGE = "gitstate/past-damage"
_FINGERPRINT_LENGTH = 16


class RemoteState(NamedTuple):
    """A remote's copy of one agent. Refs have the names that they have locally."""

    branches: Mapping[str, bytes] = {}
    fingerprints: frozenset[bytes] = frozenset()
    """The fingerprint of each checkpoint."""
    head: str = ""
    """The `position` of the tip of `main`."""
    highest: int = 0
    tags: frozenset[str] = frozenset()
    """Digests of the step tags, as opposed to tags that a user made there."""
    damaged: frozenset[str] = frozenset()
    """The local `damage` then. If it has grown, a missing checkpoint may be lost, not pruned."""
    prefix: str = ""
    """Where the remote keeps the agent's refs, if it holds a whole store."""
    removals: bytes | None = None
    """The commit that holds its record of removals. This copy has all those facts."""
    effects: bytes | None = None
    """The commit of its ledger. This copy has all that is in it."""
    effects_tree: bytes | None = None
    is_from_first_release: bool = False

    def has_removals_since(self, earlier: "RemoteState") -> bool:
        """Whether the remote may have been pruned or purged since it was in that state."""
        return self.removals != earlier.removals or not earlier.fingerprints <= self.fingerprints

    def has_tag(self, name: str) -> bool:
        return _digest(name) in self.tags


def from_view(
    disk: Disk, view: ReadView, fingerprints: Iterable[bytes], tags: Iterable[str]
) -> RemoteState:
    """The state of a remote that holds this view."""
    head = position(view.head) if view.head else ""
    digests = frozenset(map(_digest, tags))
    return RemoteState(
        view.branches, frozenset(fingerprints), head, view.highest, digests, damage(disk)
    )


def damage(disk: Disk) -> frozenset[str]:
    """A digest for each file that has ever been set aside as damaged."""
    past = (disk.read(_PAST_DAMAGE) or b"").decode(errors="replace").split()
    return frozenset([*map(_digest, disk.names(DAMAGED)), *past])


def remove_damaged(disk: Disk) -> None:
    """Removes damaged files but records them, or a push would take the losses for a prune."""
    if disk.names(DAMAGED):
        disk.publish(_PAST_DAMAGE, "\n".join(sorted(damage(disk))).encode(), sync=True)
    disk.remove_tree(DAMAGED)


def read(disk: Disk, url: str) -> RemoteState | None:
    content = disk.read(_file(url)) or b""
    if content[:4] != zlib.crc32(content[4:]).to_bytes(4):
        return None
    header, _, fingerprints = content[4:].partition(b"\n")
    try:
        fields = json.loads(header)
        return RemoteState(
            {name: bytes.fromhex(id) for name, id in fields["lines"].items()},
            frozenset(
                [
                    fingerprints[at : at + _FINGERPRINT_LENGTH]
                    for at in range(0, len(fingerprints), _FINGERPRINT_LENGTH)
                ]
            ),
            str(fields["head"]),
            int(fields["highest"]),
            frozenset(fields["tags"]),
            frozenset(fields["damaged"]),
            str(fields["prefix"]),
            bytes.fromhex(fields.get("removals", "")) or None,
            bytes.fromhex(fields.get("effects", "")) or None,
            bytes.fromhex(fields.get("effects_tree", "")) or None,
            "removals" not in fields,
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def write(disk: Disk, url: str, seen: RemoteState) -> None:
    """Durably records what the remote holds. The caller holds the write lock."""
    fields = {
        "lines": {name: id.hex() for name, id in seen.branches.items()},
        "head": seen.head,
        "highest": seen.highest,
        "tags": sorted(seen.tags),
        "damaged": sorted(seen.damaged),
        "prefix": seen.prefix,
        "removals": (seen.removals or b"").hex(),
        "effects": (seen.effects or b"").hex(),
        "effects_tree": (seen.effects_tree or b"").hex(),
    }
    content = json.dumps(fields).encode() + b"\n" + b"".join(seen.fingerprints)
    disk.publish(_file(url), zlib.crc32(content).to_bytes(4) + content, sync=True)


def last_url(disk: Disk) -> str | None:
    """The remote that this agent or store used last."""
    return (disk.read(_LAST_URL) or b"").decode(errors="surrogateescape").rstrip("\n") or None


def remember_url(disk: Disk, url: str) -> None:
    if last_url(disk) != url:
        disk.publish(_LAST_URL, url.encode(errors="surrogateescape") + b"\n", sync=True)


def origin_url(disk: Disk) -> str | None:
    content = disk.read("config") or b""
    if b"[remote " not in content:
        return None
    from dulwich.config import ConfigFile

    try:
        parsed = ConfigFile.from_file(io.BytesIO(content), include_depth=0, max_include_depth=0)
        return parsed.get((b"remote", b"origin"), b"url").decode(errors="surrogateescape")
    except (ValueError, KeyError, IndexError):
        return None


def note_clone(repository: Repository, view: ReadView) -> None:
    """Before the first write to a clone, records its content as what its origin holds."""
    disk = repository.disk
    was_written = view.generation or disk.exists(commit_index.FILE) or disk.exists(_file(ORIGIN))
    if not was_written and view.main and origin_url(disk):
        found = refs.read_all(disk, refs.TAGS.rstrip("/"))
        tags = [name for name, id in found.items() if branches.is_step_tag(view.objects, name, id)]
        write(disk, ORIGIN, from_view(disk, view, map(fingerprint, view.commits().values()), tags))


def _file(url: str) -> str:
    return f"gitstate/seen-{_digest(url)}"


def _digest(name: str) -> str:
    """Names are stored as hashes, since a step's name may have to be purged."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
