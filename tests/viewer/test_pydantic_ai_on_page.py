"""A real Pydantic AI run, as `GitConversationStore` saves it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("pydantic_ai", minversion="2.82", exc_type=ImportError)

from gitstate.integrations.pydantic_ai import GitConversationStore
from tests.integrations.pydantic_ai.shop import shop


def test_the_page_shows_calls_results_errors_and_usage(store, view, monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    run = GitConversationStore(store).run(shop(), "look typo bill", conversation_id="c")
    # The browser's driver has a loop running in this thread.
    with ThreadPoolExecutor(1) as pool, pytest.raises(ConnectionError):
        pool.submit(asyncio.run, run).result()
    page = view(store.agent("c"))
    assert page.locator(".exchange .call strong").all_inner_texts() == ["look", "typo", "bill"]
    results = page.locator(".exchange .result pre").all_inner_texts()
    assert results == ['{"stock": 7}', "no such order"]
    text = page.inner_text("body")
    assert "ConnectionError: the bank is down" in text and "output_tokens" in text
