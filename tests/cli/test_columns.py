import subprocess
import sys

import pytest

from gitstate import Store
from gitstate.cli.columns import cut, padded, width


@pytest.mark.parametrize(
    ("text", "cells"),
    [("plan", 4), ("a → b…", 6), ("計画", 4), ("e\u0301", 1), ("🙂", 2), ("👩\u200d🔬", 2)],
)
def test_width(text, cells):
    assert width(text) == cells
    assert padded(text, 8) == text + " " * (8 - cells)


def test_a_wide_character_is_never_cut_in_half():
    assert [cut("計画計画", cells) for cells in (4, 5, 8)] == ["計…", "計画…", "計画計画"]


def test_log_of_ascii_text_does_not_import_wcwidth():
    for count in (1, 2):
        Store().agent("a").save("step", {"count": count})
    command = [sys.executable, "-X", "importtime", "-m", "gitstate", "log", "a", "--all"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "gitstate.cli.columns" in imported
    assert "wcwidth" not in imported
