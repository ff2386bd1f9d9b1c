"""Each pass alone, on short IR text."""

import pytest
from passes.ir_text import aligned, all_of, before, kernel_text, names, run

from rocke.ir.parser import parse_module

GEMM = """
    %zero = tile.broadcast(0.0, shape=[64, 64])
    %depth = tile.size(%a, axis=1)
    %sum = tile.for(0, %depth, 64, %zero) (%k, %acc) {
        %x = tile.load(%a, 0, %k, shape=[64, 64])
        %w = tile.load(%b, 0, %k, shape=[64, 64])
        %wt = tile.transpose(%w, order=[1, 0])
        %next = tile.mma(%x, %wt, %acc)
        yield %next
    }
    tile.store(%c, %sum, 0, 0)
"""
VECTOR = "%x: tensor<fp32, rank=1>, %y: tensor<fp32, rank=1>"


def gemm(gfx="gfx950"):
    return kernel_text(GEMM, gfx=gfx, assumed=aligned("a", "b"))


def ring_names(block):
    return [name for name in names(block) if name.startswith(("ring.", "mma."))]


@pytest.mark.parametrize(
    ("gfx", "waves", "family"),
    [("sm_90", 4, "wgmma"), ("sm_90", 2, "mma_sync"), ("gfx942", 4, "mfma")],
)
def test_select_atoms_names_an_instruction(gfx, waves, family):
    assert f'atom="{family}_f32_' in run("select-atoms", parse_module(gemm(gfx)), waves=waves)


def test_split_scales_loads_data_and_scales_apart():
    body = """
        %q = tile.load(%w, 0, 64, shape=[16, 128])
        %v = tile.dequantize(%q, dtype=fp32)
        tile.store(%c, %v, 0, 0)
    """
    parameters = "%w: tensor<mxfp4, rank=2>, %c: tensor<fp32, rank=2>"
    module = parse_module(kernel_text(body, parameters))
    run("split-scales", module)
    loads = [
        (op.memref.memref.part, op.origin[1].constant, op.shape)
        for op in all_of(module, "mem.load")
    ]
    assert loads == [("data", 64, (16, 128)), ("scales", 2, (16, 4))]


def test_squeeze_loads_moves_unit_axes_to_the_front():
    body = """
        %m = mem.argument(%t, part="data")
        %v = mem.load(%m, 1, 2, 3, shape=[16, 1, 32], known=[{}, {}, {}])
    """
    module = parse_module(kernel_text(body, "%t: tensor<fp16, rank=3>", after="split-scales"))
    run("squeeze-loads", module)
    (load,) = all_of(module, "mem.load")
    assert (load.shape, load.memref.memref.order) == ((16, 32), (1, 0, 2))
    assert [at.constant for at in load.origin] == [2, 1, 3]


def test_simplify_shares_removes_and_fuses():
    body = """
        %m = mem.argument(%y, part="data")
        %unused = tile.exp(%s)
        %first = tile.sqrt(%s)
        %again = tile.sqrt(%s)
        %square = tile.mul(%first, %again)
        %rest = tile.sub(%s, %square)
        mem.store(%m, %rest, 0, known=[{}])
    """
    module = parse_module(
        kernel_text(body, "%y: tensor<fp32, rank=1>, %s: fp32", after="split-scales")
    )
    assert 'arith.fma(%first, %first, %s, negated="product")' in run("simplify", module)
    assert names(module.function.body) == ["mem.argument", "sqrt", "arith.fma", "mem.store"]


@pytest.mark.parametrize(("gfx", "in_lds"), [("sm_90", 2), ("gfx950", 0)])
def test_lds_operands_only_for_instructions_that_read_lds(gfx, in_lds):
    assert (
        run("lds-operands", before("lds-operands", gemm(gfx))).count(": lds<fp16[64, 64]") == in_lds
    )


@pytest.mark.parametrize(("second", "converts"), [("%v", 0), ("%t", 1)])
def test_assign_layouts_converts_only_where_uses_disagree(second, converts):
    body = f"""
        %m = mem.argument(%c, part="data")
        %v = mem.load(%m, 0, 0, shape=[64, 64], known=[{{}}, {{}}])
        %t = tile.transpose(%v, order=[1, 0])
        %s = tile.add(%v, {second})
    """
    module = parse_module(kernel_text(body, after="lds-operands"))
    assert run("assign-layouts", module).count("layout.convert") == converts


