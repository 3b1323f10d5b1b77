"""Pushes the store to a git remote after each save.

The one argument is the remote's URL. Like `gitstate push`, it refuses to send what looks like a
secret. If it fails, the save stands, `gitstate events` says why, and the next push catches up.
"""

import os
import sys

from gitstate import GitStateError, Store

if __name__ == "__main__":
    try:
        with Store(os.environ["GITSTATE_DIR"]) as store:
            store.push(sys.argv[1])
    except GitStateError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(3)
