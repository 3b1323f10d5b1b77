"""numpy's arrays and scalars, `bytearray` and `range`."""

import io
import subprocess
import sys

import pytest

from gitstate import CorruptedStoreError, UnstorableValueError, register
from gitstate.encoding import Encoder, arrays, classes, decode, dumps, loads, npy, to_json
from tests.encoding.support import Objects, conversation, tiny_pieces
from tests.support import ROOT

np = pytest.importorskip("numpy")
__all__ = ["tiny_pieces"]

NESTED = [("id", ">i2"), ("é\ud800", "U2"), ("at", [("xy", "f4", (2, 1)), ("t", "M8[s]")])]
DTYPES = [
    *["?", "i1", "u1", "<i2", ">u4", "i8", "f2", ">f4", "f8", "c8", ">c16", "S3", ">U2", "V5"],
    *["M8[ns]", ">M8[3D]", "m8[us]", "m8", NESTED, np.dtype("u1,f8", align=True)],
]


def filled(dtype, shape):
    """Random bits, so floats include NaNs with payloads."""
    array = np.empty(shape, dtype)
    raw = array.reshape(-1).view("u1")
    raw[:] = np.random.default_rng(1).choice([0xFF, 0x7F, 0xF0, 0, 1, 97], raw.size)
    return array


def facts(array):
    raw = array.view(f"V{array.itemsize}").tobytes()
    return type(array), array.dtype, array.dtype.str, array.shape, np.isfortran(array), raw


@pytest.mark.parametrize("dtype", DTYPES, ids=ascii)
def test_an_array_comes_back_exactly(dtype, tiny_pieces):
    whole = filled(dtype, (4, 3, 2))
    shapes = [filled(dtype, shape) for shape in [(), (0,), (2, 0, 3), (1,)]]
    for array in [whole, whole.T, whole[::-2, 1], np.broadcast_to(whole[0, 0], (3, 2)), *shapes]:
        for back in Objects().round_trip(array), loads(dumps(array, root="meta")):
            assert facts(back) == facts(array)
            assert back.flags.writeable
            assert back.flags.aligned
        stored = arrays.as_array(array)
        assert stored.bytes_of(0, array.size) == facts(array)[-1]
        assert facts(np.load(io.BytesIO(stored.file)))[:4] == facts(array)[:4]


def test_a_scalar_comes_back_exactly():
    scalars = [item for dtype in DTYPES if "U" not in str(dtype) for item in filled(dtype, 40)]
    scalars = [each for each in scalars if not isinstance(each, np.void) or not each.dtype.names]
    scalars += [np.float32(0.1), np.float64("-inf"), np.float16(-0.0), np.uint64(2**64 - 1)]
    scalars += [np.str_(""), np.str_("a\0"), np.bytes_(b"a\0"), np.str_("é" * 40_000)]
    scalars += [np.array((1, 2.5), "i4,f8")[()]]
    for scalar, back in zip(scalars, Objects().round_trip(scalars), strict=True):
        assert (type(back), back.dtype, back.tobytes()) == (
            type(scalar),
            scalar.dtype,
            scalar.tobytes(),
        )
    assert dumps(np.float32(0.1), root="x") == b'{"$type":"numpy","dtype":"float32","value":0.1}'
    [key] = Objects().round_trip({np.int64(3): 1})
    assert type(key) is np.int64


@pytest.mark.parametrize(
    ("array", "items"),
    [
        (np.array([[1, 2], [3, 4]], ">i2", order="F"), [1, 2, 3, 4]),
        (np.array(["é", ""]), ["é", ""]),
        (np.array([1 + 2j], "c8"), ["(1+2j)"]),
        (np.array(["1969-12-31T23:59:59.5", "NaT"], "M8[ms]"), ["1969-12-31T23:59:59.500", "NaT"]),
        (np.array([(1, [2, 3])], [("a", "u1"), ("b", "f2", 2)]), [{"a": 1, "b": [2.0, 3.0]}]),
    ],
)
def test_json_output_has_the_items(array, items):
    assert (to_json(array)["shape"], to_json(array)["value"]) == (list(array.shape), items)


