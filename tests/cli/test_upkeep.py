import json
import random
import shlex

import pytest

from gitstate import Store
from tests.support import HAS_GIT, fsck, git, invoke, needs_git, run_git


@pytest.fixture
def agent():
    with Store() as store:
        agent = store.agent("a")
        for number in range(1, 7):
            agent.save(f"s{number}", random.Random(number).randbytes(3000).hex())
    return agent


def numbers(agent):
    return sorted(found.number for found in agent.log(all=True))


def test_agents_fork_and_delete(agent):
    assert "@2 s2 as b" in invoke("fork", "a", "s2", "b\x1b[2J").stdout
    listed = json.loads(invoke("agents", "--json").stdout)
    assert [(row["name"], row["head"]["number"]) for row in listed] == [("a", 6), ("b\x1b[2J", 2)]
    assert "b\\x1b[2J" in invoke("agents").stdout
    assert json.loads(invoke("delete", "a", "--json").stdout) == {"deleted": "a"}
    assert Store().agents() == ["b\x1b[2J"]


def test_listing_creates_nothing():
    result = invoke("agents")
    assert (result.exit_code, result.stdout, Store().path.exists()) == (0, "", False)


def test_a_damaged_agent_is_listed_and_can_be_deleted(agent):
    agent.fork(None, "b")
    with open(agent.path / "config", "a") as config:
        config.write("[extensions]\nobjectformat = sha256\n")
    listed = json.loads(invoke("agents", "--json").stdout)
    assert [bool(row["error"]) for row in listed] == [True, False]
    assert invoke("delete", "a").exit_code == 0
    assert Store().agents() == ["b"]


def test_prune_returns_the_space(agent):
    rules = ["prune", "a", "--keep-last", "2", "--keep", "s2"]
    blob = HAS_GIT and git(agent.path, "rev-parse", "s1:memory.json")
    assert "Would drop 3 checkpoints (@1, @3-4)" in invoke(*rules, "--dry-run").stdout
    assert len(numbers(agent)) == 6
    report = json.loads(invoke(*rules, "--json").stdout)
    assert report["kept"] == numbers(agent) == [2, 5, 6]
    assert report["bytes_freed"] > 3 * 3000 - 500  # The record of removals takes a little.
    if HAS_GIT:
        assert run_git(agent.path, "cat-file", "-e", blob).returncode != 0
    assert "Nothing to drop" in invoke("prune", "a", "--older-than", "30d").stdout
    fsck(agent.path)


@needs_git
def test_prune_says_what_still_holds_space(agent):
    agent.restore("s4")
    git(agent.path, "branch", "mine", "s1")
    said = invoke("prune", "a", "--keep-last", "1").stdout
    assert "Abandoned lines hold 2 checkpoints" in said
    assert "refs/heads/mine" in said
    invoke(*shlex.split(said.partition("To drop them: gitstate ")[2].splitlines()[0]))
    assert numbers(agent) == [4]


def test_gc_keeps_everything(agent):
    report = json.loads(invoke("gc", "a", "--json").stdout)
    assert report["kept"] == numbers(agent) == [1, 2, 3, 4, 5, 6]
    assert report["bytes_after"] < report["bytes_before"]
    assert "Packed 6 checkpoints" in invoke("gc", "a").stdout


def test_verify_finds_and_fixes(agent):
    assert "is sound: 6 whole" in invoke("verify", "a").stdout
    (agent.path / "HEAD").write_text("rubbish")
    found = invoke("verify", "a", "--json")
    assert (found.exit_code, json.loads(found.stdout)["problems"][0]["code"]) == (1, "file")
    found = invoke("verify", "a")
    assert found.exit_code == 1
    fixed = invoke(*shlex.split(found.stdout.partition("To mend it: gitstate ")[2]))
    assert (fixed.exit_code, "Fixed: HEAD" in fixed.stdout) == (0, True)
    fsck(agent.path)
