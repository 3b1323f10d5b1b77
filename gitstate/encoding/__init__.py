"""Python values to and from a tree of JSON files, without I/O. See docs/state-format.md.

A value is *lowered* to JSON data, in which tags mark what JSON lacks, and *lifted* back.
"""

from gitstate.encoding.appending import append
from gitstate.encoding.classes import Record, register
from gitstate.encoding.encoder import Encoder, Stored
from gitstate.encoding.inline import dumps, loads, to_json
from gitstate.encoding.lazy import LazyValue, Piece, decode, decode_at

__all__ = [
    "Encoder",
    "LazyValue",
    "Piece",
    "Record",
    "Stored",
    "append",
    "decode",
    "decode_at",
    "dumps",
    "loads",
    "register",
    "to_json",
]
