"""Reads an array in numpy's own file format, `.npy`, without numpy. Nothing in it is trusted."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

_MAGIC = b"\x93NUMPY\x01\x00"
_START = len(_MAGIC) + 2
MAX_HEADER = _START + 0xFFFF
_MAX_DIMENSIONS, _ALIGNMENT = 64, 64
_TYPE = re.compile(
    r"[<>](?:[iuf][248]|c8|c16|U[1-9]\d{0,8}|[Mm]8(?:\[\d{0,9}(?:[YMWDhm]|[munpfa]?s)\])?)"
    r"|\|(?:[biu]1|[SV][1-9]\d{0,9})",
    re.ASCII,
)
_NAMES = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_STRUCT_CODES = {"b1": "?", "f2": "e", "f4": "f", "f8": "d"}
_STRUCT_CODES |= {"i1": "b", "i2": "h", "i4": "i", "i8": "q"}
_STRUCT_CODES |= {"u1": "B", "u2": "H", "u4": "I", "u8": "Q"}
_SECONDS = {"D": 86400, "h": 3600, "m": 60, "s": 1}
_DECIMALS = {"ms": 3, "us": 6, "ns": 9}
_NOT_A_TIME = -(1 << 63)


class ItemType(NamedTuple):
    """A dtype. `code` is as in `<f8`, and empty for a structure."""

    code: str
    size: int
    fields: tuple["Field", ...] = ()

    @property
    def kind(self) -> str:
        return self.code[1:2]

    @property
    def has_text(self) -> bool:
        return self.kind in ("U", "S") or any(field.type.has_text for field in self.fields)

    def __str__(self) -> str:
        if not self.code:
            named = (f"{f.name}: {f.type}{_brackets(f.shape) * bool(f.shape)}" for f in self.fields)
            return f"{{{', '.join(named)}}}"
        name = "bool" if self.kind == "b" else self.code[1:]
        if self.kind in _NAMES:
            name = f"{_NAMES[self.kind]}{8 * self.size}"
        elif self.kind in "Mm":
            name = ("datetime64" if self.kind == "M" else "timedelta64") + self.code[3:]
        return ">" * self.code.startswith(">") + name

    def read(self, data: bytes) -> list[Any]:
        """Adjacent items as Python's values. A time or a complex number is text."""
        order, kind, size = self.code[:1].replace("|", "<"), self.kind, self.size
        if code := _STRUCT_CODES.get(self.code[1:]):
            return list(struct.unpack(f"{order}{len(data) // size}{code}", data))
        if kind == "c":
            parts = ItemType(f"{order}f{size // 2}", size // 2).read(data)
            return [str(complex(*pair)) for pair in zip(parts[::2], parts[1::2], strict=True)]
        if kind in ("M", "m"):
            return [self._time(count) for count in ItemType(f"{order}i8", 8).read(data)]
        items = (data[start : start + size] for start in range(0, len(data), size))
        if kind == "U":
            return [item.decode(self.codec, "replace").rstrip("\0") for item in items]
        if kind:
            return [item.rstrip(b"\0") if kind == "S" else item for item in items]
        return [{field.name: field.read(item) for field in self.fields} for item in items]

    @property
    def codec(self) -> str:
        return "utf-32-be" if self.code.startswith(">") else "utf-32-le"

    def texts(self, start: int, count: int) -> Iterator[tuple[int, "ItemType"]]:
        """The offset and type of each text in `count` adjacent items."""
        with_text = [field for field in self.fields if field.type.has_text]
        for offset in range(start, start + count * self.size, self.size) if self.has_text else ():
            if self.code:
                yield offset, self
            for field in with_text:
                yield from field.type.texts(offset + field.offset, prod(field.shape))

    def _time(self, count: int) -> str:
        unit = self.code[4:-1]
        if count == _NOT_A_TIME:
            return "NaT"
        if self.kind == "M" and (unit in _SECONDS or unit in _DECIMALS):
            decimals = _DECIMALS.get(unit, 0)
            seconds, fraction = divmod(count * _SECONDS.get(unit, 1), 10**decimals)
            with suppress(OverflowError):
                text = (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat()
                return (
                    text[:10] if unit == "D" else text + f".{fraction:0{decimals}}" * (decimals > 0)
                )
        return f"{'1970 + ' * (self.kind == 'M')}{count} [{unit}]"


class Field(NamedTuple):
    name: str
    offset: int
    type: ItemType
    shape: tuple[int, ...]

    def read(self, item: bytes) -> Any:
        values = self.type.read(item[self.offset : self.offset + self.type.size * prod(self.shape)])
        return values if self.shape else values[0]


class Header(NamedTuple):
    """`descr` is the dtype as numpy writes it, and `length` is where the items start."""

    descr: Any
    type: ItemType
    shape: tuple[int, ...]
    is_fortran: bool
    length: int

    def __str__(self) -> str:
        return f"{self.type}{_brackets(self.shape)}{' in Fortran order' * self.is_fortran}"


def write_header(descr: Any, shape: tuple[int, ...], is_fortran: bool) -> bytes:
    text = ascii({"descr": descr, "fortran_order": is_fortran, "shape": shape}).encode()
    text += b" " * (-(_START + len(text) + 1) % _ALIGNMENT) + b"\n"
    if _START + len(text) > MAX_HEADER:
        raise ValueError("its dtype has too many fields")
    return _MAGIC + len(text).to_bytes(2, "little") + text


def read_header(start: bytes) -> Header:
    """The header of a file that starts with these bytes. Raises `ValueError` if it has none."""
    if not start.startswith(_MAGIC):
        raise ValueError("an array is not in the .npy format")
    return _parse(start[_START : _START + int.from_bytes(start[len(_MAGIC) : _START], "little")])


@lru_cache(maxsize=256)
def _parse(text: bytes) -> Header:
    from ast import literal_eval

    try:
        said = literal_eval(text.decode("ascii"))
        descr, shape, is_fortran = said["descr"], _shape(said["shape"]), said["fortran_order"]
        return Header(descr, _item_type(descr), shape, is_fortran is True, _START + len(text))
    except (SyntaxError, MemoryError, RecursionError, TypeError, LookupError):
        raise ValueError("an array's header can't be read") from None


def _shape(shape: Any) -> tuple[int, ...]:
    is_tuple = type(shape) is tuple and len(shape) <= _MAX_DIMENSIONS
    if not (is_tuple and all(type(size) is int and 0 <= size < 1 << 63 for size in shape)):
        raise ValueError("an array's shape is not made of sizes")
    return tuple(shape)


def _item_type(descr: Any) -> ItemType:
    """Only types whose items are their bytes, one or more each, and the same on any machine."""
    if type(descr) is str and _TYPE.fullmatch(descr):
        return ItemType(descr, int(descr[2:].partition("[")[0]) * (4 if descr[1] == "U" else 1))
    fields, offset = [], 0
    for name, inner, *rest in descr if type(descr) is list else ():
        field = Field(name, offset, _item_type(inner), _shape(*rest or [()]))
        if type(name) is not str or 0 in field.shape:
            raise ValueError("a field of its dtype has a title or no size")
        fields += [field] if name else []  # One without a name is padding.
        offset += field.type.size * prod(field.shape)
    if not fields:
        raise ValueError(f"its dtype, {descr!r:.80}, has no exact and portable form")
    return ItemType("", offset, tuple(fields))


def shortest(number: float, size: int) -> float:
    """The fewest digits that give a float of `size` bytes back: 0.1, not 0.10000000149011612."""
    form = "<" + _STRUCT_CODES[f"f{size}"]
    for digits in range(1, 10) if size < 8 else ():
        with suppress(OverflowError):
            if struct.pack(form, short := float(f"{number:.{digits}g}")) == struct.pack(
                form, number
            ):
                return short
    return number


def _brackets(numbers: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, numbers))}]"


