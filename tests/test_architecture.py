"""The package's layers, and what may reach what. See docs/contributing.md."""

import ast
import graphlib
import subprocess
import sys
from functools import cache
from importlib import import_module

import pytest

import gitstate
from tests.support import ROOT

# A package may import those on lower rows. On its own row it may import only those to its right.
LAYERS = [
    ["__main__", "cli"],
    ["integrations"],
    ["__init__"],
    ["sessions", "dropin", "importing"],
    ["store", "agent"],
    ["viewer", "remotes", "redaction"],
    ["history"],
    ["core"],
    ["transcripts", "encoding", "workdir", "repo"],
    ["_util"],
    ["errors"],
]
ORDER = [name for row in LAYERS for name in row]
INDEPENDENT = {"transcripts", "encoding", "workdir", "repo"}
PUBLIC = {"agent", "store", "errors", "transcripts"}
# It compares stored chunks by id, where the public API would read the whole file at every turn.
READS_THE_CORE = {"gitstate.sessions.versions"}
# Pure functions that touch no store, and have not earned a public name.
MAY_ALSO_IMPORT = {
    # An import refuses a run that can't be stored before it writes the first checkpoint, and
    # names its steps from what the messages say.
    "importing": {"gitstate.encoding", "gitstate.encoding.limits", "gitstate.transcripts.messages"},
    # Advice on a broken file says how many messages going back would lose, and a write asks
    # whether it would move bytes that Codex has counted.
    "sessions": {"gitstate.transcripts.comparing", "gitstate.transcripts.rollouts"},
}

PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "gitstate").rglob("*.py"))
}
SCRIPTS = {f"hooks.{path.stem}": path for path in sorted((ROOT / "hooks").glob("*.py"))}


@cache
def nodes(module):
    return list(ast.walk(ast.parse((PATHS | SCRIPTS)[module].read_text(encoding="utf-8"))))


def imports(module):
    """Each module that it imports, with the name taken from it. Lazy and type-only ones count."""
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            for alias in node.names:
                full = f"{node.module}.{alias.name}"
                yield (full, None) if full in PATHS else (node.module, alias.name)


def own_imports(module):
    return [(target, name) for target, name in imports(module) if target in PATHS]


def package(module):
    return (*module.split("."), "__init__")[1]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_published(module, name):
    return module in ("gitstate", "gitstate.transcripts") and name in import_module(module).__all__


def test_imports_point_down():
    pairs = [(module, target) for module in PATHS for target, _ in own_imports(module)]
    assert [
        (module, target)
        for module, target in pairs
        if ORDER.index(package(target)) < ORDER.index(package(module))
        or len({package(module), package(target)} & INDEPENDENT) == 2
    ] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: {target for target, _ in own_imports(module)} for module in PATHS}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(PATHS)


def test_only_repo_imports_dulwich():
    users = {package(m) for m in PATHS for target, _ in imports(m) if target.startswith("dulwich")}
    assert users == {"repo"}


def private_uses(module):
    """Private names that it imports, and private attributes that it uses but never defines."""
    attributes = [node for node in nodes(module) if isinstance(node, ast.Attribute)]
    defined = {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls")}
    for node in nodes(module):
        if isinstance(node, ast.FunctionDef):
            defined.add(node.name)
    allowed = defined | {"_replace", "_asdict", "_fields", "_exit"}  # Public in the stdlib.
    yield from (name for _, name in own_imports(module) if name and is_private(name))
    yield from (ast.unparse(n) for n in attributes if is_private(n.attr) and n.attr not in allowed)


def test_no_module_uses_anothers_private_names():
    assert [(module, use) for module in PATHS | SCRIPTS for use in private_uses(module)] == []


def test_integrations_and_hooks_import_only_what_is_published():
    modules = [*(module for module in PATHS if package(module) == "integrations"), *SCRIPTS]
    assert [
        (module, target, name)
        for module in modules
        for target, name in own_imports(module)
        if package(target) != "integrations"
        and not is_published(target, name)
        and (target, name) != ("gitstate.cli", "main")  # The command itself.
    ] == []


def test_sessions_and_importing_are_built_on_the_public_api():
    modules = [m for m in PATHS if package(m) in LAYERS[3] and m not in READS_THE_CORE]
    assert [
        (module, target, name)
        for module in modules
        for target, name in own_imports(module)
        if package(target) not in (*LAYERS[3], "_util")
        and target not in MAY_ALSO_IMPORT.get(package(module), ())
        and (target.removeprefix("gitstate.") not in PUBLIC or name == "handle_of")
    ] == []


def test_every_public_name_exists():
    assert [name for name in gitstate.__all__ if not hasattr(gitstate, name)] == []


def test_type_checkers_see_the_same_public_names():
    exported = [node.asname for node in nodes("gitstate") if isinstance(node, ast.alias)]
    assert sorted(filter(None, exported)) == gitstate.__all__


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import gitstate.cli", ["orjson", "gitstate.store"]),
        (
            "import gitstate; gitstate.Store('s').agent('a').save('x')",
            ["click", "gitstate.remotes", "gitstate.repo.ledger", "gitstate.workdir.scanning"],
        ),
        (
            "import os; from gitstate.cli import cli; os.mkdir('w'); open('w/a', 'w').write('1'); "
            "open('w/.gitignore', 'w').write('*.py[cod]'); "
            "cli('save a x w/a --workdir w'.split(), standalone_mode=False)",
            ["gitstate.importing.messages", "gitstate.workdir.writing"],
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
