"""Lets a Caffe2 program run with its imports unchanged."""

import importlib
import importlib.util
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

__all__ = ["install"]

_PACKAGES = {"caffe2.python": "netbrew.net", "caffe2.proto": "netbrew.proto"}
_MOVED = {"caffe2.python.caffe2_pb2": "netbrew.proto.caffe2_pb2"}


def install() -> None:
    """From now on `caffe2.python` is `netbrew.net` and `caffe2.proto` is `netbrew.proto`, module for module.

    Unknown arguments are then ignored with a warning, and not refused. Nothing is imported until it is asked for, and
    calling this again changes nothing.
    """
    if _aliases in sys.meta_path:
        return
    if "caffe2" in sys.modules:
        raise RuntimeError("Another caffe2 is imported already: call compat.install() before any import of caffe2")
    sys.meta_path.insert(0, _aliases)
    sys.meta_path.append(_last_resort)


class _Aliases(MetaPathFinder, Loader):
    """Answers for every name under `caffe2`, ahead of the finders that would load a second copy of the file."""

    stands_in_for_caffe2 = True

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname == "caffe2":
            return ModuleSpec(fullname, self, is_package=True)
        if not fullname.startswith("caffe2."):
            return None
        ours = _MOVED.get(fullname) or _translate(fullname, _PACKAGES)
        if ours is None or importlib.util.find_spec(ours) is None:
            raise _lacking(fullname)
        return ModuleSpec(fullname, self, loader_state=ours)

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever its loader leaves in sys.modules. Only the placeholder bears Caffe2's name.
        if module.__spec__ and (ours := module.__spec__.loader_state):
            sys.modules[module.__name__] = importlib.import_module(ours)
        for moved in _MOVED:
            if moved.rpartition(".")[0] == module.__name__:
                importlib.import_module(moved)


class _LastResort(MetaPathFinder):
    """`from caffe2.python import x` looks for `netbrew.net.x`. This explains its absence in the user's terms."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> None:
        theirs = _translate(fullname, {ours: theirs for theirs, ours in _PACKAGES.items()})
        if theirs is not None:
            raise _lacking(theirs)


def _translate(module: str, packages: dict[str, str]) -> str | None:
    package = ".".join(module.split(".")[:2])
    return packages[package] + module.removeprefix(package) if package in packages else None


def _lacking(name: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(f"netbrew stands in for Caffe2 here, and it does not have {name}", name=name)


_aliases = _Aliases()
_last_resort = _LastResort()
