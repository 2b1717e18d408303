"""What netbrew records about a net's blobs in the NetDef's own arguments, which Caffe2 passes over.

`netbrew.role.<role>` lists the blobs of one role. `netbrew.shape.<blob>` has the only shape that the net is right for,
with -1 for a size that may vary.
"""

from collections.abc import Container, Iterable, Mapping
from typing import TypeAlias

from netbrew.proto.caffe2_pb2 import NetDef

__all__ = ["Sizes", "copy", "misfit", "record_roles", "record_shapes", "rename", "restrict", "roles", "shapes"]

Sizes: TypeAlias = tuple[int | None, ...]

_ROLE, _SHAPE = "netbrew.role.", "netbrew.shape."


def roles(net: NetDef) -> dict[str, str]:
    """The recorded role of each blob that has one."""
    return {
        name.decode(errors="replace"): argument.name.removeprefix(_ROLE)
        for argument in net.arg
        if str(argument.name).startswith(_ROLE)
        for name in argument.strings
    }


def shapes(net: NetDef) -> dict[str, Sizes]:
    """The recorded shape of each input that has one. A size that may vary is None."""
    return {
        argument.name.removeprefix(_SHAPE): tuple(None if size < 0 else size for size in argument.ints)
        for argument in net.arg
        if str(argument.name).startswith(_SHAPE)
    }


def misfit(name: str, sizes: Sizes, shape: tuple[int, ...]) -> str | None:
    """Why an input of this shape doesn't suit the recorded sizes, if it doesn't."""
    if len(shape) == len(sizes) and all(size in (None, found) for size, found in zip(sizes, shape, strict=True)):
        return None
    wanted = ", ".join("any" if size is None else str(size) for size in sizes)
    return f'was made for an input "{name}" of shape ({wanted}), and would be wrong for {shape}'


def record_roles(net: NetDef, new: Mapping[str, str]) -> None:
    """Give these blobs these roles. Other blobs keep theirs."""
    _store(net, {**roles(net), **new}, shapes(net))


def record_shapes(net: NetDef, new: Mapping[str, Sizes]) -> None:
    """Hold these inputs to these shapes. Other inputs keep theirs."""
    _store(net, roles(net), {**shapes(net), **new})


def copy(source: NetDef, target: NetDef, names: Iterable[str]) -> None:
    """Give `target` what `source` records about these blobs."""
    wanted = set(names)
    record_roles(target, {name: role for name, role in roles(source).items() if name in wanted})
    record_shapes(target, {name: sizes for name, sizes in shapes(source).items() if name in wanted})


def rename(net: NetDef, renames: Mapping[str, str]) -> None:
    """Follow a renaming of the net's blobs."""
    _store(
        net,
        {renames.get(name, name): role for name, role in roles(net).items()},
        {renames.get(name, name): sizes for name, sizes in shapes(net).items()},
    )


def restrict(net: NetDef, names: Container[str]) -> None:
    """Forget all blobs but these."""
    _store(
        net,
        {name: role for name, role in roles(net).items() if name in names},
        {name: sizes for name, sizes in shapes(net).items() if name in names},
    )


def _store(net: NetDef, new_roles: Mapping[str, str], new_shapes: Mapping[str, Sizes]) -> None:
    if (new_roles, new_shapes) == (roles(net), shapes(net)):
        return
    for index in reversed(range(len(net.arg))):
        if str(net.arg[index].name).startswith((_ROLE, _SHAPE)):
            del net.arg[index]
    for role in sorted(set(new_roles.values())):
        net.arg.add(name=f"{_ROLE}{role}", strings=[name.encode() for name in new_roles if new_roles[name] == role])
    for name, sizes in new_shapes.items():
        net.arg.add(name=f"{_SHAPE}{name}", ints=[-1 if size is None else size for size in sizes])
