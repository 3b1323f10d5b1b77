"""Refuses a save that grows a state past a size.

The one argument is the size in bytes. A state that is over it already may still be saved as long
as it doesn't grow, so that it can be trimmed a step at a time.
"""

import os
import sys
from pathlib import Path

from gitstate import Store


def reason_to_refuse(budget: int) -> str | None:
    size = int(os.environ["GITSTATE_SIZE"])
    if size <= budget:
        return None
    name = os.environ["GITSTATE_AGENT"]
    if exact := os.environ.get("GITSTATE_AGENT_FILE"):
        name = Path(exact).read_bytes().decode(errors="surrogatepass")
    head = Store(os.environ["GITSTATE_DIR"]).agent(name).head
    if head and size <= head.size:
        return None
    return (
        f"the state takes {size:,} bytes, and the budget is {budget:,}. Trim it, or raise the "
        "budget with `gitstate hooks install size-budget --max-size SIZE`."
    )


if __name__ == "__main__":
    sys.exit(reason_to_refuse(int(sys.argv[1])))
