"""Lets a Caffe2 program run with its imports unchanged."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from netbrew.net._old_environment import offer_detectron_library, restore_numpy_names

__all__ = ["install", "is_installed", "no_value"]

_PACKAGES = {"caffe2.python": "netbrew.net", "caffe2.proto": "netbrew.proto"}
_MOVED = {"caffe2.python.caffe2_pb2": "netbrew.proto.caffe2_pb2"}
# What programs import beside Caffe2, for when it isn't installed. None is a package that only leads to its modules.
_COMPANIONS = {
    "caffe": None,
    "caffe.proto": None,
    "caffe.proto.caffe_pb2": "netbrew.proto.caffe_pb2",
    "onnx_caffe2": None,
    **{
        f"onnx_caffe2.{name}": f"netbrew.net.onnx.{name}"
        for name in ("backend", "backend_rep", "frontend", "helper", "workspace")
    },
}


def install() -> None:
    """From now on `caffe2.python` is `netbrew.net` and `caffe2.proto` is `netbrew.proto`, module for module.

    What such programs assume then holds too. Unknown arguments are ignored with a warning, a blob with no value can be
    fetched, NumPy has its removed names, Detectron finds its operator library, and `caffe.proto.caffe_pb2` exists.
    Nothing is imported until it is asked for, and calling this again changes nothing.
    """
    if is_installed():
        return
    if "caffe2" in sys.modules:
        raise RuntimeError("Another caffe2 is imported already: call compat.install() before any import of caffe2")
    sys.meta_path.insert(0, _aliases)
    sys.meta_path.append(_last_resort)
    offer_detectron_library()
    if "numpy" in sys.modules:
        restore_numpy_names(sys.modules["numpy"])
    else:
        sys.meta_path.insert(0, _OldNumpy())


def is_installed() -> bool:
    """Whether `install` has been called."""
    return _aliases in sys.meta_path


def no_value(name: str) -> bytes:
    """What Caffe2's FetchBlob gives for a blob that has no value."""
    return f"{name}, a C++ native class of type nullptr (uninitialized).".encode()


class _Aliases(MetaPathFinder, Loader):
    """The import hook for every name under `caffe2`. It precedes the finders that would load a second copy."""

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


class _LastResort(MetaPathFinder, Loader):
    """The import hook for Caffe2's companions, such as `caffe.proto`, where no other finder has them."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname in _COMPANIONS:
            ours = _COMPANIONS[fullname]
            return ModuleSpec(fullname, self, loader_state=ours, is_package=ours is None)
        # `from caffe2.python import x` looks for `netbrew.net.x`. This explains its absence in the user's terms.
        theirs = _translate(fullname, {ours: theirs for theirs, ours in _PACKAGES.items()})
        if theirs is not None:
            raise _lacking(theirs)
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and (ours := module.__spec__.loader_state):
            sys.modules[module.__name__] = importlib.import_module(ours)
        elif module.__name__ == "caffe":
            importlib.import_module("caffe.proto.caffe_pb2")  # as pycaffe does
            vars(module)["__getattr__"] = _refuse_pycaffe


def _refuse_pycaffe(name: str) -> NoReturn:
    raise AttributeError(f"caffe.{name} needs Caffe itself. netbrew stands in only for caffe.proto.caffe_pb2.")


class _OldNumpy(MetaPathFinder, Loader):
    """Restores NumPy's names once it is imported. A program may first want to set variables such as OMP_NUM_THREADS."""

    def find_spec(self, fullname: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if fullname != "numpy":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(fullname, path, target) for finder in later)), None)
        if spec and spec.loader:
            self._loader, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        restore_numpy_names(module)


def _translate(module: str, packages: dict[str, str]) -> str | None:
    package = ".".join(module.split(".")[:2])
    return packages[package] + module.removeprefix(package) if package in packages else None


def _lacking(name: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(f"netbrew stands in for Caffe2 here, and it does not have {name}", name=name)


_aliases = _Aliases()
_last_resort = _LastResort()
