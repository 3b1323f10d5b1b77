import json
import os
import shlex

import pytest

from gitstate import Store
from gitstate.cli import demo_agent
from tests.support import fsck, gitstate, invoke
from tests.workdir.support import read, write


@pytest.mark.slow
def test_the_demo_finds_the_fault_and_its_commands_can_be_repeated():
    store = Store("my tour")
    mine = store.agent("demo").save("mine", {"precious": True})
    result = gitstate("demo", "--dir", "my tour")
    assert (result.returncode, result.stderr) == (0, "")

    agent = store.agent("demo-2")
    memory = agent.load().memory
    assert (memory["next_invoice"], memory["paid_in_dispute"]) == (demo_agent.INVOICES + 1, 0)
    history = sorted(agent.log(all=True), key=lambda found: found.number)
    fault = next(
        found for found in history if demo_agent.INSTRUCTION not in agent.get("notes", found)
    )
    assert fault.step == "summarise"
    assert f"dropped the instruction at @{fault.number}." in result.stdout
    assert list(store.agent("demo").log(all=True)) == [mine]
    fsck(agent.path)

    commands = [shlex.split(line)[2:] for line in result.stdout.splitlines() if line[:2] == "$ "]
    assert {"log", "bisect", "diff", "restore"} <= {words[2] for words in commands}
    for words in commands:
        repeated = invoke(*words)
        assert repeated.exit_code == 0, (words, repeated.output)


@pytest.mark.slow
def test_a_second_run_makes_a_second_agent():
    demo_agent.start(Store())
    report = json.loads(invoke("demo", "--json").stdout)
    assert (report["agent"], report["first_bad"]["step"]) == ("demo-2", "summarise")


@pytest.mark.slow
def test_the_files_demo_finds_the_edit_and_writes_only_in_its_own_folder(home):
    write("gitstate-demo", {"mine": b"precious"})
    result = gitstate("demo", "--files")
    assert result.returncode == 0, result.stderr
    assert "First bad checkpoint: @6 tidy" in result.stdout
    assert (sorted(os.listdir()), os.listdir(home)) == (["gitstate-demo", "gitstate-demo-2"], [])
    assert read("gitstate-demo") == {"mine": b"precious"}
    agent = Store("gitstate-demo-2/store").agent("demo-coder")
    assert read("gitstate-demo-2/work") == dict(agent.load("@5").files)
