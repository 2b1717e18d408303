"""The builder of the lowered IR, which an operator's lowering writes to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._ir.nodes import Alloc, Branch, For, Hoist, KernelCall, Node
from netbrew.ops._ir.tensor import Buffer, Tensor
from netbrew.ops._schema import Kernel, Shape, ShapeEnv, Spec, clamp, is_static, require_fit


class Steps:
    """A list of nodes under construction. Nothing runs here, and no tensor has contents yet.

    `threads` is the most that a kernel's parameter `thread` can count up to, for sizing each thread's scratch.
    """

    # Costs count the elements that a vectorised loop touches. A part below this isn't worth waking a thread for.
    part_cost = 16_000

    def __init__(
        self, threads: int, seed: int = 0, env: ShapeEnv | None = None, invariant: Collection[Buffer] = ()
    ) -> None:
        self.threads = self._all_threads = threads
        self.seed = seed
        self.nodes: list[Node] = []
        self.counter: Buffer | None = None
        self._env = env
        self._invariant = invariant

    def add(self, node: Node) -> None:
        self.nodes.append(node)

    def run(self, kernel: Kernel, *values: Any, cost: int | None = None, note: str = "") -> None:
        """Call the kernel with these arguments, all but `start`, `stop` and `thread`.

        For a tensor parameter pass a Tensor, a constant (an array, or lists of ints), or None, which the kernel
        sees as empty. `cost` decides how many threads share the call; by default it is the elements passed.
        `note` fills `{note}` in the kernel's fault message.
        """
        if len(values) != len(kernel.parameters):
            raise ValueError(f"kernel {kernel.name} takes {', '.join(kernel.parameters)}, but got {len(values)} values")
        self.nodes.append(KernelCall(kernel, values, cost, note))

    def scratch(self, shape: Shape, dtype: DTypeLike) -> Tensor:
        """Uninitialised memory for the length of this operator."""
        spec = Spec(shape, dtype)
        require_fit(spec.nbytes, f"a working buffer of shape {spec.shape}")
        self.nodes.append(Alloc(tensor := Tensor(spec, Buffer(spec.nbytes))))
        return tensor

    def parts(self, cost: int) -> int:
        """How many threads a call of this cost is worth."""
        parts: int = clamp(cost // self.part_cost, 1, self.threads)
        return parts

    def rng_counter(self) -> Tensor:
        """One int64 that differs from run to run. With `seed`, it decides a random operator's numbers."""
        self.counter = self.counter or Buffer(8)
        return Tensor(Spec((1,), np.int64), self.counter)

    def is_constant(self, tensor: Tensor) -> bool:
        """Whether what is computed from it here can be hoisted: out of the run, or out of the loop around it."""
        return tensor.buffer.constant or tensor.buffer in self._invariant

    @contextlib.contextmanager
    def hoist(self, *sources: Tensor | None) -> Iterator[None]:
        """Open a `Hoist` that turns `sources` into scratch. If they are constant, it runs only when one changes."""
        with self._block(self._all_threads) as body:
            yield
        self.nodes.append(Hoist([source for source in sources if source is not None], body))

    def branch(
        self, condition: int, then: Callable[[], object], otherwise: Callable[[], object] = lambda: None
    ) -> None:
        """Add the nodes of the one or of the other. If the condition is symbolic, add both, to be picked by size."""
        if is_static(condition):
            (then if condition else otherwise)()
            return
        for holds, add_nodes in (condition, then), (1 - condition, otherwise):
            with self._block(self.threads) as body:
                add_nodes()
            self.nodes.append(Branch(holds, body))

    @contextlib.contextmanager
    def loop(self, count: int, invariant: Collection[Buffer] = (), chunk: int = 0, cost: int = 0) -> Iterator[Any]:
        """Open the body of a `For`, and yield its index."""
        self._env = self._env or ShapeEnv()
        index, outer = self._env.index("i"), self._invariant
        self._invariant = {*outer, *invariant}
        try:
            with self._block(1 if chunk else self.threads) as body:
                yield index
        finally:
            self._invariant = outer
        self.nodes.append(For(index, count, body, frozenset(invariant), chunk, cost))

    @contextlib.contextmanager
    def _block(self, threads: int) -> Iterator[list[Node]]:
        outer = self.nodes, self.threads
        self.nodes, self.threads = [], threads
        try:
            yield self.nodes
        finally:
            self.nodes, self.threads = outer
