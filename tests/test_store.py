import pickle
import stat
import subprocess
import sys

import psutil
import pytest

from gitstate import (
    AgentNotFoundError,
    ConflictError,
    GitStateError,
    InvalidInputError,
    StorageError,
    Store,
)
from gitstate.core.location import cache_of
from tests.support import HAS_GIT, fsck, git, link_or_skip, needs_git, needs_modes

ODD_NAMES = [
    *("plan", "Plan", "PLAN", "a/b", "a", "../up", "..", ".", ".git", "main", "HEAD", "con"),
    *(
        "-x",
        "a.lock",
        "%50lan",
        "tool:search",
        " ",
        "@{",
        "\0",
        "\xe9",
        "e\u0301",
        "\ud800",
        "\ud83d\ude00",
    ),
    *("😀", "x" * 5000, "x" * 5001, "line\n\nStep: 1", "deadbeef", "12", "a.git"),
]


def test_any_text_names_an_agent(store):
    for name in ODD_NAMES:
        store.agent(name).save("step", name)
    assert Store(store.address).agents() == sorted(ODD_NAMES)
    assert [Store(store.address).agent(name).load().memory for name in ODD_NAMES] == ODD_NAMES
    assert [path.name for path in store.path.parent.iterdir()] == [store.path.name]
    folders = [path.name for path in store.path.glob("*.git")]
    assert len({folder.lower() for folder in folders}) == len(ODD_NAMES)


def test_any_text_names_a_step(agent):
    for name in ODD_NAMES:
        agent.save(name, name)
    for reader in (agent, agent.fork(None, "fork")):
        assert [reader.load(name).memory for name in ODD_NAMES] == ODD_NAMES
        assert [checkpoint.step for checkpoint in reader.log()] == ODD_NAMES[::-1]
        if HAS_GIT:
            assert len(git(reader.path, "tag").splitlines()) == len(ODD_NAMES)
            assert git(reader.path, "rev-parse", "main") == reader.head.commit
        fsck(reader.path)


@pytest.mark.parametrize("name", ["", None, 12, "x" * 70_000], ids=["empty", "none", "int", "huge"])
def test_what_is_no_name_is_refused(store, name):
    pytest.raises(InvalidInputError, store.agent, name)
    pytest.raises(InvalidInputError, store.agent("agent").save, name)


def test_only_saving_creates_anything(tmp_path):
    with Store(tmp_path / "store") as store:
        agent = store.agent("nobody")
        assert (store.agents(), agent.head, agent.has("step"), [*store.events()]) == (
            [],
            None,
            False,
            [],
        )
        assert agent.resume(default=[1]).memory == [1]
        for attempt in (agent.load, agent.log, agent.diff, agent.gc, agent.verify):
            pytest.raises(AgentNotFoundError, attempt)
        pytest.raises(AgentNotFoundError, agent.restore, 1)
        pytest.raises(AgentNotFoundError, store.delete, "nobody")
        pytest.raises(GitStateError, agent.save, "step", {"bad": object()})
    assert list(tmp_path.iterdir()) == []


def test_a_mistyped_name_suggests_the_right_one(agent):
    agent.save("plan")
    with pytest.raises(AgentNotFoundError, match="Did you mean 'researcher'"):
        agent.store.agent("Resercher").load()


def test_the_store_is_searched_for_a_hint_only_when_the_error_is_read(agent, store):
    with pytest.raises(AgentNotFoundError) as caught:
        store.agent("Resercher").load()
    agent.save("plan")
    assert "Did you mean 'researcher'" in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_delete_expects_a_checkpoint(agent, store, everywhere):
    old, new = agent.save("old"), agent.save("new")
    with pytest.raises(ConflictError, match="now at @2 'new', and nothing was deleted"):
        store.delete(agent.name, everywhere=everywhere, expect=old)
    assert agent.head == new
    store.delete(agent.name, everywhere=everywhere, expect=new)
    assert agent.name not in store


def test_a_deleted_agent_is_gone_and_can_start_anew(agent):
    agent.save("old", {"secret": 1})
    elsewhere = Store(agent.store.address).agent(agent.name)
    elsewhere.save("older", {"secret": 2})
    agent.store.delete(agent.name)
    assert agent.name not in agent.store
    assert not list(agent.store.path.rglob("objects"))
    assert elsewhere.save("new", {"secret": 2}).number == 1
    assert agent.load().memory == {"secret": 2}
    fsck(agent.path)


