"""Runs to save. Each yields, per step, the state (changed in place) and the messages it gained."""

import json
import keyword
import random

from tests.support import DATA


def _vocabulary():
    # Words drawn with a long tail compress about as well as prose does.
    generator = random.Random(0)
    letters = "eeeeetttaaaooiinnsshhrrdlcumwfgypbvk"
    rare = ["".join(generator.choices(letters, k=generator.randint(3, 9))) for _ in range(5000)]
    words = keyword.kwlist + rare
    return generator.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=100_000)


_WORDS = _vocabulary()


def text(generator, length):
    return " ".join(generator.choices(_WORDS, k=length // 4))[:length]


def turn(generator, step):
    call = {"type": "tool_use", "id": f"call_{step}", "name": "search", "input": {"page": step}}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": text(generator, 1300)}
    return [
        {"role": "assistant", "content": [{"type": "text", "text": text(generator, 450)}, call]},
        {"role": "user", "content": [result]},
    ]


def conversation(steps=1000):
    generator = random.Random(1)
    return [message for step in range(steps) for message in turn(generator, step)]


def growing(steps=1000, window=None):
    generator, state = random.Random(1), {"task": "survey the field", "messages": []}
    for step in range(steps):
        new = turn(generator, step)
        state["messages"] += new
        if window:
            del state["messages"][:-window]
        yield state, new


def sliding():
    return growing(window=200)


def small(steps=1000):
    generator = random.Random(2)
    state = {f"field_{number}": text(generator, 80) for number in range(50)} | {"step": 0}
    for step in range(steps):
        state["step"] = step
        yield state, None


def wide(steps=100):
    generator = random.Random(3)
    state = {f"key-{number}": {"seen": 0, "note": text(generator, 20)} for number in range(50_000)}
    for step in range(steps):
        for _ in range(5):
            state[f"key-{generator.randrange(50_000)}"]["seen"] = step + 1
        yield state, None


def real_runs():
    """The public transcripts, one after another, an entry to a step."""
    for path in sorted((DATA / "transcripts").iterdir()):
        content = path.read_bytes()
        if path.suffix == ".jsonl":
            entries = [json.loads(line) for line in content.split(b"\n") if line.strip()]
        else:
            entries = json.loads(content)
        state = {"messages": []}
        for entry in entries["history"] if isinstance(entries, dict) else entries:
            state["messages"].append(entry)
            yield state, [entry]
