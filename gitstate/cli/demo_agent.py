"""A scripted agent that pays invoices, with no model and no network.

Its summariser has a fault that real ones have: it loses a fact from far back in the conversation.
"""

import random
from collections.abc import Callable
from itertools import count
from typing import Any

from gitstate.agent import Agent
from gitstate.errors import ConflictError
from gitstate.store import Store

INVOICES = 120
DISPUTED = "Tern Freight"
INSTRUCTION = f"Hold invoices from {DISPUTED}: the account is in dispute."

_SUPPLIERS = ("Alder Paper", "Brook Print", DISPUTED, "Heron Power", "Moss Catering")
_MAX_MESSAGES = 12
_MAX_NOTES = 5

Memory = dict[str, Any]
Summariser = Callable[[list[str]], list[str]]


def keep_newest_notes(notes: list[str]) -> list[str]:
    """The fault: an instruction is dropped like any other note, once it is old enough."""
    return notes[-_MAX_NOTES:]


def keep_instructions(notes: list[str]) -> list[str]:
    instructions = [note for note in notes[:-_MAX_NOTES] if note == INSTRUCTION]
    return instructions + keep_newest_notes(notes)


def start(store: Store) -> Agent:
    """A new agent: `demo`, or `demo-2` and so on where that name is taken."""
    counts = {"next_invoice": 1, "paid_in_dispute": 0, "held": 0}
    memory = {**counts, "notes": [INSTRUCTION], "messages": []}
    names = (f"demo-{number}" if number > 1 else "demo" for number in count(1))
    while True:
        agent = store.agent(next(names))
        if not agent.path.exists():
            try:
                agent.save("start", memory, expect=0)
            except ConflictError:
                continue
            return agent


def work(agent: Agent, summarise: Summariser) -> Memory:
    """Goes on from the newest checkpoint to the last invoice, saving each step."""
    state = agent.resume()
    memory: Memory = state.memory
    while memory["next_invoice"] <= INVOICES:
        if len(memory["messages"]) >= _MAX_MESSAGES:
            step = _summarise(memory, summarise)
        else:
            step = _settle_invoice(memory, state.decisions)
        agent.save(step, memory, state.decisions)
    return memory


def _summarise(memory: Memory, summarise: Summariser) -> str:
    settled = f"Settled up to invoice {memory['next_invoice'] - 1}."
    memory["notes"], memory["messages"] = summarise([*memory["notes"], settled]), []
    return "summarise"


def _settle_invoice(memory: Memory, decisions: list[str]) -> str:
    number = memory["next_invoice"]
    supplier, amount = _invoice(number)
    action = "hold" if supplier == DISPUTED and INSTRUCTION in memory["notes"] else "pay"
    if action == "hold":
        memory["held"] += 1
    elif supplier == DISPUTED:
        memory["paid_in_dispute"] += amount
    memory["messages"].append({"role": "user", "content": f"{number}: {supplier}, ${amount}"})
    memory["next_invoice"] += 1
    decisions.append(f"{action} {supplier} ${amount}")
    return f"{action}-{number}"


def _invoice(number: int) -> tuple[str, int]:
    return _SUPPLIERS[number % len(_SUPPLIERS)], 100 + int(random.Random(number).random() * 800)
