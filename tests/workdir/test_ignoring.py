"""Ignore rules, with stock git as the oracle."""

import os
import random
import subprocess

import pytest

from gitstate.workdir import ignoring
from tests.support import needs_git
from tests.workdir.support import Link, needs_any_name, read, write

pytestmark = [needs_git, needs_any_name]

NAMES = [
    "a",
    "b",
    "ab",
    "a.o",
    "B",
    "a b",
    "a ",
    "#a",
    "!a",
    "[a]",
    "*",
    "a\\",
    "\udcff",
    "\t",
    "é",
]
PIECES = [
    *(b"a", b"b", b"a", b"b", b"ab", b"*", b"*", b"**", b"**", b"***", b"?", b"??", b"*.o", b"a*"),
    *(b"*b", b"[ab]", b"[!a]", b"[^a]*", b"[a-c]?", b"[[:upper:]]", b"[[:no:]]", b"[a", b"[a]"),
    *(b"\\[a]", b"\\*", b"\\#a", b"#a", b"\\!a", b"a b", b"a\\ ", b"a\\", b"a\\\\", b"a\\\\ "),
    *(b"\xff", b"\t", "é".encode(), b"{a,b}", b"**b", b".", b"", b"\\a", b"[]]", b"[a/b]"),
    *(b"*a*", b"*?*b", b"*a*.*", b"[b-a]", b"[!]a]", b"[a-]", b"[\\a-\\b]", b"[[:a]", b"**\\"),
]
HARD = [
    b"\xef\xbb\xbfa\n",
    b"a\r\nb\r",
    b"a  \n b\n",
    b"*\n!*/\n!a\n",
    b"a/\n!a/b\n",
    b"a/*\n!a/b\n",
    b"a/**\n!a/**/b\n",
    b"/a\n",
    b"**/a/b\n",
    b"a/**/\n",
    b"a/**/**/b\n",
    b"link/\n",
    b"!\n/\n!/\n//\n",
    b"a\\/b\n",
    b".gitignore\n",
    b"**\\/b\n",
    b"a[!x]b\n",
]


def random_rules(generator):
    def line():
        glob = b"/".join(generator.choices(PIECES, k=generator.choice([1, 1, 1, 2, 2, 3])))
        start = generator.choice([b"", b"", b"", b"/", b"!", b"!", b"!/"])
        return start + glob + generator.choice([b"", b"", b"", b"/", b" ", b"\r"])

    return b"\n".join(line() for _ in range(generator.randint(1, 6)))


def random_case(generator):
    files = {".gitignore": random_rules(generator)}
    for _ in range(14):
        above = generator.choices(["a", "a", "b", "ab"], k=generator.randint(0, 3))
        name = generator.choice([*NAMES, ".gitignore"])
        path = "/".join([*above, name])
        if not any(f"{path}/".startswith(f"{old}/") or old.startswith(f"{path}/") for old in files):
            files[path] = random_rules(generator) if name == ".gitignore" else b""
    return files


def run_git(folder, *arguments, paths=()):
    given = b"".join(os.fsencode(path) + b"\0" for path in paths)
    return subprocess.check_output(["git", *arguments], cwd=folder, input=given)


def as_git_has_it(folder):
    listed = run_git(folder, "ls-files", "-zco", "--exclude-standard")
    return set(map(os.fsdecode, listed.split(b"\0")[:-1]))


def assert_as_git(agent, work, cases, tracked=()):
    """Each case has a folder of its own, so that git runs once."""
    for number, files in enumerate(cases):
        write(work / str(number), files)
    run_git(work, "init", "-q")
    run_git(work, "update-index", "--add", "-z", "--stdin", paths=tracked)
    expected = as_git_has_it(work)
    taken = set(agent.load(agent.save("plan")).files)
    wrong = sorted(taken ^ expected)[:3]
    assert [(path, path in taken, cases[int(path.split("/")[0])]) for path in wrong] == []
    assert 0 < len(expected) < sum(map(len, cases))


def test_hard_cases(agent, work):
    tree = dict.fromkeys(["a/a", "a/b", "a/c/b", "a/c/a/b", "b", "c/a", "c/b/a"], b"")
    cases = [{**tree, "link": Link("a"), ".gitignore": rules} for rules in HARD]
    cases.append({**tree, "rules": b"*", ".gitignore": Link("rules")})
    cases.append({**tree, ".gitignore/a": b"*"})
    cases.append({**tree, ".gitignore": b"a\nb\n", "c/.gitignore": b"!b\n", "a/.gitignore": b"!*"})
    assert_as_git(agent, work, cases)


