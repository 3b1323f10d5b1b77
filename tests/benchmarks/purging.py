"""Purge: its time against `gc` as a text grows, and its memory against the size of the files."""

import time
import tracemalloc

from gitstate import Store
from tests.benchmarks.measuring import megabytes, relative, scratch

SECRET = "hunter2hunter2"


def main():
    for checkpoints in (400, 1600):
        with scratch() as folder:
            agent, text = Store(folder, durable=False).agent("a"), SECRET + "\n"
            for number in range(checkpoints):
                text += "".join(f"line {number} {line} {'x' * 80}\n" for line in range(100))
                agent.save("step", {"text": text})
            ours, peer = cpu(agent.purge, SECRET), cpu(agent.gc)
            relative(f"Purge a text that grew over {checkpoints:,} checkpoints", ours, peer, "gc")
    ours, peer = peak_with_files(800), peak_with_files(200)
    relative("Memory to purge 400 MB of files that all hold it", ours, peer, "100 MB", megabytes)


def cpu(action, *arguments):
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def peak_with_files(count):
    with scratch() as folder:
        (folder / "work").mkdir()
        for number in range(count):
            (folder / "work" / str(number)).write_text(f"{SECRET} {number}\n" + "line\n" * 100_000)
        agent = Store(folder / "store", durable=False).agent("a", workdir=folder / "work")
        agent.save("step")
        tracemalloc.start()
        agent.purge(SECRET)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak
