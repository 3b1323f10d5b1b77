"""A file's bytes as an agent's checkpoints.

The memory is `{"content": ...}`. The meta holds the content's length and hash, which tell a new
process whether a file has only grown. The ids of the stored chunks confirm it, since the first
release's purge changed the content and left the meta. For speed, this uses the core directly.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeAlias

from gitstate.agent import Agent, handle_of
from gitstate.core import restoring, saving
from gitstate.core.checkpoint import Checkpoint, Ref, find
from gitstate.core.draft import Draft
from gitstate.core.parts import parts_of
from gitstate.encoding import raw_text
from gitstate.encoding.chunking import chunks_of
from gitstate.errors import InvalidInputError, NotFoundError
from gitstate.repo import layout
from gitstate.repo.gitobjects import BLOB, object_id
from gitstate.repo.repository import ReadView, Repository
from gitstate.sessions.files import PRIVATE, Content

if TYPE_CHECKING:
    from gitstate.core.workdirs import FolderReport

Report: TypeAlias = "FolderReport | None"


def save(
    agent: Agent,
    head: Checkpoint | None,
    content: Content,
    step: str,
    meta: Mapping[str, Any],
    *,
    force: bool = False,
    trust_head: bool = True,
) -> Checkpoint:
    """Saves what the file has gained since `head`, or returns `head` if it is unchanged.

    Without `trust_head` all of the content is stored again.
    """
    data = content.data
    known = head.meta if head and trust_head else {}
    length = known["bytes"] if type(known.get("bytes")) is int else 0
    digest = hashlib.sha256(memoryview(data)[:length])
    has_prefix = digest.hexdigest() == known.get("sha256")
    has_prefix = has_prefix and head is not None and _holds(agent, head, data[:length])
    if head and has_prefix and length == len(data) and not force:
        return head
    digest.update(memoryview(data)[length:])
    meta = {**meta, "bytes": len(data), "sha256": digest.hexdigest(), "mode": content.mode}

    if has_prefix and known.get("text") and isinstance(more := _storable(data[length:]), str):
        return _append_text(agent, step, {"content": more}, {**meta, "text": True}, head)
    value = _storable(data)
    meta["text"] = isinstance(value, str)
    if has_prefix and not known.get("text") and not meta["text"]:
        return _append_text(agent, step, {"content": data[length:]}, meta, head)
    return agent.save(step, {"content": value}, meta=meta, expect=head or 0)


def return_to(agent: Agent, checkpoint: Checkpoint) -> None:
    """A restore that logs no event, for a caller that logs its own."""
    with handle_of(agent).writing("recover") as (repository, view):
        restoring.move_main(repository, view, find(repository, view, checkpoint))


def rehearse(agent: Agent, checkpoint: Checkpoint) -> Report:
    """What a restore would do to the agent's folder. None if it would have no files to give it."""
    return restoring.rehearse(handle_of(agent), checkpoint)


def restore(agent: Agent, checkpoint: Checkpoint) -> Report:
    """`Agent.restore`, and what it did to the agent's folder."""
    return restoring.restore_reporting(handle_of(agent), checkpoint, None)[1]


def holds_folder(agent: Agent, checkpoint: Checkpoint) -> bool:
    """Whether it has the agent's folder as that is now."""
    report = rehearse(agent, checkpoint)
    return report is not None and not report.changes


def make_store(agent: Agent) -> None:
    with suppress(OSError):  # The write that follows reports what is wrong.
        layout.make_store(str(agent.store.path))


def is_version(checkpoint: Checkpoint) -> bool:
    """Whether this module saved it."""
    return "sha256" in checkpoint.meta or "reset" in checkpoint.meta


def mark_reset(
    agent: Agent, step: str = "reset", meta: Mapping[str, Any] | None = None
) -> Checkpoint:
    return agent.save(step, {"content": ""}, meta={**(meta or {}), "reset": True})


def is_reset(checkpoint: Checkpoint) -> bool:
    return checkpoint.meta.get("reset") is True


def since_reset(agent: Agent) -> Iterator[Checkpoint]:
    """The versions of the present conversation, newest first."""
    return takewhile(lambda found: not is_reset(found), agent.log() if agent.head else ())


def read(agent: Agent, ref: Ref | None) -> Content:
    checkpoint = agent.checkpoint(ref)
    try:
        value = agent.get(("memory", "content"), checkpoint)
    except NotFoundError:
        value = None
    if not isinstance(value, str | bytes):
        raise InvalidInputError(
            f"Checkpoint @{checkpoint.number} of {agent.name} is not a snapshot of a file. "
            "Choose another from its log."
        )
    mode = checkpoint.meta.get("mode")
    data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
    return Content(data, mode if type(mode) is int else PRIVATE)


def _append_text(
    agent: Agent,
    step: str,
    more: Mapping[str, str | bytes],
    meta: Mapping[str, Any],
    head: Checkpoint | None,
) -> Checkpoint:
    """`Agent.append` refuses text, which there is more often a mistake for `set`."""

    def edit(draft: Draft) -> None:
        draft.extend("memory", more)

    return saving.save(handle_of(agent), step, edit, head or 0, saving.Options(meta))


def _holds(agent: Agent, checkpoint: Checkpoint, data: bytes) -> bool:
    def chunk_ids(repository: Repository, view: ReadView) -> list[bytes]:
        source = view.objects
        memory = parts_of(source, find(repository, view, checkpoint))["memory"]
        for content in source.read_folder(memory.id).values() if memory.is_folder else ():
            if content.is_folder:
                return list(raw_text.chunks(source, content))
        return []

    if ids := handle_of(agent).read(chunk_ids):
        return ids == [object_id(BLOB, chunk) for chunk in chunks_of(data)]
    return read(agent, checkpoint).data == data


def _storable(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
