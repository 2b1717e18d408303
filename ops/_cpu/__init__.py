"""The CPU back end: the compiler and its cache, microkernels, schedules, the executor and its thread pool."""

from netbrew.ops._cpu import reduction
from netbrew.ops._cpu.atomics import compare_exchange, load_acquire
from netbrew.ops._cpu.code import Code, packed
from netbrew.ops._cpu.commands import CommandBuffer, Executable, Place, StepFailed, run_kernel, run_once
from netbrew.ops._cpu.contraction_jobs import K_BLOCK
from netbrew.ops._cpu.emit import load_all, multiply_add, rolled_loop
from netbrew.ops._cpu.epilogue import apply_epilogue, run_epilogue
from netbrew.ops._cpu.evaluate import evaluate, run_call
from netbrew.ops._cpu.extremes import attains, larger, smaller
from netbrew.ops._cpu.integer_contraction import IntegerContraction, Operand, Rounding
from netbrew.ops._cpu.integer_kernels import nearest_level, stage_line
from netbrew.ops._cpu.jit import compiled_kernels, generic, inline, intrinsic
from netbrew.ops._cpu.jumps import if_else, joined, while_loop
from netbrew.ops._cpu.maps import Broadcast, Function, Lanewise
from netbrew.ops._cpu.memory import Memory, aligned
from netbrew.ops._cpu.microkernel import PANEL
from netbrew.ops._cpu.narrow import widen
from netbrew.ops._cpu.nests import cut, table
from netbrew.ops._cpu.philox import COUNTERS, below, blocks, first_element, normals, unit, words
from netbrew.ops._cpu.pool import get_num_threads, pool, set_num_threads, share_cpus
from netbrew.ops._cpu.reduction import ROW_CHUNK, SUM_OF_SQUARES, Reducer, merged_axes, reduce_to, sum_to
from netbrew.ops._cpu.routine import Routine
from netbrew.ops._cpu.schedule import compile_ahead, schedule
from netbrew.ops._cpu.storage import Storage
from netbrew.ops._cpu.waves import suits_a_wave, wave
from netbrew.ops._cpu.winograd.convolution import Winograd
from netbrew.ops._cpu.winograd.patches import Taps

__all__ = [
    "COUNTERS",
    "K_BLOCK",
    "PANEL",
    "ROW_CHUNK",
    "SUM_OF_SQUARES",
    "Broadcast",
    "Code",
    "CommandBuffer",
    "Executable",
    "Function",
    "IntegerContraction",
    "Lanewise",
    "Memory",
    "Operand",
    "Place",
    "Reducer",
    "Rounding",
    "Routine",
    "StepFailed",
    "Storage",
    "Taps",
    "Winograd",
    "aligned",
    "apply_epilogue",
    "attains",
    "below",
    "blocks",
    "compare_exchange",
    "compile_ahead",
    "compiled_kernels",
    "cut",
    "evaluate",
    "first_element",
    "generic",
    "get_num_threads",
    "if_else",
    "inline",
    "intrinsic",
    "joined",
    "larger",
    "load_acquire",
    "load_all",
    "merged_axes",
    "multiply_add",
    "nearest_level",
    "normals",
    "packed",
    "pool",
    "reduce_to",
    "reduction",
    "rolled_loop",
    "run_call",
    "run_epilogue",
    "run_kernel",
    "run_once",
    "schedule",
    "set_num_threads",
    "share_cpus",
    "smaller",
    "stage_line",
    "suits_a_wave",
    "sum_to",
    "table",
    "unit",
    "wave",
    "while_loop",
    "widen",
    "words",
]
