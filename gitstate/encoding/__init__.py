"""Python values to and from a tree of JSON files, without I/O. See docs/internals/state-format.md.

A value is serialized to JSON data, in which a *tag* (`{"$type": ...}`) marks what JSON lacks. A
small value is one file. A large one is a folder of *pieces*: *segments* of a list's or a dict's
small items, *chunks* of a str or bytes, and a folder for each large item.
"""

from gitstate.encoding.appending import append
from gitstate.encoding.classes import Record, register
from gitstate.encoding.encoder import Encoder, Stored
from gitstate.encoding.inline import dumps, loads, to_json
from gitstate.encoding.lazy import LazyValue, Piece, decode

__all__ = [
    "Encoder",
    "LazyValue",
    "Piece",
    "Record",
    "Stored",
    "append",
    "decode",
    "dumps",
    "loads",
    "register",
    "to_json",
]
