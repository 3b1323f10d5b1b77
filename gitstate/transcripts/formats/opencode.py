"""What `opencode export` writes: each message is its `info` and its `parts`."""

from collections.abc import Iterator
from typing import Any

from gitstate.transcripts.formats import plain
from gitstate.transcripts.values import Fields, fields, first_value, items, text

_BOOKKEEPING = ("step-start", "step-finish", "snapshot", "patch")


class Opencode(plain.Translator):
    name = "opencode"

    def claims(self, record: Fields) -> bool:
        return "parts" in record and "role" in fields(record.get("info"))

    def translate(self, record: Fields) -> Fields:
        info = fields(record["info"])
        tokens, error = fields(info.get("tokens")), fields(info.get("error"))
        counts = (tokens.get("input"), *fields(tokens.get("cache")).values())
        message = plain.message(
            info["role"],
            (block for part in items(record["parts"]) for block in _blocks(part)),
            fields(info.get("time")).get("created"),
            input_tokens=sum(count for count in counts if type(count) is int),
            output_tokens=tokens.get("output"),
            cost=info.get("cost"),
        )
        stopped = text(fields(error.get("data")).get("message")) or text(error.get("name"))
        return message | {"stopped": stopped}


def _blocks(part: Any) -> Iterator[Any]:
    found = fields(part)
    kind = found.get("type")
    if kind == "tool":
        id, name, state = found.get("callID"), found.get("tool"), fields(found.get("state"))
        yield plain.call(id, name, state.get("input"))
        if (status := state.get("status")) in ("completed", "error"):
            yield plain.result(id, name, first_value(state, ("error", "output")), status == "error")
    elif kind not in _BOOKKEEPING:
        yield plain.thought(found.get("text")) if kind == "reasoning" else part
