"""Memory and descriptors. Each case has a process of its own."""

import multiprocessing
import random
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import psutil

from gitstate import Store
from tests.benchmarks import workloads
from tests.benchmarks.measuring import megabytes, relative, row, scratch


def resident():
    return psutil.Process().memory_info().rss


def large_state(folder):
    generator = random.Random(4)
    texts = [workloads.text(generator, 1960) for _ in range(1000)]
    messages = [{"role": "user", "content": f"{n:9} {texts[n % 1000]}"} for n in range(100_000)]
    agent, before = Store(folder).agent("agent"), resident()
    agent.save("first", {"messages": messages})
    messages.append({"role": "user", "content": "one more"})
    agent.save("second", {"messages": messages})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return peak - before, sum(len(message["content"]) + 29 for message in messages)


def many_saves(folder):
    agent, sizes = Store(folder).agent("agent"), []
    for number, (state, _) in enumerate(workloads.small(10_000)):
        agent.save(f"step-{number}", state)
        if number % 50 == 0:
            sizes.append(resident())
    return max(sizes[100:]), max(sizes[:100])


def many_agents(folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    store, sizes = Store(folder), []
    for state, _ in workloads.growing(120):
        if len(state["messages"]) % 40 == 0:
            for number in range(1000):
                store.agent(f"agent-{number}").save("step", state)
            sizes.append(resident())
    return max(sizes), max(sizes[:3])


def in_new_process(case):
    with scratch() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(case, folder).result()


def main():
    added, size = in_new_process(large_state)
    relative("Memory added by saving 200 MB", added, size, "the state", megabytes)
    late, early = in_new_process(many_saves)
    what = "Memory over saves 5,001 to 10,000"
    relative(what, late, early, "1 to 5,000", megabytes)
    late, early = in_new_process(many_agents)
    what = "Memory, 1,000 agents in turn with 256 descriptors, states of 250 KB"
    peer = f"at half that size {megabytes(early)}"
    row(what, megabytes(late), peer, f"{late / early:.2f}x")
