"""How a long operation tells its caller what it is doing."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str], None]
"""Is given a line for a person to read. An empty line means that git may now prompt them."""
