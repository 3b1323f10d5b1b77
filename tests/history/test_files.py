"""Every question covers a checkpoint's files. Stock git is the oracle."""

import json
import os
import pickle
import py_compile
import random
import sys
import tempfile
from pathlib import Path

import pytest

from gitstate import (
    Change,
    InvalidInputError,
    NotFoundError,
    PrunedError,
    Store,
    bad_if_contains,
    bad_if_lost,
)
from gitstate._util import shell
from gitstate.repo.objectstore import ObjectStore
from tests.support import HAS_GIT, git, gitstate, invoke
from tests.workdir.support import Link, Program, become, needs_any_name, read, stats, write

needs_git = pytest.mark.skipif(not HAS_GIT, reason="needs git")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs modes, links and a POSIX shell")
WORK = Path("work")


@pytest.fixture
def store():
    with Store(durable=False) as store:
        yield store


@pytest.fixture
def agent(store):
    WORK.mkdir()
    return store.agent("coder", workdir=WORK)


def step(agent, name, files, *memory):
    write(WORK, files)
    return agent.save(name, *memory)


def out(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def as_json(*arguments):
    return json.loads(out(*arguments, "--json"))


def names(changes):
    return [change.path[1] for change in changes]


@needs_git
@needs_posix
def test_the_files_that_differ_are_those_that_git_names(agent):
    chance = random.Random(1)
    contents = [b"one\n", b"two\n", b"", Program(b"one\n"), Link("one\n"), b"\0"]
    for number in range(25):
        files = {"keep": b"kept"}
        for top in chance.sample(["a", "a.b", "a-b", "c"], 3):
            below = chance.choice([[""], ["/x"], ["/x/y", "/z"]])
            files |= {top + name: chance.choice(contents) for name in below}
        become(WORK, files)
        new = agent.save(f"s{number}")
        if number:
            trees = f"{new.commit}~:files", f"{new.commit}:files"
            listed = git(agent.path, "diff", "--name-status", "--no-renames", *trees)
            found = []
            for change in agent.diff():
                found += [("D", change.from_path[1])] if change.from_path else []
                found.append(({"remove": "D", "change": "M"}.get(change.op, "A"), change.path[1]))
            expected = [tuple(row.replace("T\t", "M\t").split("\t")) for row in listed.splitlines()]
            assert sorted(found) == sorted(expected)
            renames = git(agent.path, "diff", "--name-only", "-M100%", "--diff-filter=R", *trees)
            assert sum(change.op == "move" for change in agent.diff()) == len(renames.split())


@needs_posix
def test_diff_says_what_happened_to_each_file(agent, monkeypatch):
    monkeypatch.setenv("GITSTATE_MAX_FILE_BYTES", "100")
    first = {
        "a.py": b"x\ny\n",
        "big": b"b",
        "gone": b"g\n",
        "img": b"\0a",
        "old": b"o",
        "run": b"r",
    }
    step(agent, "one", {**first, "to": Link("a.py")}, {"n": 1})
    second = {"a.py": b"x\n\x1b[2J\n", "big": b"b" * 101, "gone": None, "img": b"\0ab", "old": None}
    step(agent, "two", {**second, "new": b"o", "run": Program(b"r"), "to": Link("run")}, {"n": 2})
    assert out("diff", "coder").splitlines() == [
        "@1 one → @2 two: 8 changes",
        "~ memory.n: 1 → 2",
        "~ files:a.py",
        "    @@ line 2 @@",
        "      x",
        "    - y",
        "    + \\x1b[2J",
        "! files:big  (skipped, not removed: too large)",
        "- files:gone",
        "    @@ line 1 @@",
        "    - g",
        "~ files:img",
        "    binary, 2 B → 3 B",
        "> files:new  (renamed from files:old)",
        "~ files:run  (file → executable)",
        "~ files:to  (link)",
        "    to a.py → run",
    ]
    found = {change["path_text"]: change for change in as_json("diff", "coder")}
    assert "file" not in found["memory.n"]
    assert (found["files:a.py"]["path"], found["files:a.py"]["old"]) == (
        ["files", "a.py"],
        "x\ny\n",
    )
    assert [found[f"files:{n}"]["file"]["skipped"] for n in ("big", "gone")] == ["too large", None]
    assert found["files:img"]["file"]["new"]["binary"]
    assert found["files:run"]["file"]["new"]["mode"] == "100755"
    assert found["files:new"]["from_path"] == ["files", "old"]
    assert len(out("diff", "coder", "--stat").splitlines()) == 9


def test_a_diff_reads_only_differing_folders_and_contents_when_asked(agent, monkeypatch):
    step(agent, "one", {"src/a.py": b"old", **{f"lib/{n}/b.py": b"%d" % n for n in range(9)}})
    step(agent, "two", {"src/a.py": b"new"})
    agent.gc()
    seen, original = [], ObjectStore.read
    monkeypatch.setattr(ObjectStore, "read", lambda *a: seen.append(r := original(*a)) or r)
    (change,) = agent.diff()
    assert next(agent.log_entries()).files == ("src/a.py",)
    assert [data for _, data in seen if data in (b"old", b"new") or b"b.py" in data] == []
    assert change == Change("change", ("files", "src/a.py"), b"old", b"new")
    assert (3, b"old") in seen
    assert pickle.loads(pickle.dumps(change)) == change
    monkeypatch.undo()
    agent.prune(keep_last=1)
    pytest.raises(PrunedError, lambda: change.old)


def test_large_text_and_many_files_wait_for_full(agent):
    step(agent, "one", {"a": b"x" * 1_000_001, **{f"n{n:02}": b"line %d\n" % n for n in range(60)}})
    short, full = out("diff", "coder"), out("diff", "coder", "--full", "--path", "files:n59")
    assert "text, 1.0 MB" in short and "files:n59" in short and "line 59" not in short
    assert "+ line 59" in full
    assert as_json("diff", "coder", "--path", "files:a")[0]["new"] is None
    assert len(as_json("diff", "coder", "--path", "files:a", "--full")[0]["new"]) == 1_000_001


def test_path_ignore_against_and_first(agent, store):
    step(agent, "one", {"src/a.py": b"1", "src2/b.py": b"2", "x.lock": b"3"}, {"n": 1})
    assert names(agent.diff(path="files:./src/")) == ["src/a.py"]
    assert names(agent.diff(ignore=["files:src", "files:*.lock"])) == ["n", "src2/b.py"]
    assert names(agent.diff(ignore="files:")) == names(agent.diff(path="n")) == ["n"]
    pytest.raises(NotFoundError, agent.diff, path="files:nothing")
    pytest.raises(InvalidInputError, agent.diff, path='files:"open')
    step(agent, "two", {"src/a.py": b"ours"})
    other = store.agent("other", workdir=WORK)
    step(other, "one", {"src/a.py": b"1"}, {"n": 1})
    step(other, "two", {"src/a.py": b"theirs"})
    assert [(c.old, c.new) for c in agent.diff(against=other)] == [(b"ours", b"theirs")]
    assert as_json("diff", "coder", "--against", "other", "--first")["shared"] == 1
    assert agent.divergence(other, path="files:src").shared == 1
    assert agent.divergence(other, ignore="files:src") is None
    assert agent.divergence(other, path="files:src2") is None


def test_memory_keys_keep_their_paths(agent, store):
    memory = {"files": {"a": "in memory"}, "files:a": "a key"}
    store.agent("plain").save("one", memory)
    step(agent, "one", {"a": b"on disk"}, memory)
    assert store.agent("plain").get("files:a") == "a key"
    assert names(store.agent("plain").diff(ignore="files:a")) == ["files"]
    assert agent.get("files:a") == b"on disk"
    assert agent.get("files.a") == agent.get(("files", "a")) == "in memory"
    assert agent.get("memory.files:a") == agent.get('["files:a"]') == "a key"
    assert [agent.get(change.path) for change in agent.diff()] == [*memory.values(), b"on disk"]


@needs_any_name
def test_a_printed_path_can_be_pasted_back(agent):
    odd = ["a b[0].py", '"q"', "new\nline", "\x1b[2J", "caf\udce9", "st*r", "star", "b\\n", "end "]
    step(agent, "one", {name: b"%d\0" % at for at, name in enumerate(odd)})
    changes = as_json("diff", "coder")
    assert sorted(change["path"][1] for change in changes) == sorted(odd)
    for change in changes:
        name, text = change["path"][1], change["path_text"]
        assert text.isprintable() and f"+ {text}\n" in out("diff", "coder")
        assert invoke("show", "coder", "--path", text).stdout_bytes == read(WORK)[name]
        assert set(odd) - set(names(agent.diff(ignore=text))) == {name}


def test_get_lists_a_folder_and_explains_what_is_missing(agent):
    step(agent, "one", {"src/a.py": b"1", "src/b/c.py": b"2", ".env": b"KEY"})
    assert as_json("show", "coder", "--path", "files:src") == ["src/a.py", "src/b/c.py"]
    assert as_json("show", "coder", "--path", "files:src/a.py") == "1"
    with pytest.raises(NotFoundError, match=r"files:\.env\. It was skipped \(secret\)"):
        agent.get("files:.env")
    pytest.raises(NotFoundError, agent.get, "files:src/a.py/x")


def test_diff_with_a_workdir_shows_what_is_not_saved_and_writes_nothing(agent, store):
    step(agent, "one", {"a": b"1\n", "b": b"2\n"}, {"n": 1})
    assert out("diff", "coder", "--workdir", WORK) == "@1 one → work: no changes\n"
    step(agent, "two", {"c": b"3\n"}, {"n": 2})
    write(WORK, {"a": b"edited\n", "b": None, ".env": b"KEY"})
    before = stats(Path.cwd())
    result = invoke("diff", "coder", "--workdir", WORK)
    assert "    + edited\n- files:b\n" in result.stdout
    assert result.stderr == "A save would skip files:.env (secret).\n"
    since_one = as_json("diff", "coder", "one", "--workdir", WORK, "--ignore", "files:b")
    assert [(c["path"][1], c["new"]) for c in since_one] == [("a", "edited\n"), ("c", "3\n")]
    assert stats(Path.cwd()) == before
    assert invoke("diff", "coder", "one", "two", "--workdir", WORK).exit_code == 2
    assert "missing" in invoke("diff", "coder", "--workdir", "missing").stderr


def test_log_and_searches_see_files(agent):
    step(agent, "start", {"a.py": b"keep\n"}, {"n": 1})
    step(agent, "add", {"src/b.py": b"needle\n"})
    step(agent, "think", {}, {"n": 2})
    step(agent, "drop", {"src/b.py": b"hay\n", "a.py": None})
    assert "files:a.py removed, files:src/b.py changed" in out("log", "coder", "-n", "1")
    assert [entry["files"] for entry in as_json("log", "coder")][1:3] == [[], ["src/b.py"]]
    assert [c.step for c in agent.log(path="files:src")] == ["drop", "add"]
    found = as_json("log", "coder", "--grep", "needle")
    assert [(e["step"], e["grep"]) for e in found] == [("drop", "left"), ("add", "entered")]
    for elsewhere in ("files:a.py", "memory"):
        assert list(agent.log(grep="needle", path=elsewhere)) == []
    assert agent.bisect(bad_if_contains("hay")).first_bad.step == "drop"
    assert agent.bisect(bad_if_lost("needle")).last_good.step == "think"
    assert [bad_if_contains("hay")(agent.load(ref)) for ref in ("add", "drop")] == [True, False]


@needs_git
def test_blame_agrees_with_git_line_by_line_and_through_a_rename(agent):
    chance, lines, name = random.Random(2), [], "a.py"
    for number in range(20):
        at = chance.randint(0, len(lines))
        if number == 12:
            write(WORK, {name: None})
            name = "src/b.py"
        else:
            lines[at : at + chance.randint(0, 2)] = [b"%d\r%d\n" % (number, n) for n in range(3)]
        step(agent, f"s{number}", {name: b"".join(lines)})
    rows = git(agent.path, "blame", "-ls", "--root", "main", "--", f"files/{name}").split("\n")
    expected = [row[:40] for row in rows if len(row) > 40]
    origins = agent.blame_entries(f"files:{name}")
    assert [origin.checkpoint.commit for origin in origins] == expected
    assert [(origin.line, origin.value) for origin in origins] == list(enumerate(lines, 1))


def test_the_blame_command_lists_lines_or_changes(agent):
    step(agent, "one", {"src/a.py": b"x\ny\n", "img": b"\0"})
    step(agent, "idle", {})
    step(agent, "two", {"src/a.py": b"x\nz\n"})
    rows = [row.split() for row in out("blame", "coder", "files:src/a.py").splitlines()]
    assert [(row[1], *row[-2:]) for row in rows] == [("one", "1", "x"), ("two", "2", "z")]
    assert as_json("blame", "coder", "files:src/a.py")[1]["line"] == 2
    changes = as_json("blame", "coder", "files:src/a.py", "--changes")
    assert [(c["old"], c["new"]) for c in changes] == [("x\ny\n", "x\nz\n"), (None, "x\ny\n")]
    assert "+ z" in out("blame", "coder", "files:src")
    assert "binary" in out("blame", "coder", "files:img")
    step(agent, "remove", {"src/a.py": None})
    assert [found.op for found in agent.blame("files:src/a.py")] == ["remove", "change", "add"]


@needs_posix
def test_each_probe_runs_in_a_fresh_copy_without_old_bytecode(agent, store, tmp_path, monkeypatch):
    store.agent("coder").save("no files yet")
    write(WORK, {"a.py": b"ok = 1\n", ".gitstateignore": b"!__pycache__\n!*.pyc\n"})
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    monkeypatch.setattr(sys, "pycache_prefix", None)
    py_compile.compile("work/a.py", invalidation_mode=unchecked, doraise=True)
    for name, value in {"good": 1, "broke": 0, "later": 0}.items():
        step(agent, name, {"a.py": b"ok = %d\n" % value})
    assert any(name.endswith(".pyc") for name in agent.load().files)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    script = "import sys; sys.path += ['.']; import a; sys.exit(not a.ok)"
    test = shell.join(sys.executable, "-ISc", script)
    before = stats(WORK)
    report = out("bisect", "coder", "--run", f'cd "$GITSTATE_FILES" && mkdir litter && {test}')
    assert "First bad checkpoint: @3 broke" in report and "+ ok = 0" in report
    assert "gitstate restore coder @2 --workdir DIR" in report
    assert (stats(WORK), os.listdir(tmp_path)) == (before, [])


@needs_posix
def test_a_bisect_that_is_terminated_leaves_no_copy(agent, tmp_path, monkeypatch):
    step(agent, "one", {"a": b"1"})
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = gitstate("bisect", "coder", "--run", 'ls "$GITSTATE_FILES"; kill $PPID; exec sleep 9')
    assert (result.returncode, result.stderr, os.listdir(tmp_path)) == (143, "a\n", [])
