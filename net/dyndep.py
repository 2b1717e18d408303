"""Caffe2 loads operators from C++ libraries. netbrew can't, and says what to do instead."""

import os
import warnings

from netbrew.net._old_environment import DETECTRON_LIBRARY

__all__ = ["InitOpsLibrary"]

_INSTEAD = "Define the operators that you need in Python, with netbrew.ops.kit.operator or net.Python."


def InitOpsLibrary(name: str | os.PathLike[str], trigger_lazy: bool = True) -> None:
    """Refuse the library. Caffe2's own optional ones only get a warning, since scripts load them by habit."""
    name = os.fspath(name)
    if os.path.basename(name) == DETECTRON_LIBRARY:  # its operators are built in
        return
    message = f'netbrew cannot load C++ operator libraries such as "{name}".'
    is_caffe2s = name.startswith("@/caffe2/") or os.path.basename(name).startswith("libcaffe2_")
    if not is_caffe2s:
        raise NotImplementedError(f"{message} {_INSTEAD}")
    warnings.warn(f"{message} It is skipped, and the built-in operators remain. {_INSTEAD}", stacklevel=2)
