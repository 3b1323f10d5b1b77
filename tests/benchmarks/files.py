"""A working folder, beside stock git with a private repository."""

import itertools
import os
import random
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from gitstate import Store
from tests.benchmarks.measuring import (
    alternated,
    disk_usage,
    megabytes,
    relative,
    row,
    scratch,
    timed,
)
from tests.support import ROOT, git, gitstate

# The usual patterns for a Python project, less those that would hide much of an installed package.
GITIGNORE = """
__pycache__/ *.py[cod] *$py.class *.so .Python build/ develop-eggs/ dist/ downloads/ eggs/ .eggs/
lib64/ parts/ sdist/ var/ wheels/ share/python-wheels/ *.egg-info/ .installed.cfg *.egg MANIFEST
*.manifest *.spec pip-log.txt pip-delete-this-directory.txt htmlcov/ .tox/ .nox/ .coverage
.coverage.* .cache nosetests.xml coverage.xml *.cover *.py,cover .hypothesis/ .pytest_cache/ cover/
*.mo *.pot *.log local_settings.py db.sqlite3 db.sqlite3-journal instance/ .webassets-cache .scrapy
docs/_build/ .pybuilder/ target/ .ipynb_checkpoints profile_default/ ipython_config.py .pdm.toml
__pypackages__/ celerybeat-schedule celerybeat.pid *.sage.py .env .venv env/ venv/ ENV/ env.bak/
venv.bak/ .spyderproject .spyproject .ropeproject /site .mypy_cache/ .dmypy.json dmypy.json .pyre/
.pytype/ cython_debug/ .idea/ .DS_Store
"""
PEAK = """
import sys
from gitstate import Store
agent = Store(sys.argv[1]).agent("coder", workdir=sys.argv[2])
{}
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def real_tree(work, count=15_000):
    """Copies installed packages, and then the standard library, until it has that many files."""
    places = [Path(sysconfig.get_path(name)) for name in ("purelib", "stdlib")]
    found = ((place, path) for place in places for path in sorted(place.rglob("*")))
    for place, path in found:
        if path.is_file() and path.stat().st_size < 50e6 and count:
            copy = work / place.name / path.relative_to(place)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)
            count -= path.suffix not in (".pyc", ".so")
    (work / ".gitignore").write_text("\n".join(GITIGNORE.split()))
    os.sync()
    time.sleep(1)  # Neither trusts its cache for a file that is as new as the cache.


def commit(peer, work):
    git(peer, "--work-tree", work, "add", "-A")
    git(peer, "--work-tree", work, "-c", "gc.auto=0", "commit", "-qm", "step")


def snapshots(folder):
    work, serial = folder / "work", itertools.count()
    real_tree(work)
    agents, peers = [], []

    def first_save():
        agents.append(Store(folder / f"store-{next(serial)}").agent("coder", workdir=work))
        agents[-1].save("first")

    def first_commit():
        peers.append(folder / f"peer-{next(serial)}")
        git(peers[-1], "init", "--bare")
        commit(peers[-1], work)

    ours, theirs = alternated(first_save, first_commit)
    agent, peer = agents[-1], peers[-1]
    paths = [work / path for path in agent.load().files]
    size = megabytes(sum(path.stat().st_size for path in paths))
    relative(f"First snapshot: {len(paths):,} files, {size}", ours, theirs, "git")
    sources = [path for path in paths if path.suffix == ".py"]
    choose = random.Random(1).choice
    os.sync()

    def edited(action):
        """Both see every edit, so the other catches up untimed."""
        with choose(sources).open("a") as file:
            file.write(f"# {next(serial)}\n")
        spent = timed(action)
        (in_process if action is by_git else by_git)()
        return spent

    def in_process():
        agent.save("edit")

    def by_git():
        commit(peer, work)

    def by_command():
        gitstate("--dir", agent.store.path, "save", "coder", "edit", "--workdir", work, check=True)

    def by_program():
        script = f"import gitstate; gitstate.Store({str(agent.store.path)!r})"
        script += f".agent('coder', workdir={str(work)!r}).save('edit')"
        subprocess.run([sys.executable, "-c", script], check=True)

    def restore():
        edited(in_process)
        spent = timed(lambda: agent.restore("HEAD~1"))
        by_git()
        return spent

    actions = (in_process, by_git, by_program, by_command)
    rounds = [[*map(edited, actions), restore()] for _ in range(9)]
    save, theirs, program, command, back = map(statistics.median, zip(*rounds, strict=True))
    relative("A save with one file changed", save, theirs, "git")
    relative("The same in a new process", program, theirs, "git")
    relative("The same with `gitstate save`", command, theirs, "git")
    relative("A restore of one changed file", back, save, "the save")


def growing_file(folder):
    text = b"".join(path.read_bytes() for path in sorted(Path(os.__file__).parent.rglob("*.py")))
    log, agent = (
        folder / "work/log.txt",
        Store(folder / "store").agent("a", workdir=folder / "work"),
    )
    log.parent.mkdir()
    for number in range(101):
        log.write_bytes(text[: 10_000_000 + 2000 * number])
        agent.save("append")
    agent.gc()
    what = "Disk for a 10 MB text file appended to 100 times, after `gc`"
    relative(what, disk_usage(agent.path), log.stat().st_size, "the file", megabytes)


def memory(folder):
    def peak(code):
        command = [sys.executable, "-c", PEAK.format(code), folder / "store", folder / "work"]
        return 1024 * int(subprocess.check_output(command, cwd=ROOT))

    (folder / "work").mkdir()
    bare = peak("agent.save('empty')")
    for number in range(1000):
        size = 40_000_000 if number < 5 else 804_000
        (folder / f"work/{number}").write_bytes(random.Random(number).randbytes(size))
    for what, code in (
        ("save", "agent.save('full')"),
        ("restore that removes it", "agent.restore('empty')"),
        ("restore that writes it", "agent.restore(2)"),
        ("`gc`", "agent.gc()"),
    ):
        used = peak(code)
        row(
            f"Peak memory, 1 GB in 1,000 files of up to 40 MB: {what}",
            megabytes(used),
            f"an empty folder {megabytes(bare)}",
            f"{(used - bare) / 40e6:.1f}x the largest file above",
        )


def main():
    for measure in (snapshots, growing_file, *([memory] if sys.platform == "linux" else [])):
        with scratch() as folder:
            measure(folder)