class Array:
    """A whole file. Positions count its items row by row, whatever order they are stored in."""

    def __init__(self, file: bytes) -> None:
        self.file, self.header = file, read_header(file)
        self.type, self.size = self.header.type, prod(self.header.shape)
        if len(file) - self.header.length != self.size * self.type.size:
            raise ValueError("an array's shape does not match its data")

    def __str__(self) -> str:
        """Its type, its shape and its first items."""
        if not self.header.shape:
            return f"{self.type}[] {self.show(0)}"
        first = [*map(self.show, range(min(self.size, 6))), *["…"] * (self.size > 6)]
        return f"{self.header} [{', '.join(first)}]"

    @cached_property
    def data(self) -> memoryview:
        """The items, row by row."""
        stored, size = memoryview(self.file)[self.header.length :], self.type.size
        sizes = [each for each in self.header.shape if each != 1]
        if not (self.header.is_fortran and self.size and len(sizes) > 1):
            return stored
        # Transposing puts the first bytes of all items together, then the second bytes, and so on.
        planes = stored.cast("B", [*reversed(sizes), size]).tobytes("F")
        rows = bytearray(len(planes))
        for byte in range(size):
            rows[byte::size] = planes[byte * self.size : (byte + 1) * self.size]
        return memoryview(rows)

    def bytes_of(self, start: int, stop: int) -> bytes:
        return bytes(self.data[start * self.type.size : stop * self.type.size])

    def items(self, start: int, stop: int) -> list[Any]:
        return self.type.read(self.bytes_of(start, stop))

    def index(self, position: int) -> list[int]:
        index = []
        for size in reversed(self.header.shape):
            position, rest = divmod(position, size)
            index.append(rest)
        return index[::-1]

    def show(self, position: int) -> str:
        [item] = self.items(position, position + 1)
        if self.type.kind == "f":
            return repr(shortest(item, self.type.size))
        return item if self.type.kind in ("c", "M", "m") else repr(item)

    def texts(self) -> bytes:
        """Its items and fields that are text, as lines of UTF-8."""
        return b"\n".join(text for _, _, text in self._texts())

    def with_texts(self, change: Callable[[bytes], bytes]) -> bytes:
        """The file with each text changed. None may gain characters or bytes."""
        file = bytearray(self.file)
        for start, type, text in self._texts():
            if (new := change(text)) != text:
                new = new.decode().encode(type.codec) if type.kind == "U" else new
                file[start : start + type.size] = new.ljust(type.size, b"\0")
        return bytes(file)

    def _texts(self) -> Iterator[tuple[int, ItemType, bytes]]:
        for start, type in self.type.texts(self.header.length, self.size):
            [text] = type.read(self.file[start : start + type.size])
            yield start, type, text.encode() if type.kind == "U" else text
