"""Pushes the store to a git remote after a save, at most once in an interval.

The arguments are the remote's URL and the least seconds between two pushes, by default 0. A save
that comes sooner leaves a process behind, which runs the hook again when the interval is over.

Like `gitstate push`, it refuses to send what looks like a secret. If it fails, the save stands,
`gitstate events` says why, and the next push catches up.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from gitstate import GitStateError, Store

TIMEOUT_SECONDS = 600


class Backup:
    """Its times are those of empty files in the store's work folder."""

    def __init__(self, store: Store, url: str, interval: float) -> None:
        self.store, self.url, self.interval = store, url, interval
        self.last = store.path / ".work/backup-last"
        self.due = store.path / ".work/backup-due"
        """There while a save is not pushed, so that `hooks list` can tell if we were killed."""

    def run(self) -> None:
        self.due.parent.mkdir(exist_ok=True)
        wait = self.seconds_to_wait()
        self.due.touch(0o600)
        os.utime(self.due, (time.time() + wait,) * 2)
        if not wait:
            self.push()
        elif self.wait_in_background(wait):
            self.run_again()

    def seconds_to_wait(self) -> float:
        with suppress(FileNotFoundError):
            # It is negative if the clock was set back.
            if 0 <= (elapsed := time.time() - self.last.stat().st_mtime) < self.interval:
                return self.interval - elapsed
        return 0

    def push(self) -> None:
        self.last.touch(0o600)
        started = time.time()
        self.store.push(self.url)
        with suppress(FileNotFoundError):
            if self.due.stat().st_mtime <= started:  # Otherwise a save has come since.
                self.due.unlink()

    def wait_in_background(self, seconds: float) -> bool:
        """True in a new process, after the wait. If one is waiting already, its push will do."""
        if sys.platform == "win32":
            raise OSError("Windows can't leave a process waiting. Give no interval.")
        from filelock import lock_descriptor

        (path := self.last.with_name("backup-lock")).touch(0o600)
        with path.open("ab") as lock:
            if not lock_descriptor(lock.fileno(), blocking=False) or os.fork():
                return False
            os.setsid()  # So that neither Ctrl-C nor a closed terminal ends it.
            for descriptor in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            time.sleep(seconds)
        return True

    def run_again(self) -> None:
        """Runs the hook as it is installed by now, so that no push goes to an old URL."""
        hook = self.store.path / "hooks/post-save.backup"
        if hook.exists() and (reason := failure_of(hook)):
            self.store.record_event("hook-failed", f"the post-save hook {hook} failed: {reason}")


def failure_of(hook: Path) -> str | None:
    try:
        done = subprocess.run([hook], stderr=subprocess.PIPE, timeout=TIMEOUT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = done.stderr[-2000:].decode(errors="replace").strip()
    return (said or f"it exited with status {done.returncode}.") if done.returncode else None


if __name__ == "__main__":
    try:
        with Store(os.environ["GITSTATE_DIR"]) as store:
            Backup(store, sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 0).run()
    except (GitStateError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(3)
