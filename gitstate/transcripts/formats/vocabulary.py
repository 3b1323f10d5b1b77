"""The keys and type names by which a format describes its messages."""

from collections.abc import Iterable
from typing import NamedTuple

Names = tuple[str, ...]
Pairs = tuple[tuple[str, str], ...]

COMPACTION = "compaction"  # the role of a host's summary of earlier messages


class Vocabulary(NamedTuple):
    """Where a field lists several keys, the first one that is present is used."""

    envelopes: Names = ()  # a record's key for the message inside it
    roles: Pairs = ()  # its own name for a role, and ours
    role_types: Names = ()  # values of `type` that are roles
    content: Names = ()  # a message's key for its blocks
    call_lists: Names = ()  # a message's key for calls that are not among its blocks
    call_types: Names = ()  # how a call's `type` ends
    call_keys: Names = ()  # a block's key for the call inside it
    call_details: Names = ()  # a call's key for its name and input, if they are nested
    server_call_types: Names = ()  # calls that the provider runs, and that name no step
    result_types: Names = ()
    result_keys: Names = ()
    hosted_call_keys: Names = ()  # as `call_keys`, for a tool that the provider runs
    hosted_result_keys: Names = ()
    hosted_outputs: Names = ()  # where such a call holds its own result, besides `outputs`
    call_ids: Names = ()
    tool_names: Names = ()
    inputs: Names = ()
    outputs: Names = ()
    error_flags: Names = ()
    thinking_types: Names = ()
    refusals: Names = ()  # the key of the words with which a model declined
    media: Names = ()  # the type or key of a block that is not text
    events: Pairs = ()  # the type of a host's own record that has text, and the role to show
    usage_holders: Names = ()  # a key for an object that holds the usage
    usage: Names = ()
    input_tokens: Names = ()
    cached_tokens: Names = ()  # to be added to the input tokens
    gross_input_tokens: Names = ()  # input tokens that already include the cached ones
    output_tokens: Names = ()
    record_costs: Names = ()


COMMON = Vocabulary(
    envelopes=("message", "payload", "data"),
    role_types=("user", "assistant", "system", "tool"),
    content=("content",),
    call_types=("tool-call",),
    result_types=("tool-result",),
    call_ids=("call_id",),
    tool_names=("name",),
    inputs=("input", "arguments", "args"),
    outputs=("content", "output", "response"),
    media=("image", "image_url", "audio", "document", "file"),
    usage=("usage",),
    input_tokens=("input_tokens",),
    output_tokens=("output_tokens",),
)
"""What several formats share, including those that have no module."""


def merge(vocabularies: Iterable[Vocabulary]) -> Vocabulary:
    fields = zip(COMMON, *vocabularies, strict=True)
    return Vocabulary(*(tuple(dict.fromkeys(sum(field, ()))) for field in fields))
