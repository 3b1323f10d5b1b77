"""`python -m gitstate.integrations.hooks NAME [ARGUMENTS]`, which is what installed hooks run.

Users' settings hold this command line, so it must keep working wherever the scripts move.
"""

import runpy
import sys

from gitstate.integrations.hooks import TRIGGERS, script

if __name__ == "__main__":
    del sys.argv[0]
    if not sys.argv or sys.argv[0] not in TRIGGERS:
        sys.exit(f"Name one of the ready-made hooks: {', '.join(TRIGGERS)}.")
    runpy.run_path(str(script(sys.argv[0])), run_name="__main__")
