"""How often a LangGraph checkpoint's files are those of its own step, for each durability.

python -m tests.benchmarks.durability
"""

import tempfile
import time
from pathlib import Path
from typing import TypedDict

from langgraph.graph import END, START, StateGraph

from gitstate.integrations.langgraph import GitSaver

STEPS = 50


class Count(TypedDict):
    count: int


def measure(folder: Path, durability: str, delay: float) -> str:
    (work := folder / "work").mkdir()

    def edit(state: Count) -> Count:
        time.sleep(delay)
        (work / str(state["count"])).touch()
        return {"count": state["count"] + 1}

    builder = StateGraph(Count).add_node(edit).add_edge(START, "edit")
    builder.add_conditional_edges("edit", lambda state: END if state["count"] == STEPS else "edit")
    with GitSaver(folder / "store", workdir=work) as saver:
        config = {"configurable": {"thread_id": "t"}, "recursion_limit": 2 * STEPS}
        builder.compile(checkpointer=saver).invoke({"count": 0}, config, durability=durability)
        agent = saver.store.agent("t")
        states = [agent.load(found) for found in agent.log(step="edit")]
        ahead = [len(state.files) - state.memory["count"] for state in states]
    return f"{sum(map(bool, ahead))} of {len(ahead)} are ahead, by up to {max(ahead)} steps"


if __name__ == "__main__":
    for durability, delay in [("sync", 0), ("async", 0), ("async", 0.1), ("exit", 0)]:
        with tempfile.TemporaryDirectory() as folder:
            result = measure(Path(folder), durability, delay)
        print(f"{durability}, a node that writes after {delay} s: {result}")
