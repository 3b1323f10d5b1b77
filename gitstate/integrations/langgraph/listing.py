"""The checkpoints of one thread or of all, in LangGraph's order: the greatest id first."""

from bisect import insort
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gitstate import GitStateError
from gitstate.integrations.langgraph.codec import Codec
from gitstate.integrations.langgraph.pending import Key
from gitstate.integrations.langgraph.recording import Recorder


def keys_of(thread: Recorder, codec: Codec) -> list[Key]:
    with suppress(GitStateError):  # An edit that can't be taken in doesn't hide the history.
        thread.reading(lambda: thread.adopt_edits(codec))
    infos = thread.reading(lambda: thread.history.checkpoints())
    return sorted((info.key for info in infos), key=lambda key: key[1], reverse=True)


def merged(threads: Iterable[Recorder], codec: Codec) -> Iterator[tuple[str, Key]]:
    """Give the threads by their greatest id. One is opened only when it may have the next."""
    waiting: list[tuple[str, str, str]] = []
    for thread in threads:
        if not (greatest := thread.greatest_id()):
            continue
        while waiting and waiting[-1][0] > greatest:
            id, name, ns = waiting.pop()
            yield name, (ns, id)
        for ns, id in keys_of(thread, codec):
            insort(waiting, (id, thread.agent.name, ns))
    yield from ((name, (ns, id)) for id, name, ns in reversed(waiting))
