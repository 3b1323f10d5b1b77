"""What a message says, in any format: role, text, tool calls and results, usage and time.

Any JSON may be imported or logged, and hosts put one provider's blocks in their own records. So a
message is read with the vocabularies of all formats together, and reading never fails.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from gitstate._util.times import parse_timestamp
from gitstate.transcripts.formats import VOCABULARY, translated
from gitstate.transcripts.formats.vocabulary import Names
from gitstate.transcripts.model import Role
from gitstate.transcripts.values import Fields, fields, first_value, items, text

_ROLES = dict(VOCABULARY.roles)
_TIME_KEYS = ("timestamp", "created_at", "createdAt", "time", "ts", "created")
_LABEL_KEYS = ("type", "step", "event", "kind", "name")
_MAX_AMOUNT = 1 << 53


class ToolBlock(NamedTuple):
    """A tool call or its result. A text that the block lacks is empty."""

    id: str
    name: str
    type: str
    input: Any
    output: Any
    failed: bool


class MessageInfo:
    """Reads a message or a session file's record, as a dict or an SDK object, on demand."""

    def __init__(self, message: Any) -> None:
        record = fields(message)
        self._translated = translated(record)
        record = self._translated or record
        inner = [record[key] for key in VOCABULARY.envelopes if isinstance(record.get(key), dict)]
        self._layers = [record] if "role" in record else [record, *inner[:1]]
        self._body = self._layers[-1]

    @property
    def role(self) -> str:
        """`user`, `assistant`, `tool`, `system` or a format's own. Empty if it names none."""
        types = (_word(layer, "type") for layer in self._layers)
        role = _word(self._body, "role") or next(
            (type for type in types if type in VOCABULARY.role_types), ""
        )
        return _ROLES.get(role.lower(), role.lower())

    @property
    def label(self) -> str:
        """What kind of record it says it is, such as `token_count`."""
        return next(filter(None, (_word(layer, *_LABEL_KEYS) for layer in self._layers[::-1])), "")

    @property
    def texts(self) -> list[str]:
        """The text of each block that has some."""
        content = first_value(self._body, VOCABULARY.content)
        found = [text(fields(block).get("text")) for block in items(content)] or [text(content)]
        return list(filter(None, found))

    @property
    def is_thinking(self) -> bool:
        """Whether it holds thinking and nothing else."""
        types = {_word(block, "type") for block in self._list(VOCABULARY.content)}
        return bool(types) and types <= set(VOCABULARY.thinking_types)

    @property
    def calls(self) -> list[ToolBlock]:
        listed = self._list(VOCABULARY.call_lists)
        found = listed or self._find(VOCABULARY.call_types, VOCABULARY.call_keys)
        return list(map(read_tool_block, found))

    @property
    def results(self) -> list[ToolBlock]:
        if self.role == Role.TOOL and not self._translated:
            return [read_tool_block(self._body)]
        found = self._find(VOCABULARY.result_types, VOCABULARY.result_keys)
        return list(map(read_tool_block, found))

    @property
    def usage(self) -> dict[str, float]:
        """`input_tokens` (cached ones too), `output_tokens` and `cost`, where above zero."""
        inner = [
            fields(layer.get(key)) for layer in self._layers for key in VOCABULARY.usage_holders
        ]
        found = (fields(each.get(key)) for each in self._layers + inner for key in VOCABULARY.usage)
        usage: Fields = next(filter(None, found), {})
        # A gateway may report a gross count, and repeat its cached share under another's names.
        is_gross = any(key in usage for key in VOCABULARY.gross_input_tokens)
        cached = 0 if is_gross else sum(_amount(usage, key) for key in VOCABULARY.cached_tokens)
        amounts = {
            "input_tokens": _amount(usage, *VOCABULARY.input_tokens) + cached,
            "output_tokens": _amount(usage, *VOCABULARY.output_tokens),
            "cost": _amount(usage, "cost")
            or _amount(fields(usage.get("cost")), "total")
            or _amount(self._layers[0], *VOCABULARY.record_costs),
        }
        return {name: amount for name, amount in amounts.items() if amount}

    @property
    def time(self) -> datetime | None:
        given = (layer[key] for layer in self._layers for key in _TIME_KEYS if key in layer)
        return next(filter(None, map(parse_timestamp, given)), None)

    def _list(self, keys: Names) -> list[Fields]:
        lists = (_objects(items(self._body.get(key))) for key in keys)
        return next(filter(None, lists), [])

    def _find(self, types: Names, keys: Names) -> Iterator[Fields]:
        """The message and its blocks that have one of the types, or what they hold under a key."""
        for block in (self._body, *self._list(VOCABULARY.content)):
            if _word(block, "type").endswith(types):
                yield block
            else:
                yield from _objects(map(block.get, keys))


def read_tool_block(block: Fields) -> ToolBlock:
    details = fields(first_value(block, VOCABULARY.call_details)) or block
    ids = (id for key in (*VOCABULARY.call_ids, "id") for id in _listed(block.get(key)))
    return ToolBlock(
        id=next(filter(None, map(text, ids)), ""),
        name=next(filter(None, (text(details.get(key)) for key in VOCABULARY.tool_names)), ""),
        type=_word(block, "type"),
        input=first_value(details, VOCABULARY.inputs),
        output=first_value(block, VOCABULARY.outputs),
        failed=any(map(block.get, VOCABULARY.error_flags))
        or block.get("status") in ("error", "failed"),
    )


def values_in(holder: Fields) -> list[Any]:
    """What a message or block holds under the formats' keys: blocks, calls, input and output."""
    values = [holder.get(key) for key in (*VOCABULARY.content, *VOCABULARY.call_lists)]
    values.append((translated(holder) or {}).get("content"))
    for key in (*VOCABULARY.call_keys, *VOCABULARY.result_keys):
        if key in holder:
            block = read_tool_block(fields(holder[key]))
            values += block.input, block.output
    return values


def _objects(values: Any) -> list[Fields]:
    return [fields(value) for value in values if isinstance(value, dict) or fields(value)]


def _listed(value: Any) -> Any:
    return items(value) or [value]


def _word(holder: Fields, *keys: str) -> str:
    return next(filter(None, (text(holder.get(key)).strip() for key in keys)), "")


def _amount(holder: Fields, *keys: str) -> float:
    given: list[Any] = [holder.get(key) for key in keys]
    return next((n for n in given if type(n) in (int, float) and 0 < n < _MAX_AMOUNT), 0)
