"""Each public async method has a test here, named `test_<class>_<method>`."""

import inspect
import pkgutil
from asyncio import run

import pytest

import gitstate
from gitstate import Store, integrations
from tests.support import git, import_or_skip, needs_git

ASK = {"role": "user", "content": "Hello"}
ORPHAN = {"role": "tool", "tool_call_id": "gone", "content": "42"}
THREAD = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
KEY = {"project_key": "shop", "session_id": "s1"}
ENTRY = {"type": "user", "uuid": "u1", "message": ASK}


def async_methods(cls):
    for base in cls.__mro__:
        if base.__module__.startswith("gitstate"):
            for name, member in vars(base).items():
                is_public = not name.startswith("_") or name.endswith("__")
                is_async = inspect.iscoroutinefunction(member) or inspect.isasyncgenfunction(member)
                if is_public and is_async:
                    yield name.strip("_")


def test_every_async_method_has_a_test():
    names = [found.name for found in pkgutil.iter_modules(integrations.__path__)]
    # These interfaces have only async methods, so their own tests are of nothing else.
    names = set(names) - {"adk", "pydantic_ai", "strands"}
    modules = [import_or_skip(f"gitstate.integrations.{name}") for name in names if name[0] != "_"]
    wanted = {
        f"test_{name.lower()}_{method}"
        for module in (gitstate, *modules)
        for name in getattr(module, "__all__", ())
        if inspect.isclass(cls := getattr(module, name))
        for method in async_methods(cls)
    }
    written = {name for name in globals() if name.startswith("test_")}
    assert wanted == written - {"test_every_async_method_has_a_test"}


@pytest.fixture
def agent(agent):
    for step, budget in (("plan", 10), ("act", 10), ("pay", -1)):
        agent.save(step, {"budget": budget, "notes": [step]})
    return agent


@pytest.fixture
def remote(tmp_path):
    git(tmp_path / "remote.git", "init", "--bare", "--initial-branch", "main")
    return tmp_path / "remote.git"


@pytest.fixture
def elsewhere(tmp_path):
    return Store(tmp_path / "elsewhere")


def test_agent_asave(agent):
    assert run(agent.asave("end", {"done": True}, meta={"cost": 1})) == agent.head
    assert (agent.load("end").memory, agent.head.meta) == ({"done": True}, {"cost": 1})


def test_agent_aupdate(agent):
    run(agent.aupdate("end", {"budget": 0}, ["notes"]))
    assert agent.get("budget") == 0 and "notes" not in agent.load().memory


def test_agent_aappend(agent):
    assert run(agent.aappend("end", {"notes": ["end"]}, set={"budget": 0})).number == 4
    assert agent.load().memory == {"budget": 0, "notes": ["pay", "end"]}


def test_agent_aload(agent):
    assert run(agent.aload("plan")).memory == {"budget": 10, "notes": ["plan"]}
    pytest.raises(gitstate.CheckpointNotFoundError, run, agent.aload("absent"))


def test_agent_aresume(agent, store):
    assert run(agent.aresume(default=[])).memory["notes"] == ["pay"]
    assert run(store.agent("new").aresume(default=["task"])).memory == ["task"]


def test_agent_arestore(agent):
    assert run(agent.arestore("act")).memory["notes"] == ["act"]
    assert agent.head.step == "act"


