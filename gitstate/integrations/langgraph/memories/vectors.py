"""Embeddings: which texts get one, and a cache of them in a namespace's side logs.

A vector is filed under a digest of its text, so no restore, edit or purge leaves one stale.
"""

import logging
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from operator import mul
from typing import Any

from langgraph.store.base import IndexConfig, ensure_embeddings, get_text_at_path

from gitstate import Agent, GitStateError, InvalidInputError

Vectors = dict[str, bytes]
"""Of unit length, as little-endian 32-bit floats, by digest."""

_LOG = "vectors"
_DERIVED = "gitstate.derived"
"""A purge drops a record with this key, since it can't tell which vector is of its text."""
# An append reads its whole log, so a log that has grown this far is moved to a numbered one.
_MAX_LOG_BYTES = 256 << 10

_logger = logging.getLogger("gitstate")


class Index:
    def __init__(self, config: IndexConfig) -> None:
        given: Mapping[str, Any] = config if isinstance(config, Mapping) else {}
        self._dims = given.get("dims", 0)
        is_cosine = given.get("distance_type", "cosine") == "cosine"
        if not (type(self._dims) is int and self._dims > 0 and given.get("embed") and is_cosine):
            raise InvalidInputError(
                "index needs `dims` and `embed`, and ranks only by cosine. Give it as in "
                "{'dims': 1536, 'embed': embeddings, 'fields': ['text']}."
            )
        self.embeddings = ensure_embeddings(given["embed"])
        fields = given.get("fields") or given.get("text_fields") or "$"  # The second is SQLite's.
        self._fields = [fields] if isinstance(fields, str) else list(fields)
        self._layout = struct.Struct(f"<{self._dims}f")
        names = (getattr(self.embeddings, name, None) for name in ("model", "model_name"))
        self._model = next((name for name in names if isinstance(name, str)), "")

    def texts_of(self, entry: Mapping[str, Any]) -> dict[str, str]:
        """The texts by which an item is found, by digest."""
        fields = entry.get("index", self._fields) or ()
        texts = (text for field in fields for text in get_text_at_path(entry["value"], field))
        return {self._digest(text): text for text in texts}

    def packed(self, names: Iterable[str], vectors: Sequence[Sequence[float]]) -> Vectors:
        """What the model returned, under the name of each text that it was given."""
        names = list(names)
        if len(vectors) != len(names) or any(len(vector) != self._dims for vector in vectors):
            sizes = sorted({len(vector) for vector in vectors})
            raise InvalidInputError(
                f"`embed` gave {len(vectors)} vectors of sizes {sizes} for {len(names)} texts, and "
                f"`dims` is {self._dims}. Nothing was saved. Correct `dims` or `embed`."
            )
        lengths = (math.hypot(*vector) or 1 for vector in vectors)
        return {
            name: self._layout.pack(*[number / length for number in vector])
            for name, vector, length in zip(names, vectors, lengths, strict=True)
        }

    def unpacked(self, vector: bytes) -> tuple[float, ...]:
        return self._layout.unpack(vector)

    def similarity(self, query: Sequence[float], vector: bytes) -> float:
        return float(sum(map(mul, query, self._layout.unpack(vector))))

    def read(self, agent: Agent) -> Vectors:
        records = agent.side_log(_LOG).read()
        for number in range(_count_moved(records)):
            records += agent.side_log(f"{_LOG}-{number}").read()
        found = _merged(records)
        return {name: vector for name, vector in found.items() if len(vector) == self._layout.size}

    def _digest(self, text: str) -> str:
        data = f"{self._model}\0{self._dims}\0{text}".encode(errors="surrogatepass")
        return blake2b(data, digest_size=16).hexdigest()


def keep(agent: Agent, vectors: Vectors, *, only: bool = False) -> None:
    """Adds to the cache, or with `only` replaces it. A failure just costs embedding them again."""
    log = agent.side_log(_LOG)
    try:
        with log.locked():
            if not agent.head:  # It was erased meanwhile.
                return
            if only:
                moved = _count_moved(log.read())
                log.replace([_record(vectors)])
                for number in range(moved):
                    agent.side_log(f"{_LOG}-{number}").replace([])
            elif log.append(_record(vectors), sync=False) > _MAX_LOG_BYTES:
                moved = _count_moved(records := log.read())
                agent.side_log(f"{_LOG}-{moved}").replace([_record(_merged(records))])
                log.replace([moved + 1])
    except GitStateError as error:
        _logger.warning("The vectors of %r will be made again: %s", agent.name, error)


def _count_moved(records: list[Any]) -> int:
    return records[0] if records and type(records[0]) is int else 0


def _record(vectors: Vectors) -> dict[str, Vectors]:
    return {_DERIVED: vectors}


def _merged(records: list[Any]) -> Vectors:
    found = (each.get(_DERIVED, {}) for each in records if isinstance(each, dict))
    return {name: vector for each in found for name, vector in each.items()}
