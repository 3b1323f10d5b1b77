import os
import subprocess
import sys

import pytest

from gitstate import Store
from tests.postgres.servers import Relay
from tests.support import ROOT


@pytest.fixture
def machine(database, tmp_path):
    """Gives a store with a cache and connections of its own."""
    return lambda name, url=database, **settings: Store(url, cache=tmp_path / name, **settings)


@pytest.fixture
def a(machine):
    return machine("a").agent("x")


@pytest.fixture
def b(machine):
    return machine("b").agent("x")


@pytest.fixture
def relay(postgres):
    with Relay(postgres) as relay:
        yield relay


@pytest.fixture
def start(database, tmp_path):
    """Runs a script on another machine, with `store` and `agent` set, and short leases."""
    children = []

    def start(script, cache="child", url=database, lease=0.5):
        setup = (
            "import os, signal, sys, gitstate\n"
            "from gitstate.core.postgres import leases\n"
            f"leases.LOCK_SECONDS = leases.CALLER_SECONDS = {lease}\n"
            f"store = gitstate.Store({url!r}, cache={str(tmp_path / cache)!r}, lock_timeout=120)\n"
            "agent = store.agent('x')\n"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        children.append(
            subprocess.Popen([sys.executable, "-u", "-c", setup + script], env=environment, **pipes)
        )
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()
