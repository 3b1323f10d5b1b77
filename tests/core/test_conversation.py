from dataclasses import dataclass

import pytest

from gitstate import CorruptedSessionError, NotFoundError, Record
from tests.support import import_or_skip

ASK = {"role": "user", "content": "What is the weather?"}
CALL = {
    "role": "assistant",
    "content": [{"type": "tool_use", "id": "t1", "name": "sky", "input": {}}],
}
RESULT = {
    "role": "user",
    "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "sun"}],
}
ANSWER = {"role": "assistant", "content": "Sunny."}
HEALTHY, BROKEN = [ASK, CALL, RESULT, ANSWER], [ASK, RESULT, ANSWER]


@dataclass
class Budget:
    left: int


def test_validation_refuses_a_broken_save_and_a_broken_load(agent):
    with pytest.raises(CorruptedSessionError, match="(?s)memory.messages.*t1") as refusal:
        agent.save("trim", {"messages": BROKEN}, validate=True)
    assert [finding.code for finding in refusal.value.findings] == ["orphan-result"]
    assert not agent.store.path.exists()
    agent.save("call", {"messages": [ASK, CALL]}, validate=True)
    pytest.raises(CorruptedSessionError, agent.append, "x", {"messages": [ASK]}, validate=True)
    agent.append("result", {"messages": [RESULT]}, validate=True)
    agent.save("trim", {"messages": BROKEN})
    pytest.raises(CorruptedSessionError, agent.load, validate=True)
    assert agent.load("result", validate=True).memory == {"messages": [ASK, CALL, RESULT]}


def test_a_named_path_is_validated(agent):
    memory = {"chat": {"turns": BROKEN}}
    pytest.raises(CorruptedSessionError, agent.save, "x", memory, validate="memory.chat.turns")
    with pytest.raises(NotFoundError, match="memory.messages"):
        agent.save("x", memory, validate=True)


def test_recover_restores_the_newest_healthy_checkpoint_and_leaves_a_healthy_one(agent):
    for messages in ([ASK], HEALTHY, BROKEN, [*BROKEN, ASK]):
        agent.save("step", {"messages": messages})
    assert agent.recover().checkpoint.number == agent.head.number == 2
    assert agent.recover().checkpoint.number == 2
    assert agent.load(4).memory == {"messages": [*BROKEN, ASK]}
    (event,) = agent.store.events()
    assert (event.kind, event.checkpoint) == ("rollback", 2)


def test_recover_with_nothing_healthy_changes_nothing(agent):
    agent.save("step", {"messages": BROKEN})
    pytest.raises(CorruptedSessionError, agent.recover)
    assert agent.head.number == 1


def test_repair_is_a_commit_that_touches_only_the_conversation(agent):
    agent.save("trim", {"budget": Budget(3), "messages": BROKEN}, ["kept"])
    assert agent.repair(dry_run=True).changes
    assert agent.head.number == 1
    assert agent.repair().checkpoint.step == "repair"
    assert agent.check().ok
    assert {change.path[:2] for change in agent.diff()} == {("memory", "messages")}
    assert isinstance(agent.get("budget", unknown=lambda record: record), Record)
    assert agent.repair().checkpoint is None


def test_a_prune_keeps_a_frameworks_bookkeeping_with_its_repair(agent):
    agent.save("first")
    agent.save("trim", {"messages": BROKEN}, extra={"position": 2})
    agent.repair()
    assert agent.prune(keep_last=1).kept == (2, 3)


def test_langchain_objects_are_checked_and_repaired_as_stored(agent):
    messages = import_or_skip("langchain_core.messages")
    call = messages.AIMessage("", tool_calls=[{"id": "c1", "name": "sky", "args": {}}])
    healthy = [messages.HumanMessage("Hi"), call, messages.ToolMessage("sun", tool_call_id="c1")]
    agent.save("fine", {"messages": healthy}, validate=True)
    agent.save("cancelled", {"messages": [*healthy[:2], messages.HumanMessage("Well?")]})
    assert [finding.code for finding in agent.check().errors] == ["missing-result"]
    agent.repair()
    assert [change.op for change in agent.diff()] == ["add"]
    assert agent.check().ok


@pytest.mark.parametrize("memory", [{"history": BROKEN}, {"content": "Hi", "chat": {"a": BROKEN}}])
def test_check_and_repair_find_a_conversation_under_another_key(agent, memory):
    agent.save("trim", memory)
    assert [finding.code for finding in agent.check().errors] == ["orphan-result"]
    assert agent.repair().checkpoint
    assert agent.check().ok


def test_validation_and_recovery_do_not_search(agent):
    agent.save("fine", {"history": HEALTHY})
    pytest.raises(NotFoundError, agent.save, "x", {"history": BROKEN}, validate=True)
    agent.save("trim", {"history": BROKEN})
    pytest.raises(NotFoundError, agent.recover)
    assert agent.recover("history").checkpoint.step == "fine"


def test_check_prefers_messages_to_any_other_list(agent):
    agent.save("start", {"history": BROKEN, "messages": []})
    assert agent.check().ok
    agent.save("trim", {"history": HEALTHY, "messages": BROKEN})
    assert not agent.check().ok
