"""The storage interface, against Pydantic AI's own store."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

pytest.importorskip("pydantic_ai", minversion="2.82", exc_type=ImportError)

from pydantic_ai import (
    BinaryImage,
    Conversation,
    DeferredToolRequests,
    ModelRequest,
    ModelResponse,
    RequestUsage,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserError,
    UserPromptPart,
)
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationRecord,
    InMemoryConversationStore,
)

from gitstate import InvalidInputError, Store, UnstorableValueError
from gitstate.integrations.pydantic_ai import GitConversationStore
from tests.support import invoke

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
NAMES = ["a", "A", "../b/é"]
SCOPES = [None, None, None, None, "team-1", ""]


def said(text):
    return ModelRequest([UserPromptPart(text, timestamp=NOON)])


def some_message(chance):
    word = f"word {chance.randrange(4)}"
    call = ToolCallPart("look", {"$type": word, "none": None}, "1")
    usage = RequestUsage(input_tokens=3, details={"cached": 0}, cost=Decimal("0.25"))
    image = BinaryImage(b"\x89PNG\xff", media_type="image/png")
    return chance.choice(
        [
            said(word),
            said([word, image]),
            ModelResponse([ThinkingPart(""), TextPart(word)], timestamp=NOON, usage=usage),
            ModelResponse([call], timestamp=NOON, metadata={}),
            ModelRequest([ToolReturnPart("look", None, "1", timestamp=NOON)]),
        ]
    )


class Player:
    """Makes the calls that a seed chooses, and tells the answers with ids numbered as they come."""

    def __init__(self, stores, seed):
        self.stores, self.chance, self.held, self.ids = (
            stores,
            random.Random(seed),
            {},
            {None: None},
        )

    async def play(self):
        store, name = self.chance.choice(self.stores), self.chance.choice(NAMES)
        moves = [self.save] * 5 + [self.branch] * 3 + [self.fork, self.update, self.read] * 2
        move = self.chance.choice([*moves, self.delete])
        try:
            answer = await move(store, name, self.chance.choice(SCOPES))
        except (UserError, KeyError) as error:
            answer = type(error)
        records = await store.list_conversations()
        return move.__name__, self.told(answer), self.told(records)

    async def save(self, store, name, scope):
        if name not in self.held or self.chance.random() < 0.7:
            loaded = await store.load(name, limit=self.chance.choice([None, None, 2]))
            self.held[name] = loaded or Conversation(conversation_id=name)
        conversation = self.held[name]
        if conversation.messages and self.chance.random() < 0.3:
            del conversation.messages[self.chance.randrange(len(conversation.messages))]
        conversation.messages += [
            some_message(self.chance) for _ in range(self.chance.randrange(4))
        ]
        conversation.usage.input_tokens += 5
        waiting = DeferredToolRequests(approvals=[ToolCallPart("refund", "{}", "2")])
        conversation.deferred_tool_requests = self.chance.choice([None, waiting])
        return await store.save(conversation, scope=scope)

    async def place(self, store, name):
        record = await store.read_record(name)
        if record and record.branches and self.chance.random() < 0.6:
            return {"from_entry": self.chance.choice(record.branches)}
        return {"at": self.chance.randrange(4)}

    async def branch(self, store, name, scope):
        seen = self.held.get(name) if self.chance.random() < 0.2 else await store.load(name)
        place, revision = await self.place(store, name), seen and seen.revision
        return await store.branch(name, **place, expected_revision=revision, scope=scope)

    async def fork(self, store, name, scope):
        place, new = await self.place(store, name), self.chance.choice(NAMES)
        await store.delete(new if new != name and self.chance.random() < 0.6 else "nobody")
        return await store.fork(name, **place, new_conversation_id=new, scope=scope)

    async def update(self, store, name, scope):
        changes = [{"title": "T", "expected_title": None}, {"title": ""}, {"title": None}]
        changes += [{"metadata": {}}, {"metadata": {"error": "x", "framework": 1, "n": [1]}}]
        return await store.update(name, **self.chance.choice(changes), scope=scope)

    async def delete(self, store, name, scope):
        return await store.delete(name, scope=scope)

    async def read(self, store, name, scope):
        limit = self.chance.choice([None, 0, 1, 2, 50])
        entries = await store.load_entries(name, limit=limit, scope=scope)
        listed = await store.list_conversations(scope=scope, limit=limit)
        return [entries, listed, await store.read_entry(self.chance.choice([*self.ids][-9:]) or "")]

    def number(self, entry_id):
        return self.ids.setdefault(entry_id, len(self.ids))

    def told(self, value):
        if isinstance(value, list):
            return list(map(self.told, value))
        if not hasattr(value, "__dataclass_fields__"):
            return value
        fields = {k: v for k, v in vars(value).items() if k not in ("revision", "updated_at")}
        for key in ("id", "parent_id", "head_id", "forked_at"):
            fields[key] = self.number(fields.get(key))
        fields["branches"] = list(map(self.number, fields.get("branches", [])))
        paused = fields.pop("branch_deferred_tool_requests", {})
        return deepcopy(fields), [(self.number(tip), calls) for tip, calls in paused.items()]


@pytest.mark.parametrize("seed", range(2))
def test_random_calls_answer_as_the_frameworks_own_store(conversations, address, seed):
    async def main():
        ours = Player([conversations, GitConversationStore(address)], seed)
        theirs = Player([InMemoryConversationStore()] * 2, seed)
        for _ in range(120):
            assert await ours.play() == await theirs.play()

    asyncio.run(main())


def saved(conversations, *messages, name="c", scope=None):
    conversation = Conversation(conversation_id=name, messages=list(messages))
    asyncio.run(conversations.save(conversation, scope=scope))
    return conversation


def test_a_fork_holds_only_what_it_kept_and_outlives_its_source(conversations, store):
    saved(conversations, said("shared"), said("private"))
    fork = asyncio.run(conversations.fork("c", at=1, new_conversation_id="f"))
    source = asyncio.run(conversations.read_record("c"))
    asyncio.run(conversations.delete("c"))
    assert asyncio.run(conversations.load("f")) == fork
    assert (store.agents(), list(store.grep("private"))) == (["f"], [])
    with pytest.raises(ConversationConflict):
        late = replace(source, conversation_id="late")
        asyncio.run(conversations.write_record(late, expected_revision=None))


def test_a_branch_outlives_a_prune(conversations, store):
    first = saved(conversations, said("one"), said("two"))
    second = asyncio.run(conversations.branch("c", at=1, expected_revision=first.revision))
    second.messages.append(said("other"))
    asyncio.run(conversations.save(second))
    store.agent("c").prune(keep_last=1)
    [tip] = asyncio.run(conversations.read_record("c")).branches
    back = conversations.branch("c", from_entry=tip, expected_revision=second.revision)
    assert asyncio.run(back).messages == first.messages


def test_a_result_that_json_changes_is_no_rewrite(conversations):
    result = ModelRequest([ToolReturnPart("look", (NOON, b"\xff"), "1")])
    revision = saved(conversations, said("one"), result).revision
    rebuilt = [said("one"), result, said("two")]
    again = Conversation(conversation_id="c", messages=rebuilt, revision=revision)
    assert [entry.message for entry in asyncio.run(conversations.save(again))] == [said("two")]


def test_of_writers_that_loaded_the_same_revision_one_wins(conversations, address):
    def write(conversation):
        conversation.messages.append(said("mine"))
        try:
            return len(asyncio.run(GitConversationStore(address).save(conversation)))
        except ConversationConflict:
            return 0

    copies = [Conversation(conversation_id="c") for _ in range(6)]
    for count in (1, 2, 3):
        with ThreadPoolExecutor(6) as pool:
            assert sum(pool.map(write, copies)) == 1
        copies = [asyncio.run(conversations.load("c")) for _ in copies]
        assert len(copies[0].messages) == count


def test_a_late_delete_spares_a_conversation_that_was_made_again(conversations, monkeypatch):
    saved(conversations, said("old"))

    def overtaken(*arguments, **options):
        monkeypatch.setattr(type(conversations.store), "delete", delete)
        conversations.store.delete("c")
        saved(conversations, said("new"))
        delete(*arguments, **options)

    delete, old = type(conversations.store).delete, asyncio.run(conversations.read_record("c"))
    monkeypatch.setattr(type(conversations.store), "delete", overtaken)
    with pytest.raises(ConversationConflict):
        asyncio.run(conversations.delete_record("c", expected_revision=old.revision))
    assert asyncio.run(conversations.load("c")).messages[0].parts[0].content == "new"


def test_a_list_goes_by_the_last_save_and_not_the_last_write(conversations):
    for days, name in enumerate("abc"):
        when = NOON - timedelta(days=days)
        record = ConversationRecord(conversation_id=name, head_id=None, updated_at=when)
        asyncio.run(conversations.write_record(record, expected_revision=None))
    listed = asyncio.run(conversations.list_conversations(limit=2))
    assert [record.conversation_id for record in listed] == ["a", "b"]


def test_a_conversation_goes_on_from_an_edit_and_a_repair(conversations, address):
    call = ModelResponse([ToolCallPart("look", {}, "1")])
    stale = saved(conversations, said("one"), call, said("two"), scope="team-1")
    stale.usage.requests = 4
    asyncio.run(conversations.save(stale))
    before = asyncio.run(conversations.load_entries("c"))
    assert invoke("--dir", address, "edit", "c", "messages[0].parts[0].content", "1").exit_code == 0
    assert invoke("--dir", address, "repair", "c").exit_code == 0
    with pytest.raises(ConversationConflict):
        asyncio.run(conversations.save(stale))

    mended = asyncio.run(conversations.load_entries("c", scope="team-1"))
    kinds = [part.part_kind for entry in mended for part in entry.message.parts]
    assert kinds == ["user-prompt", "tool-call", "tool-return", "user-prompt"]
    assert (mended[0].id, mended[0].message) == (before[0].id, said("1"))
    conversation = asyncio.run(conversations.load("c", limit=1))
    conversation.messages.append(said("three"))
    added = asyncio.run(conversations.save(conversation))
    assert asyncio.run(conversations.load_entries("c", scope="team-1")) == [*mended, *added]
    assert conversation.usage.requests == 4


def test_an_entry_is_read_as_it_is_now(conversations, address):
    async def main():
        [entry] = await conversations.save(Conversation(conversation_id="c", messages=[said("a")]))
        invoke("--dir", address, "edit", "c", "messages[0].parts[0].content", "b")
        return await conversations.read_entry(entry.id)

    assert asyncio.run(main()).message == said("b")


def test_an_edit_that_cuts_off_a_branch_leaves_the_others(conversations, store):
    conversation = saved(conversations, said("one"), said("two"), said("three"))
    for at, text in ((2, "other three"), (0, "other one")):
        branching = conversations.branch("c", at=at, expected_revision=conversation.revision)
        conversation = asyncio.run(branching)
        conversation.messages.append(said(text))
        asyncio.run(conversations.save(conversation))
    tips = asyncio.run(conversations.read_record("c")).branches
    asyncio.run(
        conversations.branch("c", from_entry=tips[0], expected_revision=conversation.revision)
    )
    store.agent("c").append("edit", set={"messages": []})
    [tip] = asyncio.run(conversations.read_record("c")).branches
    assert asyncio.run(conversations.read_entry(tip)).message == said("other one")


def test_messages_that_were_saved_by_hand_become_a_conversation(conversations, store):
    store.agent("c").save("old", {"messages": [said("same"), said("same")], "plan": "kept"})
    conversation = asyncio.run(conversations.load("c"))
    conversation.messages.append(said("new"))
    asyncio.run(conversations.save(conversation))
    assert asyncio.run(conversations.load("c")) == conversation
    assert store.agent("c").get("plan") == "kept"


@pytest.mark.parametrize("memory", [None, {"plan": 1}, {"messages": [{"role": "user"}]}])
def test_another_kind_of_agent_is_neither_read_nor_deleted(conversations, store, memory):
    saved(conversations, said("one"), name="good")
    saved(conversations, said("one"))
    store.agent("c").save("other", memory, meta={"framework": "pydantic-ai"})
    for call in (conversations.load, conversations.delete):
        with pytest.raises(InvalidInputError, match="'c' is not a conversation"):
            asyncio.run(call("c"))
    assert [r.conversation_id for r in asyncio.run(conversations.list_conversations())] == ["good"]
    assert store.agent("c").load().memory == memory


def test_a_value_that_has_no_json_is_refused(conversations, store):
    with pytest.raises(UnstorableValueError, match="nothing was saved.*Store"):
        saved(conversations, replace(said("one"), metadata={"store": Store("elsewhere")}))
    assert store.agents() == []
