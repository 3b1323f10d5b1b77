"""A checkpoint as a git commit: a subject for people, then trailers for gitstate."""

import hashlib
import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from gitstate.errors import UnsupportedFormatError
from gitstate.repo.gitobjects import COMMIT, Batch

FORMAT_VERSION = 3
"""The newest format that can be read. An agent stays in format 1 until it needs more."""

POSITION_DIGEST = slice(10, None)
"""The part of a `fingerprint` that a purge leaves as it is."""

MAX_SUBJECT_LENGTH = 100
_UID = re.compile(rb"[0-9a-f]{16}(?:\.[1-9][0-9]{0,17})?")
_LINKS = re.compile(rb"tree ([0-9a-f]{40})\n(?:parent ([0-9a-f]{40})\n)?author ")


class NotACheckpointError(UnsupportedFormatError):
    """A valid git commit that gitstate did not write."""


class Commit(NamedTuple):
    id: bytes
    tree: bytes
    parent: bytes | None
    number: int
    step: str
    time: datetime
    sizes: Mapping[str, int]
    """The bytes in each part of the state."""
    meta: bytes = b""
    """One line of JSON, or nothing."""
    highest: int = 0
    """A higher number that a prune dropped, kept here so that it is not given out again."""
    version: int = 1
    """The format. All of an agent's commits have the same."""
    uid: str = ""
    """Its name in the record of removals, where that is not worked out from its content."""
    labels: bytes = b""
    """The labels of pruned checkpoints, kept here to outlive them. One line of JSON, or nothing."""


def write_commit(batch: Batch, commit: Commit) -> Commit:
    """Adds the commit to the batch, and returns it with its id."""
    signature = f"gitstate <gitstate@localhost> {max(0, int(commit.time.timestamp()))} +0000"
    sizes = " ".join([f"{part}={size}" for part, size in commit.sizes.items()])
    text = (
        f"tree {commit.tree.hex()}\n"
        + (f"parent {commit.parent.hex()}\n" if commit.parent else "")
        + f"author {signature}\ncommitter {signature}\n\n"
        f"@{commit.number} {_subject(commit.step)}\n\n"
        f"Step: {_quoted(commit.step)}\n"
        f"Number: {commit.number}\n"
        f"Time: {commit.time.isoformat(timespec='microseconds')}\n"
        f"Size: {sizes}\n"
        + (f"Meta: {commit.meta.decode()}\n" if commit.meta else "")
        + (f"Highest: {commit.highest}\n" if commit.highest > commit.number else "")
        + (f"Uid: {commit.uid}\n" if commit.uid else "")
        + (f"Labels: {commit.labels.decode()}\n" if commit.labels else "")
        + f"Format: {commit.version}\n"
    )
    return Commit(batch.add(COMMIT, text.encode()), *commit[1:])


def parse_commit(id: bytes, data: bytes) -> Commit:
    lines = data.rpartition(b"\n\n")[2].split(b"\n")
    trailers = {name: value for name, _, value in [line.partition(b": ") for line in lines]}
    try:
        version = int(trailers[b"Format"])
        if version > FORMAT_VERSION:
            raise newer_format(version)
        links = _LINKS.match(data)
        step = "".join(json.loads(trailers[b"Step"].decode()))
        number, highest = int(trailers[b"Number"]), int(trailers.get(b"Highest", 0))
        if not (links and step and number > 0 and number | highest < 1 << 62):
            raise ValueError
        sizes = [pair.split("=") for pair in trailers[b"Size"].decode().split()]
        return Commit(
            id,
            bytes.fromhex(links[1].decode()),
            bytes.fromhex(links[2].decode()) if links[2] else None,
            number,
            step,
            datetime.fromisoformat(trailers[b"Time"].decode()).astimezone(UTC),
            {part: int(size) for part, size in sizes},
            trailers.get(b"Meta", b""),
            highest,
            version,
            uid.decode() if _UID.fullmatch(uid := trailers.get(b"Uid", b"")) else "",
            trailers.get(b"Labels", b""),
        )
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise NotACheckpointError(
            f"Commit {id.hex()[:12]} is not a gitstate checkpoint. If it was made by hand in an "
            "agent's repository, `gitstate verify --fix` keeps it on a branch of its own."
        ) from None


def newer_format(version: int) -> UnsupportedFormatError:
    return UnsupportedFormatError(
        f"This agent is stored in format {version}, and this gitstate reads formats up to "
        f"{FORMAT_VERSION}. Upgrade gitstate to open it. Nothing was changed."
    )


def position(commit: Commit) -> str:
    """A checkpoint's number and time, which neither a prune nor a purge changes."""
    return f"{commit.number} {commit.time.isoformat()}"


def fingerprint(commit: Commit) -> bytes:
    """Identifies a checkpoint's content as a commit id does, but stays the same after a prune."""
    at = position(commit).encode()
    full = hashlib.sha256(at + f" {commit.step!a} ".encode() + commit.tree + commit.meta).digest()
    return full[:10] + hashlib.sha256(at).digest()[:6]


def write_message(batch: Batch, message: str, tree: bytes | None = None) -> bytes:
    """Adds a commit that is no checkpoint, by default with no files, and returns its id."""
    signature = "gitstate <gitstate@localhost> 0 +0000"
    tree = tree or batch.add_folder({}).id
    text = f"tree {tree.hex()}\nauthor {signature}\ncommitter {signature}\n\n{message}\n"
    return batch.add(COMMIT, text.encode())


def _subject(step: str) -> str:
    shown = step if len(step) <= MAX_SUBJECT_LENGTH else step[:MAX_SUBJECT_LENGTH] + "..."
    return shown if shown.isprintable() else repr(shown)[1:-1]


def _quoted(step: str) -> str:
    if step.isprintable():
        return json.dumps(step, ensure_ascii=False)
    quoted = json.dumps(step)
    # JSON reads two lone surrogates in a row as one character, so a list keeps them apart.
    return quoted if json.loads(quoted) == step else json.dumps(list(step))
