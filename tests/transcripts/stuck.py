"""Attachments, and sessions that a provider has refused."""

import base64
import struct
import zlib

from tests.transcripts.histories import TIME, build, row

CLAUDE = "claude-sonnet-4-5"


def png(width, height, padding=0):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    pixels = zlib.compress(bytes(((width + 7) // 8 + 1) * height))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0))
    rest = chunk(b"paDd", bytes(padding)) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + header + rest


def pdf(pages, packed=False, before=0, after=0):
    """Enough of a PDF for its page tree, which has a branch, and may be in a compressed stream."""
    tree = b"<</Type /Pages/Kids[3 0 R]/Resources<</Font<<>>>>/Count %d>>" % pages
    tree += b" <</Count 7/Parent 2 0 R/Type/Pages>> <</Type/Outlines/Count 900>>"
    if packed:
        tree = b"<</Type/ObjStm/Filter/FlateDecode>>\nstream\n" + zlib.compress(tree)
    return b"%PDF-1.7\n" + b" " * before + b"2 0 obj" + tree + b"endobj" + b" " * after + b"%%EOF"


def encoded(data):
    return base64.b64encode(data).decode()


def image(data, type="image/png", format="anthropic"):
    """A block with an image, or with a PDF."""
    text, is_image = encoded(data), type.startswith("image/")
    url, source = f"data:{type};base64,{text}", {"type": "base64", "media_type": type, "data": text}
    match format, is_image:
        case "anthropic" | "claude-code", _:
            return {"type": "image" if is_image else "document", "source": source}
        case "pi", True:
            return {"type": "image", "data": text, "mimeType": type}
        case "bedrock", _:
            body = {"format": type.split("/")[1], "source": {"bytes": text}}
            return {"image": body} if is_image else {"document": body | {"name": "d"}}
        case "gemini", _:
            return {"inlineData": {"mimeType": type, "data": text}}
        case "langchain", _:
            return {"type": "image" if is_image else "file", "base64": text, "mime_type": type}
        case "openai-chat", True:
            return {"type": "image_url", "image_url": {"url": url}}
        case "openai-chat", False:
            return {"type": "file", "file": {"file_data": url}}
        case _, True:
            return {"type": "input_image", "image_url": url}
    return {"type": "input_file", "file_data": url}


def with_blocks(format, blocks, answered=False):
    """A history whose last prompt also has these blocks."""
    turns = [("user", "said-0", []), ("assistant", "said-1", ["a"]), ("tool", "out", ["a"])]
    turns += [("assistant", "said-3", []), ("user", "said-4", [])]
    records = build(format, turns + [("assistant", "said-5", [])] * answered)
    record = next(record for record in records if "said-4" in str(record))
    body = next((record[k] for k in ("message", "payload", "data") if k in record), record)
    key = "parts" if format == "gemini" else "content"
    words = [{"type": "text", "text": body[key]}] if isinstance(body[key], str) else body[key]
    body[key] = [*words, *blocks]
    return records


def session(records, error=None, format="claude-code"):
    """A host's records that end on this error. With none, a session with a result for each list."""
    if error is None:
        rows = [row("u0", None, {"role": "user", "content": "q"})]
        bodies = [("assistant", [{"type": "text", "text": "a"}])]
        for n, blocks in enumerate(records):
            call = {"type": "tool_use", "id": f"c{n}", "name": "look", "input": {}}
            result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": blocks}
            bodies += [("user", "q"), ("assistant", [call]), ("user", [result]), ("assistant", "a")]
        for n, (role, content) in enumerate(bodies[:-1], 1):
            model = {"model": CLAUDE, "id": f"m{n}"} if role == "assistant" else {}
            rows.append(row(f"u{n}", f"u{n - 1}", {"role": role, "content": content, **model}))
        return rows
    if format == "codex":
        event = {"type": "error", "message": error}
        return [*records, {"timestamp": TIME, "type": "event_msg", "payload": event}]
    if format == "pi":
        body = {"role": "assistant", "content": [], "stopReason": "error", "errorMessage": error}
        links = {"id": "x", "parentId": records[-1]["id"], "timestamp": TIME}
        return [*records, {"type": "message", **links, "message": body}]
    body = {
        "role": "assistant",
        "model": "<synthetic>",
        "content": [{"type": "text", "text": error}],
    }
    return [*records, row("x", records[-1]["uuid"], body, isApiErrorMessage=True)]