def test_the_store_is_found_from_the_environment_or_above(tmp_path, monkeypatch):
    (deep := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(deep)
    assert Store().path == deep / ".gitstate"
    (tmp_path / ".gitstate").mkdir()
    assert Store().path == tmp_path / ".gitstate"
    monkeypatch.setenv("GITSTATE_DIR", "elsewhere")
    assert Store().path == deep / "elsewhere"


@needs_git
def test_a_store_ignores_itself_and_leaves_the_project_alone(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("mine")
    for folder in (".gitstate", "mine"):
        Store(tmp_path / folder).agent("agent").save("step")
    status = git(tmp_path / ".git", "--work-tree", tmp_path, "status", "--short", "-uall")
    assert status.splitlines() == ["?? mine/notes.txt"]


@pytest.mark.parametrize(
    ("shared", "folder", "file"), [("", 0o700, 0o600), ("group", 0o2770, 0o660)]
)
@needs_modes
def test_permissions(tmp_path, monkeypatch, shared, folder, file):
    monkeypatch.setenv("GITSTATE_SHARED", shared)
    Store(tmp_path / "store").agent("first").save("step")
    monkeypatch.delenv("GITSTATE_SHARED")
    agent = Store(tmp_path / "store").agent("second")
    for number in range(3):
        agent.save("step", number)
    agent.prune(2)
    agent.gc()
    agent.save("last")
    for path in tmp_path.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (folder if path.is_dir() else file), path


def test_a_file_in_the_stores_place_is_explained(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(StorageError, match="choose another path"):
        Store(tmp_path / "file").agent("agent").save("step")


@needs_git
@pytest.mark.folder
def test_a_clone_keeps_the_name_that_its_user_typed(agent):
    agent.save("plan", 1)
    git(".", "clone", "--bare", agent.path, agent.store.path / "My Copy.git")
    assert agent.store.agents() == ["My Copy", "researcher"]
    assert agent.store.agent("My Copy").save("next").number == 2


def test_an_agent_can_be_pickled(agent):
    agent.save("plan", 1)
    assert pickle.loads(pickle.dumps(agent)).load().memory == 1


def open_files():
    process = psutil.Process()
    return process.num_handles() if sys.platform == "win32" else process.num_fds()


@pytest.mark.folder
def test_many_agents_hold_no_descriptors_and_bounded_memory(store, monkeypatch):
    monkeypatch.setattr("gitstate.core.cache._MAX_BYTES", 200_000)
    store.close()
    before = open_files()
    for turn in range(2):
        for number in range(20):
            store.agent(f"agent-{number}").append("step", {"items": [str(turn) * 20_000]})
    assert open_files() <= before
    assert len(cache_of(store).agents()) < 10
    assert len(store.agent("agent-0").load().memory["items"]) == 2


@pytest.mark.parametrize("seen_by", ["save", "load", "default"])
@pytest.mark.parametrize(
    ("how", "given"),
    [
        ("moved", {}),
        ("moved", {"memory": {"new": 1}}),
        ("moved", {"decisions": ["new"]}),
        ("deleted", {}),
        ("deleted", {"decisions": ["new"]}),
    ],
)
@pytest.mark.folder
def test_a_save_does_not_carry_emptiness_forward_from_a_lost_agent(agent, how, seen_by, given):
    if seen_by == "default":
        agent.resume(default={"plan": None})
    writer = agent.store.agent(agent.name) if seen_by == "load" else agent
    writer.save("one", {"plan": "ship"}, ["go"])
    if seen_by == "load":
        agent.load()
    if how == "moved":
        agent.store.path.rename(agent.store.path.with_name("moved"))
    else:
        agent.store.delete(agent.name)
    with pytest.raises(ConflictError, match="can't be carried forward"):
        agent.save("two", **given)
    assert agent.store.path.exists() == (how == "deleted")
    assert agent.store.agents() == []
    assert agent.save("afresh", {"new": 1}, []).number == 1


def test_a_deleted_agent_starts_afresh_on_request(agent):
    agent.save("one", {"plan": "ship"}, ["go"])
    agent.store.delete(agent.name)
    assert agent.save("two", decisions=["stop"], expect=0).number == 1
    agent.store.delete(agent.name)
    assert agent.load(agent.save("anew", {"new": 1})).decisions == []
    agent.store.delete(agent.name)
    agent.resume(default={"plan": None})
    assert agent.load(agent.save("three")).memory == {"plan": None}


def test_a_linked_gitignore_in_the_stores_folder_stops_no_save(tmp_path):
    (tmp_path / "rules").write_text("*\n")
    (folder := tmp_path / "project").mkdir()
    link_or_skip(folder / ".gitignore", tmp_path / "rules")
    agent = Store(folder).agent("a")
    agent.save("first")
    assert (agent.path / ".gitignore").read_text() == "*\n"
