"""Pushes the store to a git remote after each save.

The one argument is the remote's URL. The push is `gitstate push`, so it refuses to send what
looks like a secret. If it fails, the save stands, `gitstate events` says why, and the next push
catches up.
"""

import os
import sys

from gitstate.cli import main

if __name__ == "__main__":
    main(["--dir", os.environ["GITSTATE_DIR"], "push", "--all", "--", sys.argv[1]])
