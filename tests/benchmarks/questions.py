"""Blame and `log --grep` on a long run, against loading every checkpoint."""

import random

from gitstate import Store
from tests.benchmarks import workloads
from tests.benchmarks.measuring import alternated, faster, scratch

LENGTH = 10_000
# Loading them all takes many minutes, so an even sample is loaded and its time scaled up.
LOADED = 100
NEEDLE = "the key is under the mat"


def record(folder, length):
    """A conversation that grows by a message a step, beside a budget that often changes."""
    generator = random.Random(1)
    with Store(folder, durable=False) as store:
        agent = store.agent("agent")
        for step in range(length):
            text = workloads.text(generator, 600) + NEEDLE * (step == length // 3)
            message = {"role": "assistant" if step % 2 else "user", "content": text}
            plan = {"goal": "survey the field", "budget": -(step // 10)}
            agent.append(f"step-{step}", {"messages": [message]}, set={"plan": plan})


def main(length=LENGTH):
    with scratch() as folder:
        record(folder, length)
        sample = range(1, length + 1, max(1, length // LOADED))

        def fresh():
            return Store(folder).agent("agent")

        def load():
            agent = fresh()
            for number in sample:
                agent.load(number)

        def blame():
            assert len(fresh().blame("memory.plan.budget")) == (length + 9) // 10

        def blame_entries():
            origins = fresh().blame_entries("memory.messages")
            assert [origin.checkpoint.number for origin in origins] == list(range(1, length + 1))

        def grep():
            assert [found.number for found in fresh().log(grep=NEEDLE)] == [length // 3 + 1]

        loading, *times = alternated(load, blame, blame_entries, grep)
        names = ("`blame` of a value", "`blame` of every message", "`log --grep`")
        peer = f"loading each (scaled from {len(sample)})"
        for name, ours in zip(names, times, strict=True):
            every = loading * length / len(sample)
            faster(f"{name}, {length:,} checkpoints", ours, every, peer)
