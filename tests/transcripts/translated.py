"""Healthy histories of the formats that are read by translation, from `histories.script`."""

from tests.transcripts.histories import TIME

CHECKED = ("copilot-cli", "vercel-ui", "vercel-model", "pydantic-ai")
READ_ONLY = ("gemini-cli", "qwen-code", "opencode", "atif")
INPUT = {"path": "a.txt"}


def chained(*events):
    """Copilot events, each a type, its data and perhaps more fields, after a header."""
    header = ("session.start", {"sessionId": "s1", "context": {"cwd": "/srv/demo"}})
    return [
        {"type": kind, "data": data, "id": f"e{n}", "timestamp": TIME}
        | {"parentId": f"e{n - 1}" if n else None, **dict(*more)}
        for n, (kind, data, *more) in enumerate((header, *events))
    ]


def reply(text, *ids):
    calls = [{"toolCallId": id, "name": "look", "arguments": INPUT} for id in ids]
    return "assistant.message", {"content": text, "toolRequests": calls, "outputTokens": 7}


def completed(id, text="output", **more):
    data = {"toolCallId": id, "success": True, "result": {"content": text}}
    return "tool.execution_complete", data | more


def copilot_cli(turns):
    events = []
    for role, text, ids in turns:
        if role == "tool":
            events += [("tool.execution_start", {"toolCallId": id}) for id in ids]
            events += [completed(id, text) for id in ids]
        else:
            events += [("user.message", {"content": text}) if role == "user" else reply(text, *ids)]
    return chained(*events)


def vercel_model(turns):
    for role, text, ids in turns:
        tools = [{"toolCallId": id, "toolName": "look"} for id in ids]
        blocks = [{"type": "text", "text": text}]
        blocks += [{"type": "tool-call", **tool, "input": INPUT} for tool in tools]
        if role == "tool":
            output = {"type": "text", "value": text}
            blocks = [{"type": "tool-result", **tool, "output": output} for tool in tools]
        yield {"role": role, "content": blocks}


def pydantic_ai(turns):
    for role, text, ids in turns:
        tools = [{"tool_call_id": id, "tool_name": "look"} for id in ids]
        if role == "assistant":
            parts = [{"part_kind": "text", "content": text}]
            parts += [{"part_kind": "tool-call", **tool, "args": INPUT} for tool in tools]
            usage = {"input_tokens": 30, "cache_read_tokens": 20, "output_tokens": 7}
            yield {"kind": "response", "parts": parts, "usage": usage, "timestamp": TIME}
        else:
            parts = [{"part_kind": "tool-return", **tool} for tool in tools]
            parts = parts or [{"part_kind": "user-prompt"}]
            said = {"content": text, "timestamp": TIME}
            yield {"kind": "request", "parts": [part | said for part in parts]}


def qwen_code(turns):
    for n, (role, text, ids) in enumerate(turns):
        tools = [{"id": id, "name": "look"} for id in ids]
        parts = [{"text": text}, *({"functionCall": tool | {"args": INPUT}} for tool in tools)]
        if role == "tool":
            parts = [{"functionResponse": tool | {"response": {"output": text}}} for tool in tools]
        row = {"uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None, "timestamp": TIME}
        row["type"] = "tool_result" if role == "tool" else role
        if role == "assistant":
            row["usageMetadata"] = {"promptTokenCount": 30, "candidatesTokenCount": 7}
        yield row | {
            "message": {"role": "model" if role == "assistant" else "user", "parts": parts}
        }


def _spoken(turns):
    """For formats that keep a result with its call."""
    return ((n, role == "user", *rest) for n, (role, *rest) in enumerate(turns) if role != "tool")


def vercel_ui(turns):
    for n, is_user, text, ids in _spoken(turns):
        tool = {"type": "tool-look", "state": "output-available", "input": INPUT}
        parts = [{"type": "text", "text": text}]
        parts += [tool | {"toolCallId": id, "output": "output"} for id in ids]
        message = {"id": f"m{n}", "role": "user", "parts": parts, "metadata": {"createdAt": TIME}}
        if not is_user:
            message |= {"role": "assistant", "parts": [{"type": "step-start"}, *parts]}
            message["metadata"]["totalUsage"] = {"inputTokens": 30, "outputTokens": 7}
        yield message


def gemini_cli(turns):
    yield {"sessionId": "s1", "projectHash": "h", "startTime": TIME}
    for n, is_user, text, ids in _spoken(turns):
        record = {"id": f"m{n}", "timestamp": TIME, "type": "user", "content": [{"text": text}]}
        result = [{"functionResponse": {"name": "look", "response": {"output": "output"}}}]
        call = {"name": "look", "args": INPUT, "result": result, "status": "success"}
        tokens = {"input": 30, "cached": 20, "output": 7}
        answer = {"type": "gemini", "content": text, "tokens": tokens}
        yield (
            record if is_user else record | answer | {"toolCalls": [call | {"id": i} for i in ids]}
        )


def opencode(turns):
    for _, is_user, text, ids in _spoken(turns):
        info = {"role": "user", "time": {"created": 1767323045000}}
        tokens = {"input": 10, "output": 7, "cache": {"read": 15, "write": 5}}
        state = {"status": "completed", "input": INPUT, "output": "output"}
        parts = [{"type": "step-start"}, {"type": "text", "text": text}]
        parts += [{"type": "tool", "tool": "look", "callID": id, "state": state} for id in ids]
        info |= {} if is_user else {"role": "assistant", "tokens": tokens}
        yield {"info": info, "parts": parts}


def atif(turns):
    for n, is_user, text, ids in _spoken(turns):
        step = {"step_id": n + 1, "timestamp": TIME, "source": "user", "message": text}
        calls = [{"tool_call_id": id, "function_name": "look", "arguments": INPUT} for id in ids]
        results = [{"source_call_id": id, "content": "output"} for id in ids]
        work = {"source": "agent", "tool_calls": calls, "observation": {"results": results}}
        metrics = {"prompt_tokens": 30, "cached_tokens": 20, "completion_tokens": 7}
        yield step if is_user else step | work | {"metrics": metrics}


def build(format, turns):
    return list(globals()[format.replace("-", "_")](turns))
