"""Timing two things in turn, and printing the result as a row of a table."""

import gc
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ROUNDS = 3


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="gitstate-benchmark-") as folder:
        yield Path(folder)


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def alternated(*actions, rounds=ROUNDS):
    """The median time of each action, taking turns so that noise falls on all alike."""
    times = [[] for _ in actions]
    for _ in range(rounds):
        for action, found in zip(actions, times, strict=True):
            gc.collect()
            found.append(timed(action))
    return [statistics.median(found) for found in times]


def disk_usage(folder):
    """What `du` counts: whole blocks, and folders too."""
    return sum(path.lstat().st_blocks * 512 for path in (folder, *folder.rglob("*")))


def seconds(value):
    if value >= 1:
        return f"{value:.2f} s"
    return f"{value * 1000:.0f} ms" if value >= 0.1 else f"{value * 1000:.2f} ms"


def megabytes(value):
    return f"{value / 1e6:.2f} MB" if value < 1e7 else f"{value / 1e6:.0f} MB"


def heading():
    print("| What | gitstate | Peer | Result |\n|---|---|---|---|")


def row(what, ours, peer="", result=""):
    print(f"| {what} | {ours} | {peer} | {result} |", flush=True)


def faster(what, ours, peer, name):
    ratio = peer / ours
    result = f"{ratio:.1f}x faster" if ratio >= 1 else f"{1 / ratio:.1f}x slower"
    row(what, seconds(ours), f"{name} {seconds(peer)}", result)


def relative(what, ours, peer, name, unit=seconds):
    row(what, unit(ours), f"{name} {unit(peer)}", f"{ours / peer:.2f}x")
