"""`gitstate view`, and the cost of the page. None of these needs a browser."""

import json
import random
import shlex
import sys
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest

from gitstate.repo.objectstore import ObjectStore
from gitstate.viewer import build_page
from tests.support import gitstate, invoke


@pytest.fixture
def view_arguments(agent):
    agent.save("plan", {"budget": 3})
    return ("--dir", agent.store.address, "view")


def test_it_writes_a_file_or_standard_output(agent, view_arguments):
    result = invoke(*view_arguments, "researcher", "-o", "run.html", "--json")
    page = Path("run.html").read_bytes()
    assert json.loads(result.stdout) == {"file": str(Path.cwd() / "run.html"), "size": len(page)}
    assert page == build_page(agent).encode()
    assert invoke(*view_arguments, "researcher", "-o", "-").stdout_bytes == page


def test_without_a_file_it_opens_a_private_one(agent, view_arguments, monkeypatch, tmp_path):
    browser = tmp_path / "browser.py"
    browser.write_text("import pathlib, sys\npathlib.Path('opened').write_text(sys.argv[1])")
    monkeypatch.setenv("BROWSER", shlex.join([sys.executable, str(browser), "%s"]))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = gitstate(*view_arguments, "researcher")
    opened = Path(url2pathname(urlparse(Path("opened").read_text()).path))
    assert (result.returncode, result.stderr) == (0, "") and str(opened) in result.stdout
    assert opened.read_text(encoding="utf-8") == build_page(agent)
    assert opened.parent.stat().st_mode & 0o077 == 0


@pytest.mark.folder
def test_errors_name_the_cause_and_leave_the_file(view_arguments):
    Path("run.html").write_text("kept")
    result = invoke(*view_arguments, "reseacher", "-o", "run.html")
    assert result.exit_code == 3 and "Did you mean 'researcher'?" in result.stderr
    assert Path("run.html").read_text() == "kept"
    result = invoke(*view_arguments, "researcher", "-o", "absent/run.html")
    assert result.exit_code == 3 and "absent/run.html" in result.stderr
    assert invoke(*view_arguments, "researcher", "-o", "-", "--json").exit_code == 2


@pytest.mark.parametrize("role", ["role", "no conversation"])
def test_the_page_and_the_reading_grow_with_the_change(agent, monkeypatch, role):
    def noise(length):
        return chance.randbytes(length // 2).hex()

    chance = random.Random(0)
    memory = {
        "messages": [{role: "user", "content": noise(1000)} for _ in range(400)],
        "table": {noise(8): noise(1000) for _ in range(400)},
        "stream": noise(400_000),
    }
    size = agent.save("start", memory).size
    first = len(build_page(agent))
    for _ in range(40):
        memory["messages"] = [*memory["messages"][1:], {role: "user", "content": noise(100)}]
        memory["table"][chance.choice(list(memory["table"]))] = noise(100)
        memory["stream"] += noise(100)
        agent.save("step", memory)
    read, sizes = ObjectStore.read_file, []

    def counted(objects, id):
        sizes.append(len(data := read(objects, id)))
        return data

    monkeypatch.setattr(ObjectStore, "read_file", counted)
    assert len(build_page(agent)) - first < 40 * 1000
    assert size < sum(sizes) < 40 * size / 4