@pytest.mark.slow
def test_random_rule_sets(agent, work, request):
    count = 3000 if request.config.getoption("--all-faults") else 120
    cases = [random_case(random.Random(seed)) for seed in range(count)]
    paths = [f"{number}/{path}" for number in range(0, count, 2) for path in cases[number]]
    assert_as_git(agent, work, cases, tracked=paths[::4])


def test_each_named_class(agent, work):
    classes = "alnum alpha blank cntrl digit graph lower print punct space upper xdigit"
    tree = {f"x{os.fsdecode(bytes([byte]))}": b"" for byte in range(1, 130) if byte != ord("/")}
    write(work, tree)
    run_git(work, "init", "-q")
    for name in classes.split():
        write(work, {".gitignore": f"x[[:{name}:]]".encode()})
        assert set(agent.load(agent.save(name)).files) == as_git_has_it(work), name


def test_a_glob_with_many_stars_does_not_hang(agent, work):
    write(work, {".gitignore": b"*a" * 30 + b"*b", "a" * 200: b"", "a" * 200 + "b": b""})
    assert list(agent.load(agent.save("plan")).files.skipped) == ["a" * 200 + "b"]


@pytest.mark.parametrize("below", ["", "app"])
@pytest.mark.parametrize(
    ("version", "options"),
    [("2", []), ("3", ["--separate-git-dir=../elsewhere"]), ("4", ["--object-format=sha256"])],
)
def test_a_tracked_file_is_never_ignored(store, work, settled, version, options, below):
    long = f"out/{'long' * 50}"
    files = dict.fromkeys(["a.log", "b.log", long, "out/new", "out/sub/a", "out.log"], b"1")
    write(folder := work / below, {**files, ".gitignore": b"*.log\nout/\n"})
    run_git(work, "init", "-q", *options)
    agent = store.agent("coder", workdir=folder)
    assert list(agent.load(agent.save("before")).files) == [".gitignore"]
    run_git(folder, "add", "-f", "a.log", long)
    run_git(folder, "add", "-f", *["--intent-to-add"] * (version != "2"), "out/sub/a")
    run_git(folder, "update-index", "--index-version", version)
    taken = agent.load(agent.save("plan")).files
    assert set(taken) == as_git_has_it(folder) == {".gitignore", "a.log", long, "out/sub/a"}
    assert list(taken.skipped) == ["b.log", "out.log", "out/new"]
    write(folder, dict.fromkeys(files, b"2"))
    agent.restore("plan")
    assert read(folder / "out") == {long[4:]: b"1", "new": b"2", "sub/a": b"1"}


def test_each_repository_tracks_its_own_files_and_the_other_reasons_still_hold(agent, work):
    files = dict.fromkeys(["a.log", "b.log", ".env"], b"")
    write(work, {".gitignore": b"*.log\n", ".gitstateignore": b"b.log\n"})
    for name in ("lib", "damaged"):
        write(work / name, files)
        run_git(work / name, "init", "-q")
        run_git(work / name, "add", *files)
    os.truncate(work / "damaged/.git/index", 100)
    taken = agent.load(agent.save("plan")).files
    assert list(taken) == [".gitignore", ".gitstateignore", "lib/a.log"]


def test_gitstateignore_adds_to_gitignore_and_has_the_last_word(agent, work):
    write(work, dict.fromkeys(["a.log", "a.tmp", "src/a.log", "src/a.tmp", "src/b.tmp"], b""))
    write(work, {".gitstateignore": b"*.tmp\n!/a.log\n", "src/.gitstateignore": b"!b.tmp\n"})
    write(work, {".gitignore": b"*.log\n", "src/.gitignore": b"!a.tmp\n"})
    skipped = agent.load(agent.save("plan")).files.skipped
    assert skipped == dict.fromkeys(["a.tmp", "src/a.log", "src/a.tmp"], ignoring.IGNORED)


@pytest.mark.parametrize("file", [".gitignore", ".gitstateignore"])
def test_a_changed_rule_reaches_folders_that_did_not_change(agent, work, settled, file):
    write(work, {"src/deep/a": b"1", "src/deep/b": b"2", file: b"a\n"})
    assert list(agent.load(agent.save("plan")).files) == [file, "src/deep/b"]
    write(work, {file: b"/src/**/b\n"})
    assert list(agent.load(agent.save("execute")).files) == [file, "src/deep/a"]
