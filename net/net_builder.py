"""Branches and loops as `with` blocks, under the names of `caffe2.python.net_builder`.

`ops.IfNet` and `ops.WhileNet` become operators, which can be differentiated. `ops.If` and `ops.loop` become steps.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self, overload

from netbrew.net import control
from netbrew.net.core import BlobReference, ExecutionStep, Net, ScopedBlobReference, execution_step
from netbrew.net.core._blob import Blob, name_of, require_operator
from netbrew.net.core._bodies import add_control_flow

__all__ = ["NetBuilder", "Operations", "ops"]


class _Open(threading.local):
    def __init__(self) -> None:
        self.builders: list[NetBuilder] = []


_open = _Open()


class NetBuilder:
    """Collects the nets and steps that `ops` adds in its block. `core.to_execution_step` takes it, or `get()`.

    `initial_scope` lists blobs that exist already, so that branches may write them. With `_use_control_ops`, steps
    are refused and the result is one net.
    """

    def __init__(
        self,
        name: str | None = None,
        initial_scope: Iterable[Blob] | None = None,
        _stop_blob_required: bool = False,
        _stop_blob: Blob | None = None,
        _fullname: str | None = None,
        _use_control_ops: bool = False,
    ) -> None:
        if _stop_blob_required or _stop_blob is not None:
            argument = "_stop_blob_required" if _stop_blob_required else "_stop_blob"
            raise NotImplementedError(f"NetBuilder does not support {argument}: use ops.loop and ops.stop_if")
        self._parent = _open.builders[-1] if _open.builders else None
        self.name: str = _fullname or "/".join(filter(None, [self._parent.name if self._parent else "", name]))
        self._initial = set(map(name_of, initial_scope or ()))
        self._nets_only = _use_control_ops
        self._children: list[Net | ExecutionStep] = []
        self._net: Net | None = None
        self._stop: BlobReference | None = None
        self._repeats = False
        self._branch: tuple[BlobReference, Net] | None = None  # an IfNet that may yet get an Else
        self._test: Net | None = None  # of a WhileNet

    @overload
    @staticmethod
    def current(value: NetBuilder | None = None) -> NetBuilder: ...

    @overload
    @staticmethod
    def current(value: NetBuilder | None = None, required: bool = True) -> NetBuilder | None: ...

    @staticmethod
    def current(value: NetBuilder | None = None, required: bool = True) -> NetBuilder | None:
        """`value` if one is given, or else the innermost open builder. With none, it is an error if `required`."""
        if value is None and _open.builders:
            return _open.builders[-1]
        if value is None and required:
            raise RuntimeError("ops works only inside `with NetBuilder():`")
        return value

    def __enter__(self) -> Self:
        _open.builders.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _open.builders.pop()

    def __str__(self) -> str:
        return self.name or "NetBuilder"

    def add(self, child: Net | ExecutionStep | NetBuilder) -> None:
        """Run a net or a step at this point."""
        if self._nets_only and not isinstance(child, Net):
            raise RuntimeError("this block becomes one net, so use ops.IfNet and ops.WhileNet in it, and no steps")
        self._close_branch()
        self._children.append(child.as_step() if isinstance(child, NetBuilder) else child)
        self._net = child if isinstance(child, Net) else None

    def current_net(self, name: str | None = None) -> Net:
        """The net that `ops` adds to: a new one, if a name is given."""
        self._close_branch()
        if self._net is None or name is not None:
            self.add(net := Net("/".join(filter(None, [self.name, name])) or "net"))
            return net
        return self._net

    def stop_if(self, blob: Blob) -> None:
        """Leave the block here if the blob is true."""
        if self._nets_only:
            raise RuntimeError("a net can't stop halfway: use ops.IfNet, or the Condition of an ops.WhileNet")
        net = self.current_net()
        self._stop = net.Copy(blob, self._stop or net.NextBlob(f"{net}/stop_blob"))
        self._net = None  # the blob is looked at between nets

    def get(self) -> list[Any]:
        """The nets and steps, in order."""
        self._close_branch()
        return [self._merged()] if self._nets_only and len(self._children) > 1 else list(self._children)

    def as_step(self, name: str | None = None) -> ExecutionStep:
        name = name or self.name
        if self._stop is None:
            if self._repeats:
                raise ValueError("ops.loop needs a number of iterations, or an ops.stop_if directly in its block")
            return execution_step(name, self.get())
        body = execution_step(name, self.get(), should_stop_blob=self._stop, only_once=not self._repeats)
        return execution_step(name, [control.BoolNet((self._stop, False)), body])

    def _merged(self) -> Net:
        self._close_branch()
        nets = [child for child in self._children if isinstance(child, Net)]
        if len(nets) == 1:
            return nets[0]
        merged = Net(self.name or "net")
        for net in nets:
            merged.AppendNet(net)
        return merged

    def _known(self) -> set[str]:
        """The blobs that this block and those around it have named so far."""
        nets = [net for child in self._children for net in ([child] if isinstance(child, Net) else child.Nets())]
        return self._initial.union(self._parent._known() if self._parent else (), *map(Net.UsedBlobNames, nets))

    def _close_branch(self, otherwise: Net | None = None) -> None:
        if branch := self._branch:
            self._branch, bodies = None, {"then_net": branch[1], "else_net": otherwise}
            add_control_flow(self.current_net(), "If", branch[0], self._known(), bodies)


class _Loop(NetBuilder):
    _turn: BlobReference | None = None

    def iter(self) -> BlobReference:
        """The number of this iteration, from 0, as an int64."""
        if self._turn is None:
            raise RuntimeError("only an ops.loop with a number of iterations counts them")
        return self._turn


class _If(NetBuilder):
    _taken: BlobReference  # whether this block or an earlier one of its chain has run

    def Elif(self, cond: Blob, name: str | None = None) -> AbstractContextManager[_If]:
        return _run_if(cond, name, self._taken)

    def Else(self, name: str | None = None) -> AbstractContextManager[_If]:
        return _run_if(ops.Const(True), name, self._taken)


@contextmanager
def _run_if(cond: Blob, name: str | None, taken: BlobReference | None = None) -> Iterator[_If]:
    chosen = ops.Copy(cond) if taken is None else ops.And([cond, ops.Not(taken)])
    block = _If(name)
    block._taken = chosen if taken is None else ops.Or([taken, chosen])
    with block:
        yield block
    NetBuilder.current().add(control.If(block.name, chosen, block.as_step()))


class Operations:
    """`ops.Relu(x)` and `ops.Const(1)` add to the innermost block's net."""

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type not in ("Const", "Python"):
            require_operator(self, op_type)
        add: Callable[..., Any] = getattr(self.net(), op_type)
        return add

    def net(self, net: Net | None = None, name: str | None = None) -> Net:
        """The current net, after adding `net` if one is given."""
        if net is not None:
            NetBuilder.current().add(net)
        return NetBuilder.current().current_net(name)

    def stop_if(self, blob: Blob) -> None:
        """Leave the innermost block if the blob is true. In an `ops.loop`, that ends the loop."""
        NetBuilder.current().stop_if(blob)

    def stop(self) -> None:
        self.stop_if(self.Const(True))

    @contextmanager
    def loop(self, iters: int | Blob | None = None, name: str | None = None) -> Iterator[_Loop]:
        """Repeat the block `iters` times, or until a `stop_if`."""
        block = _Loop(name)
        block._repeats = True
        if iters is not None:
            limit = self.Cast(iters if isinstance(iters, Blob) else self.Const(iters), to="int64")
            block._turn, one = self.Const(-1, dtype="int64"), self.Const(1, dtype="int64")
        with block:
            if block._turn is not None:
                self.stop_if(self.GE([self.Add([block._turn, one], block._turn), limit]))
            yield block
        NetBuilder.current().add(block)

    def If(self, cond: Blob, name: str | None = None) -> AbstractContextManager[_If]:
        """Run the block if `cond` is true. What `with` gives has `Elif(cond)` and `Else()`, for the next blocks."""
        return _run_if(cond, name)

    @contextmanager
    def IfNet(self, cond: Blob, name: str | None = None) -> Iterator[NetBuilder]:
        """The block is the first branch of an If operator. Blobs that are new in it stay in it."""
        net = self.net()
        with NetBuilder(name or "then", _use_control_ops=True) as block:
            yield block
        condition = cond if isinstance(cond, BlobReference) else ScopedBlobReference(cond, net)
        NetBuilder.current()._branch = condition, block._merged()

    @contextmanager
    def Else(self, name: str | None = None) -> Iterator[NetBuilder]:
        """The second branch of the IfNet just before it."""
        if NetBuilder.current()._branch is None:
            raise RuntimeError("ops.Else must come straight after an ops.IfNet")
        with NetBuilder(name or "else", _use_control_ops=True) as block:
            yield block
        NetBuilder.current()._close_branch(block._merged())

    @contextmanager
    def WhileNet(self, name: str | None = None) -> Iterator[NetBuilder]:
        """The block is the body of a While operator, and holds one `ops.Condition`."""
        net = self.net()
        with NetBuilder(name or "loop", _use_control_ops=True) as block:
            block._repeats = True
            yield block
        if block._test is None:
            raise RuntimeError("ops.WhileNet needs an ops.Condition in its block")
        condition, shared = BlobReference(block._test.Proto().op[-1].output[0]), NetBuilder.current()._known()
        if condition not in shared:
            net.Const(False, condition)
        add_control_flow(net, "While", condition, shared, {"loop_net": block._merged(), "cond_net": block._test})

    @contextmanager
    def Condition(self, name: str | None = None) -> Iterator[NetBuilder]:
        """The block runs before each iteration of its WhileNet. Its last operator's output says whether to go on."""
        loop = NetBuilder.current()
        if not (loop._repeats and loop._nets_only) or loop._test is not None:
            raise RuntimeError("ops.Condition must stand directly in an ops.WhileNet, once")
        with NetBuilder(name or "condition", _use_control_ops=True) as block:
            yield block
        loop._test = block._merged()
        if not any(op_def.output for op_def in loop._test.Proto().op[-1:]):
            raise RuntimeError("ops.Condition must end with an operator that outputs a bool")


ops = Operations()
