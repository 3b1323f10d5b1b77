"""Real kills, in forks of a process that has already imported its framework."""

import os
import signal
import sys
import traceback


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def start(action, is_doomed=False):
    if pid := os.fork():
        return pid
    if is_doomed and (leases := sys.modules.get("gitstate.core.postgres.leases")):
        leases.LOCK_SECONDS = 0.1  # The next writer waits that out.
    try:
        action()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def wait(pid):
    """Whether it was killed. Otherwise it must have succeeded."""
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def is_killed(action):
    return wait(start(action, is_doomed=True))
