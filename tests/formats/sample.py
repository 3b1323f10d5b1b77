"""A small store that uses every part of the format.

`python -m tests.formats.sample` archives it for the present format version. An archive is made
once and never again: it stands for the stores that users have.
"""

import hashlib
import operator
import tarfile
import tempfile
from collections import Counter, OrderedDict, deque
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


def anonymous(member):
    member.uname = member.gname = ""
    return None if member.name.endswith("lock") else member


if __name__ == "__main__":
    target = FOLDER / f"version-{FORMAT_VERSION}.tar.gz"
    with tempfile.TemporaryDirectory() as folder, tarfile.open(target, "x:gz") as archive:
        build(Store(Path(folder, "store")))
        archive.add(Path(folder, "store"), "store", filter=anonymous)
