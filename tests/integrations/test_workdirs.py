"""`GitSession` and `GitSessionStore` with a working folder, driven by their SDKs."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

agents = pytest.importorskip("agents")
sdk = pytest.importorskip("claude_agent_sdk")

from agents.testing import ScriptedModel, assistant_message, function_call  # noqa: E402

from gitstate.integrations.claude import GitSessionStore  # noqa: E402
from gitstate.integrations.openai_agents import GitSession  # noqa: E402
from tests.support import invoke  # noqa: E402

NOTES = Path("work/notes")
KEY = {"project_key": "shop", "session_id": "s1"}


@pytest.fixture(autouse=True)
def work():
    NOTES.parent.mkdir()
    NOTES.touch()


def note(text: str) -> str:
    with NOTES.open("a") as notes:
        notes.write(text)
    return text


def saved_notes(agent):
    return [agent.load(found).files["notes"].decode() for found in agent.log()][::-1]


def restore(store, name, ref):
    result = invoke("--dir", store.address, "restore", name, ref, "--workdir", "work")
    assert result.exit_code == 0, result.stderr
    return result.stdout


def run_openai(session, letters, streamed=False):
    calls = [[function_call("note", {"text": each}, call_id=each)] for each in letters]
    model = ScriptedModel([*calls, [assistant_message("Done.")]])
    agent = agents.Agent(name="writer", model=model, tools=[agents.function_tool(note)])
    options = {"session": session, "run_config": agents.RunConfig(tracing_disabled=True)}

    async def run():
        if not streamed:
            await agents.Runner.run(agent, letters, **options)
            return
        async for _ in agents.Runner.run_streamed(agent, letters, **options).stream_events():
            pass

    asyncio.run(run())


@pytest.mark.parametrize("streamed", [False, True])
def test_openai_run_restore_and_go_on(store, streamed):
    session = GitSession("work", store, workdir=Path)
    run_openai(session, "abc", streamed)
    assert saved_notes(session.agent) == ["", "a", "ab", "abc", "abc"]
    restore(store, "work", "@2")
    run_openai(session, "x", streamed)
    outputs = [item.get("output", "") for item in asyncio.run(session.get_items())]
    assert "".join(outputs) == NOTES.read_text() == "ax"
    session.agent.restore(1)
    assert NOTES.read_text() == ""


def test_openai_edits_of_the_history_keep_the_files_and_need_no_folder(store):
    session = GitSession("chat", store, workdir="work", repair=True)
    run_openai(session, "a")
    asyncio.run(session.add_items([{"type": "function_call_output", "call_id": "z", "output": ""}]))
    shutil.rmtree("work")
    for method in (session.get_items, session.pop_item, session.clear_session):
        asyncio.run(method())
    assert [found.step for found in session.agent.log()][:3] == ["clear", "pop", "repair"]
    assert saved_notes(session.agent)[-3:] == ["a"] * 3


def entry(uuid):
    return {"type": "user", "uuid": uuid, "message": {"role": "user", "content": uuid}}


class ScriptedClaudeCode(sdk.Transport):
    """Takes the place of the program. For each letter of a prompt, it edits and then reports."""

    def __init__(self, home):
        self._file = str(home / ".claude/projects/shop/s1.jsonl")
        self._output = asyncio.Queue()

    async def write(self, data):
        message, say = json.loads(data), self._output.put_nowait
        if message["type"] == "control_request":
            response = {"subtype": "success", "request_id": message["request_id"], "response": {}}
            say({"type": "control_response", "response": response})
            return
        for letter in message["message"]["content"]:
            entries = [entry(note(letter))]
            say({"type": "transcript_mirror", "filePath": self._file, "entries": entries})
        counts = {"duration_ms": 0, "duration_api_ms": 0, "num_turns": 1, "is_error": False}
        say({"type": "result", "subtype": "success", "session_id": "s1", **counts})

    async def read_messages(self):
        while message := await self._output.get():
            yield message

    async def close(self):
        self._output.put_nowait(None)

    async def connect(self):
        pass

    end_input = connect

    def is_ready(self):
        return True


def run_claude(home, sessions, *prompts):
    async def run():
        options = sdk.ClaudeAgentOptions(session_store=sessions)
        async with sdk.ClaudeSDKClient(options, ScriptedClaudeCode(home)) as client:
            for prompt in prompts:
                await client.query(prompt)
                async for _ in client.receive_response():
                    pass

    asyncio.run(run())


def test_claude_run_restore_and_go_on(home, store):
    sessions = GitSessionStore(store, workdir=lambda key: {"s1": "work"}[key["session_id"]])
    run_claude(home, sessions, "ab", "c", "d")
    assert saved_notes(sessions.agent(KEY)) == ["ab", "abc", "abcd"]
    restore(store, "claude/shop/s1", "@1")
    run_claude(home, sessions, "x")
    uuids = [found["uuid"] for found in asyncio.run(sessions.load(KEY))]
    assert "".join(uuids) == NOTES.read_text() == "abx"
    sessions.agent(KEY).restore(1)
    assert NOTES.read_text() == "ab"


def test_claude_takes_no_folder_for_a_subagent_or_a_title(store):
    sessions, side = GitSessionStore(store, workdir="work"), KEY | {"subpath": "subagents/agent-1"}
    asyncio.run(sessions.append(KEY, [entry(note("a"))]))
    asyncio.run(sessions.append(side, [entry(note("b"))]))
    asyncio.run(sessions.append(KEY, [{"type": "custom-title", "customTitle": "Notes"}]))
    assert saved_notes(sessions.agent(KEY)) == ["a", "a"]
    assert sessions.agent(side).load().files.tree is None


def test_claude_keeps_the_entries_when_the_folder_is_refused(home, store, monkeypatch, caplog):
    sessions = GitSessionStore(store, workdir="work")
    run_claude(home, sessions, "a")
    monkeypatch.setenv("GITSTATE_MAX_WORKDIR_BYTES", "1")
    run_claude(home, sessions, "b")
    assert asyncio.run(sessions.load(KEY)) == [entry("a"), entry("b")]
    [event] = store.events()
    assert (event.kind, event.checkpoint) == ("files-failed", 2)
    assert "GITSTATE_MAX_WORKDIR_BYTES" in event.cause and event.cause in caplog.text
    assert sessions.agent(KEY).head.meta == {"stale_files": True}
