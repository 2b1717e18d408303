"""`netbrew script`: as `python PROGRAM.py ARGS`, with netbrew in the place of Caffe2."""

from __future__ import annotations

import os
import runpy
import sys
from argparse import Namespace

from netbrew.net import compat
from netbrew.net._cli import terminal


def main(options: Namespace) -> int:
    path = options.argv[0]
    try:
        open(path, "rb").close()
    except OSError as error:
        with terminal.guarded():
            terminal.report(error)
        return terminal.FAILED

    compat.install()
    sys.argv = list(options.argv)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        runpy.run_path(path, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:  # the traceback starts in the program
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0
