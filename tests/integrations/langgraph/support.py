"""What the tests of a thread share."""

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint

from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD
from tests.support import invoke

COPY = {"configurable": {"thread_id": "copy"}}
needs_deltas = pytest.mark.skipif(not graphs.HAS_DELTAS, reason="needs LangGraph 1.2")
HAS_ALLOWLIST = hasattr(BaseCheckpointSaver, "with_allowlist")
needs_allowlist = pytest.mark.skipif(not HAS_ALLOWLIST, reason="needs langgraph-checkpoint 4")
CHATS = pytest.mark.parametrize("schema", [graphs.MessagesState, graphs.DeltaMessages])


def steps(agent):
    return [checkpoint.step for checkpoint in agent.log()][::-1]


def command(store, *arguments):
    result = invoke("--dir", store.address, *arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def in_run(run):
    return {**THREAD, "metadata": {"run_id": run}}


def put(saver, config, **values):
    return saver.put(config, generate_checkpoint(channel_values=values), {}, {})


class ReversingCipher:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]
