"""Small stores that use every part of the format: `build` made the archive of format 1.

`python -m tests.formats.sample` archives the one for the present format version. An archive is made
once and never again: it stands for the stores that users have.
"""

import hashlib
import operator
import re
import tarfile
import tempfile
from collections import Counter, OrderedDict, deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Annotated, TypedDict
from uuid import UUID

from gitstate import Store
from gitstate.repo.commits import FORMAT_VERSION

FOLDER = Path(__file__).parent
LONG_NAME = "Агент, чьё имя очень длинное / " * 4
THREAD = {"configurable": {"thread_id": "thread"}}

TYPES = {
    "json": [None, True, 1, 1.0, -0.0, "é", {"z": 1, "a": {}}],
    "containers": [(1,), {1}, frozenset({2}), deque([1], 5), OrderedDict(b=1), Counter("aa")],
    "times": [datetime(2026, 3, 1, tzinfo=UTC), date(2026, 3, 1), time(9, 30), timedelta(1)],
    "scalars": [b"\xff", Decimal("1.10"), UUID(int=7), PurePosixPath("a/b"), 2**70, float("inf")],
    "keys": {1: "int", (1, 2): "tuple", "$gitstate": "text", "\ud800": "\udfff"},
}


def line(number):
    return hashlib.sha256(b"%d" % number).hexdigest()[:6] + " is a line of the sample store\n"


LARGE = {
    "messages": [{"role": "user", "content": line(n) * 20} for n in range(120)],
    "by key": {line(n): n for n in range(1500)},
    "text": "".join(map(line, range(2000))),
    "bytes": b"\xff" + b"".join(line(n).encode() for n in range(1500)),
    "tuple": tuple(line(n) * 20 for n in range(60)),
}


@dataclass
class Plan:
    budget: int


class GraphState(TypedDict):
    log: Annotated[list, operator.add]


def graph(store):
    from langgraph.graph import START, StateGraph
    from langgraph.types import interrupt

    from gitstate.integrations.langgraph import GitSaver

    builder = StateGraph(GraphState).add_node("greet", lambda state: {"log": ["hello"]})
    builder.add_node("ask", lambda state: {"log": [interrupt("name?")]})
    builder.add_edge(START, "greet").add_edge("greet", "ask")
    return builder.compile(checkpointer=GitSaver(store))


def build(store):
    agent = store.agent("researcher")
    agent.save("dropped", {})
    agent.save("types", TYPES, ["first"], meta={"cost": Decimal("0.5")})
    agent.save("Large: state", LARGE, extra={"cursor": 3})
    agent.append("abandoned", {"messages": ["more"]}, ["second"])
    agent.save("dropped", {})
    agent.restore("Large: state")
    agent.prune(drop=[1, 5])
    agent.gc()
    agent.save("in-the-journal", Plan(9))
    store.agent(LONG_NAME).save("only", "named by a hash")
    graph(store).invoke({"log": []}, THREAD)


FILES = {"src/a.py": b"print(1)\r\n", "run.sh": b"#!/bin/sh\n", "logo.bin": b"\0\xff" * 99}


def build_format_2(store, work):
    """What format 2 adds: files, and effects in each state. Some are only in the journal."""
    (work / "src").mkdir(parents=True)
    for name, content in {**FILES, ".env": b"left out"}.items():
        (work / name).write_bytes(content)
    (work / "run.sh").chmod(0o755)
    (work / "link").symlink_to("src/a.py")
    agent = store.agent("coder", workdir=work)
    agent.once("dropped", str)
    agent.forget_effects(older_than="0s")
    agent.once("early", lambda to, copies: TYPES, "ada", copies={1, 2})
    agent.save("plan", {"goal": "ship"})
    agent.once("mail:ada@example.com", str, "sent to ada@example.com")
    agent.purge("ada@example.com")
    (work / "src/a.py").write_bytes(b"print(2)\n")
    agent.save("edit")
    agent.once("forgotten", str)
    agent.forget_effect("forgotten")
    agent.once("unstorable", object)
    with suppress(ValueError):
        agent.once("unknown", int, "x")


def newer_values():
    import numpy

    arrays = [numpy.array([["ab", "é"]]), numpy.arange(9000, dtype=">f4").reshape(3, -1).T]
    return [range(1, 9, 2), bytearray(b"\0\xff"), numpy.float32(0.1), numpy.complex64(1j), *arrays]


def build_format_3(store):
    """What format 3 adds: the newer tags."""
    store.agent("analyst").save("measure", newer_values())


def anonymous(member):
    """Leaves out the files that name the machine: the locks, and the cache of the folder."""
    member.uname = member.gname = ""
    is_local = member.name.endswith("lock") or re.search(
        "/gitstate/(callers|stat-cache)", member.name
    )
    return None if is_local else member


if __name__ == "__main__":
    target = FOLDER / f"version-{FORMAT_VERSION}.tar.gz"
    with tempfile.TemporaryDirectory() as folder, tarfile.open(target, "x:gz") as archive:
        build_format_3(Store(Path(folder, "store")))
        archive.add(Path(folder, "store"), "store", filter=anonymous)
