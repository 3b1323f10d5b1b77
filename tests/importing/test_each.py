import json

import pytest

from gitstate import ConflictError, InvalidInputError, import_runs
from tests.support import invoke

NAME = "trial{trial}/{task_id}"


def run(trial, task, text="hi", **fields):
    traj = [{"role": "user", "content": text}, {"role": "assistant", "content": "ok"}]
    info = {"task": {"user": f"u{task}"}}
    return {"task_id": task, "reward": 1.0, "info": info, "traj": traj, "trial": trial} | fields


def write(path, value, lines=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, value if lines else [value])))
    return path


def labels(store):
    return {info.name: dict(info.labels) for info in store.find()}


@pytest.mark.parametrize("form", ["list", "lines", "object"])
def test_each_run_becomes_an_agent_with_labels(store, tmp_path, form):
    runs = [run(0, 1, reward=0.0, traj=[]), run(1, 1)]
    file = write(tmp_path / "r.json", {"runs": runs} if form == "object" else runs, form == "lines")
    command = ["--dir", store.address, "import", NAME, file, "--each", "--key", "traj", "--json"]
    command += ["--meta", "reward", "--meta", "info.task.user"]
    assert [each["added"] for each in json.loads(invoke(*command).stdout)] == [1, 2]
    assert labels(store) == {
        "trial0/1": {"reward": 0.0, "info.task.user": "u1"},
        "trial1/1": {"reward": 1.0, "info.task.user": "u1"},
    }
    assert store.agent("trial1/1").get("messages") == runs[1]["traj"]
    assert [each["added"] for each in json.loads(invoke(*command).stdout)] == [0, 0]


def test_a_folder(store, tmp_path):
    write(tmp_path / "runs/a.json", run(0, 1))
    write(tmp_path / "runs/new/b.jsonl", run(0, 2)["traj"], lines=True)
    write(tmp_path / "runs/.hidden.json", 1)
    assert list(import_runs(store, "{index:02}-{file}", tmp_path / "runs")) == ["00-a", "01-new/b"]


def test_again_with_a_new_score(store, tmp_path):
    for reward, added in ((1.0, 2), (0.5, 1), (0.5, 0)):
        file = write(tmp_path / "r.json", [run(0, 1, reward=reward)])
        assert len(import_runs(store, NAME, file, meta="reward")["trial0/1"].added) == added
        assert labels(store) == {"trial0/1": {"reward": reward}}


@pytest.mark.parametrize(
    ("name", "last", "message"),
    [
        ("{task_id}", run(1, 1), "Both run 1 in .* and run 2 in .* would be named '1'"),
        (NAME, {"task_id": 2, "traj": []}, "no field 'trial' in run 2 .* Choose from: task_id"),
        (NAME, {"task_id": 2, "trial": 0, "traj": []}, "no field 'reward' in run 2"),
        (NAME, run(0, 2, traj=None), "no list at 'traj' in run 2"),
        (NAME, run(0, None), "not a text or a number"),
        ("{task_id}", run(0, ""), "must be some text"),
        ("{task_id", run(0, 2), "Write a field as"),
    ],
)
def test_a_refusal_writes_nothing(store, tmp_path, name, last, message):
    with pytest.raises(InvalidInputError, match=message):
        import_runs(
            store, name, write(tmp_path / "r", [run(0, 1), last]), key="traj", meta="reward"
        )
    assert store.agents() == []


def test_another_run_under_a_known_name_writes_nothing(store, tmp_path):
    import_runs(store, NAME, write(tmp_path / "r.json", [run(0, 2)]))
    with pytest.raises(ConflictError):
        import_runs(store, NAME, write(tmp_path / "r.json", [run(0, 1), run(0, 2, "other")]))
    assert store.agents() == ["trial0/2"]


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize(("options", "status"), [(["--key", "traj"], 3), ([], 0)])
def test_without_each_it_is_suggested(store, tmp_path, lines, options, status):
    file = write(tmp_path / "r.json", [run(0, 1), run(0, 2)], lines)
    done = invoke("--dir", store.address, "import", "x", file, *options)
    assert (done.exit_code, "add --each" in done.stderr) == (status, True)


@pytest.mark.parametrize(
    ("name", "status"), [(NAME, 3), ("r/{index}", 3), ("{task_id:03}", 3), ("{5f3a}", 0)]
)
def test_a_name_with_a_field_needs_each(store, tmp_path, name, status):
    file = write(tmp_path / "r.json", [run(0, 1), run(0, 2)])
    done = invoke("--dir", store.address, "import", name, file)
    assert (done.exit_code, "add --each" in done.stderr) == (status, True)
    assert store.agents() == ([] if status else [name])


def test_one_run_is_not_many(store, tmp_path):
    file = write(tmp_path / "r.json", run(0, 1)["traj"])
    assert (
        "Leave out --each" in invoke("--dir", store.address, "import", "x", file, "--each").stderr
    )
    assert invoke("--dir", store.address, "import", "x", file).stderr == ""
