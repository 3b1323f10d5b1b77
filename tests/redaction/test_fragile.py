"""What a purge can't rewrite without harm, it refuses, or leaves whole and reports."""

import hashlib
import io
import json
import operator
import pickle
import zipfile
from typing import Annotated

import pytest

from gitstate import InvalidInputError, Record, SecretsFoundError, Store
from gitstate.encoding import raw_text
from tests.remotes.support import assert_sound, every_byte, noise, steps

SECRET = "leaked-" + noise(30).lower()
FILLER = {f"key{number}": "v" * 100 for number in range(1000)}


def zipped(text):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a", text)
    return file.getvalue()


def left(report):
    return {value.path: value.checkpoints for value in report.left_values}


@pytest.mark.parametrize("padding", [0, 100_000])
@pytest.mark.parametrize("pack", [pickle.dumps, zipped])
def test_a_fragile_value_is_left_whole_and_reported(here, pack, padding):
    value = pack(noise(padding) + SECRET)
    items = [noise(400, seed=number) for number in range(4000)]
    memory = {"list": [*items, {SECRET: (value,)}], (1, 2): value, "text": SECRET}
    here.save("a", memory | {"clean": pack(noise(padding))})
    here.append("b", set={"n": 1}, meta={"small": pack(SECRET)})
    here.side_log("log").replace([SECRET, {"k": value}])
    preview, report = here.purge(SECRET, dry_run=True), here.purge(SECRET)
    marker = report.replacement
    assert left(preview) == left(report)
    assert left(report) == {
        ("memory", "list", 4000, marker, 0): (1, 2),
        ("memory", (1, 2)): (1, 2),
        ("meta", "small"): (2,),
        ("gitstate/log-writes", 1, "k"): (),
    }
    loaded = here.load().memory
    assert (loaded["list"][-1], loaded[1, 2], loaded["text"]) == ({marker: (value,)}, value, marker)
    assert (report.records, report.left_in) == (1, ())
    assert here.side_log("log").read() == [marker, {"k": value}]
    assert_sound(here)


def test_a_fragile_key_is_not_shown_in_the_report(here):
    here.save("a", {pickle.dumps(SECRET): pickle.dumps(SECRET)})
    report = here.purge(SECRET)
    assert report.left_values and SECRET not in repr(report)


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_serializers_bytes_are_left_unless_they_are_json(here, padding):
    text = noise(padding) + SECRET
    prefixed, readable = f"{len(text)}:{text},".encode(), json.dumps([text]).encode()
    here.save("a", [Record("mine:serialized", {"data": data}) for data in (prefixed, readable)])
    report = here.purge(SECRET)
    assert left(report) == {("memory", 0, "data"): (1,)}
    purged = readable.replace(SECRET.encode(), report.replacement.encode())
    assert here.load().memory == [{"data": prefixed}, {"data": purged}]


class Client:
    def __init__(self, key):
        self.key = key


def test_a_thread_with_a_pickle_still_loads(tmp_path):
    graphs = pytest.importorskip("langgraph.graph")
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    from gitstate.integrations.langgraph import GitSaver

    builder = graphs.StateGraph(Annotated[list, operator.add])
    builder.add_node("connect", lambda state: [Client(SECRET)]).add_edge(graphs.START, "connect")
    saver = GitSaver(tmp_path / "store", serde=JsonPlusSerializer(pickle_fallback=True))
    config = {"configurable": {"thread_id": "thread"}}
    builder.compile(saver).invoke(["start"], config)
    report = Store(tmp_path / "store").agent("thread").purge(SECRET)
    assert report.left_values and all(value.path[-1] == "data" for value in report.left_values)
    fresh = GitSaver(tmp_path / "store", serde=JsonPlusSerializer(pickle_fallback=True))
    assert builder.compile(fresh).get_state(config).values[1].key == SECRET


def test_what_was_left_is_not_pushed_and_a_pull_says_so(here, there, remote, caplog):
    here.save("a", {"key": SECRET})
    here.push(remote)
    there.pull(remote)
    there.append("b", set={"client": pickle.dumps(SECRET)})
    here.purge(SECRET)
    here.push()
    there.pull()
    assert "stays in memory.client" in caplog.text and SECRET not in caplog.text
    with pytest.raises(SecretsFoundError, match=r"@2 memory\.client: text that was purged"):
        there.push()
    there.save("c", {})
    there.prune(drop="b")
    there.push()
    here.pull()
    assert steps(here) == ["a", "c"] and SECRET.encode() not in every_byte(there.store.path)


@pytest.mark.parametrize("key", [str, str.encode, lambda text: (1, text), lambda text: f"a {text}"])
@pytest.mark.parametrize(
    ("filler", "value"),
    [({}, 1), (FILLER, 1), (FILLER, noise(40_000))],
    ids=["small", "large", "large values"],
)
def test_a_collision_of_keys_is_refused(here, key, filler, value):
    here.save("a", {key(SECRET): value, **filler})
    marker = here.purge(SECRET).replacement
    memory = {key(marker): value, **filler, key(SECRET): value}
    head = here.save("b", memory)
    with pytest.raises(InvalidInputError, match="two keys"):
        here.purge(SECRET)
    assert (here.head, here.load().memory) == (head, memory)


def test_a_collision_across_the_groups_of_a_very_large_dict(here):
    marker = "PURGED-" + hashlib.sha256(SECRET.encode()).hexdigest()[:4]
    here.save("a", {SECRET: 1, **{f"k{number}": "v" * 9000 for number in range(500)}, marker: 2})
    pytest.raises(InvalidInputError, here.purge, SECRET)


def test_verify_reports_a_collision_that_an_older_purge_made(here, monkeypatch):
    here.save("a", {"inner": [{SECRET: "first", **FILLER}]})
    marker = here.purge(SECRET).replacement
    assert here.verify().ok
    here.save("b", {"inner": [{marker: "first", **FILLER, SECRET: "second"}]})
    with monkeypatch.context() as patch:
        patch.setattr(raw_text.DictKeys, "repeats", lambda self, folder: 0)
        here.purge(SECRET)
    assert [problem.code for problem in here.verify().problems] == ["keys"]
    assert not here.verify(fix=True).ok and steps(here) == ["a", "b"]
    here.save("c", here.load().memory)
    assert here.verify().ok
