"""Ignore rules, with stock git as the oracle."""

import os
import random
import subprocess

import pytest

from gitstate.workdir import ignoring
from tests.support import git, needs_git
from tests.workdir.support import Link, needs_any_name, write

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


def assert_as_git(agent, work, cases):
    """Each case has a folder of its own, so that git runs once."""
    for number, files in enumerate(cases):
        write(work / str(number), files)
    git(work / ".git", "init")
    listed = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-standard"], cwd=work)
    expected = set(map(os.fsdecode, listed.split(b"\0")[:-1]))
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


def test_random_rule_sets(agent, work, request):
    count = 3000 if request.config.getoption("--all-faults") else 120
    assert_as_git(agent, work, [random_case(random.Random(seed)) for seed in range(count)])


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
