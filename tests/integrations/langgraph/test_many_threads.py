"""Listing and deleting across threads, and moving a SqliteSaver's file in."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from gitstate.integrations.langgraph import GitSaver
from gitstate.integrations.langgraph.thread_cache import ThreadCache
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, ask, chain, history_of, say
from tests.integrations.langgraph.support import ReversingCipher, command, put
from tests.support import invoke


def named(name, **metadata):
    return {"configurable": {"thread_id": name, "checkpoint_ns": ""}, "metadata": metadata}


def listed(saver, config=None, **options):
    return [found.config for found in saver.list(config, **options)]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "old").mkdir()
    return tmp_path / "old" / "check points#1.db"


@pytest.fixture
def old(file):
    with closing(sqlite3.connect(file, check_same_thread=False)) as connection:
        yield SqliteSaver(connection)


@pytest.fixture
def opened(monkeypatch):
    names, get = set(), ThreadCache.get
    monkeypatch.setattr(ThreadCache, "get", lambda self, name: names.add(name) or get(self, name))
    return names


def test_all_threads_are_listed_in_sqlites_order(store, saver, old):
    for name in "bacab":
        graphs.nested(old).invoke({"log": []}, named(name, who=name))
    for name, id in ("odd", "zzz"), ("odd", "0"), ("early", "1"):
        old.put(named(name), generate_checkpoint() | {"id": id}, {}, {})
    saver.import_threads(old, ["b", "odd", "a", "early", "c"])
    store.agent("no thread").save("mine", {})
    middle = listed(old)[9]
    for options in {}, {"limit": 7}, {"before": middle, "limit": 9}, {"filter": {"who": "a"}}:
        assert listed(saver, **options) == listed(old, **options) != []


def test_a_restored_thread_is_listed_by_what_it_still_has(saver):
    for name in "aba":
        graphs.abc(saver).invoke({"log": []}, named(name))
    saver.store.agent("a").restore(5)
    assert [each["configurable"]["thread_id"] for each in listed(saver)] == [*"bbbbbaaaaa"]


def test_only_the_threads_that_are_needed_are_opened(store, opened):
    for n in range(12):
        GitSaver(store).put(named(f"t{n}"), generate_checkpoint(), {"run_id": f"run{n}"}, {})
    put(GitSaver(store), named("t3"))
    opened.clear()
    found = listed(GitSaver(store), limit=2)
    assert [each["configurable"]["thread_id"] for each in found] == ["t3", "t11"]
    assert opened == {"t3", "t11", "t10"}
    opened.clear()
    GitSaver(store).delete_for_runs(["run3", "run5"])
    assert opened == {"t3", "t5"}
    assert len(listed(GitSaver(store))) == 11


@pytest.mark.parametrize("status", ["waiting", "error"])
def test_a_stopped_thread_keeps_its_date_and_its_reason(store, saver, agent, old, status):
    inner = chain(None, one=ask("one") if status == "waiting" else say("one"))
    with suppress(ZeroDivisionError):
        chain(old, call=lambda state: inner.invoke(state) and 1 / 0).invoke({"log": []}, THREAD)
    saver.import_threads(old)
    assert agent.head.time.isoformat() == next(old.list(None)).checkpoint["ts"]
    assert agent.head.step == ("call:__interrupt__" if status == "waiting" else "call:__error__")
    assert agent.head.meta[status]
    assert [found.status for found in store.find()] == [status]


@pytest.mark.parametrize("is_open", [True, False], ids=["with a log", "closed"])
def test_one_command_moves_a_file_in_and_only_reads_it(store, saver, old, file, is_open):
    def build(saver):
        nodes = {name: say(graphs.Step(name)) for name in "abcdef"}
        return chain(saver, graphs.DeltaLog, **nodes, check=ask("check"))

    def files():
        found = file.parent.iterdir()
        return {path: path.name.endswith("-shm") or path.stat().st_mtime_ns for path in found}

    for name in "t", "other":
        build(old).invoke({"log": []}, named(name))
    expected = history_of(build(old))
    if not is_open:
        old.conn.close()
    before = files()
    assert len(before) == (3 if is_open else 1)
    assert command(store, "import", "t", file) == "Imported 8 checkpoints into 1 thread.\n"
    found = json.loads(command(store, "import", "*", file, "--json"))
    assert found == {"threads": {"other": 8, "t": 0}, "added": 8, "failed": {}}
    assert "Nothing new" in command(store, "import", "*", file)
    assert files() == before
    assert history_of(build(saver)) == expected
    log = build(saver).invoke(Command(resume="yes"), THREAD)["log"]
    assert log == [*map(graphs.Step, "abcdef"), "check=yes"]


def test_the_command_goes_on_past_a_thread_that_it_cant_import(store, old, file):
    for name in "taken", "torn", "whole":
        graphs.abc(old).invoke({"log": []}, named(name))
    encrypted = SqliteSaver(old.conn, serde=EncryptedSerializer(ReversingCipher()))
    graphs.abc(encrypted).invoke({"log": []}, named("secret"), durability="exit")
    with old.conn:
        old.conn.execute("UPDATE checkpoints SET checkpoint = x'c1' WHERE thread_id = 'torn'")
    store.agent("taken").save("mine", {})
    result = invoke("--dir", store.address, "import", "*", file)
    assert (result.exit_code, result.stdout) == (3, "Imported 5 checkpoints into 1 thread.\n")
    for reason in "own serializer", "not saved by a graph", "It is damaged":
        assert reason in result.stderr
    assert "none is 'mine'" in invoke("--dir", store.address, "import", "mine", file).stderr


def test_another_database_and_a_missing_package_are_explained(store, old, file):
    old.conn.execute("CREATE TABLE orders (id)")
    assert "no such table" in invoke("--dir", store.address, "import", "*", file).stderr
    code = "import sys; sys.modules['langgraph'] = None; from gitstate.cli import main; main()"
    arguments = [sys.executable, "-c", code, "--dir", store.address, "import", "*", file]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 3 and "`langgraph` extra" in result.stderr
