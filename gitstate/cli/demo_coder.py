"""A scripted agent that edits a small project, and breaks its test without noticing."""

from pathlib import Path

from gitstate.agent import Agent

_PROJECT = {
    "cart.py": (
        "def total(prices, discount=0):\n"
        "    subtotal = sum(prices)\n"
        "    return subtotal - subtotal * discount // 100\n"
    ),
    "test_cart.py": (
        "import unittest\n\nfrom cart import total\n\n\n"
        "class Cart(unittest.TestCase):\n"
        "    def test_discount(self):\n"
        "        self.assertEqual(total([150, 100], discount=10), 225)\n"
    ),
    "README.md": "# Cart\n",
}
# The step, its file, the text that it replaces or None to append, and the new text.
_EDITS = (
    ("describe", "README.md", None, "\nPrices are in cents.\n"),
    ("add-tax", "tax.py", None, "RATE = 20\n"),
    ("add-docstring", "cart.py", "0):\n", '0):\n    """The discount is a percentage."""\n'),
    ("add-shipping", "shipping.py", None, "FLAT = 499\n"),
    ("tidy", "cart.py", "* discount // 100", "// 100 * discount"),
    ("raise-tax", "tax.py", "20", "21"),
    ("add-count", "cart.py", None, "\n\ndef count(prices):\n    return len(prices)\n"),
    ("free-shipping", "shipping.py", None, "FREE_FROM = 5000\n"),
    ("document", "README.md", None, "Shipping is free from $50.\n"),
)


def work(agent: Agent, folder: Path) -> None:
    """`folder` is the agent's working folder, and does not exist yet."""
    folder.mkdir()
    for name, text in _PROJECT.items():
        (folder / name).write_bytes(text.encode())
    agent.save("start", {"edits": 0})
    for count, (step, name, old, new) in enumerate(_EDITS, 1):
        file = folder / name
        text = file.read_bytes().decode() if file.exists() else ""
        file.write_bytes((text.replace(old, new) if old else text + new).encode())
        agent.save(step, {"edits": count})
