"""Random Python against CPython and numpy. ROCKE_TEST_SEEDS=1000:3000 runs more programs."""

import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from language.random_python import CHANGES, DTYPES, EXPRESSIONS, OUTPUTS, STATEMENTS, Program
from language.support import TARGETS, define

import rocke as rk

SEEDS = range(*map(int, os.environ.get("ROCKE_TEST_SEEDS", "0:48").split(":")))
REFUSAL = "changed in place"
IN_PYTHON = SimpleNamespace(
    Const=None,
    static_range=range,
    store=lambda array, at, value: array.__setitem__(at, value),
    cdiv=lambda a, b: type(a)(-(-int(a) // b)),
)


def typed_arguments(random):
    for name in DTYPES:
        limits = np.iinfo(rk.normalize_dtype(name).numpy)
        anywhere = random.randint(limits.min, limits.max)
        yield limits.dtype.type(random.choice([anywhere, anywhere, limits.max, limits.min + 1]))


def printed(capsys):
    """What a program has printed. Standard error stays for the report of a failure."""
    captured = capsys.readouterr()
    sys.stderr.write(captured.err)
    return re.findall(">.*", captured.out)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_means_what_it_does_in_python(seed, capsys):
    program, target = Program(seed), (*TARGETS, "sm_90")[seed % 6]
    print(program.source[program.source.index("def program") :], file=sys.stderr)
    in_python, in_rocke = (define(program.source, {"rk": each}) for each in (IN_PYTHON, rk))
    kernel, constant = rk.kernel(in_rocke["program"]), (2, 3)
    for launch in range(3):
        numbers = [program.random.randrange(-20, 40) for _ in range(2)]
        scalars = np.int64(0), np.float64(1), *numbers, *typed_arguments(program.random)
        expected, found = ((np.zeros(OUTPUTS, np.int64), np.zeros(2)) for _ in range(2))
        with np.errstate(all="ignore"):
            in_python["program"](*expected, *scalars, constant)
        shown = printed(capsys)
        try:
            kernel[1](*found, *scalars, constant, target=target)
        except rk.CompileError as error:
            if program.is_risky and REFUSAL in error.fact:
                return
            raise
        np.testing.assert_array_equal(found[0], expected[0], f"launch {launch} of {scalars}")
        np.testing.assert_allclose(found[1], expected[1], rtol=1e-11)  # Products are fused.
        assert printed(capsys) == shown

        constant = program.pick(constant, [2, 3], (2, 3, 4))
        for change in program.random.sample(CHANGES, 2):
            print(change, file=sys.stderr)
            exec(change, in_python)
            exec(change, in_rocke)


def test_the_programs_cover_the_table_of_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "language.md").read_text()
    table = page.split("## Python in a kernel")[1].split("\n## ")[0].split("\n### ")[0]
    _, *rows = re.findall(r"^\| (.*?) \|", table, re.M)
    assert set(rows) == {*STATEMENTS, *EXPRESSIONS}