@pytest.mark.parametrize(
    ("gfx", "stages", "iteration"),
    [
        ("gfx90a", 2, "barrier fetch fetch read read tiled barrier write write"),
        ("gfx90a", 3, "barrier write write fetch fetch read read tiled"),
        ("gfx942", 2, "read read barrier write write fetch fetch barrier read read tiled"),
        ("gfx950", 3, "wait barrier copy copy read read tiled"),
        ("sm_90", 3, "wait read read tiled wait barrier copy copy"),
    ],
)
def test_pipeline_orders_an_iteration(gfx, stages, iteration):
    module = before("loaders", gemm(gfx), stages=stages)  # Which would take sm_90's loads.
    run("pipeline", module, stages=stages)
    (loop,) = all_of(module, "for")
    assert [name.partition(".")[2] for name in ring_names(loop.body)] == iteration.split()


def test_peel_edges_leaves_only_advances_in_the_inner_loop():
    module = before("peel-edges", gemm())
    run("peel-edges", module)
    (outer,), (inner,) = all_of(module, "loop"), all_of(module, "control.do_for")
    assert names(outer.body).count("mem.window") == 2 and "mem.window" not in names(inner.body)
    assert [op.step for op in all_of(module, "mem.advance")] == [(0, 64), (0, 64)]


def test_stage_loads_puts_both_operands_behind_one_barrier():
    module = before("stage-loads", gemm(), stages=1)
    run("stage-loads", module, stages=1)
    (loop,) = all_of(module, "for")
    steps = [name.partition(".")[2] for name in ring_names(loop.body)]
    assert " ".join(steps) == "allocate copy copy wait barrier read read release tiled"


@pytest.mark.parametrize("stages", [2, 3, 4])
def test_count_copies_leaves_later_iterations_in_flight(stages):
    module = before("count-copies", gemm(), stages=stages)
    run("count-copies", module, stages=stages)
    copies_per_iteration = 2 * (64 * 64 * 2) // (256 * 16)
    assert [op.pending for op in all_of(module, "ring.wait")] == [
        (stages - 2) * copies_per_iteration
    ]
    assert [op.keeps_copies for op in all_of(module, "ring.barrier")] == [stages > 2]


@pytest.mark.parametrize(("reread", "barriers"), [("%to", 2), ("%from", 1)])
def test_barriers_separate_a_store_from_its_neighbours(reread, barriers):
    body = f"""
        %from = mem.argument(%x, part="data")
        %to = mem.argument(%y, part="data")
        %v = mem.load(%from, 0, shape=[64], known=[{{}}])
        mem.store(%to, %v, 0, known=[{{}}])
        %again = mem.load({reread}, 0, shape=[64], known=[{{}}])
    """
    module = parse_module(kernel_text(body, VECTOR, after="count-copies"))
    assert run("barriers", module).count("tile.barrier") == barriers


@pytest.mark.parametrize(("function", "rescales"), [("exp2", 1), ("abs", 0)])
def test_skip_rescaling_takes_only_the_exponential_of_a_carried_variable(function, rescales):
    body = f"""
        %zero = tile.broadcast(0.0, shape=[64, 64])
        %first = tile.load(%c, 0, 0, shape=[64, 1])
        %sum, %last = tile.for(0, 256, 64, %zero, %first) (%k, %acc, %peak) {{
            %x = tile.load(%a, 0, %k, shape=[64, 64])
            %w = tile.load(%b, 0, %k, shape=[64, 64])
            %factor = tile.{function}(%peak)
            %factors = tile.broadcast(%factor, shape=[64, 64])
            %scaled = tile.mul(%acc, %factors)
            %next = tile.mma(%x, %w, %scaled)
            yield %next, %factor
        }}
        tile.store(%c, %sum, 0, 0)
    """
    module = before("skip-rescaling", kernel_text(body))
    assert run("skip-rescaling", module).count("layout.rescale") == rescales
