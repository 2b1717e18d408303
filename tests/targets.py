"""Other CPUs than this one: simulated, so that their code runs, or cross-compiled for, so that it can be read.

Either must be set up before netbrew is imported. As a plug-in: PYTHONPATH=tests pytest -p targets --simulate=avx512
"""

import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

SIMULATED = {
    "avx512": {"lanes": 16, "registers": 32, "byte_dot": "vpdpbusd"},
    "neon": {"lanes": 4, "registers": 32, "byte_dot": "udot"},
}


def simulate(name):
    """Give kernels that CPU's vectors and its form of int8 products, in instructions that this one has."""
    assert "netbrew.ops" not in sys.modules, "netbrew has already chosen its vectors"
    path = Path(__file__).parents[1] / "ops" / "_cpu" / "target.py"
    spec = importlib.util.spec_from_file_location("netbrew.ops._cpu.target", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.TARGET = module.TARGET._replace(**SIMULATED[name], is_simulated=True)
    from netbrew.ops.vector import simd

    assert (module.TARGET.lanes, module.TARGET.registers) == (simd.LANES, simd.REGISTERS)


def pytest_addoption(parser):
    parser.addoption("--simulate", choices=SIMULATED, required=True, help="the CPU whose vectors the kernels get")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    simulate(early_config.known_args_namespace.simulate)


def cross_compile(triple, cpu, features):
    """Have Numba compile for that target, and load nothing. No kernel can run in this process afterwards."""
    assert "numba" not in sys.modules, "Numba has already chosen its target"
    os.environ.update(NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features, NUMBA_BOUNDSCHECK="0")
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.get_process_triple = lambda: triple
    from numba.core import caching, codegen

    codegen.JITCPUCodegen._add_module = codegen.JITCPUCodegen.set_env = lambda *_: None
    from netbrew.ops._cpu import cache

    cache.Entry = lambda name: caching.NullCache()


def assembly(name):
    """The workers' loop, or the "float" or "int8" product, with LLVM's comments on spills."""
    from netbrew.ops._cpu import contraction_kernel, entry_points, executor, integer_contraction, integer_kernels, jit

    def compiled(kernel, dtypes):
        return entry_points._compile(kernel, tuple(map(np.dtype, dtypes.split())))

    if name == "float":
        native = compiled(contraction_kernel.multiply, "f4 f4 f4 f4 i8 i8 i8 i8 i8 i8 f4 f4 f4")
    elif name == "int8":
        item = integer_contraction._ITEM
        native = compiled(integer_kernels.multiply, f"{item} i{item.itemsize} u1 i8 i8 i4 i8 i4 f4 f4")
    else:
        native = jit.native(executor.serve)
    native._library.codegen._tm.set_asm_verbosity(True)
    return native._library.get_asm_str()
