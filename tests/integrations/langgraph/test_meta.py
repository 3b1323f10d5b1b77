"""What a commit's name and `meta` say: the error, the question and the tokens."""

import asyncio
import threading
from contextlib import suppress

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from gitstate import SecretsFoundError, Store
from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, ask, chain, parallel, say
from tests.integrations.langgraph.support import CHATS, ReversingCipher, needs_deltas, steps
from tests.support import git


def failing(text="timed out"):
    def fail(state):
        raise ZeroDivisionError(text)

    return fail


def run(graph, input, config=THREAD, **options):
    with suppress(ZeroDivisionError):
        graph.invoke(input, config, **options)


def stopped(checkpoint):
    return {key: text for key in ("error", "waiting") if (text := checkpoint.meta.get(key))}


def sending(saver, node):
    builder = StateGraph(graphs.Log).add_node("other", say("other")).add_node("tools", node)
    builder.add_conditional_edges(START, lambda state: [Send("other", 1), Send("tools", 2)])
    return builder.compile(checkpointer=saver)


def reply(id, tokens=10):
    usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
    return AIMessage(id, id=id, usage_metadata=usage)


def adds(*messages):
    return lambda state: {"messages": list(messages)}


def spent(agent):
    return {c.step: c.meta["input_tokens"] for c in agent.log() if "input_tokens" in c.meta}


@pytest.mark.parametrize("durability", ["async", "sync", "exit"])
def test_an_error_has_its_node_and_its_text_until_a_retry_works(saver, agent, durability):
    run(sending(saver, failing()), {"log": []}, durability=durability)
    assert agent.head.step == "tools:__error__"
    assert stopped(agent.head) == {"error": "ZeroDivisionError('timed out')"}
    run(sending(saver, say("tools")), None, durability=durability)
    assert stopped(agent.head) == {}


def test_a_task_of_an_entrypoint_is_named_for_it(saver, agent):
    graphs.functional(saver).invoke(1, THREAD)
    assert (agent.head.step, stopped(agent.head)) == ("total:__interrupt__", {"waiting": "more?"})


def test_an_error_is_not_hidden_by_the_tasks_that_it_cancels(saver, agent):
    async def hang(state):
        await asyncio.Event().wait()

    with pytest.raises(ZeroDivisionError):
        asyncio.run(parallel(saver, a=failing(), b=hang).ainvoke({"log": []}, THREAD))
    assert stopped(agent.head) == {"error": "ZeroDivisionError('timed out')"}


def test_a_wait_inside_a_subgraph_lasts_until_the_subgraph_goes_on(saver, agent):
    graph = graphs.nested(saver)
    graph.invoke({"log": []}, THREAD)
    assert stopped(paused := agent.head) == {"waiting": "check?"}
    graph.invoke(Command(resume="yes"), THREAD)
    assert [stopped(c) for c in agent.log() if c.number > paused.number] == [{}] * 4


def test_a_wait_outlasts_the_commits_of_a_parallel_subgraph(store, agent):
    has_asked = threading.Event()

    def note(save):
        if save.checkpoint.step == "asks:__interrupt__":
            has_asked.set()

    inner = chain(None, one=lambda state: has_asked.wait(30) and None, two=say("two"))
    saver = GitSaver(Store(store.address, durable=False, post_save=[note]))
    parallel(saver, asks=ask("ok"), inner=inner).invoke({"log": []}, THREAD)
    assert (agent.head.step, stopped(agent.head)) == ("inner:two", {"waiting": "ok?"})


def test_an_answer_leaves_the_other_question(saver, agent):
    graph = parallel(saver, a=ask("a"), b=ask("b"))
    asked = {each.value: each.id for each in graph.invoke({"log": []}, THREAD)["__interrupt__"]}
    assert sorted(agent.head.meta["waiting"].split("; ")) == ["a?", "b?"]
    graph.invoke(Command(resume={asked["b?"]: "yes"}), THREAD)
    assert stopped(agent.head) == {"waiting": "a?"}


def test_a_node_that_fails_after_its_answer_waits_no_more(saver, agent):
    graph = chain(saver, pay=lambda state: interrupt({"pay": [5, "EUR"]}) / 0)
    graph.invoke({"log": []}, THREAD)
    assert stopped(agent.head) == {"waiting": "{pay: [5, EUR]}"}
    run(graph, Command(resume=1))
    assert stopped(agent.head) == {"error": "ZeroDivisionError('division by zero')"}


