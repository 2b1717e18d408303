"""Forked children, for tests of kills and of several writers."""

import os
import signal
import traceback
import warnings


def forked(function):
    """Start a child that calls the function, and give its process id."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside the pool's threads
        child = os.fork()
    if child:
        return child
    try:
        function()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def finished(child):
    """Its exit status, which is negative after a signal."""
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill(*_):
    os.kill(os.getpid(), signal.SIGKILL)
