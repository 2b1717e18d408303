"""The machine code for CPUs that this one needn't be. It is cross-compiled, and never run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

from netbrew.ops._cpu.target import describe

X86, LINUX_ARM, MACOS_ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "arm64-apple-darwin23.0.0"
AVX2 = "+avx,+avx2,+f16c,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"


def require(triple):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this LLVM can't compile for {triple}")


def compile_for(triple, cpu, features, *names):
    require(triple)
    code = (
        f"import json, targets; targets.cross_compile{triple, cpu, features};"
        f"print(json.dumps([targets.assembly(name) for name in {names}]))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def inner_loops(assembly):
    """The text of each loop that has no other inside it, by LLVM's comments on its blocks."""
    blocks = re.split(r"\n(?=\.?LBB\w+:|\S+ %bb\.\d+:)", assembly)
    for header in (block for block in blocks if "Inner Loop Header" in block):
        label = re.search(r"BB\d+_\d+", header)[0]
        yield "\n".join([header, *(block for block in blocks if f"in Loop: Header={label} " in block)])


def check_k_loops(assembly, instruction, most):
    """The tallest microkernel has `most` of the instruction, and no microkernel keeps a vector on the stack."""
    loops = [loop for loop in inner_loops(assembly) if re.search(instruction, loop)]
    assert max(len(re.findall(instruction, loop)) for loop in loops) == most
    assert [loop for loop in loops if re.search(r"(16|32|64)-byte (Folded )?(Spill|Reload)", loop)] == []


def test_neon():
    floats, integers, waiting = compile_for(LINUX_ARM, "neoverse-n1", "", "float", "int8", "workers")
    check_k_loops(floats, r"fmla\tv\d+\.4s", 24)
    check_k_loops(integers, r"\tudot\tv\d+\.4s", 24)
    assert "\tisb" in waiting


@pytest.mark.skipif(binding.llvm_version_info < (20,), reason="older ones don't show whether they have usdot")
def test_apple_silicon_whose_features_are_not_listed():
    (integers,) = compile_for(MACOS_ARM, "apple-m2", "", "int8")
    check_k_loops(integers, r"\tusdot", 24)


def test_avx512_with_vnni():
    floats, integers = compile_for(X86, "cascadelake", f"{AVX512},+avx512vnni", "float", "int8")
    check_k_loops(floats, r"vfmadd\d+ps\t.*%zmm", 24)
    check_k_loops(integers, r"vpdpbusd\t.*%zmm", 24)


@pytest.mark.parametrize(
    ("cpu", "features", "instruction", "most"),
    [("alderlake", f"{AVX2},+avxvnni", r"vpdpbusd\t.*%ymm", 12), ("skylake-avx512", AVX512, r"vpmaddwd\t.*%zmm", 24)],
)
def test_the_other_x86_forms_of_int8(cpu, features, instruction, most):
    check_k_loops(*compile_for(X86, cpu, features, "int8"), instruction, most)


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "byte_dot"),
    [
        (LINUX_ARM, "cortex-a72", "+neon,+crc", None),
        (LINUX_ARM, "generic", "+dotprod", "udot"),
        (LINUX_ARM, "neoverse-n1", "-dotprod", None),
        (MACOS_ARM, "apple-m1", "", "udot"),
    ],
)
def test_arm_features_come_from_the_name_and_the_list(triple, cpu, features, byte_dot):
    require(triple)
    assert describe(triple, cpu, features).byte_dot == byte_dot


@pytest.mark.parametrize(
    ("features", "lanes", "has_half", "byte_dot"),
    [
        ("", 4, False, None),
        (f"{AVX2},-avx512f,-avxvnni", 8, True, None),
        (f"{AVX2},-avx", 4, False, None),
        (f"{AVX512},+avx512vnni,-fma", 8, True, None),
        (f"{AVX512},+avxvnni", 16, True, None),
        (f"{AVX512},+avx512vnni,+avxvnni,-avx512f", 8, True, "vpdpbusd"),
    ],
)
def test_an_x86_feature_goes_with_those_it_builds_on(features, lanes, has_half, byte_dot):
    target = describe(X86, "x86-64", features)
    assert (target.lanes, target.has_half, target.byte_dot) == (lanes, has_half, byte_dot)
