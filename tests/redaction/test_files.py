"""The gate, purge and the search by digest cover a checkpoint's files."""

import json
import os
import sys

import pytest

from gitstate import InvalidInputError, SecretsFoundError, Store
from tests.remotes.support import assert_same, assert_sound, every_byte, fake_key, noise
from tests.support import git, invoke

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs links, modes and any name")

SECRET = "leaked-" + noise(30).lower()
ESCAPED = SECRET.replace("-", "\\u002D")


def put(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode(errors="surrogateescape"))


def project(folder, text, escaped):
    """Some of its files look like the pieces of a stored value, and are not."""
    files = {
        "src/a.py": f"KEY = '{text}'\r\n",
        "run.sh": text,
        "config.json": f'{{"$type": "bytes",   "k":"{escaped}"}} not json',
        "chunks/000.txt": text[:10] if text == SECRET else SECRET[:10],
        "chunks/001.txt": SECRET[10:20],
        "latin-1.txt": f"caf\udce9 {text}",
        f"\udcff-{text}/{text}.txt": "clean",
        "\udcfe/same": "clean",
        f".env.{text}": "skipped",
    }
    put(folder, files)
    (folder / "run.sh").chmod(0o755)
    os.symlink(f"../{text}", folder / "link")
    return folder


def agent_in(store, folder):
    folder.mkdir(exist_ok=True)
    return store.agent("researcher", workdir=folder)


def test_files_become_what_a_snapshot_without_the_text_would_be(here, tmp_path):
    agent = agent_in(here.store, project(tmp_path / "work", SECRET, ESCAPED))
    agent.save("a")
    assert f".env.{SECRET}" in agent.load().files.skipped
    here.save("carried", {"n": 1})
    assert here.purge(SECRET, dry_run=True).checkpoints == (1, 2)
    report = here.purge(SECRET)
    marker = report.replacement
    twin = agent_in(Store(tmp_path / "twin"), project(tmp_path / "clean", marker, marker))
    twin.save("a")
    for part in ("files", "skipped.json"):
        assert git(here.path, "rev-parse", f"main:{part}") == git(
            twin.path, "rev-parse", f"a:{part}"
        )
    sizes = [
        git(each.path, "log", "-1", "--format=%(trailers:key=Size)", "a") for each in (here, twin)
    ]
    assert sizes[0] == sizes[1]
    assert (report.checkpoints, report.left_values, report.left_in) == ((1, 2), (), ())
    assert SECRET[-20:].encode() not in every_byte(here.store.path)
    assert_sound(here)

    agent.save("the folder still has it")
    assert agent.load().files["run.sh"] == SECRET.encode()
    agent.restore("a")
    assert (tmp_path / "work/run.sh").read_text() == marker
    assert_sound(here)


def test_a_binary_file_and_a_name_that_would_outgrow_a_disk_are_left(here, tmp_path):
    long = "n" * 249 + "hunter"
    files = {
        "a/data.bin": "\0hunter",
        "b/data.bin": "\0hunter",
        "c.pdf": "%PDF-1.4 hunter",
        long: "x",
    }
    put(tmp_path / "work", files | {"text": "hunter"})
    agent_in(here.store, tmp_path / "work").save("a")
    report = here.purge("hunter")
    paths = [*list(files)[:3], "n" * 249 + report.replacement]
    assert [value.path for value in report.left_values] == [("files", path) for path in paths]
    expected = files | {"text": report.replacement}
    assert dict(here.load().files) == {path: text.encode() for path, text in expected.items()}
    result = invoke("--dir", here.store.address, "purge", here.name, input="hunter")
    assert result.exit_code == 1 and "It stays in files:a/data.bin of @1," in result.stdout


def test_two_names_that_would_become_one_are_refused(here, tmp_path):
    put(tmp_path / "work", {f"{SECRET}/a": "1", ESCAPED: "2"})
    head = agent_in(here.store, tmp_path / "work").save("a")
    with pytest.raises(InvalidInputError, match="same name"):
        here.purge(SECRET)
    assert here.head == head


def test_the_gate_names_the_file_and_shows_no_key(here, remote, tmp_path):
    keys, work = [fake_key(seed) for seed in range(6)], tmp_path / "work"
    agent = agent_in(here.store, work)
    put(work, {"log": noise(5000) + f"\n{keys[0][:40]}"})
    agent.save("clean")
    files = {"log": noise(5000) + f"\n{keys[0]}", "src/\udcff.bin": f"\0\udcff{keys[1]}"}
    files |= {f"{keys[2]}/a": "", "000.txt": json.dumps(keys[3]).replace("-", "\\u002d")}
    put(work, files | {f".env.{keys[4]}": ""})
    os.symlink(keys[5], work / "link")
    agent.save("leak")
    with pytest.raises(SecretsFoundError) as error:
        here.push(remote)
    masked = "sk-ant-********AA"
    paths = ["log", "src/\udcff.bin", f"{masked}/a", "000.txt", "link"]
    expected = {("skipped", masked), *(("files", path) for path in paths)}
    assert {secret.path for secret in error.value.secrets} == expected
    assert "@2 files:log: Anthropic key" in str(error.value) and str(error.value).encode()
    assert not any(key[14:24] in f"{error.value} {error.value.secrets}" for key in keys)

    here.push(remote, allow_secrets=True)
    put(work, {"log": files["log"] + "\nmore"})
    agent.save("grown")
    assert here.push().sent == 1


def test_a_file_with_the_bytes_of_a_stored_value_does_not_hide_it(here, remote, tmp_path):
    here.store.agent("other").save("a", b"\0" + fake_key().encode())
    stored = git(here.store.agent("other").path, "show", "main:memory.json") + "\n"
    put(tmp_path / "work", {"copy.json": stored})
    agent_in(here.store, tmp_path / "work").save("a", {})
    here.save("b", b"\0" + fake_key().encode())
    pytest.raises(SecretsFoundError, here.push, remote)


@pytest.mark.parametrize(
    ("files", "purger_pushes_first"),
    [
        ({"new": f"\udcff{ESCAPED}"}, True),
        ({f"\udcff{SECRET}/a": ""}, False),
        ({"a": SECRET}, False),
    ],
)
def test_a_purge_reaches_another_copys_files(
    here, there, remote, tmp_path, files, purger_pushes_first
):
    here.save("a", SECRET)
    here.save("b", {})
    here.push(remote)
    there.pull(remote)
    put(tmp_path / "work", files)
    agent_in(there.store, tmp_path / "work").save("c")
    here.purge(SECRET)
    first, second = (here, there) if purger_pushes_first else (there, here)
    first.push()
    second.pull()
    second.push()
    first.pull()
    assert_same(here, there)
    assert "PURGED" in repr(dict(here.load().files))
    for agent in (here, there):
        assert SECRET[-20:].encode() not in every_byte(agent.store.path)
