"""Arrays in the commands, with numpy and without."""

import json
import subprocess
import sys

import pytest

from gitstate import SecretsFoundError
from tests.support import ROOT, git, invoke

np = pytest.importorskip("numpy")


@pytest.fixture
def run(agent, address):
    weights, big = np.arange(6, dtype="f4").reshape(2, 3), np.zeros((400, 100), order="F")
    memory = {"w": weights, "big": big, "loss": np.float32(0.5), "r": range(3), "n": 1}
    memory |= {"names": np.array(["ada", "bob"]), "b": bytearray(b"one"), "nan": np.float64("nan")}
    agent.save("start", memory, meta={"seen": np.ones(2)})
    weights[1, 0], big[7, 2] = 3.1, 0.001
    memory |= {"loss": np.float32(0.25), "r": range(4), "names": np.array(["ada", "bob", "eve"])}
    agent.save("train", memory)

    def run(command, *arguments):
        result = invoke("--dir", address, command, agent.name, *arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def test_a_diff_has_the_shape_and_what_changed(agent, run):
    assert run("diff").splitlines()[1:10] == [
        "~ memory.w: float32[2, 3], 1 of 6 changed",
        "    [1, 0]: 3.0 → 3.1",
        "~ memory.big: float64[400, 100] in Fortran order, 1 of 40,000 changed",
        "    [7, 2]: 0.0 → 0.001",
        "~ memory.loss: float32(0.5) → float32(0.25)",
        "~ memory.r: range(0, 3) → range(0, 4)",
        "~ memory.names: U3[2] → U3[3], 0 of 2 changed",
        "    + [2]: 'eve'",
    ]
    assert "w float32[2, 3], 1 of 6 changed" in run("log", "--path", "w")
    assert "loss 0.5 → 0.25" in run("log", "--path", "loss")
    assert "[1, 0]: 3.0 → 3.1" in run("blame", "w")
    change = json.loads(run("diff", "--json", "--path", "big"))[0]
    item = {"index": [7, 2], "old": 0.0, "new": 0.001}
    assert change["array"] == {"compared": 40_000, "changed": 1, "items": [item]}
    assert change["new"]["value"][702] == 0.001
    assert str(agent.diff()[0]) == "change memory.w: float32[2, 3], 1 of 6 changed"
    assert agent.diff()[0].new[1, 0] == np.float32(3.1)
    for tolerance, paths in [(0.01, {"w", "loss"}), (0.3, set())]:
        assert {c.path[1] for c in agent.diff(tolerance=tolerance)} == {"r", "names", *paths}


def test_the_commands_say_the_same_without_numpy(agent, address, run):
    commands = [
        *(["diff"], ["diff", "--json"], ["diff", "start"], ["log"], ["log", "--json"], ["show"]),
        *(["blame", "w"], ["blame", "memory"], ["log", "--grep", "eve"], ["verify"]),
        ["bisect", "--good-if", "memory.loss.value > `0.3`"],
    ]
    expected = "".join(run(*command) for command in commands)
    script = f"""
import sys
class Absent:
    def find_spec(name, *_):
        if name == "numpy":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
from gitstate.cli import cli
for command, *rest in {[*commands, ["edit", "n", "2"]]!r}:
    cli.main(["--dir", {address!r}, command, "researcher", *rest], standalone_mode=False)
"""
    command = [sys.executable, "-X", "utf8", "-c", script]
    printed = subprocess.run(
        command, check=True, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8"
    )
    assert printed.stdout.startswith(expected)
    assert [change.path for change in agent.diff()] == [("memory", "n")]
    run("edit", "w", "[1]")
    assert agent.get("w") == [1]


@pytest.mark.parametrize("count", [2, 3000])
def test_text_in_an_array_is_found_and_purged(store, agent, tmp_path, count):
    secret = "ghp_" + "a1B2c3D4e5F6" * 3
    table = np.zeros(count, [("n", "i8"), ("notes", ">U50", 2), ("raw", "S40")])
    table[-1] = 7, ("é", f"use {secret} now"), secret
    memory = {"texts": np.array(["x"] * count + [secret]), "big": range(10**18)}
    agent.save("a", memory)
    git(tmp_path / "remote.git", "init", "--bare")
    with pytest.raises(SecretsFoundError, match="memory.texts"):
        agent.push(tmp_path / "remote.git")
    assert [hit.path for hit in store.grep(secret)] == [("memory", "texts")]
    assert not [*store.grep("fortran_order")]

    numbers = np.frombuffer(secret.encode() * count, "u1")
    memory |= {"table": table, "numbers": numbers, "one": np.str_(secret), "b": bytearray(numbers)}
    agent.save("b", memory)
    report = agent.purge(secret)
    marker, loaded = report.replacement, agent.load().memory
    assert [left.path for left in report.left_values] == [("memory", "numbers")]
    assert loaded["numbers"].tobytes() == numbers.tobytes()
    assert loaded["texts"].tolist() == ["x"] * count + [marker]
    table[-1] = 7, ("é", f"use {marker} now"), marker
    assert loaded["table"].tobytes() == table.tobytes()
    assert (loaded["one"], loaded["b"]) == (np.str_(marker), bytearray(marker.encode() * count))
    assert agent.save("c", loaded).size == agent.checkpoint("b").size


def test_a_purge_fits_a_narrow_array_and_turns_a_number_into_text(agent):
    agent.save("a", [np.array(["1234567!"]), np.int64(1234567), range(1234567)])
    marker = agent.purge("1234567").replacement
    narrow, *numbers = agent.load().memory
    assert (narrow.tolist(), numbers) == (["PURGED-!"], [marker, f"range(0, {marker}, 1)"])


def test_a_conversation_that_holds_arrays_is_checked_and_repaired(agent, address):
    def call(id):
        return {"type": "function_call", "call_id": id, "name": "f", "arguments": np.ones(2)}

    result = {"type": "function_call_output", "call_id": "a", "output": np.ones(2)}
    messages = [call("a"), result, call("b"), {"role": "user", "content": np.ones(2)}]
    agent.save("a", {"messages": messages})
    for command, *rest in [["log"], ["diff"], ["show", "--chat"], ["repair"], ["check"]]:
        assert invoke("--dir", address, command, agent.name, *rest).exit_code == 0
    assert agent.get("messages[1].output").tolist() == [1, 1]
    assert len(agent.get("messages")) == 5
