"""Healthy histories of every format, built from one script of turns."""

import json
import random

LISTS = ("anthropic", "openai-chat", "openai-responses", "gemini", "bedrock", "langchain")
HOSTS = ("claude-code", "pi", "codex")
TIME = "2026-01-02T03:04:05.000Z"


def script(seed, rounds=3, padding=""):
    """Turns as (role, text, call ids). Every text is unique and begins with "said-"."""
    rng = random.Random(seed)
    turns = []
    for n in range(rounds):
        turns.append(("user", f"said-{len(turns)}-é🌿.", []))
        for step in range(rng.randint(0 if n else 1, 2)):
            ids = [f"call_{n}_{step}_{k}" for k in range(rng.randint(1, 3))]
            turns += [("assistant", f"said-{len(turns)}.", ids), ("tool", f"output{padding}", ids)]
        turns.append(("assistant", f"said-{len(turns)}.", []))
    return turns


def anthropic(role, text, ids):
    if role == "tool":
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id in ids]
        return [{"role": "user", "content": blocks}]
    if role == "user":
        return [{"role": role, "content": text}]
    blocks = [{"type": "thinking", "thinking": "", "signature": f"sig{text[5:]}"}]
    blocks += [{"type": "text", "text": text}]
    blocks += [{"type": "tool_use", "id": id, "name": "look", "input": {}} for id in ids]
    return [{"role": role, "content": blocks}]


def openai_chat(role, text, ids):
    if role == "tool":
        return [{"role": role, "tool_call_id": id, "content": text} for id in ids]
    function = {"name": "look", "arguments": "{}"}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return [{"role": role, "content": text} | ({"tool_calls": calls} if ids else {})]


def openai_responses(role, text, ids):
    if role == "tool":
        return [{"type": "function_call_output", "call_id": id, "output": text} for id in ids]
    if role == "user":
        return [{"role": role, "content": [{"type": "input_text", "text": text}]}]
    content = [{"type": "output_text", "text": text}]
    call = {"type": "function_call", "name": "look", "arguments": "{}"}
    return [
        {"type": "reasoning", "id": f"rs_{text[5:]}", "summary": []},
        {"type": "message", "id": f"msg_{text[5:]}", "role": role, "content": content},
        *(call | {"call_id": id} for id in ids),
    ]


def gemini(role, text, ids):
    if role == "tool":
        parts = [{"functionResponse": {"name": "look", "response": {"out": text}}} for _ in ids]
        return [{"role": "user", "parts": parts}]
    parts = [{"text": text}, *({"functionCall": {"name": "look", "args": {}}} for _ in ids)]
    return [{"role": "user" if role == "user" else "model", "parts": parts}]


def bedrock(role, text, ids):
    if role == "tool":
        blocks = [{"toolResult": {"toolUseId": id, "content": [{"text": text}]}} for id in ids]
        return [{"role": "user", "content": blocks}]
    calls = [{"toolUse": {"toolUseId": id, "name": "look", "input": {}}} for id in ids]
    return [{"role": role, "content": [{"text": text}, *calls]}]


def langchain(role, text, ids):
    if role == "tool":
        return [{"type": "tool", "data": {"content": text, "tool_call_id": id}} for id in ids]
    calls = {"tool_calls": [{"name": "look", "args": {}, "id": id} for id in ids]} if ids else {}
    return [{"type": "human" if role == "user" else "ai", "data": {"content": text, **calls}}]


def row(uuid, parent, message, **extra):
    shared = {"isSidechain": False, "cwd": "/srv/demo", "sessionId": "s1", "timestamp": TIME}
    kind = {"type": message["role"], "message": message}
    return {"parentUuid": parent, **shared, **kind, "uuid": uuid, **extra}


def claude_code(turns):
    rows, tip, row_of = [], None, {}
    for n, (role, text, ids) in enumerate(turns):
        (message,) = anthropic(role, text, ids)
        blocks = [{"type": "text", "text": text}] if role == "user" else message["content"]
        for block in blocks:
            body = {"role": message["role"], "content": [block]}
            if role == "assistant":
                body |= {"id": f"msg_{n}", "model": "claude-sonnet-4-5"}
            parent, tip = row_of.get(block.get("tool_use_id"), tip), f"u{len(rows)}"
            rows.append(row(tip, parent, body))
            if "id" in block:
                row_of[block["id"]] = tip
    return rows


def pi(turns):
    records = [{"type": "session", "version": 3, "id": "s1", "timestamp": TIME, "cwd": "/srv/demo"}]
    for role, text, ids in turns:
        content = [{"type": "text", "text": text}]
        calls = [{"type": "toolCall", "id": id, "name": "look", "arguments": {}} for id in ids]
        messages = [{"role": role, "content": content + calls}]
        if role == "tool":
            messages = [{"role": "toolResult", "toolCallId": id, "content": content} for id in ids]
        for message in messages:
            n = len(records)
            links = {"id": f"e{n}", "parentId": f"e{n - 1}" if n > 1 else None}
            records.append({"type": "message", **links, "timestamp": TIME, "message": message})
    return records


def codex(turns):
    payloads = [("session_meta", {"id": "s1", "cwd": "/srv/demo"})]
    payloads += [("response_item", item) for turn in turns for item in openai_responses(*turn)]
    return [{"timestamp": TIME, "type": kind, "payload": payload} for kind, payload in payloads]


def build(format, turns):
    write = globals()[format.replace("-", "_")]
    return write(turns) if format in HOSTS else [m for turn in turns for m in write(*turn)]


def lines(records):
    return b"".join(json.dumps(record, ensure_ascii=False).encode() + b"\n" for record in records)


def codes(report):
    return [finding.code for finding in report.errors]
