"""Prints the tables of docs/benchmarks.md: `python -m tests.benchmarks [NAME...]`."""

import compileall
import sys
from importlib import import_module

from tests.benchmarks.measuring import heading
from tests.support import ROOT

CORE = ("saving", "tracking", "reading", "calling", "resources", "files")
FEATURES = (
    "questions",
    "comparing",
    "viewing",
    "checking",
    "sessions",
    "graphs",
    "serving",
    "hooking",
    "pushing",
    "purging",
    "catalog",
    "memories",
    "conversations",
    "adk",
    "strands",
    "postgres",
)

if __name__ == "__main__":
    names = sys.argv[1:] or (*CORE, *FEATURES)
    if unknown := set(names) - {*CORE, *FEATURES}:
        sys.exit(f"No benchmark {min(unknown)!r}. Choose from: {', '.join(CORE + FEATURES)}.")
    compileall.compile_dir(ROOT / "gitstate", quiet=1)  # As an install does.
    heading()
    for name in names:
        import_module(f"tests.benchmarks.{name}").main()
