"""`netbrew script`: as `python PROGRAM.py ARGS`, with netbrew in the place of Caffe2."""

from __future__ import annotations

import os
import re
import runpy
import shlex
import sys
import traceback
from argparse import Namespace

from netbrew.net import compat
from netbrew.net._cli import terminal

# In Python 3's complaint about a line, or in the line itself
_OLD_COMPLAINT = re.compile(
    r"Missing parentheses in call to|multiple exception types must be|leading zeros in decimal integer"
    r"|(Function|Lambda expression) parameters cannot be parenthesized"
)
_OLD_SYNTAX = re.compile(r"""\b(print|exec)(\s+\w|\s*["'])|\b\d+L\b|\bur["']|<>|`.+`|\braise\s+[\w.]+\s*,""")
# What Python 3 finds missing only when it gets there
_OLD_NAMES: dict[type[Exception], set[str]] = {
    NameError: {"basestring", "execfile", "long", "raw_input", "unichr", "unicode", "xrange"},
    AttributeError: {"has_key", "iteritems", "iterkeys", "itervalues", "maxint"},
    ModuleNotFoundError: {"ConfigParser", "Queue", "StringIO", "__builtin__", "cPickle", "cStringIO", "urllib2"},
}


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
        if isinstance(error, SyntaxError) and _is_python_2_syntax(error):
            _report_python_2(error.filename or path, error.lineno)
            return terminal.FAILED
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:  # the traceback starts in the program
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        if frames and getattr(error, "name", None) in _OLD_NAMES.get(type(error), ()):
            last = traceback.extract_tb(frames)[-1]
            _report_python_2(last.filename, last.lineno)
        return 1
    return 0


def _is_python_2_syntax(error: SyntaxError) -> bool:
    # Strings and comments may say anything.
    code = re.sub(r"""(["']).*?\1|#.*""", r"\1\1", error.text or "")
    return bool(_OLD_COMPLAINT.search(error.msg or "") or _OLD_SYNTAX.search(code))


def _report_python_2(file: str, line: int | None) -> None:
    remedy = f"pip install fissix && python -m fissix -w {shlex.quote(file)}"
    with terminal.guarded():
        terminal.report(SyntaxError(f"{file} is written for Python 2 (line {line}). Convert it first: {remedy}"))
