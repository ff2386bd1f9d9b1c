"""Small kernels that divide their work in different ways. Each test makes its own `rk.kernel`."""

import runpy

from system_tools import ROOT

import rocke as rk


def double(x, out, BLOCK: rk.Const = 64):
    at = rk.program_id(0) * BLOCK
    rk.store(out, at, rk.load(x, at, BLOCK) * 2)


def scattered(x, out, BLOCK: rk.Const = 64):
    index = rk.program_id(0) * BLOCK + rk.arange(BLOCK)
    rk.scatter(out, index, rk.gather(x, index) * 2)


def windowed(x, out, BLOCK: rk.Const = 64):
    at = rk.program_id(0) * BLOCK
    rk.store(out[at : at + BLOCK], 0, rk.load(x, at, BLOCK) * 2)


def total(x, out, BLOCK: rk.Const = 64):
    rk.atomic_add(out, 0, rk.sum(rk.load(x, rk.program_id(0) * BLOCK, BLOCK)))


def persistent(x, out, workers, BLOCK: rk.Const = 64):
    for tile in range(rk.program_id(0), rk.cdiv(x.shape[0], BLOCK), workers):
        rk.store(out, tile * BLOCK, rk.load(x, tile * BLOCK, BLOCK) * 2)


def striding(x, out, BLOCK: rk.Const = 64):
    for at in range(rk.program_id(0) * BLOCK, x.shape[0], rk.num_programs(0) * BLOCK):
        rk.store(out, at, rk.load(x, at, BLOCK) * 2)


def striding_while(x, out, BLOCK: rk.Const = 64):
    at = rk.program_id(0) * BLOCK
    while at < x.shape[0]:
        rk.store(out, at, rk.load(x, at, BLOCK) * 2)
        at += rk.num_programs(0) * BLOCK


def from_offset(x, out, offsets, BLOCK: rk.Const = 64):
    at = offsets[0] + rk.program_id(0) * BLOCK
    rk.store(out, at, rk.load(x, at, BLOCK) * 2)


def row_sums(x, out, lengths, STEP: rk.Const = 64):
    row, sums = rk.program_id(0), rk.zeros(STEP)
    for column in range(0, lengths[row], STEP):
        sums += rk.load(x, (row, column), STEP)
    rk.store(out, row, rk.sum(sums))


def blocks_of(size):
    return lambda meta: (rk.cdiv(size, meta["BLOCK"]),)


def chosen(built):
    return built.manifest["constants"]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))[name]