def test_agent_aexport_files(store, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/a.py").write_bytes(b"pass")
    agent = store.agent("coder", workdir=tmp_path / "work")
    run(agent.aexport_files(agent.save("plan"), tmp_path / "copy"))
    assert (tmp_path / "copy/a.py").read_bytes() == b"pass"


def test_agent_arecover(agent):
    healthy = agent.save("ask", {"messages": [ASK]})
    agent.append("trim", {"messages": [ORPHAN]})
    assert run(agent.arecover()).checkpoint == agent.head == healthy


def test_agent_arepair(agent):
    agent.save("trim", {"messages": [ASK, ORPHAN]})
    assert run(agent.arepair()).checkpoint == agent.head
    assert agent.load().memory == {"messages": [ASK]}


def test_agent_afork(agent):
    assert run(agent.afork("act", "second")).name == "second"
    assert [found.step for found in agent.store.agent("second").log()] == ["act", "plan"]


def test_agent_aprune(agent):
    assert run(agent.aprune(1, keep="plan")).dropped == (2,)
    assert [found.number for found in agent.log()] == [3, 1]


@pytest.mark.folder
def test_agent_averify(agent):
    assert run(agent.averify()).ok
    agent.gc()
    (pack,) = agent.path.glob("objects/pack/*.pack")
    pack.write_bytes(pack.read_bytes()[:-40])
    assert not run(agent.averify()).ok


def test_agent_apurge(agent):
    agent.save("login", {"password": "hunter2-key"})
    run(agent.apurge("hunter2-key"))
    assert "hunter2-key" not in agent.get("password")


@needs_git
def test_agent_apush(agent, remote):
    assert run(agent.apush(remote)).sent == 3
    assert git(remote, "rev-parse", "main") == agent.head.commit


@needs_git
def test_agent_apull(agent, remote, elsewhere):
    agent.push(remote)
    assert run(elsewhere.agent(agent.name).apull(remote)).received == 3
    assert elsewhere.agent(agent.name).head == agent.head


def test_agent_aonce(agent):
    async def pay(amount):
        paid.append(amount)
        return {"id": len(paid)}

    paid = []
    assert [run(agent.aonce("pay", pay, 5)) for _ in range(2)] == [{"id": 1}] * 2
    assert paid == [5]


def test_agent_aeffects(agent):
    agent.once("pay", int, "5")
    assert [(found.key, found.result) for found in run(agent.aeffects())] == [("pay", 5)]


def test_agent_aresolve_effect(agent):
    pytest.raises(ValueError, agent.once, "pay", int, "five")
    run(agent.aresolve_effect("pay", 5))
    assert agent.once("pay", int, "five") == 5


def test_agent_aforget_effect(agent):
    agent.once("pay", lambda: "first")
    run(agent.aforget_effect("pay"))
    assert agent.once("pay", lambda: "second") == "second"


def test_agent_aget(agent):
    assert (run(agent.aget("budget")), run(agent.aget("notes[0]", "act"))) == (-1, "act")


def test_agent_ahas(agent):
    assert (run(agent.ahas("act")), run(agent.ahas("absent"))) == (True, False)


def test_agent_adiff(agent):
    (change,) = run(agent.adiff("plan", "pay", path="budget"))
    assert (change.path, change.old, change.new) == (("memory", "budget"), 10, -1)


def test_agent_ablame(agent):
    assert [found.checkpoint.step for found in run(agent.ablame("budget"))] == ["pay", "plan"]


def test_agent_abisect(agent):
    assert run(agent.abisect(lambda state: state.memory["budget"] >= 0)).first_bad.step == "pay"


def test_agent_alog(agent):
    assert [found.step for found in run(agent.alog("act"))] == ["act", "plan"]


@needs_git
def test_store_apush(agent, remote, elsewhere):
    assert [(sent.agent, sent.sent) for sent in run(agent.store.apush(remote))] == [(agent.name, 3)]
    elsewhere.pull(remote)
    assert elsewhere.agent(agent.name).head == agent.head


@needs_git
def test_store_apull(agent, remote, elsewhere):
    agent.store.push(remote)
    assert [report.received for report in run(elsewhere.apull(remote))] == [3]
    assert elsewhere.agent(agent.name).head == agent.head


@pytest.fixture
def saver(store):
    """Thread `t` has two checkpoints, from the runs `one` and `two`."""
    saver, config = import_or_skip("gitstate.integrations.langgraph").GitSaver(store), THREAD
    for name in ("one", "two"):
        config = saver.put(config, checkpoint_of(name), {"run_id": name}, {"said": name})
    return saver


def checkpoint_of(text):
    empty = import_or_skip("langgraph.checkpoint.base").empty_checkpoint()
    return empty | {"channel_values": {"said": text}, "channel_versions": {"said": text}}


def said(found):
    return [each.checkpoint["channel_values"]["said"] for each in found]


def test_gitsaver_aget_tuple(saver):
    assert said([run(saver.aget_tuple(THREAD))]) == ["two"]


def test_gitsaver_alist(saver):
    async def listed(**options):
        return said([found async for found in saver.alist(THREAD, **options)])

    assert run(listed()) == ["two", "one"]
    assert run(listed(limit=1)) == ["two"]
    assert run(listed(filter={"run_id": "one"})) == ["one"]
    assert run(listed(before=saver.get_tuple(THREAD).config)) == ["one"]


def test_gitsaver_aput(saver):
    parent = saver.get_tuple(THREAD).config
    found = saver.get_tuple(run(saver.aput(parent, checkpoint_of("new"), {}, {"said": "new"})))
    assert (said([found]), found.parent_config) == (["new"], parent)


def test_gitsaver_aput_writes(saver):
    run(saver.aput_writes(saver.get_tuple(THREAD).config, [("said", "next")], "task"))
    assert saver.get_tuple(THREAD).pending_writes == [("task", "said", "next")]


def test_gitsaver_aget_delta_channel_history(saver):
    newest = saver.get_tuple(THREAD)
    saver.put_writes(newest.parent_config, [("said", "more")], "task")
    found = run(saver.aget_delta_channel_history(config=newest.config, channels=["said"]))
    assert found == {"said": {"seed": "one", "writes": [("task", "said", "more")]}}


def test_gitsaver_adelete_thread(saver):
    run(saver.adelete_thread("t"))
    assert saver.store.agents() == []


def test_gitsaver_adelete_for_runs(saver):
    run(saver.adelete_for_runs(["one"]))
    assert said(saver.list(THREAD)) == ["two"]


def test_gitsaver_acopy_thread(saver):
    run(saver.acopy_thread("t", "copy"))
    assert said(saver.list({"configurable": {"thread_id": "copy"}})) == ["two", "one"]


def test_gitsaver_aprune(saver):
    run(saver.aprune(["t"]))
    assert said(saver.list(THREAD)) == ["two"]
    run(saver.aprune(["t"], strategy="delete"))
    assert saver.store.agents() == []


def test_gitsaver_aimport_threads(saver, elsewhere):
    target = type(saver)(elsewhere)
    assert run(target.aimport_threads(saver)) == {"t": 2}
    assert said(target.list(THREAD)) == ["two", "one"]


def test_gitsaver_aenter(saver):
    assert run(saver.__aenter__()) is saver


def test_gitsaver_aexit(saver):
    for number in range(40):
        saver.put(THREAD, checkpoint_of(str(number)), {}, {})
    packs = saver.store.agent("t").path / "objects" / "pack"
    assert not list(packs.glob("*.pack"))
    run(saver.__aexit__(None, None, None))
    assert list(packs.glob("*.pack"))


@pytest.fixture
def session(store):
    store.agent("chat").save("start", {"messages": [ASK, ASK | {"content": "Again"}]})
    return import_or_skip("gitstate.integrations.openai_agents").GitSession("chat", store)


def test_gitsession_get_items(session):
    assert [item["content"] for item in run(session.get_items())] == ["Hello", "Again"]
    assert [item["content"] for item in run(session.get_items(1))] == ["Again"]


def test_gitsession_add_items(session):
    run(session.add_items([ASK]))
    assert session.agent.get("messages")[2:] == [ASK]


def test_gitsession_pop_item(session):
    assert run(session.pop_item())["content"] == "Again"
    assert session.agent.get("messages") == [ASK]


def test_gitsession_clear_session(session):
    run(session.clear_session())
    assert session.agent.get("messages") == []


@pytest.fixture
def sessions(store):
    sessions = import_or_skip("gitstate.integrations.claude").GitSessionStore(store)
    run(sessions.append(KEY, [ENTRY]))
    return sessions


def test_gitsessionstore_append(sessions):
    run(sessions.append(KEY, [ENTRY | {"uuid": "u2"}]))
    assert [entry["uuid"] for entry in run(sessions.load(KEY))] == ["u1", "u2"]


def test_gitsessionstore_load(sessions):
    assert run(sessions.load(KEY)) == [ENTRY]
    assert run(sessions.load(KEY | {"session_id": "absent"})) is None


def test_gitsessionstore_list_sessions(sessions):
    assert [found["session_id"] for found in run(sessions.list_sessions("shop"))] == ["s1"]


def test_gitsessionstore_list_session_summaries(sessions):
    (summary,) = run(sessions.list_session_summaries("shop"))
    assert (summary["session_id"], summary["data"]["first_prompt"]) == ("s1", "Hello")


def test_gitsessionstore_list_subkeys(sessions):
    run(sessions.append(KEY | {"subpath": "subagents/agent-1"}, [ENTRY]))
    assert run(sessions.list_subkeys(KEY)) == ["subagents/agent-1"]


def test_gitsessionstore_delete(sessions):
    run(sessions.delete(KEY))
    assert sessions.store.agents() == []


@pytest.fixture
def memories(store):
    memories = import_or_skip("gitstate.integrations.langgraph").GitStore(store)
    memories.put(("users", "ada"), "drink", {"text": "tea"})
    return memories


def test_gitstore_abatch(memories):
    assert run(memories.aget(("users", "ada"), "drink")).value == {"text": "tea"}


def test_gitstore_aerase(memories):
    assert run(memories.aerase(("users",))) == [("users", "ada")]
    assert memories.store.agents() == []


def test_gitstore_aenter(memories):
    assert run(memories.__aenter__()) is memories


def test_gitstore_aexit(memories, monkeypatch):
    closed = []
    monkeypatch.setattr(memories.store, "close", lambda: closed.append(True))
    run(memories.__aexit__(None, None, None))
    assert closed == [True]
