"""Frameworks that are too old, or that have renamed what the integrations rely on."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from langgraph.checkpoint.serde import types

from gitstate import InvalidInputError, UnsupportedFormatError
from gitstate.integrations._versions import OLDEST
from gitstate.integrations.langgraph import GitSaver, compat
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD
from tests.integrations.langgraph.support import needs_deltas
from tests.support import ROOT

MODULES = {"claude-agent-sdk": "claude", "langgraph": "langgraph", "openai-agents": "openai_agents"}


def python(code, first_on_path):
    path = os.pathsep.join([str(first_on_path), str(ROOT)])
    command, environment = [sys.executable, "-c", code], os.environ | {"PYTHONPATH": path}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_oldest_versions_are_those_that_the_extras_declare():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {line for extra in project["optional-dependencies"].values() for line in extra}
    assert {f"{package}>={version}" for package, version in OLDEST.items()} <= declared


@pytest.mark.parametrize(
    ("package", "version"),
    [("langgraph", "0.6.11"), ("openai-agents", "0.9.0"), ("claude-agent-sdk", "0.1.7rc1")],
)
def test_a_framework_that_is_too_old_is_named_with_the_version_needed(tmp_path, package, version):
    (folder := tmp_path / f"{package.replace('-', '_')}-{version}.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    said = python(f"import gitstate.integrations.{MODULES[package]}", tmp_path).stderr
    assert f"needs {package} {OLDEST[package]} or later, and {version} is installed" in said
    assert f"pip install -U {package}" in said


def converse(folder):
    graph = graphs.abc(GitSaver(folder), graphs.DeltaLog)
    for turn in range(3):
        graph.invoke({"log": [turn]}, THREAD)


@needs_deltas
@pytest.mark.slow
def test_a_thread_is_stored_the_same_after_langgraph_renames_its_snapshot_class(tmp_path, store):
    renamed = tmp_path / "renamed" / "langgraph"
    shutil.copytree(Path(types.__file__).parents[2], renamed, ignore=lambda *_: ["__pycache__"])
    for path in renamed.rglob("*.py"):
        path.write_bytes(re.sub(rb"\b_DeltaSnapshot\b", b"_WholeValue", path.read_bytes()))
    code = f"""if True:
        from langgraph.checkpoint.serde.types import _WholeValue
        from tests.integrations.test_versions import converse
        converse({str(tmp_path / "theirs")!r})"""
    result = python(code, renamed.parent)
    assert result.returncode == 0, result.stderr
    converse(store)

    def stored(saver):
        agent = saver.store.agent("t")
        states = [agent.load(found) for found in agent.log()]
        return [(state.memory, state.extra["snapshots"]) for state in states]

    theirs = GitSaver(tmp_path / "theirs")
    assert stored(theirs) == stored(GitSaver(store))
    assert any(snapshots for _, snapshots in stored(theirs))
    state = graphs.abc(theirs, graphs.DeltaLog).get_state(THREAD)
    assert state.values == {"log": [0, *"abc", 1, *"abc", 2, *"abc"]}


@needs_deltas
def test_a_snapshot_that_is_not_recognised_is_neither_stored_nor_read(tmp_path, monkeypatch):
    converse(tmp_path / "before")
    monkeypatch.setattr(compat, "_Snapshot", None)
    with pytest.raises(InvalidInputError, match="'log' holds LangGraph's.*Upgrade gitstate"):
        converse(tmp_path / "after")
    with pytest.raises(UnsupportedFormatError, match="needs langgraph 1.2"):
        list(GitSaver(tmp_path / "before").list(THREAD))
