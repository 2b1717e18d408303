"""Modules: objects that hold tensors under names, and have a training mode and a test mode."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, cast

from netbrew.net._state_files import require_match
from netbrew.net.eager._autograd import (
    Node,
    Tensor,
    Term,
    Tracer,
    current,
    is_parameter,
    matching,
    term_of,
    trace_error,
)
from netbrew.ops import BlobError, Spec
from netbrew.ops._schema import did_you_mean
from netbrew.ops.kit import Array
from netbrew.proto import LazyTensor, SafetensorsFile, atomic_write, safetensors_chunks


class Module:
    """The base of layers and models.

    A subclass keeps tensors and other modules in its attributes, also in lists and dicts, and defines `forward`.
    Those attributes name them, as in "blocks.0.conv.weight". Its parameters are the tensors that require gradients,
    or did until they were frozen.
    """

    training = True

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if not (trace := current.mode.trace):
            return self.forward(*inputs, **options)
        if id(self) not in trace.modules:
            introduce(trace, [(type(self).__name__.lower(), self)])
        before = dict(self._own(Tensor))
        with trace.inside(self) as start:
            result = self.forward(*inputs, **options)
            if isinstance(result, Tensor):
                trace.name_result(term_of(result), start)
        for name, tensor in self._own(Tensor):
            if (old := before.get(name, tensor)) is not tensor and trace.is_read(term_of(old), start):
                problem = f'{type(self).__name__} replaced its "{name}", but the net would keep the old one'
                raise trace_error(problem, "Use set_data.")
        return result

    def _attributes(self) -> Iterable[tuple[str, Any]]:
        return vars(self).items()

    def _own(self, kind: Any) -> Iterator[tuple[str, Any]]:
        return ((name, item) for name, item in members(self._attributes()) if isinstance(item, kind))

    def named_modules(self) -> dict[str, Module]:
        """This module, under the name "", and all those inside it. One that is shared is listed once."""
        found: dict[int, tuple[str, Module]] = {}
        stack: list[tuple[str, Module]] = [("", self)]
        while stack:
            path, module = stack.pop()
            if id(module) not in found:
                found[id(module)] = path, module
                stack += reversed([(_joined(path, name), inner) for name, inner in module._own(Module)])
        return dict(found.values())

    def named_tensors(self) -> dict[str, Tensor]:
        """The parameters, and what else it holds that isn't part of a graph, such as running statistics."""
        found: dict[int, tuple[str, Tensor]] = {}
        for path, module in self.named_modules().items():
            for name, tensor in module._own(Tensor):
                if not isinstance(term_of(tensor).origin, Node):
                    found.setdefault(id(tensor), (_joined(path, name), tensor))
        return dict(found.values())

    def named_parameters(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.named_tensors().items() if is_parameter(tensor)}

    def parameters(self) -> list[Tensor]:
        return list(self.named_parameters().values())

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        """Put it, and all the modules inside it, in training mode, or with False in test mode."""
        for module in self.named_modules().values():
            module.training = bool(mode)
        for tensor in () if mode else self.named_tensors().values():
            term_of(tensor).value.settle()
        return self

    def eval(self) -> Self:
        return self.train(False)

    def state_dict(self) -> dict[str, Array]:
        """Copies of the named tensors' values."""
        return {name: tensor.numpy() for name, tensor in self.named_tensors().items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Set the named tensors, all or none. Without `strict`, names that either side lacks are passed over."""
        tensors, kind = self.named_tensors(), type(self).__name__
        checked: dict[Tensor, Term] = {}
        for name, value in state.items():
            if (tensor := self._tensor_at(name)) is not None:
                checked[tensor] = matching(tensor, value, name)
            elif strict and not name.endswith("num_batches_tracked"):  # PyTorch's BatchNorm has that too
                raise BlobError(f'{kind} has no tensor "{name}"', did_you_mean(name, tensors) or _LENIENCE)
        if strict and (missing := [name for name, tensor in tensors.items() if tensor not in checked]):
            raise BlobError(f'the state has no value for "{missing[0]}" of {kind}', _LENIENCE)
        for tensor, term in checked.items():
            tensor.set_data(term)

    def save_safetensors(self, path: str | os.PathLike[str]) -> None:
        """Write the named tensors to a safetensors file, which PyTorch can load. It is replaced all at once."""
        named = self.named_tensors().items()
        tensors = {name: LazyTensor(term_of(each).shape, each.dtype, each.numpy) for name, each in named}
        with atomic_write(path) as file:
            file.writelines(safetensors_chunks(tensors, format="pt"))

    def load_safetensors(self, path: str | os.PathLike[str], strict: bool = True) -> None:
        """`load_state_dict` from a safetensors file, a tensor at a time. Floats are converted to each tensor's type."""
        file = SafetensorsFile.open(path)
        found = {name: tensor for name in file if (tensor := self._tensor_at(name)) is not None}
        reached = set(found.values())
        missing = [name for name, tensor in self.named_tensors().items() if tensor not in reached]
        wanted = {name: Spec(term_of(tensor).shape, tensor.dtype) for name, tensor in found.items()}
        require_match(file, wanted, missing, type(self).__name__, strict)
        for name, tensor in found.items():
            tensor.set_data(matching(tensor, file[name].read(), name))

    def _tensor_at(self, path: str) -> Tensor | None:
        """A tensor by any of its names: a shared one has several."""
        for name, item in self._own(Module | Tensor):
            if isinstance(item, Tensor):
                if name == path and not isinstance(term_of(item).origin, Node):
                    return item
            elif path.startswith(f"{name}.") and (found := item._tensor_at(path[len(name) + 1 :])) is not None:
                return cast("Tensor", found)
        return None

    def __repr__(self) -> str:
        lines = [
            f"{name}: {item!r}" if isinstance(item, Module) else f"{name}: {term_of(item).shape}"
            for name, item in self._own(Module | Tensor)
        ]
        if not any(self._own(Module)):
            return f"{type(self).__name__}({', '.join(lines)})"
        return "\n".join([f"{type(self).__name__}(", *(textwrap.indent(line, "  ") for line in lines), ")"])


_LENIENCE = "Pass strict=False to load the rest."


def members(named: Iterable[tuple[str, Any]], outer: tuple[int, ...] = ()) -> Iterator[tuple[str, Module | Tensor]]:
    """The modules and tensors among the values, and in their lists, tuples and dicts."""
    for name, value in named:
        if isinstance(value, Module | Tensor):
            yield name, value
        elif isinstance(value, list | tuple | dict) and id(value) not in outer:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            inner = ((f"{name}.{key}", item) for key, item in items if not isinstance(item, int | float | str))
            yield from members(inner, (*outer, id(value)))


def parameters_of(given: Any, place: str) -> list[Tensor]:
    """The distinct parameters of a module, a dict or a list."""
    if isinstance(given, Tensor):
        raise TypeError(f"{place} takes a module or a list of tensors. Pass one tensor as [w].")
    given = given.named_parameters() if isinstance(given, Module) else given
    found = list({id(each): each for each in (given.values() if isinstance(given, Mapping) else given)}.values())
    if not all(map(is_parameter, found)):
        raise TypeError(f"{place}: each parameter must be a tensor that was made with requires_grad=True")
    return found


def introduce(trace: Tracer, named: Iterable[tuple[str, Any]]) -> None:
    """Tell a trace the names of the modules and tensors among these values. The first name of each counts."""
    for name, item in members(named):
        if isinstance(item, Tensor):
            trace.know(item, name, is_live=False)
            continue
        for path, module in item.named_modules().items():
            trace.modules.setdefault(id(module), (module, _joined(name, path)))
        for path, tensor in item.named_tensors().items():
            trace.know(tensor, _joined(name, path), is_live=True)


def _joined(*names: str) -> str:
    return ".".join(filter(None, names))
