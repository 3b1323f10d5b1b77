"""A session's history follows its file, which Claude Code's /cd and Codex's archive both move."""

import os
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from gitstate.agent import Agent, Checkpoint
from gitstate.errors import ConflictError
from gitstate.sessions import files, hosts, versions
from gitstate.store import Store

_MOVED_TO = "moved_to"


def moved_to(head: Checkpoint | None) -> str | None:
    """The path under which the history that ends here goes on."""
    return head.meta.get(_MOVED_TO) if head else None


def follow(agent: Agent, path: Path) -> None:
    """Brings over the history of a file that was moved to `path`, unless one goes on there."""
    if not hosts.is_rollout(path) and path.parent.parent.name != "projects":
        return
    head = agent.head
    if (head and not moved_to(head)) or not (former := _former(agent, path)):
        return
    with suppress(ConflictError):  # Another process is doing the same.
        if head:
            _catch_up(agent, former)
        else:
            former.fork(None, agent.name)
        # As after a reset, no recovery brings the file back at its old place.
        versions.mark_reset(former, "moved", {_MOVED_TO: agent.name})
        agent.store.record_event("move", f"the file was moved from {former.name}", agent.name)


def _former(agent: Agent, path: Path) -> Agent | None:
    store: Store = agent.store
    if hosts.is_rollout(path):
        names = [os.path.realpath(place) for place in hosts.other_places(path)]
    elif (content := files.read(path)) and b'"relocated"' in content.data:
        # Asked only now, since it opens every session of the host.
        names = store.agents(str(path.parent.parent)) if store.path.is_dir() else []
        names = [name for name in names if os.path.basename(name) == path.name]
    else:
        return None
    for name in names:
        if name != agent.name and not os.path.lexists(name) and name in store:
            head = store.agent(name).checkpoint()
            if versions.is_version(head) and not versions.is_reset(head):
                return store.agent(name)
    return None


def _catch_up(agent: Agent, former: Agent) -> None:
    """For a file that has come back: goes on from before it left, with what it gained since."""
    left = next((found for found in agent.log() if not moved_to(found)), None)
    known = (left.step, left.meta.get("sha256")) if left else None
    gained = takewhile(
        lambda c: (c.step, c.meta.get("sha256")) != known, versions.since_reset(former)
    )
    if left:
        versions.return_to(agent, left)
    for checkpoint in reversed(list(gained)):
        content = versions.read(former, checkpoint)
        versions.save(agent, agent.head, content, checkpoint.step, checkpoint.meta, force=True)
