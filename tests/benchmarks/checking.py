"""Check and repair against parsing the same lines with orjson, in CPU time.

Run: python -m tests.benchmarks.checking [MEGABYTES] [FORMAT...]
"""

import gc
import io
import sys
import time

import orjson

from gitstate.transcripts import check_bytes, repair_bytes
from tests.transcripts.histories import HOSTS, build, lines, script

# About 3 KB of tool output in each result; the other lines are short.
OUTPUT = '    print("one line of a source file", value)\n' * 60


def session(format, megabytes, faulty):
    sample = len(lines(build(format, script(0, 200, OUTPUT))))
    records = build(format, script(0, int(megabytes * 1e6 / sample * 200), OUTPUT))
    stored = lines(records).splitlines(keepends=True)
    if faulty:
        stored[5::7] = [line[: len(line) // 2] + b"\n" for line in stored[5::7]]
        del stored[3::11]
    return b"".join(stored)


def parse(data):
    gc.disable()  # as a check does; it only makes the peer faster
    try:
        return [orjson.loads(line) for line in io.BytesIO(data)]
    finally:
        gc.enable()


def seconds(function, data, runs=2):
    def once():
        start = time.process_time()
        function(data)
        return time.process_time() - start

    return min(once() for _ in range(runs))


def main():
    megabytes = float(sys.argv[1]) if len(sys.argv) > 1 else 100
    for format in sys.argv[2:] or HOSTS:
        data = session(format, megabytes, faulty=False)
        peer, took = seconds(parse, data), seconds(check_bytes, data)
        growth = took / seconds(check_bytes, session(format, megabytes / 10, faulty=False))
        print(f"{format}, {len(data) / 1e6:.0f} MB: check {took:.2f} s, {took / peer:.1f}x orjson")
        print(f"  ten times the input: {growth:.1f}x the time")
        large, small = (session(format, size, faulty=True) for size in (megabytes, megabytes / 10))
        for function in (check_bytes, repair_bytes):
            took = seconds(function, large, runs=1)
            growth = took / seconds(function, small, runs=1)
            print(
                f"  full of faults, {function.__name__}: {took:.2f} s, {growth:.1f}x for ten times"
            )


if __name__ == "__main__":
    main()
