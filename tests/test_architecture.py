"""Imports point down the design's list, and heavy libraries stay off the common paths."""

import ast
import subprocess
import sys

import pytest

import gitstate
from tests.support import ROOT

# A module may import its own package and those on lower rows, but not its neighbours on a row.
LAYERS = [
    ["__init__", "__main__"],
    ["cli"],
    ["viewer"],
    ["demo"],
    ["integrations"],
    ["sessions"],
    ["dropin"],
    ["importing"],
    ["store"],
    ["agent"],
    ["agent_history"],
    ["remotes"],
    ["saving", "savehooks", "maintenance"],
    ["history"],
    ["checkpoint"],
    ["transcripts", "encoding", "repo"],
    ["paths", "events", "asynchronous", "objects"],
    ["errors"],
]
DEPTH = {name: depth for depth, row in enumerate(LAYERS) for name in row}
SOURCES = sorted((ROOT / "gitstate").rglob("*.py"))


def imports(node):
    """What a module imports when it runs; names for annotations alone don't count."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def test_imports_point_down():
    upward = []
    for path in SOURCES:
        own = path.relative_to(ROOT / "gitstate").parts[0].removesuffix(".py")
        for name in imports(ast.parse(path.read_text(encoding="utf-8"))):
            top, target, *_ = (*name.split("."), "")
            if top == "gitstate" and target in gitstate.__all__:
                target = gitstate._HOMES.get(target, "errors").partition(".")[0]
            if top == "gitstate" and target != own and DEPTH[target] <= DEPTH[own]:
                upward.append((path.name, name))
            if top == "dulwich" and own != "repo":
                upward.append((path.name, name))
    assert upward == []


def test_every_public_name_exists():
    assert [name for name in gitstate.__all__ if not hasattr(gitstate, name)] == []


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import gitstate.cli", ["orjson", "gitstate.store"]),
        (
            "import gitstate; gitstate.Store('s').agent('a').save('x')",
            ["click", "gitstate.remotes"],
        ),
    ],
)
def test_heavy_libraries_stay_unimported(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    heavy = {"deepdiff", "dulwich", "pydantic", "jmespath", "gitstate.transcripts", *unwanted}
    assert heavy.isdisjoint(loaded.stdout.split())