def test_a_request_for_approval_names_its_calls(saver, agent):
    request = {"action_requests": [{"name": "refund", "args": {"amount": 5}, "description": "?"}]}
    chain(saver, review=lambda state: interrupt(request)).invoke({"log": []}, THREAD)
    assert stopped(agent.head) == {"waiting": "approval of refund {amount: 5}"}


def test_a_stop_outlasts_a_prune_and_a_copy(saver, agent):
    graph = chain(saver, a=say("a"), check=ask("check"))
    graph.invoke({"log": []}, THREAD)
    graph.invoke(None, list(graph.get_state_history(THREAD))[1].config)
    saver.copy_thread("t", "copy")
    saver.prune(["t"])
    for name in "t", "copy":
        assert stopped(saver.store.agent(name).head) == {"waiting": "check?"}


@pytest.mark.parametrize("padding", [0, 60, 1980, 5000])
def test_a_purge_leaves_no_part_of_a_secret_and_a_push_finds_it(saver, agent, padding, tmp_path):
    secret = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hJ3kL6"
    run(chain(saver, a=failing(f"{'x ' * (padding // 2)}{secret} {'y' * padding * 40}")), {})
    text = agent.head.meta["error"]
    assert text.startswith("ZeroDivisionError(") and len(text) <= 2000
    git(agent.path, "init", "--bare", "--quiet", tmp_path / "remote.git")
    with pytest.raises(SecretsFoundError):
        agent.push(tmp_path / "remote.git")
    agent.purge(secret)
    assert secret[:6] not in git(agent.path, "log", "--all", "--patch")


def test_an_encrypted_thread_says_only_that_it_stopped(store, agent):
    saver = GitSaver(store, serde=EncryptedSerializer(ReversingCipher()))
    config = {**THREAD, "metadata": {"customer": "secret-name"}}
    nodes = {"model": adds(reply("secret-reply", 7654321)), "asks": ask("secret-question")}
    run(chain(saver, graphs.MessagesState, **nodes), {"messages": "secret-input"}, config)
    assert stopped(agent.head) == {"waiting": "an answer"}
    run(sending(saver, failing("secret-error")), {"log": []}, config)
    assert (agent.head.step, stopped(agent.head)) == ("tools:__error__", {"error": "an error"})
    everything = git(agent.path, "log", "--all", "--patch")
    assert "secret-" not in everything and "7654321" not in everything


@CHATS
def test_each_messages_tokens_are_counted_once_at_its_step(saver, agent, schema):
    first = reply("first", 1)
    inner = chain(None, schema, model=adds(reply("inner", 20)), again=adds(reply("inner", 20)))
    graph = chain(
        saver,
        schema,
        model=adds(first, reply("second", 2)),
        inner=inner,
        summarise=adds(RemoveMessage("__remove_all__"), reply("summary", 300), first),
    )
    graph.invoke({"messages": [reply("given", 4000)]}, THREAD)
    assert spent(agent) == {"model": 3, "inner:model": 20, "summarise": 300}
    assert agent.checkpoint("model").meta["output_tokens"] == 2


@needs_deltas
def test_tokens_are_counted_once_when_a_subgraph_runs_ahead_of_its_parent(store, agent):
    saved = {step: threading.Event() for step in ("inner:model", "__start__")}
    store.post_save = [lambda save: saved.get(save.checkpoint.step, threading.Event()).set()]

    class Late(GitSaver):
        def put(self, config, checkpoint, metadata, versions):
            if (config["configurable"]["checkpoint_ns"], metadata["step"]) == ("", 0):
                assert saved["inner:model"].wait(60)
            return super().put(config, checkpoint, metadata, versions)

    def again(state):
        assert saved["__start__"].wait(60)
        return adds(reply("inner", 20))(state)

    inner = chain(None, graphs.DeltaMessages, model=adds(reply("inner", 20)), again=again)
    graph = chain(Late(store), graphs.DeltaMessages, inner=inner)
    graph.invoke({"messages": []}, THREAD | {"max_concurrency": 16})
    assert spent(agent) == {"inner:model": 20}


def test_a_subgraphs_tokens_are_not_counted_again_by_another_process(store, saver, agent):
    def build(saver):
        nodes = {"model": adds(reply("inner")), "asks": lambda state: interrupt("?") and None}
        return chain(saver, graphs.MessagesState, inner=chain(None, graphs.MessagesState, **nodes))

    build(saver).invoke({"messages": "Hi"}, THREAD)
    build(GitSaver(store)).invoke(Command(resume="yes"), THREAD)
    assert steps(agent)[-1] == "inner"
    assert spent(agent) == {"inner:model": 10}
