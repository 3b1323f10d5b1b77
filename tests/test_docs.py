"""The examples in the README and the docs run, and print what they say that they print."""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gitstate
from tests import reference
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL_FRAMEWORKS = {
    "adk.md": "google.adk",
    "pydantic-ai.md": "pydantic_ai",
    "strands.md": "strands",
}
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(
    r"^\$ ((?:[^\n]*<<'(\w+)'\n.*?\n\2)|(?:[^\n]*\\\n)*[^\n]*)\n(.*?)(?=^\$ |\Z)",
    re.DOTALL | re.MULTILINE,
)
VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:.]+(?:\+00:00|Z)?|\b[0-9a-f]{7,40}\b"
    r"|[\d.]+ [KM]?B\b|(?<![\w.])[/~]\S*/\S+"
    r"|PURGED-\w+|(?:Process|kill) \d+"
)


def normalised(text):
    """The lines, without the times, ids, sizes and paths that differ from run to run."""
    return [" ".join(VARYING.sub("*", line).split()) for line in text.splitlines() if line.strip()]


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def write_broken_session(home):
    """The reader's own Claude Code session, which `gitstate sessions` and `--last` find."""
    session = "5f0c2b1e-7d43-4a8e-9b6a-3c1d2e4f5a6b"
    call = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "make"}}
    turns = [("user", "Fix the build"), ("assistant", [call]), ("user", "Hello?")]
    records = [
        {
            "type": role,
            "uuid": f"u{index}",
            "parentUuid": f"u{index - 1}" if index else None,
            "sessionId": session,
            "cwd": "/srv/shop",
            "message": {"role": role, "content": content},
        }
        for index, (role, content) in enumerate(turns)
    ]
    path = home / ".claude/projects/-srv-shop" / f"{session}.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def run_page(page):
    """Runs in a process of its own, as a reader would go through the page."""
    namespace = sys.modules["__main__"].__dict__
    for language, code in BLOCK.findall(Path(page).read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
            continue
        for command, _, shown in COMMAND.findall(code):
            done = subprocess.run(
                ["bash", "-c", command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            printed = iter(normalised(done.stdout))
            missing = [line for line in normalised(shown) if line != "..." and line not in printed]
            # Only a command that succeeds in silence may be shown without its output.
            silent = done.returncode == 0 and not done.stdout.strip()
            assert silent or shown.strip(), f"$ {command}\n{done.stdout}\nshows no output"
            assert not missing, f"$ {command}\n{done.stdout}\ndid not print: {missing[0]}"


def with_examples(pages):
    """The page on services makes 300 threads."""
    return [
        pytest.param(page, marks=[pytest.mark.slow] * (page.name == "service.md"))
        for page in pages
        if BLOCK.search(page.read_text(encoding="utf-8"))
    ]


@pytest.mark.parametrize("page", with_examples(PAGES), ids=page_name)
def test_examples_run(page, home, tmp_path_factory, monkeypatch, request):
    if page.name == "postgres.md":
        monkeypatch.setenv("GITSTATE_DIR", request.getfixturevalue("database"))
    if page.name in OPTIONAL_FRAMEWORKS:
        pytest.importorskip(OPTIONAL_FRAMEWORKS[page.name], exc_type=ImportError)
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    if sys.dont_write_bytecode:  # Each command would otherwise compile all that it imports.
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
    write_broken_session(home)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = f"import tests.test_docs as docs; docs.run_page({str(page)!r})"
    done = subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```$|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [name for name in map(page_name, PAGES[1:]) if f"({name})" not in readme] == []


def test_the_command_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render(), reference.__doc__


def test_every_command_has_an_example():
    assert [name for name, text in reference.help_texts() if "Example" not in text] == []


def test_the_python_reference_names_everything_public():
    text = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    methods = [
        name
        for public in (gitstate.Store, gitstate.Agent)
        for name, _ in inspect.getmembers(public)
        if not name.startswith("_")
    ]
    assert [n for n in (*gitstate.__all__, *methods) if not re.search(rf"`\.?{n}\b", text)] == []
