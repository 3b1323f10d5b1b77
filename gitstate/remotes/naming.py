"""Where a remote keeps an agent's refs. This layout is part of the stored format.

A remote for one agent has the refs of the agent's own repository. One for a whole store has each
agent's branches under `agents/<escaped name>/`, and no tags.
"""

import json
import re
from collections.abc import Collection, Mapping

from gitstate.core import deletions
from gitstate.errors import CorruptedStoreError
from gitstate.repo import names, refs
from gitstate.repo.commits import write_message
from gitstate.repo.gitobjects import COMMIT, Batch
from gitstate.repo.objectstore import ObjectStore

HEADS = "refs/heads/"
AGENTS = HEADS + "agents/"
NAME_BRANCH = "name"
"""Beside `main`, where the escaped name is a hash: a commit whose message is the name."""

# Everything but branches and tags is among the notes, which hosts accept.
NOTES = "refs/notes/gitstate/"
DELETIONS = NOTES + "deleted/"
REMOVALS, LAST_PUSH, DROPPED = "removals", "last-push", "dropped"

_MAX_PATTERNS = 32
_AGENT_REF = re.compile(rf"({AGENTS}[a-z0-9_%+][a-z0-9_%+.-]*/)(main|abandoned/[0-9a-f-]+)")
_BRANCH = re.compile(rf"{refs.MAIN}|{refs.ABANDONED}[0-9a-f-]+")


class Listing:
    """A remote's refs, by agent. An agent's prefix is empty in a remote that holds only it."""

    def __init__(self, found: Mapping[str, bytes]) -> None:
        self.refs = found
        self.tags = {name: id for name, id in found.items() if name.startswith(refs.TAGS)}
        keys = [name[len(DELETIONS) :] for name in found if name.startswith(DELETIONS)]
        self.deletions = set(filter(deletions.KEY.fullmatch, keys))
        self._deletions_by_name: dict[str, dict[str, list[str]]] = {}
        for key in sorted(self.deletions):
            salt, digest, _ = key.split("/")
            self._deletions_by_name.setdefault(salt, {}).setdefault(digest, []).append(key)

        self._branches = {"": {name: id for name, id in found.items() if _BRANCH.fullmatch(name)}}
        # Git won't delete `main`, so it holds the deletion.
        self.is_deleted = found.get(refs.MAIN) in {found[DELETIONS + key] for key in self.deletions}
        if self.is_deleted:
            del self._branches[""][refs.MAIN]
        for name, id in found.items():
            if match := _AGENT_REF.fullmatch(name):
                self._branches.setdefault(match[1], {})[HEADS + match[2]] = id
        self.prefixes = sorted(filter(None, self._branches))

    def branches(self, prefix: str) -> dict[str, bytes]:
        """By the names that they have in the agent's own repository."""
        return self._branches.get(prefix, {})

    def removals(self, prefix: str) -> bytes | None:
        """The commit that holds the record of removals. The remote may be an agent's folder."""
        own = None if prefix else self.refs.get(refs.REMOVALS)
        return self.refs.get(note(prefix, REMOVALS)) or removals_commit(own)

    def effects(self, prefix: str) -> bytes | None:
        return self.refs.get(remote_ref(prefix, refs.EFFECTS))

    def patterns(self, prefixes: Collection[str]) -> list[str]:
        """What to fetch for these agents."""
        # Git tries every pattern on every ref, so for most of a large store, fetch all of it.
        if len(prefixes) > max(_MAX_PATTERNS, len(self.prefixes) // 2):
            prefixes = [AGENTS]
        return [pattern for prefix in prefixes for pattern in _patterns(prefix)]

    def deletions_of(self, agent: str) -> list[str]:
        """The keys of the deletions of any agent with this name."""
        escaped, by_salt = names.escape(agent), self._deletions_by_name.items()
        return [k for salt, keys in by_salt for k in keys.get(deletions.digest(salt, escaped), ())]


def prefix_of(agent: str) -> str:
    return f"{AGENTS}{names.escape(agent)}/"


def escaped_name(prefix: str) -> str:
    return prefix.removeprefix(AGENTS).removesuffix("/")


def agent_at(prefix: str) -> str | None:
    """None where the prefix holds only a hash of the name."""
    return names.unescape(escaped_name(prefix))


def remote_ref(prefix: str, ref: str) -> str:
    return prefix + ref.removeprefix(HEADS) if prefix else ref


def note(prefix: str, name: str) -> str:
    return f"{NOTES}{prefix.removeprefix(HEADS)}{name}"


def _patterns(prefix: str) -> list[str]:
    """What to fetch for one agent. Unlike a ref's name, a pattern may match nothing."""
    if prefix:
        return [prefix + "*", note(prefix, "*")]
    notes = (note("", REMOVALS), note("", DROPPED), refs.REMOVALS, refs.EFFECTS)
    return [refs.MAIN, refs.ABANDONED + "*", *(name + "*" for name in notes)]


def removals_commit(tree: bytes | None, batch: Batch | None = None) -> bytes | None:
    """A remote keeps the record of removals in a commit, which is what hosts expect of a ref."""
    return tree and write_message(batch or Batch(), "Removals", tree)


def removals_tree(objects: ObjectStore, fetched: Listing, prefix: str) -> bytes | None:
    if commit := fetched.refs.get(note(prefix, REMOVALS)):
        return bytes.fromhex(objects.read(commit, COMMIT)[1][5:45].decode())
    return None if prefix else fetched.refs.get(refs.REMOVALS)


def write_name(batch: Batch, agent: str) -> bytes:
    # As a list, since JSON would join two lone surrogates in a row.
    return write_message(batch, json.dumps(agent if agent.isprintable() else list(agent)))


def read_name(objects: ObjectStore, prefix: str, id: bytes | None) -> str | None:
    try:
        agent = "".join(json.loads(read_message(objects, id)))
    except (CorruptedStoreError, ValueError, TypeError, RecursionError):
        return None
    return agent if agent and prefix_of(agent) == prefix else None


def read_message(objects: ObjectStore, id: bytes | None) -> bytes:
    return objects.read(id or b"", COMMIT)[1].partition(b"\n\n")[2]
