"""What the tests of a thread share."""

import pytest
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint

from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD
from tests.support import invoke

COPY = {"configurable": {"thread_id": "copy"}}
CHATS = pytest.mark.parametrize("schema", [graphs.MessagesState, graphs.DeltaMessages])


def steps(agent):
    return [checkpoint.step for checkpoint in agent.log()][::-1]


def command(store, *arguments):
    result = invoke("--dir", store.path, *arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def in_run(run):
    return {**THREAD, "metadata": {"run_id": run}}


def put(saver, config, **values):
    return saver.put(config, generate_checkpoint(channel_values=values), {}, {})
