"""Stored values in a form that JavaScript reads without loss.

Strings, booleans, null and small integers are themselves. Anything else is an object: a scalar has
`text`, a list has `items`, a dict has `keys` too, and `type` names what plain JSON would not say.
JavaScript's own objects would reorder keys like "1", and its numbers would round.
"""

import json
import re
from hashlib import blake2b
from typing import Any

from gitstate._util.paths import format_path
from gitstate.encoding import LazyValue, arrays, raw_text
from gitstate.encoding.deserializing import PLAIN, WRAPPERS, pairs_of, tag_of
from gitstate.encoding.npy import Array
from gitstate.encoding.scalars import TAG, Tagged

_MAX_SAFE_INTEGER = (1 << 53) - 1
_MAX_ARRAY_ROWS, _ITEMS_IN_A_RUN, _MAX_ITEM_LENGTH = 64, 4, 200
# JavaScript would take two adjacent lone surrogates for one character.
_ADJACENT_SURROGATES = re.compile("[\ud800-\udbff][\udc00-\udfff]")


def page_value(view: LazyValue) -> Any:
    if not view.is_large:
        return from_stored(view.data)
    content: Any
    if array := view.array():
        content = _array(array)
    elif view.shape == "scalar":
        content = {"text": str(view.value(plain=True))}
    elif view.shape == "list":
        content = {"items": [page_value(child) for _, child in view.children()]}
    elif view.shape == "dict":
        children = view.children()
        keys = [page_key(key) for key, _ in children]
        content = {"keys": keys, "items": [page_value(child) for _, child in children]}
    else:
        data = b"".join(piece.text() for piece in view.pieces())
        content = _scalar(data if view.shape == "bytes" else data.decode("utf-8", "surrogatepass"))
    for tag in reversed(view.tags):
        content = _tagged(tag, content)
    return content


def from_stored(data: Any) -> Any:
    if type(data) is list:
        return {"items": list(map(from_stored, data))}
    if type(data) is not dict:
        return _scalar(data)
    tag = tag_of(data)
    if tag is None:
        return {"keys": list(data), "items": list(map(from_stored, data.values()))}
    if arrays.holds_file(data):
        return _tagged(data, _array(raw_text.small_array(data)))
    if tag in WRAPPERS:
        return _tagged(data, from_stored(data["value"]))
    if tag == "dict":
        pairs = pairs_of(data)
        keys = map(page_key, PLAIN.deserialize_keys([key for key, _ in pairs]))
        return {"keys": list(keys), "items": [from_stored(item) for _, item in pairs]}
    if tag in ("str", "bytes"):
        return _scalar(PLAIN.deserialize(data))
    is_written_out = type(data["value"]) is str
    words = [data["value"] if is_written_out else str(PLAIN.deserialize(data))]
    words += [
        f"{note}={PLAIN.deserialize(data[note])}" for note in data if note not in (TAG, "value")
    ]
    return {"type": tag, "text": " ".join(words)}


def _array(array: Array) -> Any:
    """Its items by index. A long one is cut into runs, each with a digest to show a change."""
    if not array.header.shape:
        return {"type": str(array.type), "text": array.show(0)}
    keys, items = [], []
    length = max(1, -(-array.size // _MAX_ARRAY_ROWS))
    for start in range(0, array.size, length):
        stop = min(start + length, array.size)
        ends = (str(array.index(at))[1:-1] for at in sorted({start, stop - 1}))
        keys.append({"text": " … ".join(ends)})
        text = ", ".join(map(array.show, range(start, stop)[:_ITEMS_IN_A_RUN]))
        if stop - start > _ITEMS_IN_A_RUN or len(text) > _MAX_ITEM_LENGTH:
            digest = blake2b(array.bytes_of(start, stop), digest_size=4).hexdigest()
            text = f"{text[:_MAX_ITEM_LENGTH]}, … #{digest}"
        items.append({"text": text})
    return {"type": str(array.header), "keys": keys, "items": items}


def page_key(key: Any) -> Any:
    """Any key but a string is given as a path spells it."""
    return key if type(key) is str and is_plain_text(key) else {"text": format_path([key])[1:-1]}


def is_plain_text(text: str) -> bool:
    return text.isascii() or not _ADJACENT_SURROGATES.search(text)


def _scalar(value: Any) -> Any:
    if type(value) is str:
        return value if is_plain_text(value) else {"type": "str", "text": ascii(value)}
    if type(value) is bytes:
        return {"type": "bytes", "text": value.decode("latin-1")}
    if type(value) is float or (type(value) is int and abs(value) > _MAX_SAFE_INTEGER):
        return {"type": type(value).__name__, "text": repr(value)}
    return value


def _tagged(tag: Tagged, content: Any) -> Any:
    name = str(tag.get("class", tag[TAG]))
    if "dtype" in tag:
        name += f" {tag['dtype']}"
    if tag.get("maxlen") is not None:
        name += f"(maxlen={tag['maxlen']})"
    if type(content) is not dict:
        return {"type": name, "text": json.dumps(content, ensure_ascii=False)}
    return content | {"type": f"{name} {content['type']}" if "type" in content else name}
