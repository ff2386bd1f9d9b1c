"""A kernel's own barrier orders memory, for the hardware and for LLVM."""

import re

import numpy as np
import pytest
from compiler.gemm_cases import ENGINES
from compiler.machine_code import disassemble

import rocke as rk


@rk.kernel
def exchange(x, y):
    """Each wave reads what another one wrote."""
    shared = rk.shared(256, "fp32")
    rk.store(shared, 0, rk.load(x, 0, 256))
    rk.barrier()
    rk.store(y, 0, rk.gather(shared, 255 - rk.arange(256)))


@pytest.mark.parametrize("target", ["gfx90a", "gfx950", "gfx1100", "gfx1201", "gfx1250"])
def test_a_barrier_orders_memory(target):
    x = np.arange(256, dtype=np.float32)
    built = exchange.compile(x, x.copy(), target=target, waves=2)
    for how in ENGINES.values():
        y = np.zeros_like(x)
        built.simulate(1, x, y, **how)
        assert np.array_equal(y, x[::-1])
    assert re.search(r"fence .* release.*\n.*s\.barrier\(\).*\n +fence .* acquire", built.llvm_ir)
    in_order = r"ds_(write|store).*(lgkmcnt\(0\)|dscnt 0x0).*s_barrier.*ds_(read|load)"
    assert re.search(in_order, " ".join(disassemble(built.hsaco)))
