"""The Agent Trajectory Interchange Format. A step holds its calls and their results."""

from collections.abc import Iterator
from typing import Any

from gitstate.transcripts.formats import plain
from gitstate.transcripts.model import Role
from gitstate.transcripts.values import Fields, fields, first_value, items, text


class ATIF(plain.Translator):
    name = "atif"

    def claims(self, record: Fields) -> bool:
        return "step_id" in record and "message" in record and bool(text(record.get("source")))

    def translate(self, record: Fields) -> Fields:
        metrics = fields(record.get("metrics"))
        return plain.message(
            Role.ASSISTANT if record["source"] == "agent" else record["source"],
            _blocks(record),
            record.get("timestamp"),
            input_tokens=metrics.get("prompt_tokens"),
            output_tokens=metrics.get("completion_tokens"),
            cost=metrics.get("cost_usd"),
        )


def _blocks(step: Fields) -> Iterator[Any]:
    yield plain.thought(step.get("reasoning_content"))
    said = step.get("message")
    yield from said if isinstance(said, list) else [said]
    calls = list(map(fields, items(step.get("tool_calls"))))
    for call in calls:
        yield plain.call(call.get("tool_call_id"), call.get("function_name"), call.get("arguments"))
    only_id = calls[0].get("tool_call_id") if len(calls) == 1 else None
    for result in map(fields, items(fields(step.get("observation")).get("results"))):
        output = first_value(result, ("content", "subagent_trajectory_ref"))
        # What names no call, such as a terminal's screen, is the outcome of the whole step.
        id = result.get("source_call_id") or only_id
        yield from [plain.result(id, None, output)] if id else items(output) or [output]
