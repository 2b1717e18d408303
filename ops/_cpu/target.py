"""The one description of the CPU that kernels are compiled for. All that differs between CPUs is chosen from it.

It follows Numba's own target and not the host, because LLVM aborts the process on an intrinsic that its target lacks.
This module imports nothing of netbrew, so that tests can load it first and replace `TARGET`.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from llvmlite import binding
from numba.core import registry

# An instruction that adds four products of bytes to each lane. The weights are unsigned for udot, and signed otherwise.
ByteDot = Literal["vpdpbusd", "usdot", "udot"]

# In LLVM, switching a feature off takes those that build on it along.
_BUILDS_ON = {
    "avx": ("sse2", "sse3", "ssse3", "sse4.1", "sse4.2"),
    "f16c": ("avx",),
    "avx2": ("avx",),
    "avxvnni": ("avx2",),
    "avx512f": ("avx2", "f16c", "fma"),
    "avx512bw": ("avx512f",),
    "avx512vnni": ("avx512f",),
}

# Plain dot products of bytes, for which LLVM picks udot and usdot if it may.
_ARM_PROBE = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)

define i32 @probe(<16 x i8> %x, <16 x i8> %w) {{
  %wide_x = zext <16 x i8> %x to <16 x i32>
  %wide_w = {extend} <16 x i8> %w to <16 x i32>
  %products = mul <16 x i32> %wide_x, %wide_w
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}}
"""


class Target(NamedTuple):
    """What LLVM compiles for, and what netbrew makes of it. All of it goes into each kernel's name in the cache."""

    triple: str
    cpu: str
    features: str
    family: Literal["x86", "arm", "other"] = "other"
    lanes: int = 4  # of float32 in a vector register
    registers: int = 16
    has_half: bool = False  # conversions between float16 and float32
    has_pmaddwd: bool = False
    byte_dot: ByteDot | None = None
    is_simulated: bool = False  # by a test: the vectors are another CPU's, so portable code stands for its instructions


def describe(triple: str, cpu: str, features: str) -> Target:
    """The Target for LLVM's triple, CPU name and list of features, such as "+avx,-avx2"."""
    plain = Target(triple, cpu, features)
    if triple.startswith("x86_64"):
        return _describe_x86(plain)
    if triple.startswith(("aarch64", "arm64")):
        return plain._replace(family="arm", registers=32, has_half=True, byte_dot=_arm_byte_dot(plain))
    return plain


def _describe_x86(plain: Target) -> Target:
    signs = {item[1:]: item[0] for item in plain.features.replace(" ", "").split(",") if item}

    def is_off(feature: str) -> bool:
        return signs.get(feature) == "-" or any(map(is_off, _BUILDS_ON.get(feature, ())))

    def has(feature: str) -> bool:
        return signs.get(feature) == "+" and not is_off(feature)

    is_wide = has("avx512f")
    lanes = 16 if is_wide else 8 if has("avx2") else 4
    has_vnni = lanes > 4 and has("avx512vnni" if is_wide else "avxvnni")
    return plain._replace(
        family="x86",
        lanes=lanes,
        registers=32 if is_wide else 16,
        has_half=has("f16c"),
        has_pmaddwd=not is_wide or has("avx512bw"),
        byte_dot="vpdpbusd" if has_vnni else None,
    )


def _arm_byte_dot(plain: Target) -> ByteDot | None:
    """Ask LLVM. On ARM it takes most features from the CPU's name, and on macOS the list is empty."""
    machine = binding.Target.from_triple(plain.triple).create_target_machine(cpu=plain.cpu, features=plain.features)
    candidates: dict[ByteDot, str] = {"usdot": "sext", "udot": "zext"}
    for instruction, extend in candidates.items():
        if instruction in machine.emit_assembly(binding.parse_assembly(_ARM_PROBE.format(extend=extend))):
            return instruction
    return None


# Numba's context is made here, but not refreshed, which would take half a second.
TARGET = describe(*registry.cpu_target.target_context.codegen().magic_tuple())
