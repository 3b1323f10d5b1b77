import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gitstate.core import packer

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.support", "tests.faults.scenarios")

HOST_PREFIXES = (
    "GITSTATE_",
    "GIT_",
    "PG",
    "XDG_",
    "CLAUDE_",
    "CODEX_",
    "PI_",
    "OPENCLAW_",
    "ANTHROPIC_",
    "OPENAI_",
)


def pytest_addoption(parser):
    parser.addoption(
        "--all-faults", action="store_true", help="try every fault point, not a seeded sample"
    )
    parser.addoption(
        "--postgres", action="store_true", help="run the tests that take a store on PostgreSQL"
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("postgres"):
        wanted = [
            item
            for item in items
            if "address_of" in item.fixturenames
            and "first_release" not in item.fixturenames
            and not item.get_closest_marker("folder")
        ]
        config.hook.pytest_deselected(items=list(set(items) - set(wanted)))
        items[:] = wanted


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A throwaway home and working directory, so no test sees real sessions or settings."""
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(HOST_PREFIXES)]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    # Windows finds this folder through the registry, not the home. platformdirs takes an override.
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(home / "AppData" / "Local"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    return home


@pytest.fixture(autouse=True)
def no_background_packing(monkeypatch):
    """So that one test's agents are not packed in the middle of another's faults."""
    monkeypatch.setattr(packer, "IDLE_SECONDS", 1e6)
    yield
    packer._timers.take(lambda key: True)


@pytest.fixture
def address_of(tmp_path, request):
    """Gives what opens the test's store of some name, in `Store(...)` or after `--dir`."""
    if not request.config.getoption("postgres"):
        return lambda name: str(tmp_path / name)
    database = request.getfixturevalue("database")
    return lambda name: f"{database}_{name}"


@pytest.fixture
def address(address_of):
    return address_of("store")


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres.servers import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def database(postgres, monkeypatch):
    """The URL of a new store on PostgreSQL."""
    from gitstate.core.postgres import database
    from tests.postgres.servers import PASSWORD

    monkeypatch.setenv("PGPASSWORD", PASSWORD)  # So that a store's `address` opens it.
    yield postgres.new_store()
    while database._open:
        database._open.popitem()[1].close()


@pytest.fixture
def store(address):
    from gitstate import Store

    with Store(address) as store:
        yield store


@pytest.fixture
def agent(store):
    return store.agent("researcher")


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """Runs a script on the last release of format 1, in a process of its own."""
    folder, root = tmp_path_factory.mktemp("release"), Path(__file__).parent.parent
    command = ["git", "-C", root, "archive", "4da30e8", "gitstate"]
    if (
        not shutil.which("git")
        or (archive := subprocess.run(command, capture_output=True)).returncode
    ):
        pytest.skip("this clone lacks the first release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")

    def run(script):
        environment = {**os.environ, "PYTHONPATH": str(folder)}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)

    return run
