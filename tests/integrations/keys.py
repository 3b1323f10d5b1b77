"""A made-up key in the places where an integration could hide it from a purge."""

import pytest

from tests.support import git

_KEY = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hJ3kL6"
ATTACHMENT = f"??? >>> TOKEN={_KEY}\n".encode()
"""Its start differs between the two alphabets of base64."""

with_long_errors = pytest.mark.parametrize(
    "text",
    [pytest.param(f"{'x ' * words}{_KEY} {'y' * 3000}", id=f"{words}") for words in (40, 235, 985)],
)


def assert_purge_leaves_no_part(agent):
    assert agent.head.meta["error"]
    agent.purge(_KEY)
    assert _KEY[:6] not in git(agent.path, "log", "--all", "--patch")


def assert_purge_reaches_attachment(agent, read):
    assert read() == ATTACHMENT
    assert agent.check().ok and agent.view()
    marker = agent.purge(_KEY).replacement
    assert read() == ATTACHMENT.replace(_KEY.encode(), marker.encode())
