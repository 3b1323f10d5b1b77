"""Where a remote keeps an agent's refs. This layout is part of the stored format.

A remote for one agent has the refs of the agent's own repository. One for a whole store has each
agent's branches under `agents/<escaped name>/`, and no tags.
"""

import json
import re
from collections.abc import Mapping

from gitstate.errors import CorruptedStoreError
from gitstate.repo import names, refs
from gitstate.repo.gitobjects import COMMIT, Batch
from gitstate.repo.objectstore import ObjectStore

HEADS = "refs/heads/"
AGENTS = HEADS + "agents/"
NAME_BRANCH = "name"
"""Beside `main`, where the escaped name is a hash: a commit whose message is the name."""
NOTES = "refs/notes/gitstate/"

_AGENT_REF = re.compile(rf"({AGENTS}[a-z0-9_%+][a-z0-9_%+.-]*/)(main|name|abandoned/[0-9a-f-]+)")
_LINE = re.compile(rf"{refs.MAIN}|{refs.ABANDONED}[0-9a-f-]+")


class Listing:
    """A remote's refs, by agent. A prefix is empty for the one agent at the top."""

    def __init__(self, found: Mapping[str, bytes]) -> None:
        self.tags = {name: id for name, id in found.items() if name.startswith(refs.TAGS)}
        self.notes = {name: id for name, id in found.items() if name.startswith(NOTES)}
        self.name_commits: dict[str, bytes] = {}
        self._lines = {"": {name: id for name, id in found.items() if _LINE.fullmatch(name)}}
        for name, id in found.items():
            if match := _AGENT_REF.fullmatch(name):
                if match[2] == NAME_BRANCH:
                    self.name_commits[match[1]] = id
                else:
                    self._lines.setdefault(match[1], {})[HEADS + match[2]] = id

    @property
    def prefixes(self) -> list[str]:
        return sorted(filter(None, self._lines))

    def branches(self, prefix: str) -> dict[str, bytes]:
        """By the names that they have in the agent's own repository."""
        return self._lines.get(prefix, {})


def prefix_of(agent: str) -> str:
    return f"{AGENTS}{names.escape(agent)}/"


def agent_at(prefix: str) -> str | None:
    """None where the prefix holds only a hash of the name."""
    return names.unescape(prefix.removeprefix(AGENTS).removesuffix("/"))


def remote_ref(prefix: str, ref: str) -> str:
    return prefix + ref.removeprefix(HEADS) if prefix else ref


def dropped_ref(prefix: str) -> str:
    """Among the notes, which hosts accept and a clone leaves behind."""
    return f"{NOTES}{prefix.removeprefix(HEADS)}dropped"


def patterns(prefix: str) -> list[str]:
    lines = [prefix + "*"] if prefix else [refs.MAIN, refs.ABANDONED + "*"]
    return [*lines, dropped_ref(prefix) + "*"]  # As a pattern, it may be missing.


def write_name(batch: Batch, agent: str) -> bytes:
    # As a list, since JSON would join two lone surrogates in a row.
    return write_message(batch, json.dumps(agent if agent.isprintable() else list(agent)))


def write_message(batch: Batch, message: str) -> bytes:
    """A commit that holds nothing else."""
    signature = "gitstate <gitstate@localhost> 0 +0000"
    text = f"tree {batch.add_folder({}).id.hex()}\nauthor {signature}\ncommitter {signature}\n"
    return batch.add(COMMIT, f"{text}\n{message}\n".encode())


def read_name(objects: ObjectStore, prefix: str, id: bytes | None) -> str | None:
    try:
        agent = "".join(json.loads(objects.read(id or b"", COMMIT)[1].partition(b"\n\n")[2]))
    except (CorruptedStoreError, ValueError, TypeError, RecursionError):
        return None
    return agent if agent and prefix_of(agent) == prefix else None
