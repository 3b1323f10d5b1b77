"""Refuses a save whose conversation is broken.

It judges `memory["messages"]`, or a memory that is itself a list, as `gitstate check` would.
Calls that still wait for their results are fine. A state with no recognised conversation passes,
and so does a session file's snapshot, which must be kept however damaged it is.
"""

import json
import os
import sys
from pathlib import Path

from gitstate import check_history

MAX_FINDINGS_SHOWN = 5


def reason_to_refuse() -> str | None:
    memory = json.loads(Path(os.environ["GITSTATE_STATE"]).read_bytes())["memory"]
    messages = memory.get("messages") if isinstance(memory, dict) else memory
    if not isinstance(messages, list):
        return None
    report = check_history(messages)
    if report.ok or not report.recognised:
        return None
    findings = [f"  {finding}" for finding in report.errors[:MAX_FINDINGS_SHOWN]]
    advice = "Mend it with repair_history(), and save again."
    return "\n".join(["the conversation is broken.", *findings, advice])


if __name__ == "__main__":
    sys.exit(reason_to_refuse())
