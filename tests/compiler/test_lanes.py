"""Reductions and layout conversions inside a wave: their values, and their instructions."""

import re

import numpy as np
import pytest
from compiler.machine_code import disassemble, plant
from machine_code.errata_kernels import cases, compiled

import rocke as rk
from rocke.ir.attributes import as_text

FAMILIES = ("gfx908", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
THROUGH_LDS = re.compile(r"\b(ds_\w+|s_barrier)")


def kernel_in_layouts(target, dtype, shape, threads, work):
    """A one-wave kernel that loads %t from x in a given layout. `work` stores to y."""
    return rk.parse_kernel(f"""rocke 1
        target "{target}"
        options(waves=1)
        after "assign-layouts"
        kernel @k(%x: tensor<{dtype}, rank=2>, %y: tensor<{dtype}, rank=2>) {{
          %from = mem.argument(%x, part="data")
          %to = mem.argument(%y, part="data")
          %t = mem.load(%from, 0, 0, shape={list(shape)}, known=[{{}}, {{}}])
              : {dtype}{list(shape)} in {{threads={as_text(threads)}}}
          {work}
          mem.store(%to, %result, 0, 0, known=[{{}}, {{}}])
        }}""")


def random_threads(rng, target, bits):
    """A layout that takes some of `bits`, and makes copies with its other lane bits."""
    choices = [*bits, None, None]
    count = rk.ArchTarget.from_gfx(target).wave_size.bit_length() - 1
    return [choices[at] for at in rng.permutation(len(choices))[:count]]


def run(kernel, x, shape):
    y = np.zeros(shape, x.dtype)
    return kernel[1](x, y), y


def row_reduction(target, dtype, shape, threads, kind):
    reduced = as_text(tuple(bit if bit and bit[0] == 0 else None for bit in threads))
    rows, layout = shape[0], f"in {{threads={reduced}}}"
    work = f"""%r = tile.reduce(%t, kind="{kind}", axis=1) : {dtype}[{rows}] {layout}
        %result = tile.reshape(%r, shape=[{rows}, 1]) : {dtype}[{rows}, 1] {layout}"""
    return kernel_in_layouts(target, dtype, shape, tuple(threads), work)


@pytest.mark.parametrize("target", FAMILIES)
def test_a_sum_over_any_lane_bits_adds_pairs_from_the_lowest_bit_up(target):
    """So its rounding depends on the layout alone, whichever instructions a target has."""
    rng = np.random.default_rng(FAMILIES.index(target))
    lane_bits = rk.ArchTarget.from_gfx(target).wave_size.bit_length() - 1
    patterns = ["cccccc", "rrrrcc", "rrcr-c", "-c--cc", "c-crcr"]
    patterns += ["".join(rng.choice(list("ccr-"), 6)) for _ in range(2)]
    for pattern, rows_in_lane in zip(patterns, [1, 4, 1, 2, 2, 3, 2], strict=True):
        pattern = pattern[-lane_bits:]
        threads = [
            None if role == "-" else ("rc".index(role), pattern[:at].count(role))
            for at, role in enumerate(pattern)
        ]
        shape = rows_in_lane << pattern.count("r"), 1 << pattern.count("c")
        expected = x = rng.standard_normal(shape, np.float32)
        while expected.shape[1] > 1:
            expected = expected[:, ::2] + expected[:, 1::2]
        _, y = run(row_reduction(target, "fp32", shape, threads, "sum"), x, expected.shape)
        np.testing.assert_array_equal(y, expected, err_msg=pattern)


@rk.kernel
def reduce_both_ways(x, rows, columns, F: rk.Const):
    tile = rk.load(x, (0, 0), (8, 64))
    rk.store(rows, 0, F(tile, axis=1))
    rk.store(columns, 0, F(tile, axis=0))


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1250"])
@pytest.mark.parametrize(("name", "dtype"), [("max", "f8"), ("min", "f2"), ("sum", "i8")])
def test_other_types_and_nan(target, name, dtype):
    x = (np.random.default_rng(0).standard_normal((8, 64)) * 1e4).astype(dtype)
    if name == "sum":
        x <<= 20
    else:
        x[3, 41] = np.nan
    rows, columns = np.zeros(8, dtype), np.zeros(64, dtype)
    reduce_both_ways[1](x, rows, columns, F=getattr(rk, name), target=target, waves=1)
    np.testing.assert_array_equal(rows, getattr(x, name)(axis=1))
    np.testing.assert_array_equal(columns, getattr(x, name)(axis=0))


@rk.kernel
def row_sums(x, y):
    rk.store(y, 0, rk.sum(rk.load(x, (0, 0), (2, 256)), axis=1))


@rk.kernel
def softmax_of_product(q, k, out):
    scores = rk.mma(rk.load(q, (0, 0), (32, 64)), rk.load(k, (0, 0), (64, 64)).T)
    weights = rk.exp2(scores - rk.max(scores, axis=1)[:, None])
    rk.store(out, (0, 0), weights / rk.sum(weights, axis=1)[:, None])


@pytest.mark.parametrize(("target", "compiler"), cases("gfx942", "gfx1100"))
def test_a_whole_wave_reduces_in_registers(target, compiler):
    x, y = rk.spec("fp32", (2, 256)), rk.spec("fp32", (2,))
    built = compiled(row_sums, x, y, target=target, waves=1, compiler=compiler)
    code = "\n".join(disassemble(built.hsaco))
    assert not THROUGH_LDS.search(code)
    assert code.count("_dpp") == (12 if target == "gfx942" else 8)
    assert ("v_readlane_b32" if target == "gfx942" else "v_permlanex16_b32") in code


@pytest.mark.parametrize(("target", "compiler"), cases("gfx950", "gfx1250"))
def test_the_rows_of_a_product_reduce_in_registers(target, compiler):
    x, out = rk.spec("fp16", (64, 64)), rk.spec("fp32", (32, 64))
    built = compiled(softmax_of_product, x, x, out, target=target, waves=1, compiler=compiler)
    code = "\n".join(disassemble(built.hsaco))
    assert re.search(r"v_permlane32_swap_b32" if target == "gfx950" else "v_permlanex16_b32", code)
    assert not re.search("ds_(swizzle|bpermute)", code)


@pytest.mark.parametrize("target", ["gfx950", "gfx1100"])
def test_hip_gives_the_same_bits(target):
    rng = np.random.default_rng(0)
    q, k = (rng.standard_normal((rows, 64)).astype("f2") for rows in (32, 64))
    x = rng.standard_normal((2, 256), np.float32)
    for kernel, inputs, shape in [(softmax_of_product, (q, k), (32, 64)), (row_sums, (x,), 2)]:
        results = np.zeros(shape, np.float32), np.ones(shape, np.float32)
        built = compiled(kernel, *inputs, results[0], target=target, waves=1, compiler="llvm-22")
        for emitter, result in zip(("llvm", "hip"), results, strict=True):
            built.simulate(1, *inputs, result, emitter=emitter)
        np.testing.assert_array_equal(*results)


def test_a_wrong_control_gives_a_wrong_sum():
    x, y = np.arange(512, dtype=np.float32).reshape(2, 256), np.zeros(2, np.float32)
    built = row_sums.compile(x, y, target="gfx90a", waves=1)
    plant(built, f"i32 {0x128},", f"i32 {0x124},")
    built.simulate(1, x, y)
    assert (y != x.sum(axis=1)).all()


DTYPES = {"u8": "u1", "fp16": "f2", "fp32": "f4", "i64": "i8"}


def conversion(target, dtype, shape, old, new):
    work = f"%result = layout.convert(%t) : {dtype}{list(shape)} in {{threads={as_text(new)}}}"
    return kernel_in_layouts(target, dtype, shape, old, work)


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1100", "gfx1250", "sm_90"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_conversions_that_change_one_or_two_lane_bits(target, dtype):
    rng = np.random.default_rng(list(f"{target}{dtype}".encode()))
    bits, shape = [(axis, at) for axis in range(2) for at in range(3 + axis)], (8, 16)
    x = rng.permutation(128).reshape(shape).astype(DTYPES[dtype])
    for _ in range(3):
        old = random_threads(rng, target, bits)
        new, changed = list(old), rng.permutation(len(old))[: rng.integers(1, 3)]
        free = [*(bit for bit in bits if bit not in old), *(old[at] for at in changed), None]
        for at, choice in zip(changed, rng.permutation(len(free)), strict=False):
            new[at] = free[choice]
        _, y = run(conversion(target, dtype, shape, tuple(old), tuple(new)), x, shape)
        np.testing.assert_array_equal(y, x, err_msg=f"{old} to {new}")


def test_trading_lane_bits_for_register_bits_takes_one_swap_for_two_words():
    rows = tuple((0, at) for at in range(4))
    old, new = (*rows, (1, 1), (1, 2)), (*rows, (1, 3), (1, 4))
    x = np.arange(512, dtype=np.float16).reshape(16, 32)
    built, y = run(conversion("gfx950", "fp16", x.shape, old, new), x, x.shape)
    np.testing.assert_array_equal(y, x)
    assert not THROUGH_LDS.search(built.isa)
    assert built.isa.count("v_permlane16_swap") == built.isa.count("v_permlane32_swap") == 2
