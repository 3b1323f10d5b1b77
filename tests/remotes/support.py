"""What the tests of remotes share."""

import random
import string
import subprocess

from gitstate.encoding import chunking
from tests.support import fsck, git


def save(agent, *steps):
    for step in steps:
        agent.append(step, {"steps": [step]}, expect=agent.head or 0)


def live(agent):
    return [checkpoint.step for checkpoint in agent.log()][::-1]


def steps(agent):
    return sorted(checkpoint.step for checkpoint in agent.log(all=True))


def refs_of(repository):
    listed = git(repository, "for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    return [row for row in listed if not row.startswith(("refs/notes/", "refs/gitstate/"))]


def assert_sound(*agents):
    for agent in agents:
        assert agent.verify().problems == ()
        fsck(agent.path)


def assert_same(one, other):
    assert one.head == other.head
    assert set(one.log(all=True)) == set(other.log(all=True))
    assert_sound(one, other)


def hook(repository, name, script):
    path = repository / "hooks" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def noise(length, alphabet=string.ascii_letters + string.digits, seed=0):
    return "".join(random.Random(f"{seed} {length}").choices(alphabet, k=length))


def fake_key(seed=0):
    """Built at run time, so that no scanner finds one in this source."""
    return "sk-" + "ant-api03-" + noise(93, seed=seed) + "AA"


def across_a_cut(text):
    """A long string in which the first cut between chunks falls in the text."""
    return "." * (chunking.MIN_PIECE - 3) + text + "." * 40_000


def is_cut(text):
    return not any(
        text.encode() in chunk for chunk in chunking.chunks_of(across_a_cut(text).encode())
    )


def every_byte(store):
    """All files as they are, and all objects, reachable or not, as stock git unpacks them."""
    files = [path for path in store.rglob("*") if path.is_file()]
    found = [bytes(path) + path.read_bytes() for path in files]
    for repository in store.glob("*.git"):
        command = ["git", "--git-dir", repository, "cat-file", "--batch-all-objects", "--batch"]
        found.append(subprocess.run(command, capture_output=True, check=True).stdout)
    return b"\n".join(found)
