"""Questions about many agents: the catalog, against opening each agent."""

import shutil
import sys

from gitstate import Store
from gitstate.core.catalog import FILE
from tests.benchmarks.measuring import alternated, faster, relative, scratch

CHANGED, ONE_FAILS_IN = 10, 100


def main(count=10_000):
    with scratch() as small, scratch() as large:
        fill(small, count // 10)
        fill(large, count)
        ask = {"status": "error"}
        title = f'`find(status="error")`, {count:,} agents of which {CHANGED} changed'
        ours, peer = measure(large, lambda: by_catalog(large, ask), lambda: by_opening(large))
        faster(title, ours, peer, "opening each")
        (tenth,) = measure(small, lambda: by_catalog(small, ask))
        relative("The same, against a tenth of the agents", ours, tenth, f"{count // 10:,} agents")
        by_catalog(large, by_label := {"where": {"customer_id": 7}})
        (ours,) = measure(large, lambda: by_catalog(large, by_label))
        faster("`find(where=...)`, likewise", ours, peer, "opening each")
        (ours,) = alternated(lambda: ((large / FILE).unlink(), by_catalog(large, ask)), rounds=1)
        relative("The first `find`, which makes the catalog", ours, peer, "opening each")


def fill(folder, count):
    """Packed agents of four steps, as a service leaves them. All but a few are copies."""
    with Store(folder, durable=False) as store:
        for number in range(ONE_FAILS_IN):
            agent = store.agent(f"thread-{number}")
            for step in range(4):
                failure = {"error": "timed out"} if (number, step) == (0, 3) else {}
                message = {"role": "user", "content": f"Message {step} " * 20}
                agent.append(
                    "turn", {"messages": [message]}, meta={"customer_id": number} | failure
                )
            agent.gc()
    for number in range(ONE_FAILS_IN, count):
        shutil.copytree(
            folder / f"thread-{number % ONE_FAILS_IN}.git", folder / f"thread-{number}.git"
        )
    assert by_catalog(folder, {"status": "error"}) == by_opening(folder) != set()


def measure(folder, *actions):
    """The median of five rounds, before each of which some agents are written."""
    times = []
    for _ in range(5):
        with Store(folder, durable=False) as store:
            for number in range(1, CHANGED + 1):
                store.agent(f"thread-{number}").save("turn")
        times.append(alternated(*actions, rounds=1))
    return [sorted(each)[2] for each in zip(*times, strict=True)]


def by_catalog(folder, filters):
    return {info.name for info in Store(folder).find(**filters)}


def by_opening(folder):
    """Each agent is opened once, and only its newest commit is read."""
    store = Store(folder)
    names = (path.stem for path in folder.glob("*.git"))
    return {name for name in names if store.agent(name).head.meta.get("error")}


if __name__ == "__main__":
    main(int(sys.argv[1]))
