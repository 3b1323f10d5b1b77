"""What one version of a conversation has that another lacks."""

from collections import Counter

from gitstate.transcripts.checking import collector_paused
from gitstate.transcripts.documents import open_bytes


def count_messages_only_in(data: bytes, other: bytes) -> int:
    """How many of the messages that `data` would replay are not among those of `other`."""
    with collector_paused():
        return (_messages(data) - _messages(other)).total()


def _messages(data: bytes) -> Counter[int]:
    document = open_bytes(data)
    format = document.recognise(None)
    messages = format.replay(document.entries, "").messages if format else []
    return Counter(hash(repr([m.role, *(part.block for part in m.parts)])) for m in messages)
