"""A snapshot of a session that has grown, and the time that a crashed agent takes to come back."""

import json
import subprocess
import sys

from tests.benchmarks.checking import session
from tests.benchmarks.measuring import alternated, relative, row, scratch, seconds

TURN = b'{"type": "last-prompt", "lastPrompt": "%s"}\n' % (b"Go on. " * 400)
SNAPSHOT = "import sys, gitstate; gitstate.SessionManager(*sys.argv[1:]).snapshot(check=False)"

AGENT = """
import json, os, signal, sys, time
path, note = sys.argv[1:]
if not os.path.exists(note):
    with open(path, "a") as file:
        file.write('{"type": "user", "mess')
    with open(note, "w") as file:
        file.write(str(time.time()))
    os.kill(os.getpid(), signal.SIGKILL)
records = [json.loads(line) for line in open(path, "rb")]
print(json.dumps([len(records), time.time() - float(open(note).read())]))
"""


def turn_on(folder, megabytes):
    path = folder / f"{megabytes}.jsonl"
    path.write_bytes(session("claude-code", megabytes, faulty=False))

    def turn():
        with path.open("ab") as file:
            file.write(TURN)
        subprocess.run([sys.executable, "-c", SNAPSHOT, path, folder / "store"], check=True)

    turn()
    return turn


def time_to_come_back(folder, megabytes):
    path, data = folder / "chat.jsonl", session("claude-code", megabytes, faulty=False)
    path.write_bytes(data)
    run = [sys.executable, "-m", "gitstate", "--dir", folder / "store", "run", "--session", path]
    agent = [sys.executable, "-c", AGENT, path, folder / "died"]
    result = subprocess.run([*run, "--", *agent], check=True, capture_output=True)
    records, took = json.loads(result.stdout)
    assert records == data.count(b"\n")
    return took


def main():
    with scratch() as folder:
        large, small = alternated(turn_on(folder, 20), turn_on(folder, 0.1), rounds=9)
    relative("Snapshot a turn of a 20 MB session, in a new process", large, small, "100 KB")
    for megabytes in (1, 20):
        with scratch() as folder:
            took = time_to_come_back(folder, megabytes)
        what = f"From a crash to the agent back with its {megabytes} MB history"
        row(what, seconds(took))
