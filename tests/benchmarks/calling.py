"""`once`: against the size of the ledger, and against the same two synced writes in SQLite."""

import itertools
import sqlite3
from contextlib import closing

from gitstate import Store
from tests.benchmarks.measuring import alternated, disk_usage, megabytes, relative, row, scratch

CALLS = 256  # Enough to include the journal's compactions.


def main(entries=100_000):
    with scratch() as folder:
        compare(filled(folder / "large", entries), folder, entries)


def filled(path, entries):
    """By real calls and with no `gc`, so that it has all the packs that they leave."""
    agent = Store(path).agent("a")
    agent.save("start")
    for number in range(1, entries + 1):
        agent.once(f"k{number}", dict, id=number)
    return agent


def compare(large, folder, entries):
    small, serial = filled(folder / "small", 1000), itertools.count()

    def calls(agent):
        return lambda: [agent.once(f"new-{next(serial)}", dict, id=1) for _ in range(CALLS)]

    def repeats(agent, count):
        numbers = range(1, count, count // CALLS)[:CALLS]
        return lambda: [agent.once(f"k{number}", dict, id=number) for number in numbers]

    def in_sqlite():
        for key in itertools.islice(serial, CALLS):
            database.execute("INSERT INTO effects VALUES (?, NULL)", (key,))
            database.execute("UPDATE effects SET result = '{}' WHERE key = ?", (key,))

    with closing(sqlite3.connect(folder / "peer.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            "CREATE TABLE effects (key PRIMARY KEY, result)"
        )
        ours, fewer, peer = alternated(calls(large), calls(small), in_sqlite, rounds=5)
    relative(f"`once`, with {entries:,} entries", ours / CALLS, fewer / CALLS, "with 1,000")
    relative("The same", ours / CALLS, peer / CALLS, "two SQLite commits")
    ours, fewer = alternated(repeats(large, entries), repeats(small, 1000), rounds=5)
    relative("A repeat, which reads the result", ours / CALLS, fewer / CALLS, "with 1,000")
    before = disk_usage(large.path)
    large.gc()
    row(
        "Their disk space", megabytes(before), "", f"{megabytes(disk_usage(large.path))} after `gc`"
    )
