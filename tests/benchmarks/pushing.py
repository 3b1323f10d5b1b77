"""Push and pull: against the length of the history, the number of agents, and `git push`."""

import itertools
import random
import statistics

from gitstate import Store
from tests.benchmarks.measuring import alternated, relative, scratch, timed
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

        def one_pulled_step(agent):
            copy = Store(folder / f"copy-{next(serial)}").agent(agent.name)
            copy.pull(agent.push().url)
            copy.store.close()

            def step():
                save(agent, f"new-{next(serial)}")
                agent.push()
                return timed(Store(copy.store.path).agent(agent.name).pull)

            return statistics.median(step() for _ in range(9))

        ours, peer = one_pulled_step(long), one_pulled_step(short)
        relative(f"Pull one step at {checkpoints:,} checkpoints", ours, peer, "at 100")
    whole_store(checkpoints)


def whole_store(count):
    def first_and_next_push(agents):
        with scratch() as folder:
            with Store(folder / "store", durable=False) as store:
                for number in range(agents):
                    store.agent(f"thread-{number}").save("start", {"number": number})
            remote = bare(folder / "remote.git")
            first = timed(lambda: Store(store.path).push(remote))
            store.agent("thread-0").save("next")
            return first, timed(Store(store.path).push)

    (small, _), (first, later) = first_and_next_push(count // 4), first_and_next_push(count)
    relative(f"First `push --all` of {count:,} agents", first, small, f"{count // 4:,} agents")
    relative("The next, with one agent changed", later, first, "the first")
