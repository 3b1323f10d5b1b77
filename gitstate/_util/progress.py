"""How a long operation tells its caller what it is doing."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str], None]
"""Called with each status line. An empty one means: clear the line, git may ask for a password."""
