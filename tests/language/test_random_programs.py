"""Random programs against numpy. ROCKE_TEST_SEEDS=1000:3000 runs more of them."""

import os

import numpy as np
import pytest
from language import numpy_language
from language.random_programs import DTYPES, Program
from language.support import TARGETS, define
from system_tools import llvm_tool

import rocke as rk

SEEDS = range(*map(int, os.environ.get("ROCKE_TEST_SEEDS", "0:24").split(":")))


@pytest.mark.filterwarnings("ignore:.*spills")
@pytest.mark.parametrize(("seed", "target"), [(n, (*TARGETS, "sm_90")[n % 6]) for n in SEEDS])
def test_a_random_program_agrees_with_numpy(seed, target, device):
    program, witness = Program(seed, target), Program(seed, target)
    options = {"waves": program.pick(None, 1, 2, 4, 8), "stages": program.pick(None, None, 1, 2, 3)}
    print(program.source, target, options)
    define(witness.source, {"rk": numpy_language, **DTYPES})["program"](**witness.arguments)

    kernel = rk.kernel(define(program.source, {"rk": rk, **DTYPES})["program"])
    arguments = program.arguments.values()
    try:
        built = kernel.compile(*arguments, target=target, **options)
    except rk.CompileError as error:
        if "bytes of LDS" not in error.fact:
            raise
        pytest.skip(error.fact)
    if seed % 11 == 1 and target != "sm_90":
        llvm_tool("clang")
        built.run(1, *arguments, device=device, emitter="hip")
    elif seed % 7 == 2 and device == "sim":
        built.simulate(1, *arguments, optimize=True)
    else:
        built.run(1, *arguments, device=device)
    for name, found in program.arguments.items():
        if isinstance(found, np.ndarray):
            expected = witness.arguments[name]
            np.testing.assert_array_equal(found.astype(float), expected.astype(float), name)
    if seed % 4 == 0:
        assert rk.parse_kernel(built.ir).compile().hsaco == built.hsaco
