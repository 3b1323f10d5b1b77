"""Makes room in a history that overflows, by cutting the largest tool results to head and tail."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from gitstate.transcripts import refusals
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.model import Fault, Kind, Replay, Stage
from gitstate.transcripts.values import as_text, fields, quoted, replaced, size_of, value_at

CODE = "context-overflow"

_KEPT_CHARACTERS, _KEPT_ITEMS = 2000, 20  # at each end
_BYTES_PER_TOKEN = 4
_HEADROOM = 20_000 * _BYTES_PER_TOKEN  # for the reply, or for the host's own compaction
_LARGE = 40_000
_MAX_DEPTH = 20
_ENCODED = {
    *("source", "image_url", "input_audio", "file_data", "bytes", "encrypted_content"),
    *("mimeType", "mime_type", "mediaType", "media_type"),
}


def cuts(format: Format, replay: Replay) -> list[Fault]:
    """The cuts that make enough room, or none if no cuts would.

    With no stored error to say how much is needed, each large result is cut.
    """
    found = sorted(_possible_cuts(format, replay), key=lambda cut: -cut.removes)
    error = refusals.about(replay, refusals.OVERFLOW, refusals.SIZE)
    if not error:
        return [cut for cut in found if cut.removes >= _LARGE]
    needed = _excess(format, replay, error)
    chosen, removed = [], 0
    for cut in found:
        if removed < needed + _HEADROOM:
            chosen.append(cut)
            removed += cut.removes
    # The excess is an upper estimate.
    return chosen if removed * 2 >= needed else []


def _excess(format: Format, replay: Replay, error: str) -> int:
    used = refusals.number_in(error, r"# tokens >|(?:resulted in|requested|contains|count)\D{1,8}#")
    limit = refusals.number_in(error, r"> #|(?:length is|allowed|limit of)\D{1,2}#")
    if used > limit > 0:
        return (used - limit) * _BYTES_PER_TOKEN
    # The request before was accepted, so no more than what has been added since is too much.
    added = replay.messages[replay.count_accepted() :]
    attached = (found for message in added for _, found in format.attachments(message.value))
    images = sum(len(found.data or "") for found in attached if found.is_image)
    is_in_tokens = refusals.topic_of(error) == refusals.OVERFLOW
    return sum(size_of(message.value) for message in added) - images * is_in_tokens


def _possible_cuts(format: Format, replay: Replay) -> list[Fault]:
    found = []
    for message in replay.messages:
        for part in message.parts:
            may_have_output = part.kind is Kind.RESULT or (format.answers_in_place and part.id)
            if message.fixed or not may_have_output:
                continue
            path = format.output_path(part.block)
            output = value_at(part.block, path)
            if (short := _shortened(format, output)) is not output:
                remedy = f"cut the result for {quoted(part.id or part.name)} to its head and tail"
                fix = partial(message.replace, part, replaced(part.block, path, short))
                fault = Fault(CODE, message.index, "", remedy, Stage.CONTENT, fix, (part.id,))
                fault.removes = size_of(as_text(output)) - size_of(as_text(short))
                found.append(fault)
    return found


def _shortened(format: Format, value: Any, depth: int = 0) -> Any:
    """The same object if nothing in it is long."""
    if isinstance(value, str):
        left_out = len(value) - 2 * _KEPT_CHARACTERS
        if left_out < _KEPT_CHARACTERS:
            return value
        note = f"\n[gitstate] {left_out:,} characters were cut here, to fit the context window.\n"
        return value[:_KEPT_CHARACTERS] + note + value[-_KEPT_CHARACTERS:]
    if depth > _MAX_DEPTH:
        return value
    if isinstance(value, list):
        kept = value
        if (left_out := len(value) - 2 * _KEPT_ITEMS) > _KEPT_ITEMS:
            note = f"[gitstate] {left_out:,} items were cut here, to fit the context window."
            is_block = not depth or "type" in fields(value[0])
            kept = [*value[:_KEPT_ITEMS], note, *value[-_KEPT_ITEMS:]]
            kept[_KEPT_ITEMS] = format.text_block(note, value[0]) if is_block else note
        short = [_shortened(format, item, depth + 1) for item in kept]
        is_same = kept is value and all(new is old for new, old in zip(short, value, strict=True))
        return value if is_same else short
    if not isinstance(value, Mapping) or _is_opaque(format, fields(value)):
        return value
    changes = {key: _shortened(format, item, depth + 1) for key, item in value.items()}
    return value if all(changes[key] is value[key] for key in value) else changes


def _is_opaque(format: Format, block: dict[str, Any]) -> bool:
    """Whether it holds encoded data, which a cut would corrupt."""
    return bool(format.attachment(block)) or not block.keys().isdisjoint(_ENCODED)
