"""What one version of a conversation has that another lacks."""

from collections import Counter
from typing import Any

from gitstate.transcripts.documents import open_bytes, open_history


def count_messages_only_in(history: Any, other: Any) -> int:
    """How many of the messages that a list, or a file's bytes, would replay `other` lacks."""
    return (_messages(history) - _messages(other)).total()


def _messages(history: Any) -> Counter[int]:
    document = open_bytes(history) if isinstance(history, bytes) else open_history(history)
    format = document.recognise()
    messages = format.replay(document.entries, "").messages if format else []
    return Counter(hash(repr([m.role, *(part.block for part in m.parts)])) for m in messages)
