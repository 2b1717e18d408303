"""One core's float32 limit, reached from Numba: a register-tile GEMM written as an intrinsic.

This is a measuring stick, so it shares no code with netbrew. It has no edge tiles, and its operands stay in the cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from graph import Array
from netbrew.ops.vector.simd import LANES, REGISTERS
from timing import step_times

ROWS, VECTORS = 6, 4 if REGISTERS == 32 else 2
COLUMNS = LANES * VECTORS
F32, I32, I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(F32, LANES)


@intrinsic  # type: ignore[untyped-decorator]
def tile(typing_context: Any, a: Any, a_stride: Any, panel: Any, depth: Any, c: Any, c_stride: Any) -> Any:
    """c[ROWS, COLUMNS] = a[ROWS, depth] @ panel[depth, COLUMNS]; a, panel and c are addresses."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, panel, c = (builder.inttoptr(args[i], F32.as_pointer()) for i in (0, 2, 4))
        a_stride, depth, c_stride = args[1], args[3], args[5]
        fma_type = ir.FunctionType(VECTOR, [VECTOR] * 3)
        fma = cgutils.get_or_insert_function(builder.module, fma_type, f"llvm.fmuladd.v{LANES}f32")

        def at(base: Any, row: Any, stride: Any, column: Any) -> Any:
            return builder.gep(base, [builder.add(builder.mul(row, stride), column)])

        def vector_at(base: Any, row: Any, stride: Any, index: int) -> Any:
            return builder.bitcast(at(base, row, stride, I64(index * LANES)), VECTOR.as_pointer())

        def splat(scalar: Any) -> Any:
            blank = ir.Constant(VECTOR, ir.Undefined)
            first = builder.insert_element(blank, scalar, I32(0))
            return builder.shuffle_vector(first, blank, ir.VectorType(I32, LANES)(None))

        sums = {(i, j): cgutils.alloca_once_value(builder, VECTOR(None)) for i in range(ROWS) for j in range(VECTORS)}
        with cgutils.for_range(builder, depth) as k:
            weights = [builder.load(vector_at(panel, k.index, I64(COLUMNS), j), align=4) for j in range(VECTORS)]
            for i in range(ROWS):
                x = splat(builder.load(at(a, I64(i), a_stride, k.index)))
                for j in range(VECTORS):
                    builder.store(builder.call(fma, [x, weights[j], builder.load(sums[i, j])]), sums[i, j])
        for (i, j), total in sums.items():
            builder.store(builder.load(total), vector_at(c, I64(i), c_stride, j), align=4)
        return context.get_dummy_value()

    return types.void(*[types.intp] * 6), emit


@njit(nogil=True)  # type: ignore[untyped-decorator]
def gemm(a: Array, panels: Array, c: Array) -> None:
    depth, width = a.shape[1], c.shape[1]
    for p in range(len(panels)):
        for row in range(0, len(a), ROWS):
            tile(a[row].ctypes.data, depth, panels[p].ctypes.data, depth, c[row, p * COLUMNS :].ctypes.data, width)


def aligned(values: Array) -> Array:
    raw = np.empty(values.size + 16, np.float32)
    view = raw[-raw.ctypes.data % 64 // 4 :][: values.size].reshape(values.shape)
    view[...] = values
    return view


def gflops(seconds: float) -> float:
    m, n, k = 192, 256, 160
    rng = np.random.default_rng(0)
    a, b, c = (aligned(rng.standard_normal(shape)) for shape in ((m, k), (k, n), (m, n)))
    panels = aligned(b.reshape(k, -1, COLUMNS).transpose(1, 0, 2))
    gemm(a, panels, c)
    np.testing.assert_allclose(c, a @ b, atol=1e-3)
    return 2e-9 * m * n * k / min(step_times(lambda: gemm(a, panels, c), seconds))


if __name__ == "__main__":
    print(f"{gflops(seconds=1):.0f} GFLOP/s on one core, {LANES} lanes")
