"""Pushing: one new step against the length of the history, and a first push against `git push`."""

import itertools
import random

from gitstate import Store
from tests.benchmarks.measuring import alternated, relative, scratch
from tests.benchmarks.workloads import turn
from tests.remotes.servers import bare
from tests.support import git


def main(checkpoints=10_000):
    generator, serial = random.Random(1), itertools.count()

    def save(agent, step):
        agent.append(step, {"messages": turn(generator, next(serial))})

    def history(name, length, names):
        agent = store.agent(name)
        for number in range(length):
            save(agent, f"step-{number % names}")
        store.close()
        return agent

    def new_remote():
        return bare(folder / f"remote-{next(serial)}.git")

    def one_more_step(agent):
        agent.push(new_remote())
        return lambda: (save(agent, f"new-{next(serial)}"), agent.push())

    with scratch() as folder:
        store = Store(folder / "store", durable=False)
        short = history("short", 100, 100)
        long = history("long", checkpoints, checkpoints)
        looping = history("looping", checkpoints, 3)
        for agent, kind in ((long, "distinct step names"), (looping, "3 step names")):
            ours, peer = alternated(
                lambda agent=agent: agent.push(new_remote()),
                lambda agent=agent: git(agent.path, "push", "--mirror", new_remote()),
            )
            relative(f"First push of {checkpoints:,} checkpoints, {kind}", ours, peer, "git push")
        ours, peer = alternated(one_more_step(long), one_more_step(short), rounds=9)
        relative(f"Save and push one step at {checkpoints:,} checkpoints", ours, peer, "at 100")
