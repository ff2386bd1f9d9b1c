"""Which matrix instructions flush subnormals, held to the words of AMD's manuals."""

import numpy as np
import pytest

import rocke as rk
from rocke.library.atom_check import one_atom

# Table 25 of the CDNA2 manual. CDNA3's and CDNA4's say that nothing of 16 bits is flushed.
FLUSHING = {("gfx90a", "fp16"), ("gfx90a", "bf16")}
SMALLEST_NORMAL = {"fp16": 2.0**-14, "bf16": 2.0**-126, "fp32": 2.0**-126}
ATOMS = [
    pytest.param(gfx, op, id=f"{gfx}-{op.op_id}")
    for gfx in ("gfx908", "gfx90a", "gfx942")
    for op in rk.ArchTarget.from_gfx(gfx).mma.ops
    if str(op.a_dtype) in SMALLEST_NORMAL
]


@pytest.mark.parametrize(("target", "op"), ATOMS)
def test_subnormal_inputs_and_results(target, op, device):
    normal, tiny = SMALLEST_NORMAL[str(op.a_dtype)], SMALLEST_NORMAL["fp32"]
    # A, B and C of one result each, and what is left of it where subnormals are flushed.
    cases = [
        (normal, 1024, 0, normal * 1024),
        (normal / 2, 1024, 0, 0),
        (1024, -normal / 2, 0, 0),
        (0, 0, tiny, tiny),
        (0, 0, tiny / 2, 0),
    ]
    if normal == tiny:  # products of fp16 are too large for these
        cases += [(normal, 0.5, 0, 0), (normal, 1, tiny / 2, tiny)]
    a, b = (np.zeros((rows, op.k), op.a_dtype.numpy) for rows in (op.m, op.n))
    c, d = np.zeros((2, op.m, op.n), np.float32)
    for index, case in enumerate(cases):
        a[index, 0], b[index, 0], c[index, index], _ = case
    shape = {"M": op.m, "N": op.n, "K": op.k}
    one_atom[1](a, b, c, d, ATOM=op.op_id, **shape, target=target, device=device)
    if (target, str(op.a_dtype)) in FLUSHING:
        expected = [flushed for *_, flushed in cases]
    else:
        expected = [x * y + start for x, y, start, _ in cases]
    assert d.diagonal()[: len(cases)].tolist() == expected
