"""What hooks cost: a Claude Code turn by the transcript's size, and a save by what guards it."""

import json
import random
import subprocess
import sys
from itertools import count

from gitstate import SessionManager, Store
from tests.benchmarks.measuring import alternated, relative, row, scratch, seconds, timed

SMALL, LARGE = 50_000, 20_000_000
ROUNDS = 15


def install(folder, *arguments):
    command = [sys.executable, "-m", "gitstate", "--dir", folder / "store", "hooks", "install"]
    subprocess.run([*command, *arguments], check=True, capture_output=True)


def lines():
    chance = random.Random(0)
    words = [chance.randbytes(chance.randint(1, 5)).hex() for _ in range(5000)]
    for number in count():
        role = ("user", "assistant")[number % 2]
        message = {"role": role, "content": " ".join(chance.choices(words, k=300))}
        links = {"uuid": f"u{number}", "parentUuid": f"u{number - 1}" if number else None}
        yield json.dumps({"type": role, **links, "message": message}) + "\n"


class Session:
    """A transcript that grows by a turn, after which the installed command runs."""

    def __init__(self, folder, size):
        install(folder, "claude-code", "--settings", folder / "settings.json")
        settings = json.loads((folder / "settings.json").read_text())
        hook = settings["hooks"]["Stop"][0]["hooks"][0]
        self.command = [hook["command"], *hook["args"]]
        self.manager = SessionManager(folder / "session.jsonl", folder / "store")
        self.lines = lines()
        with self.manager.path.open("w") as file:
            while size > 0:
                size -= file.write(next(self.lines))

    def turn(self):
        with self.manager.path.open("a") as file:
            file.writelines(next(self.lines) for _ in range(4))
        payload = {"hook_event_name": "Stop", "transcript_path": str(self.manager.path)}
        subprocess.run(self.command, input=json.dumps(payload), text=True, check=True)


def claude_code():
    with scratch() as one, scratch() as other:
        large, small = Session(one, LARGE), Session(other, SMALL)
        first = [timed(session.turn) for session in (large, small)]
        later = alternated(large.turn, small.turn, rounds=ROUNDS)
        for session in (large, small):  # The hook is silent, so a failure would only look fast.
            assert session.manager.agent.head.number == 1 + ROUNDS
            assert session.manager.read() == session.manager.path.read_bytes()
    relative("Claude Code hook, a turn on 20 MB", *later, "on 50 KB")
    row("Its first snapshot of 20 MB", seconds(first[0]), f"of 50 KB {seconds(first[1])}")


def around_a_save():
    message = {"role": "user", "content": "What next? " * 100}
    with scratch() as folder:
        install(folder / "guarded", "check-history")
        stores = [
            Store(folder / "bare"),
            Store(folder / "called", pre_save=lambda save: save.checkpoint.size < LARGE),
            Store(folder / "guarded" / "store"),
        ]
        agents = [store.agent("a") for store in stores]
        saves = [lambda a=agent: a.append("turn", {"messages": [message]}) for agent in agents]
        bare, called, guarded = alternated(*saves, rounds=ROUNDS)
    for what, ours in (("a pre-save function", called), ("the check-history hook", guarded)):
        row(
            f"An append with {what}",
            seconds(ours),
            f"no hook {seconds(bare)}",
            f"{ours / bare:.1f}x",
        )


def main():
    claude_code()
    around_a_save()
