"""A checkpoint's step name and `meta`, which `log` and `agents` show. No I/O."""

from collections.abc import Sequence

from gitstate.integrations._reasons import as_reason
from gitstate.integrations.pydantic_ai._codec import Entry, Json
from gitstate.integrations.pydantic_ai._stored import FRAMEWORK
from gitstate.transcripts import step_name

STATUSES = ("error", "waiting")

_AMOUNTS = {"input_tokens": int, "output_tokens": int, "cost": float}
_MAX_LABEL_LENGTH = 500


def step_of(before: Json, after: Json, new: Sequence[Entry]) -> str:
    """`before` and `after` are the conversation's records."""
    if new:
        return step_name([entry.message for entry in new], FRAMEWORK)
    if not before and after["forked_from"] is not None:
        return "fork"
    if after["head_id"] != before.get("head_id"):
        return "branch"
    if after["deferred_tool_requests"]:
        return "waiting"
    return "answered" if before.get("deferred_tool_requests") else "save"


def meta_of(before: Json, after: Json, new: Sequence[Entry], error: BaseException | None) -> Json:
    meta: Json = {} if after["scope"] is None else {"scope": after["scope"]}
    if models := [model for entry in new if (model := entry.message.get("model_name"))]:
        meta["model"] = models[-1]
    if before or after["forked_from"] is None:  # A fork starts with its source's total.
        for key, number in _AMOUNTS.items():
            total, earlier = (record.get("usage", {}).get(key) or 0 for record in (after, before))
            if (spent := round(number(total) - number(earlier), 10)) > 0:
                meta[key] = spent
    if error is not None:
        meta["error"] = as_reason(f"{type(error).__name__}: {error}".removesuffix(": "))
    elif new and new[-1].message.get("state") == "interrupted":
        meta["error"] = "the run was interrupted"
    elif requests := after["deferred_tool_requests"]:
        kinds = {"approvals": "approval of", "calls": "the result of"}
        awaited = [f"{kinds[kind]} {c['tool_name']}" for kind in kinds for c in requests[kind]]
        meta["waiting"] = as_reason(", ".join(dict.fromkeys(awaited)))
    return meta


def labels_of(record: Json) -> Json:
    """The title, and the metadata's short values under keys that mean nothing else."""
    taken = (*STATUSES, *_AMOUNTS, "scope", "model")
    values = (record.get("metadata") or {}) | {"title": record.get("title")}
    return {
        key: value
        for key, value in values.items()
        if isinstance(value, str | int | float)
        and len(str(value)) <= _MAX_LABEL_LENGTH
        and key not in taken
        and not key.startswith("gitstate.")
    }
