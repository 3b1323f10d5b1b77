"""`gitstate copy`, between folders and a database."""

import json
import shutil

import pytest

from gitstate import InvalidInputError, Store
from gitstate.repo import side_files, writer
from tests.postgres.support import every_row, history
from tests.support import fsck, git, invoke

SECRET = "correct-horse-battery"


@pytest.fixture
def source(tmp_path):
    store = Store(tmp_path / "source", durable=False)
    (work := tmp_path / "work").mkdir()
    (work / "notes.md").write_text("notes")
    agent = store.agent("x", workdir=work)
    for n in range(6):
        agent.save(f"s{n % 2}", {"n": n, "password": SECRET}, meta={"team": "red"} if not n else {})
    agent.once("k", int)
    agent.prune(drop=[1, 4])
    agent.restore(3)
    agent.side_log("notes").append("pending")
    store.agent("only a log").side_log("notes").append(1)
    store.agent("y").save("step", meta={"error": "no"})
    store.agent("gone").save("step")
    store.delete("gone", everywhere=True)
    return store


def everything(store):
    found = [
        (i.name, i.written, i.status, i.labels, history(store.agent(i.name))) for i in store.find()
    ]
    logs = [store.agent(name).side_log("notes").read() for name in ("x", "only a log")]
    return found, logs, list(store.events())


def test_a_store_goes_there_and_back_whole(source, machine, database, tmp_path):
    result = invoke("copy", source.path, database)
    assert (result.exit_code, result.stdout) == (
        0,
        f"Copied 3 agents to {Store(database).address}.\n",
    )
    assert machine("a").copy_to(tmp_path / "back").copied == ("only a log", "x", "y")
    for store in (machine("b"), Store(tmp_path / "back")):
        assert everything(store) == everything(source)
        agent = store.agent("x")
        assert git(agent.path, "for-each-ref") == git(source.agent("x").path, "for-each-ref")
        assert agent.save("next").number == 7 and agent.verify().ok
        fsck(agent.path)
    deletions = [
        sorted(p.name for p in (tmp_path / n).glob(".work/deleted/*/*/*"))
        for n in ("source", "back")
    ]
    assert deletions[0] == deletions[1] != []


def test_a_second_run_copies_what_changed_and_replaces_nobodys_writes(
    source, machine, postgres, database
):
    source.copy_to(target := machine("a"))
    assert source.copy_to(target).copied == ()
    source.agent("x").purge(SECRET)
    source.agent("x").side_log("notes").clear()
    source.agent("y").save("here")
    target.agent("y").save("there")
    target.agent("only a log").side_log("notes").append("there")
    result = invoke("copy", source.path, database, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["copied"], list(report["skipped"])) == (
        1,
        ["x"],
        ["only a log", "y"],
    )
    assert history(target.agent("x")) == history(source.agent("x"))
    assert target.agent("y").head.step == "there" and SECRET.encode() not in every_row(
        postgres, database
    )
    # What was written only in the database goes back to the folder that it came from.
    target.agent("x").save("on the database")
    assert target.copy_to(source).copied == ("only a log", "x")
    assert (
        source.agent("x").head.step == "on the database" and source.agent("y").head.step == "here"
    )


@pytest.mark.parametrize("where", [(writer, "commit"), (side_files, "overwrite")])
def test_a_copy_that_was_cut_short_is_finished_by_the_next(source, machine, monkeypatch, where):
    source.copy_to(target := machine("a"))
    source.agent("x").save("more")
    source.agent("x").side_log("notes").append("more")
    with monkeypatch.context() as patch:
        patch.setattr(*where, lambda *args, **kwargs: 1 / 0)
        pytest.raises(ZeroDivisionError, source.copy_to, target)
    source.agent("x").save("still more")
    assert source.copy_to(target).skipped == {} and everything(target) == everything(source)


def test_a_source_that_has_lost_checkpoints_does_not_replace_its_copy(source, machine, tmp_path):
    shutil.copytree(source.path, tmp_path / "older")
    source.agent("y").save("latest")
    source.copy_to(target := machine("a"))
    assert list(Store(tmp_path / "older").copy_to(target).skipped) == ["y"]
    assert target.agent("y").head.step == "latest"


def test_a_missing_source_and_a_copy_onto_itself_are_refused(source, database, tmp_path):
    respelled = database.replace("postgresql:", "postgres:") + "&application_name=other"
    pytest.raises(InvalidInputError, Store(database).copy_to, respelled)
    pytest.raises(InvalidInputError, source.copy_to, source.path)
    result = invoke("copy", tmp_path / "typo", tmp_path / "new")
    assert (
        result.exit_code == 3 and "no agent in" in result.stderr and not (tmp_path / "new").exists()
    )
