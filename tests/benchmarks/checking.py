"""Check and repair against parsing the same lines with orjson, in CPU time."""

import io
import time
from contextlib import nullcontext

import orjson

from gitstate.cli.collector import collector_paused
from gitstate.transcripts import check_bytes, repair_bytes
from tests.benchmarks.measuring import relative, row
from tests.benchmarks.measuring import seconds as duration
from tests.transcripts.histories import HOSTS, build, lines, script
from tests.transcripts.stuck import image, png
from tests.transcripts.stuck import session as with_results

MEGABYTES = 104  # What a small sample suggests; the file comes to about 100.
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


def screenshots(megabytes):
    """A Claude Code session with an image of about 200 KB in each result."""
    return lines(with_results([[image(png(1280, 800, 150_000))]] * int(megabytes * 5) + [[]]))


def parse(data):
    return [orjson.loads(line) for line in io.BytesIO(data)]


def seconds(function, data, runs=2, collector=collector_paused):
    """By default with the garbage collector paused, as the command runs."""

    def once():
        start = time.process_time()
        with collector():
            function(data)
        return time.process_time() - start

    return min(once() for _ in range(runs))


def main():
    for format in HOSTS:
        data = session(format, MEGABYTES, faulty=False)
        peer, took = seconds(parse, data), seconds(check_bytes, data)
        relative(f"`check`, {len(data) / 1e6:.0f} MB of {format}", took, peer, "orjson")
        peer, took = (seconds(each, data, collector=nullcontext) for each in (parse, check_bytes))
        relative("the same from Python, with the collector on", took, peer, "orjson")
    data = screenshots(100)
    peer, took = seconds(parse, data), seconds(check_bytes, data)
    relative(f"`check`, {len(data) / 1e6:.0f} MB that is mostly images", took, peer, "orjson")
    format = "claude-code"
    for function, faulty in ((check_bytes, False), (check_bytes, True), (repair_bytes, True)):
        sizes = (MEGABYTES, MEGABYTES / 10)
        large, small = (seconds(function, session(format, size, faulty)) for size in sizes)
        what = f"`{function.__name__}`, {format}" + ", full of faults" * faulty
        peer, growth = f"a tenth of it {duration(small)}", large / small
        row(what, duration(large), peer, f"{growth:.1f}x")
