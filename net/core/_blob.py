"""References to blobs, and how a name given by the user becomes a scoped name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from netbrew import ops
from netbrew.net import scope

if TYPE_CHECKING:
    from netbrew.net.core._net import Net


class BlobReference:
    """A blob's full name, which no scope changes, and the net that `blob.Relu()` adds to.

    It compares and hashes as its name, so either finds the other in a dict.
    """

    def __init__(self, name: Blob, net: Net | None = None) -> None:
        self._name = name_of(name)
        self._from_net = net
        self.meta: object = None  # free for the user's notes

    def Net(self) -> Net | None:
        return self._from_net

    def GetNameScope(self) -> str:
        return self._name[: self._name.rfind("/") + 1]

    def GetUnscopedName(self) -> str:
        return self._name.rpartition("/")[2]

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f'BlobReference("{self._name}")'

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BlobReference | str | bytes) and self._name == name_of(other)

    def __add__(self, suffix: str) -> BlobReference:
        if not isinstance(suffix, str):
            raise TypeError(f"+ joins a string to the name of {self!r}; to add values use the Add operator")
        return BlobReference(self._name + suffix, self._from_net)

    def __radd__(self, prefix: str) -> BlobReference:
        if not isinstance(prefix, str):
            raise TypeError(f"+ joins a string to the name of {self!r}; to add values use the Add operator")
        return BlobReference(prefix + self._name, self._from_net)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        """`x.FC([w, b], "y")` is `net.FC([x, w, b], "y")`."""
        require_operator(self, op_type)
        if self._from_net is None:
            raise AttributeError(f"{self!r} belongs to no net, so write net.{op_type}(blob, ...) instead")
        add = getattr(self._from_net, op_type)

        def add_with_first_input(inputs: Blobs | None = None, *args: Any, **kwargs: Any) -> Any:
            return add([self, *as_list(inputs)], *args, **kwargs)

        return add_with_first_input

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *ops.operator_names()]


Blob: TypeAlias = BlobReference | str | bytes
Blobs: TypeAlias = Blob | Iterable[Blob]


def require_operator(owner: object, attribute: str) -> None:
    """Raise the AttributeError for `owner.attribute`, unless it names an operator."""
    if attribute.startswith("_"):
        raise AttributeError(f"{type(owner).__name__!r} object has no attribute {attribute!r}")
    if not ops.is_operator(attribute):
        raise AttributeError(ops.unknown_operator(attribute))


def name_of(blob: Blob) -> str:
    """A blob's name as given, with no scope added."""
    if isinstance(blob, bytes):
        return blob.decode()
    if not isinstance(blob, BlobReference | str):
        hint = "; pick one of the operator's outputs" if isinstance(blob, tuple) else ""
        raise TypeError(f"A blob is given by its name or a BlobReference, not by a {type(blob).__name__}{hint}")
    return str(blob)


def as_list(blobs: Blobs | None) -> list[Blob]:
    """None, one blob or several, as a list."""
    if blobs is None:
        return []
    return [blobs] if isinstance(blobs, str | bytes) or not isinstance(blobs, Iterable) else list(blobs)


def renames_by_name(renames: Mapping[Any, Blob] | None) -> dict[str, str]:
    return {name_of(old): name_of(new) for old, new in (renames or {}).items()}


def scoped_names(blobs: Blobs | None) -> list[str]:
    """Full names: strings get the current name scope, and references are full already."""
    return [str(blob) if isinstance(blob, BlobReference) else ScopedName(blob) for blob in as_list(blobs)]


def ScopedName(name: Blob) -> str:
    """`name` under the current name scope."""
    return scope.CurrentNameScope() + name_of(name)


def ScopedBlobReference(name: Blob, net: Net | None = None) -> BlobReference:
    """A reference to `name` under the current name scope."""
    return BlobReference(ScopedName(name), net)
