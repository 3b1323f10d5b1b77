"""Errors with a key near the length at which an integration stops copying them to `meta`."""

import pytest

from tests.support import git

_KEY = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hJ3kL6"

with_long_errors = pytest.mark.parametrize(
    "text",
    [pytest.param(f"{'x ' * words}{_KEY} {'y' * 3000}", id=f"{words}") for words in (40, 235, 985)],
)


def assert_purge_leaves_no_part(agent):
    assert agent.head.meta["error"]
    agent.purge(_KEY)
    assert _KEY[:6] not in git(agent.path, "log", "--all", "--patch")
