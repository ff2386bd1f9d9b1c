"""Every dump verifies, prints and parses back, and can be compiled on from where it stands."""

import numpy as np
import pytest
from passes import loops
from passes.ir_text import kernel_text

import rocke as rk
from examples.gemm import gemm
from rocke.codegen.compile import PASSES
from rocke.ir.lane_parser import parse_lane
from rocke.ir.lane_printer import print_lane
from rocke.ir.parser import parse_module
from rocke.ir.printer import print_module
from rocke.jit.internal import dumps


def scaled_gemm(gfx, layout):
    a, c = rk.spec("mxfp4", (96, 544), scale_layout=layout), rk.spec("bf16", (96, 96))
    return gemm.compile(a, a, c, BM=64, BN=64, BK=256, target=gfx)


def loop(kernel, gfx, depth):
    return kernel.compile(*loops.operands(depth), target=gfx, stages=3)


BUILDS = {
    "direct copies": lambda: scaled_gemm("gfx950", "gfx950_shuffled"),
    "tensor copies": lambda: scaled_gemm("gfx1250", "gfx1250_k_tiled"),
    "bands": lambda: gemm.compile(
        *[rk.spec("mxfp8", (128, 512))] * 2, rk.spec("bf16", (128, 128)), target="gfx950"
    ),
    "patched registers": lambda: loop(loops.while_less, "gfx942", 201),
    "running wgmma": lambda: loop(loops.two_accumulators, "sm_90", 320),
    "padding": lambda: gemm.compile(
        *[rk.spec("fp16", (96, 96))] * 3, BM=5, BN=72, BK=24, target="gfx950"
    ),
    "a reduction": lambda: loop(loops.until_a_tile_says, "gfx1201", 320),
}


@pytest.mark.parametrize("name", BUILDS)
def test_every_dump_reads_back(name):
    built = BUILDS[name]()
    texts = dumps(built)
    assert list(texts) == [*PASSES, "lower", "schedule"]
    for step in PASSES:
        again = print_module(parse_module(texts[step]), locations=False)
        assert print_module(parse_module(again), locations=False) == again
        assert again.count("\n") == texts[step].count("\n")
    for step in ("lower", "schedule"):
        assert print_lane(parse_lane(texts[step])) == texts[step]
    for step in ("split-scales", "assign-layouts", "loaders", "pipeline", "barriers"):
        assert rk.parse_kernel(texts[step]).compile().resources == built.resources


def test_an_edited_dump_runs_and_keeps_its_contract():
    text = dumps(loop(loops.over_range, "gfx950", 320))["pipeline"]
    kernel = rk.parse_kernel(text.replace("tile.broadcast(0.0", "tile.broadcast(7.0"))
    a, b, c = loops.operands(320)
    kernel[1](a, b, c)
    np.testing.assert_array_equal(c, loops.product(a, b) + 7)
    with pytest.raises(rk.ContractError):
        kernel[1](*loops.operands(201))


@pytest.mark.parametrize(
    ("body", "after", "message"),
    [
        ('%m = mem.argument(%a, part="data")', None, "only passes make mem.argument"),
        ('%m = mem.argument(%a, part="scales")', "simplify", "has no scales"),
        ("%m = mem.argument(%a)", "simplify", "needs the attribute part"),
        ('%m = mem.argument(%a, %b, part="data")', "simplify", "takes 1 operands, not 2"),
        ("ring.barrier(%a)", "pipeline", "has the operands"),
        ("%i = tile.arange(size=64)", "assign-layouts", "has no layout"),
        ("", "simplfy", "did you mean simplify"),
    ],
)
def test_a_malformed_dump_is_refused(body, after, message):
    with pytest.raises(rk.CompileError, match=message):
        rk.parse_kernel(kernel_text(body, after=after)).compile()
