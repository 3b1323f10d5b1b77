"""Loading, diffing, long histories and starting the command."""

import json
import shutil
import subprocess
import sys
from itertools import count, islice
from pathlib import Path

import orjson
from deepdiff import DeepDiff

from gitstate import Store
from tests.benchmarks import workloads
from tests.benchmarks.measuring import alternated, faster, relative, scratch


def loading_and_diffing():
    with scratch() as folder:
        with Store(folder) as store:
            for number, (state, _) in enumerate(workloads.growing()):
                store.agent("agent").save(f"step-{number}", state)
        text = orjson.dumps(state)
        times = alternated(
            lambda: Store(folder).agent("agent").load(), lambda: orjson.loads(text), rounds=31
        )
        relative("`load` of 2 MB, newly opened store", *times, "`orjson.loads`")

        Store(folder).agent("agent").gc()
        times = alternated(
            lambda: Store(folder).agent("agent").load(), lambda: orjson.loads(text), rounds=31
        )
        relative("The same after `gc`, which compresses", *times, "`orjson.loads`")

        old, new = json.loads(text), json.loads(text)
        del old["messages"][-2:]
        times = alternated(lambda: Store(folder).agent("agent").diff(), lambda: DeepDiff(old, new))
        faster("`diff` of neighbours, 2,000 messages", *times, "DeepDiff")


def long_history(folder, length):
    with Store(folder, durable=False) as store:
        agent = store.agent("agent")
        for number, (state, _) in enumerate(workloads.small(length)):
            agent.save(f"step-{number}", state)


def scaling():
    ((state, _),) = workloads.small(1)
    fresh = count()
    operations = {
        "open": lambda agent, length: agent.head,
        "open and `load` by number": lambda agent, length: agent.load(length // 3),
        "open and `load` by name": lambda agent, length: agent.load(f"step-{length // 3}"),
        "open and 20 of `log`": lambda agent, length: list(islice(agent.log(), 20)),
        "open and `save`": lambda agent, length: agent.save(f"new-{next(fresh)}", state),
    }
    with scratch() as folder:
        lengths = (10_000, 1000)
        for length in lengths:
            long_history(folder / str(length), length)
        for name, operation in operations.items():
            actions = [
                lambda n=n, do=operation: do(Store(folder / str(n)).agent("agent"), n)
                for n in lengths
            ]
            relative(f"At 10,000: {name}", *alternated(*actions, rounds=31), "at 1,000")
        starting(folder / "10000")


def starting(store):
    command = shutil.which("gitstate", path=Path(sys.executable).parent)

    def process(*arguments):
        return lambda: subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)

    def importing(module):
        return process(sys.executable, "-c", f"import {module}")

    times = alternated(process(command, "--help"), importing("click"), rounds=15)
    relative("`gitstate --help`", *times, "`import click`")
    log = process(command, "--dir", store, "log", "agent", "-n", "20")
    times = alternated(log, importing("dulwich.repo"), rounds=15)
    relative("`gitstate log -n 20`", *times, "`import dulwich.repo`")


def main():
    loading_and_diffing()
    scaling()
