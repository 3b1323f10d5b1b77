"""Qwen Code sessions: rows like Claude Code's, with Gemini's parts inside."""

from gitstate.transcripts.formats import plain
from gitstate.transcripts.formats.gemini_cli import gemini_blocks
from gitstate.transcripts.values import Fields, fields


class QwenCode(plain.Translator):
    name = "qwen-code"

    def claims(self, record: Fields) -> bool:
        return "parentUuid" in record and "parts" in fields(record.get("message"))

    def translate(self, record: Fields) -> Fields:
        body, usage = fields(record["message"]), fields(record.get("usageMetadata"))
        time = record.get("timestamp")
        if not body["parts"]:
            return plain.event(record.get("subtype"), time) | {"role": body.get("role")}
        return plain.message(
            body.get("role"),
            gemini_blocks(body["parts"]),
            time,
            input_tokens=usage.get("promptTokenCount"),
            output_tokens=usage.get("candidatesTokenCount"),
        )