class Metres(np.float64):
    pass


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.array([{}]), "holds objects"),
        (np.zeros(1, [("a", "O")]), "holds objects"),
        (np.zeros(1, np.dtype("f8", metadata={"unit": "m"})), "metadata"),
        (np.zeros(1, [("a", np.dtype("f8", metadata={"unit": "m"}))]), "astype"),
        (np.zeros(1, [(("title", "a"), "f8")]), "title"),
        (np.zeros(1, {"names": ["a", "b"], "formats": ["i4", "i4"], "offsets": [0, 0]}), "astype"),
        (np.zeros(1, "V0"), "astype"),
        (np.ma.array([1], mask=[True]), "MaskedArray is a subclass"),
        (Metres(1), "Metres is a subclass"),
        (np.broadcast_to(0.0, (1 << 40,)), "1 GiB"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_what_would_not_come_back_is_refused(value, words):
    with pytest.raises(UnstorableValueError, match=rf"memory.a\[0\].*{words}"):
        Objects().save({"a": [value]})


def file(descr="<f8", shape=(1,), data=bytes(8), text=None):
    header = npy.write_header(descr, shape, False)
    return (header[:8] + len(text).to_bytes(2, "little") + text if text else header) + data


@pytest.mark.parametrize("has_numpy", [True, False])
def test_a_malformed_array_is_damage(monkeypatch, has_numpy):
    if not has_numpy:
        monkeypatch.setattr(arrays, "_numpy", lambda: None)

    def load(content, **tag):
        header = dumps({"type": "ndarray", **tag, "value": content}, root="x")
        return loads(header.replace(b'"type"', b'"$type"', 1))

    assert arrays.describe(load(file())) == "float64[1] [0.0]"
    for content in [
        *(file(descr) for descr in ["|O", "|O8", "T", "f8,f8", None, [], [("a", "|O")], [1]]),
        *(file(shape=shape) for shape in [(1 << 40,), (-1, -1), (1.0,), [1], (1,) * 65]),
        *(file(descr, (1 << 40,), b"") for descr in ["<U0", "|V0", [("a", "<f8", (0,))]]),
        file([("a", "<f8", (1 << 40,))]),
        *(file(text=text) for text in [b"open('made', 'w')", b"-" * 60_000 + b"1", b"{}", b"\xff"]),
        file()[:20],
        "text",
    ]:
        pytest.raises(CorruptedStoreError, load, content)
    for name, content in [("load", "a"), ("bytes_", 1 << 40), ("int8", [1]), (["a"], 1)]:
        pytest.raises(CorruptedStoreError, load, content, type="numpy", dtype=name)


def test_a_change_in_place_is_saved_and_an_unchanged_file_is_not():
    small, large, table, buffer = (
        np.zeros(4),
        filled("f8", 50_000),
        np.zeros(2, "i4,i4"),
        bytearray(2),
    )
    state = [*conversation(100), small, table[0], {"t": table}, buffer, large, *conversation(100)]
    objects, encoder = Objects(), Encoder("memory")
    last = encoder.encode(state, objects)
    for change in [
        lambda: small.__setitem__(1, -0.0),
        lambda: small.resize((2, 2), refcheck=False),
        lambda: table["f1"].fill(7),
        lambda: setattr(table.dtype, "names", ("a", "b")),
        lambda: buffer.__setitem__(0, 1),
        lambda: large.__setitem__(30_000, 1),
    ]:
        change()
        objects.reset_counts()
        stored = encoder.encode(state, objects)
        assert last != stored == Objects().save(state)
        assert objects.bytes_of(entry.id for entry in objects.offered) < large.nbytes / 4
        last = stored


def test_a_models_default_array_that_changed_a_little_is_stored():
    pydantic = pytest.importorskip("pydantic")

    class Model(pydantic.BaseModel, arbitrary_types_allowed=True):
        weights: np.ndarray = np.zeros(5000)

    model = Model()
    assert Objects().round_trip(model) == {}
    model.weights[2500] = 1
    assert Objects().round_trip(model)["weights"][2500] == 1


def test_a_users_own_registration_wins(monkeypatch):
    monkeypatch.setattr(classes.registry, "by_class", {})
    monkeypatch.setattr(classes.registry, "by_name", {})
    values, objects = [np.array([1]), np.float64(2), bytearray(b"a"), range(1)], Objects()
    before = objects.save(values).entry
    for value in values:
        register(type(value), encode=str, decode=lambda text: f"mine: {text}")
    assert Objects().round_trip(values) == [f"mine: {value}" for value in values]
    assert list(map(type, decode(before, objects))) == list(map(type, values))


def test_numpy_is_imported_only_to_load_one_of_its_values(agent, address):
    agent.save("array", {"a": np.zeros(1)})
    script = f"""
import sys, gitstate
store = gitstate.Store({address!r})
store.agent("other").save("a", [range(3), bytearray(1), (1,)])
store.agent("other").load()
assert "numpy" not in sys.modules
assert store.agent("researcher").get("a").shape == (1,)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
