"""numpy's arrays and scalars. numpy is imported only to load one, and need not be installed."""

import sys
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, cast

from gitstate.encoding import npy
from gitstate.encoding.limits import MAX_SIZE, TOO_LARGE, Unstorable
from gitstate.encoding.scalars import TAG, Tagged

ARRAY, SCALAR = "ndarray", "numpy"
# The scalars that are stored as the Python value that they equal.
_READABLE: dict[str, type] = {"bool": bool, "str_": str, "bytes_": bytes}
_READABLE |= {f"{sign}int{bits}": int for sign in ("", "u") for bits in (8, 16, 32, 64)}
_READABLE |= {f"float{bits}": float for bits in (16, 32, 64)}


class Opaque:
    """An array or a scalar that is loaded without numpy. It compares and saves as it is stored."""

    __slots__ = ("_stored",)

    def __init__(self, header: Tagged, content: Any) -> None:
        self._stored = {key: header[key] for key in (TAG, "dtype") if key in header}, content

    def __eq__(self, other: object) -> bool:
        return type(other) is Opaque and self._stored == other._stored

    def __hash__(self) -> int:
        return hash(self._stored[1])

    def __str__(self) -> str:
        return describe(self)

    def __repr__(self) -> str:
        return f"<{self}, loaded without numpy>"


def is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    kinds = getattr(numpy, "ndarray", ()), getattr(numpy, "generic", ())
    return isinstance(value, (Opaque, *kinds))


def decompose(value: Any) -> tuple[Tagged, Any]:
    """The tag and the content of a value that `is_numpy`."""
    kind = type(value)
    if kind is Opaque:
        return cast(tuple[Tagged, Any], value._stored)
    numpy = sys.modules["numpy"]
    if kind is numpy.ndarray:
        return {TAG: ARRAY}, _file_of(value)
    is_own = kind.__module__ == "numpy" and isinstance(value, numpy.generic)
    if not is_own or kind is numpy.record:
        raise Unstorable(
            f"{kind.__name__} is a subclass of a numpy type, and may hold more than its items. "
            f"Convert it with numpy.asarray, or call gitstate.register({kind.__name__}, "
            "encode=..., decode=...)"
        )
    if isinstance(value, str | bytes):
        # `item` would drop the NULs at its end.
        text = str.__str__(value) if isinstance(value, str) else bytes.__bytes__(value)
        return {TAG: SCALAR, "dtype": kind.__name__}, text
    # A NaN has bits that no number spells.
    if (name := value.dtype.name) in _READABLE and value == value:
        item = value.item()
        item = npy.shortest(item, value.itemsize) if type(item) is float else item
        return {TAG: SCALAR, "dtype": name}, item
    return {TAG: SCALAR}, _file_of(numpy.asarray(value))


def _file_of(array: Any) -> bytes:
    dtype, flags = array.dtype, array.flags
    if array.nbytes > MAX_SIZE:
        raise Unstorable(TOO_LARGE)
    is_fortran = flags.f_contiguous and not flags.c_contiguous
    try:
        if dtype.hasobject or dtype.metadata:
            raise ValueError(f"its dtype, {dtype}, holds objects or metadata")
        if dtype.kind == "V":
            header = _checked_header(dtype, array.shape, is_fortran)
        else:
            header = _usual_header(dtype, array.shape, is_fortran)
    except ValueError as error:
        raise Unstorable(f"{error}. Convert it with astype() or tolist()") from None
    # As raw items, since numpy would leave a structure's padding to chance.
    raw = array.view(f"V{dtype.itemsize}") if dtype.names else array
    data: bytes = raw.tobytes("F" if is_fortran else "C")
    return header + data


def _checked_header(dtype: Any, shape: tuple[int, ...], is_fortran: bool) -> bytes:
    header = npy.write_header(dtype.descr if dtype.names else dtype.str, shape, is_fortran)
    if _dtype_of(npy.read_header(header).type) != dtype:
        raise ValueError(f"its dtype, {dtype}, is not one of numpy's own")
    return header


# Not for structures, whose fields can be renamed in place.
_usual_header = lru_cache(maxsize=256)(_checked_header)


def _dtype_of(item: npy.ItemType) -> Any:
    if item.code:
        return _numpy().dtype(item.code)
    layout = {
        "names": [field.name for field in item.fields],
        "formats": [(_dtype_of(field.type), field.shape) for field in item.fields],
        "offsets": [field.offset for field in item.fields],
        "itemsize": item.size,
    }
    return _numpy().dtype(layout)


def build(header: Tagged, content: Any, opaque: bool) -> Any:
    """The value of a tag. It takes no more memory than its stored content does."""
    tag, name = header[TAG], header.get("dtype")
    if "dtype" in header and (tag == ARRAY or type(content) is not _READABLE[header["dtype"]]):
        if type(content) is str:
            return content  # A purge has made the number text.
        raise ValueError(f"a numpy {name} holds a {type(content).__name__}")
    array = None if "dtype" in header else npy.Array(content)
    if (array and opaque) or not (numpy := _numpy()):
        return Opaque(header, content)
    if array is None:
        return getattr(numpy, "bool_" if name == "bool" else str(name))(content)
    _, _, shape, is_fortran, start = array.header
    built = numpy.empty(shape, _dtype_of(array.type), "F" if is_fortran else "C")
    built.reshape(-1, order="A").view("u1")[:] = numpy.frombuffer(content, "u1")[start:]
    return built if tag == ARRAY else built[()]


@cache
def _numpy() -> Any:
    try:
        return import_module("numpy")
    except ImportError:
        return None


def holds_file(tag: Any) -> bool:
    """Whether this is a tag whose content is a `.npy` file."""
    return type(tag) is dict and tag.get(TAG) in (ARRAY, SCALAR) and "dtype" not in tag


def as_array(value: Any) -> npy.Array | None:
    """A loaded value as it is stored, if that is as a `.npy` file."""
    try:
        header, content = decompose(value) if is_numpy(value) else (None, b"")
    except Unstorable:  # A user's own `decode` made it.
        return None
    return npy.Array(content) if holds_file(header) else None


def as_python(value: Any) -> Any:
    """The number, boolean, text or bytes that a value which `is_numpy` is stored as, or None."""
    try:
        header, content = decompose(value)
    except Unstorable:
        return None
    return content if "dtype" in header else None


def describe(value: Any) -> str:
    """A value that `is_numpy` in one line, which is the same with numpy and without."""
    try:
        header, content = decompose(value)
    except Unstorable:
        return repr(value)
    if "dtype" in header:
        return f"{header['dtype']}({content!r})"
    array = npy.Array(content)
    return str(array) if header[TAG] == ARRAY else f"{array.type}({array.show(0)})"
