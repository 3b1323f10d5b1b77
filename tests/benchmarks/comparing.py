"""Comparing an evaluation's runs, against importing them. Both are whole commands."""

import json
from itertools import count

from tests.benchmarks.measuring import alternated, faster, scratch
from tests.support import gitstate


def run(trial, task, calls=8):
    """About as long as a run of tau-bench. On the second trial, one call is wrong."""
    traj = [{"role": "system", "content": f"Policy {trial}. " + "Be helpful. " * 500}]
    for n in range(calls):
        is_wrong = trial and n == task % calls
        function = {"name": f"tool{n % 5}", "arguments": json.dumps({"id": n + is_wrong})}
        id = f"call-{trial}-{task}-{n}"
        traj += [
            {"role": "user", "content": f"Question {id}. " * 10},
            {"role": "assistant", "tool_calls": [{"id": id, "function": function}]},
            {"role": "tool", "tool_call_id": id, "content": f"Row {task} {n}. " * 80},
            {"role": "assistant", "content": f"Answer {id}. " * 15},
        ]
    return {"task_id": task, "trial": trial, "reward": 1.0 - trial, "traj": traj}


def main(pairs=50):
    with scratch() as folder:
        results, stores = folder / "results.json", count()
        results.write_text(json.dumps([run(n, task) for n in (0, 1) for task in range(pairs)]))

        def importing():
            options = ["--each", "--key", "traj", "--meta", "reward"]
            store = folder / str(next(stores))
            gitstate("--dir", store, "import", "{trial}/{task_id}", results, *options, check=True)

        def comparing():
            options = ["--changed", "reward", "--json"]
            done = gitstate("--dir", folder / "0", "compare", "0/*", "1/*", *options, check=True)
            assert sum(bool(pair["first"]) for pair in json.loads(done.stdout)) == pairs

        imported, compared = alternated(importing, comparing)
        faster(f"`compare`, {pairs} pairs of runs", compared, imported, "`import --each`")
