"""Random programs against numpy. ROCKE_TEST_SEEDS=1000:3000 runs more of them."""

import os

import numpy as np
import pytest
from language import numpy_language
from language.random_programs import DTYPES, Program
from language.support import TARGETS, define

import rocke as rk

SEEDS = range(*map(int, os.environ.get("ROCKE_TEST_SEEDS", "0:30").split(":")))


@pytest.mark.filterwarnings("ignore:.*spills")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_numpy(seed):
    target = TARGETS[seed % len(TARGETS)]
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
    built.simulate(
        1, *arguments, emitter="hip" if seed % 11 == 1 else "llvm", optimize=seed % 7 == 2
    )
    for name, found in program.arguments.items():
        if isinstance(found, np.ndarray):
            expected = witness.arguments[name]
            np.testing.assert_array_equal(found.astype(float), expected.astype(float), name)
    if seed % 4 == 0:
        assert rk.parse_kernel(built.ir).compile().hsaco == built.hsaco
