"""What each remote held when this copy last saw it.

It is a file and not refs, which would keep pruned checkpoints on the disk. Losing it is safe: a
pull then keeps more, and a push asks for a pull.
"""

import hashlib
import io
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gitstate.repo import branches, commit_index, refs
from gitstate.repo.commits import Commit
from gitstate.repo.disk import DAMAGED, Disk
from gitstate.repo.repository import ReadView, Repository

ORIGIN = "origin"
"""In place of a URL: wherever stock git cloned this repository from."""

_LAST_URL = "gitstate/remote"
_PAST_DAMAGE = "gitstate/past-damage"
_MARK_LENGTH = 16
_POSITION_LENGTH = 6


class RemoteState(NamedTuple):
    """A remote's copy of one agent. Refs have the names that they have in an agent's repository."""

    branches: Mapping[str, bytes] = {}
    marks: frozenset[bytes] = frozenset()
    """The mark of each checkpoint."""
    head: str = ""
    """The position of the live tip."""
    highest: int = 0
    tags: frozenset[str] = frozenset()
    """Digests of the step tags, as opposed to tags that a user made there."""
    damaged: frozenset[str] = frozenset()
    """Digests of what had been set aside here by then. After more, a gap may be a loss."""
    prefix: str = ""
    """Where the remote keeps the agent's refs, if it holds a whole store."""

    def has_tag(self, name: str) -> bool:
        return _digest(name) in self.tags


def position(commit: Commit) -> str:
    """What neither a prune nor a purge changes."""
    return f"{commit.number} {commit.time.isoformat()}"


def mark(commit: Commit) -> bytes:
    """Tells checkpoints apart like a commit id, but outlives a prune."""
    at = position(commit).encode()
    whole = hashlib.sha256(at + f" {commit.step!a} ".encode() + commit.tree + commit.meta).digest()
    return whole[: _MARK_LENGTH - _POSITION_LENGTH] + hashlib.sha256(at).digest()[:_POSITION_LENGTH]


def lasting_part(mark: bytes) -> bytes:
    """The part of a mark that outlives a purge too."""
    return mark[-_POSITION_LENGTH:]


def sighting(
    disk: Disk, view: ReadView, marks: Iterable[bytes], tags: Iterable[str]
) -> RemoteState:
    """A remote that holds this view."""
    head = position(view.head) if view.head else ""
    digests = frozenset(map(_digest, tags))
    return RemoteState(view.branches, frozenset(marks), head, view.highest, digests, damage(disk))


def damage(disk: Disk) -> frozenset[str]:
    past = (disk.read(_PAST_DAMAGE) or b"").decode(errors="replace").split()
    return frozenset([*map(_digest, disk.names(DAMAGED)), *past])


def remove_damaged(disk: Disk) -> None:
    """Keeps the fact of the damage, or a push would take what it cost for a prune."""
    if disk.names(DAMAGED):
        disk.publish(_PAST_DAMAGE, "\n".join(sorted(damage(disk))).encode(), sync=True)
    disk.remove_tree(DAMAGED)


def read(disk: Disk, url: str) -> RemoteState | None:
    content = disk.read(_file(url)) or b""
    if content[:4] != zlib.crc32(content[4:]).to_bytes(4):
        return None
    header, _, marks = content[4:].partition(b"\n")
    try:
        fields = json.loads(header)
        return RemoteState(
            {name: bytes.fromhex(id) for name, id in fields["lines"].items()},
            frozenset([marks[at : at + _MARK_LENGTH] for at in range(0, len(marks), _MARK_LENGTH)]),
            str(fields["head"]),
            int(fields["highest"]),
            frozenset(fields["tags"]),
            frozenset(fields["damaged"]),
            str(fields["prefix"]),
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def write(disk: Disk, url: str, seen: RemoteState) -> None:
    """Only while holding the lock."""
    fields = {
        "lines": {name: id.hex() for name, id in seen.branches.items()},
        "head": seen.head,
        "highest": seen.highest,
        "tags": sorted(seen.tags),
        "damaged": sorted(seen.damaged),
        "prefix": seen.prefix,
    }
    content = json.dumps(fields).encode() + b"\n" + b"".join(seen.marks)
    disk.publish(_file(url), zlib.crc32(content).to_bytes(4) + content, sync=True)


def last_url(disk: Disk) -> str | None:
    """Of an agent, or of a store."""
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
    """Before the first write to a clone, all that it holds is what its origin held."""
    disk = repository.disk
    is_untouched = not (
        view.generation or disk.exists(commit_index.FILE) or disk.exists(_file(ORIGIN))
    )
    if is_untouched and view.main and origin_url(disk):
        found = refs.read_all(disk, refs.TAGS.rstrip("/"))
        tags = [name for name, id in found.items() if branches.is_step_tag(view.objects, name, id)]
        write(disk, ORIGIN, sighting(disk, view, map(mark, view.commits().values()), tags))


def _file(url: str) -> str:
    return f"gitstate/seen-{_digest(url)}"


def _digest(name: str) -> str:
    """Names are not kept as they are, since a step's may be purged."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
