"""Each effect is shown at its step."""

import pytest

from tests.viewer.test_page import HOSTILE


def test_effects_are_at_their_step_and_stay_text(agent, view):
    agent.save("plan")
    agent.once("charge", dict, id=HOSTILE)
    pytest.raises(ValueError, agent.once, HOSTILE, int, "x")
    agent.save("end")
    page = view(agent)
    assert page.locator("#step .effects").count() == 0
    assert page.locator("#step-0 .badge.error").inner_text() == "2 effects"
    page.click("#step-0")
    assert page.locator("#step .effects .badge").all_inner_texts() == ["done", "unknown"]
    assert page.inner_text("#step .effects").count("</script><script>") == 2
