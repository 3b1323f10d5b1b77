import asyncio
import json
import shutil
import subprocess
import sys
import threading

import pytest

sdk = pytest.importorskip("claude_agent_sdk")

from claude_agent_sdk.testing import run_session_store_conformance  # noqa: E402

from gitstate import InvalidInputError, Store, UnstorableValueError, check_history  # noqa: E402
from gitstate.agent import handle_of  # noqa: E402
from gitstate.encoding.reading import Reader  # noqa: E402
from gitstate.integrations.claude import GitSessionStore  # noqa: E402
from gitstate.repo import writer  # noqa: E402
from tests.support import DATA, fsck, needs_data  # noqa: E402

pytestmark = pytest.mark.anyio

KEY = {"project_key": "-srv-shop", "session_id": "s1"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def sessions(store):
    return GitSessionStore(store.address)


def entry(uuid, text="hello"):
    return {"type": "user", "uuid": uuid, "message": {"role": "user", "content": text}}


def title(text):
    return {"type": "custom-title", "customTitle": text}


def entries(letters):
    """A small letter is an entry with that uuid, and a capital is one without."""
    return [entry(letter) if letter.islower() else title(letter) for letter in letters]


async def test_the_conformance_suite_with_nothing_skipped(address_of):
    made = []

    def make():
        made.append(GitSessionStore(address_of(str(len(made)))))
        return made[-1]

    await run_session_store_conformance(make, skip_optional=frozenset())
    assert len(made) == 1 + 14  # One to see which methods there are, and one for each contract.


@pytest.mark.parametrize("afresh", [False, True])
@pytest.mark.parametrize(
    ("batches", "stored"),
    [
        ("ab ab", "ab"),
        ("ab bc ab", "abc"),
        ("aba", "ab"),
        ("T T", "TT"),
        ("aT bT", "aTbT"),
        ("Ta Tb", "TaTb"),
        ("TaUbV TaUbV", "TaUbV"),
        ("aT U aT", "aTU"),
        ("aT aTUb", "aTUb"),
        ("aTU aVU", "aTUVU"),
        ("ab aTc aTc", "abTc"),
        ("a Ta", "aT"),
    ],
)
async def test_what_is_sent_again_is_stored_once(sessions, afresh, batches, stored):
    for batch in batches.split():
        target = GitSessionStore(sessions.store.address) if afresh else sessions
        await target.append(KEY, entries(batch))
    assert await sessions.load(KEY) == entries(stored)


async def test_a_failed_batch_can_be_retried(sessions):
    await sessions.append(KEY, entries("a"))
    with pytest.raises(UnstorableValueError):
        await sessions.append(KEY, [entry("b"), entry("c", object())])
    await sessions.append(KEY, entries("bc"))
    await sessions.append(KEY, entries("bc"))
    assert await sessions.load(KEY) == entries("abc")
    assert sessions.agent(KEY).head.number == 2


@pytest.mark.parametrize(
    ("meddle", "stored"),
    [
        (lambda agent: agent.restore(1), "abc"),
        (lambda agent: agent.prune(keep_last=1), "abc"),
        (lambda agent: agent.store.delete(agent.name), "bc"),
        (lambda agent: agent.save("edit", {"messages": entries("c")}), "cb"),
        (lambda agent: [agent.append("add", {"messages": entries("c")}), agent.prune(1)], "abc"),
    ],
)
async def test_it_follows_what_others_do_to_the_agent(sessions, store, meddle, stored):
    await sessions.append(KEY, entries("a"))
    await sessions.append(KEY, entries("b"))
    meddle(store.agent(sessions.agent(KEY).name))
    await sessions.append(KEY, entries("bc"))
    assert await sessions.load(KEY) == entries(stored)


async def test_appends_and_listings_read_little_of_a_long_history(sessions, monkeypatch):
    history = [entry(f"u{number}", f"{number} " * 300) for number in range(2000)]
    await sessions.append(KEY, history)
    other = GitSessionStore(sessions.store.address)
    sizes, read = [], Reader.file

    def counted(self, file):
        sizes.append(len(data := read(self, file)))
        return data

    monkeypatch.setattr(Reader, "file", counted)
    await other.load(KEY)
    whole = sum(sizes)
    sizes.clear()
    for letter, target in zip("abcd", [sessions, other] * 2, strict=True):
        await target.append(KEY, [history[7], *entries("a"), *entries(letter)])
    await sessions.list_session_summaries(KEY["project_key"])
    assert 0 < sum(sizes) < whole / 5
    assert await sessions.load(KEY) == history + entries("abcd")


WORKER = """
import asyncio, json, sys
from gitstate.integrations.claude import GitSessionStore

async def main(path, key, name):
    sessions = GitSessionStore(path)
    print(flush=True)
    input()
    for number in range(20):
        batch = [{"type": "user", "uuid": f"{who}{number}"} for who in ("both", name)]
        await sessions.append(json.loads(key), batch)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_racing_processes_store_each_uuid_once(sessions):
    command = [sys.executable, "-c", WORKER, sessions.store.address, json.dumps(KEY)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([*command, name], **pipes) for name in "xy"]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    assert [(worker.communicate()[0], worker.returncode) for worker in workers] == [("", 0)] * 2
    uuids = [found["uuid"] for found in await sessions.load(KEY)]
    for who in ("both", "x", "y"):
        assert [uuid for uuid in uuids if uuid.startswith(who)] == [f"{who}{n}" for n in range(20)]
    fsck(sessions.agent(KEY).path)


async def test_concurrent_appends_keep_their_order(sessions):
    batch = [entry(str(number)) for number in range(60)]
    await asyncio.gather(*(sessions.append(KEY, [one]) for one in batch))
    assert await sessions.load(KEY) == batch


async def test_a_waiting_append_leaves_the_loop_free_and_one_cancelled_is_dropped(sessions, store):
    await sessions.append(KEY, entries("a"))
    locked, release = threading.Event(), threading.Event()

    def hold():
        with writer.writing(handle_of(store.agent(sessions.agent(KEY).name)).repository, 30):
            locked.set()
            release.wait()

    threading.Thread(target=hold, daemon=True).start()
    locked.wait()
    first, second = (asyncio.ensure_future(sessions.append(KEY, entries(b))) for b in ("bc", "de"))
    assert len(await sessions.list_sessions(KEY["project_key"])) == 1
    second.cancel()
    with pytest.raises(asyncio.CancelledError):
        await second
    release.set()
    await first
    assert await sessions.load(KEY) == entries("abc")


async def test_keys_that_look_alike_stay_apart(sessions):
    keys = [
        {"project_key": "a/b", "session_id": "c"},
        {"project_key": "a", "session_id": "b/c"},
        {"project_key": "a", "session_id": "b%2Fc"},
        {"project_key": "a", "session_id": "B"},
        {"project_key": "a", "session_id": "../é" * 99},
        {"project_key": "a", "session_id": "b", "subpath": "c"},
        {"project_key": "a", "session_id": "b", "subpath": "c/d"},
    ]
    for number, key in enumerate(keys):
        await sessions.append(key, [entry("same", str(number))])
    listed = {found["session_id"] for found in await sessions.list_sessions("a")}
    assert listed == {"b/c", "b%2Fc", "B", "../é" * 99}
    await sessions.delete(keys[5])
    for number, key in enumerate(keys):
        assert await sessions.load(key) == (None if number == 5 else [entry("same", str(number))])


async def test_the_summary_follows_a_restore_and_a_save_by_other_code(sessions):
    async def titles():
        summaries = await sessions.list_session_summaries(KEY["project_key"])
        return [(s["data"]["custom_title"], s["data"]["first_prompt"]) for s in summaries]

    await sessions.append(KEY, entries("aT"))
    await sessions.append(KEY, entries("U"))
    agent = Store(sessions.store.address).agent("claude/-srv-shop/s1")
    agent.restore(1)
    assert await titles() == [("T", "hello")]
    agent.save("repair", {"messages": [entry("a", "mended"), title("V")]})
    assert await titles() == [("V", "mended")]
    await sessions.append(KEY, entries("bW"))
    assert await titles() == [("W", "mended")]


async def test_step_names(sessions):
    def said(role, *blocks):
        return {"type": role, "message": {"role": role, "content": list(blocks)}}

    batches = {
        "user": [entry("a"), {"type": "file-history-snapshot"}],
        "tool:Read,Bash": [
            said("assistant", {"type": "tool_use", "name": name}) for name in ("Read", "Bash")
        ],
        "tool-result": [said("user", {"type": "tool_result"})],
        "assistant": [entry("b"), said("assistant", {"type": "text", "text": "done"})],
        "compact": [{"type": "system", "subtype": "compact_boundary"}, entry("c")],
        "custom-title": [title("T")],
        "message": [{"type": ["odd"], "uuid": 7, "message": "text"}],
    }
    for batch in batches.values():
        await sessions.append(KEY, batch)
    assert [checkpoint.step for checkpoint in sessions.agent(KEY).log()][::-1] == list(batches)


@needs_data
@pytest.mark.parametrize("name", ["claude-code-small.jsonl", "claude-code-medium.jsonl"])
async def test_real_transcripts_through_the_sdk_helpers(sessions, home, tmp_path, name):
    source = DATA / "transcripts" / name
    lines = [json.loads(line) for line in source.read_bytes().splitlines()]
    id = next(line["sessionId"] for line in lines if "sessionId" in line)
    where = {"directory": str(tmp_path)}
    key = {"project_key": sdk.project_key_for_directory(tmp_path), "session_id": id}
    folder = home / ".claude" / "projects" / key["project_key"]
    (folder / id / "subagents").mkdir(parents=True)
    shutil.copyfile(source, folder / f"{id}.jsonl")
    shutil.copyfile(source, folder / id / "subagents" / "agent-a1.jsonl")

    peer = sdk.InMemorySessionStore()
    await sdk.import_session_to_store(id, peer, **where)
    await sdk.import_session_to_store(id, sessions, batch_size=20, **where)
    await sdk.import_session_to_store(id, sessions, **where)

    assert await sessions.load(key) == lines
    assert check_history(sessions.agent(key).load().memory).ok
    messages = await sdk.get_session_messages_from_store(sessions, id, **where)
    assert messages == sdk.get_session_messages(id, **where) != []
    assert await sdk.list_subagents_from_store(sessions, id, **where) == ["a1"]
    read = sdk.get_subagent_messages_from_store
    assert await read(sessions, id, "a1", **where) == await read(peer, id, "a1", **where) != []
    [ours], [theirs] = [await sdk.list_sessions_from_store(s, **where) for s in (sessions, peer)]
    assert vars(ours) | {"last_modified": 0} == vars(theirs) | {"last_modified": 0}

    await sdk.rename_session_via_store(sessions, id, "Renamed", **where)
    assert (await sdk.list_sessions_from_store(sessions, **where))[0].summary == "Renamed"
    fork = await sdk.fork_session_via_store(sessions, id, **where)
    forked = await sdk.get_session_messages_from_store(sessions, fork.session_id, **where)
    assert [found.message for found in forked] == [found.message for found in messages]
    await sdk.delete_session_via_store(sessions, id, **where)
    assert sessions.store.agents() == [sessions.agent(key | {"session_id": fork.session_id}).name]


@pytest.mark.parametrize(
    ("key", "batch", "message"),
    [
        ({"session_id": "s"}, entries("a"), "project_key must be text"),
        (KEY | {"subpath": ""}, entries("a"), "Leave it out"),
        ("s1", entries("a"), "A key is a dict"),
        (KEY, [entry("a"), "{}"], "Entry 1 is a str"),
    ],
)
async def test_bad_input_is_explained_and_creates_nothing(sessions, key, batch, message):
    with pytest.raises(InvalidInputError, match=message):
        await sessions.append(key, batch)
    assert not sessions.store.path.exists()


def test_without_the_sdk_it_says_what_to_install():
    code = "import sys; sys.modules['claude_agent_sdk'] = None; import gitstate.integrations.claude"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install -U claude-agent-sdk" in result.stderr.splitlines()[-1]
