"""The plain GEMM of examples/gemm.py is right at any size, tile and view, or it is refused."""

import numpy as np
import pytest
from compiler.gemm_cases import (
    AMD_TARGETS,
    ENGINES,
    FORMATS,
    PLAIN,
    Case,
    arguments,
    build,
    check,
    check_if_it_fits,
    grid,
    random_case,
)
from compiler.operands import FAR_VIEWS, VIEWS, operand, output

import rocke as rk
from examples.gemm import gemm

# One for each way into LDS: tensor copies, direct copies, and through registers.
PATHS = [("gfx1250", "fp8/32"), ("gfx950", "bf8/32"), ("gfx942", "fp16"), ("gfx1201", "bf16")]
SMALL = (32, 32, 128)


@pytest.mark.parametrize("seed", range(150))
def test_random_calls(seed):
    if not check_if_it_fits(case := random_case(seed)):
        (rows, columns, depth), stages = case.tile, case.stages or 1
        # With padding and scales, a tile takes less than twice its data.
        data_bytes = (rows + columns) * depth * (2 if case.format in PLAIN else 1)
        assert 2 * data_bytes * stages > rk.ArchTarget.from_gfx(case.target).lds_bytes


@pytest.mark.parametrize(
    ("target", "format"), [(t, f) for t in AMD_TARGETS for f in FORMATS.get(t, PLAIN[:1])]
)
def test_the_default_tile_with_a_tail_on_every_axis(target, format):
    check(Case(target, format, (130, 77, 300), (128, 128, 128), views=("padded",) * 3))


@pytest.mark.parametrize(("target", "format"), PATHS)
@pytest.mark.parametrize("stages", [1, 2, 3, 4])
def test_a_pipeline_is_right_for_any_number_of_steps(target, format, stages):
    case = Case(target, format, (33, 40, 17), SMALL, 2, stages, ("padded",) * 3, "odd pitch")
    built = build(case, *arguments(case._replace(shape=(33, 40, 1001)))[:3])
    for k in (0, 1, 127, 128, 129, 256, 300, 384, 512, 513, 777):
        a, b, c, expected = arguments(case._replace(shape=(33, 40, k)))
        built.run(grid(case), a, b, c)
        np.testing.assert_array_equal(c, expected, f"K = {k}")


@pytest.mark.parametrize(("target", "format"), PATHS[:3])
@pytest.mark.parametrize("view", [*VIEWS[2:], *FAR_VIEWS])
def test_views(target, format, view):
    check(Case(target, format, (45, 37, 200), SMALL, 4, None, (view,) * 3, view))


@pytest.mark.parametrize(("target", "format"), PATHS)
@pytest.mark.parametrize("b_columns", [0, 100, 500])
def test_operands_of_different_k_meet_zeros(target, format, b_columns):
    check(Case(target, format, (32, 32, 256), SMALL, views=("padded",) * 3, b_columns=b_columns))


@pytest.mark.parametrize(("target", "format"), PATHS)
@pytest.mark.parametrize("shape", [(0, 5, 7), (5, 0, 7), (4, 4, 0)])
def test_zero_sizes(target, format, shape):
    check(Case(target, format, shape, SMALL))


@pytest.mark.parametrize(("target", "format"), PATHS)
def test_one_build_for_named_sizes_serves_all(target, format):
    case = Case(target, format, (1, 1, 1), SMALL, waves=4)
    kinds = [getattr(arg, "format", None) or arg.dtype for arg in arguments(case)[:3]]
    built = build(case, *map(rk.spec, kinds, [("M", "K"), ("N", "K"), ("M", "N")]))
    for shape, view in [
        ((1, 1, 1), "dense"),
        ((64, 32, 256), "dense"),
        ((35, 9, 131), "misaligned"),
    ]:
        call = case._replace(shape=shape, views=(view,) * 3)
        a, b, c, expected = arguments(call)
        built.run(grid(call), a, b, c)
        np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_only_the_tiles_of_the_grid_are_written(engine):
    case = Case("gfx950", "fp16", (40, 40, 64), (32, 32, 64), engine=engine)
    a, b, c, expected = arguments(case)
    report = build(case, a, b, c).simulate((1, 2), a, b, c, **ENGINES[engine])
    np.testing.assert_array_equal(c[:32], expected[:32])
    assert np.isnan(c[32:]).all()
    assert np.array_equal(report.unwritten["c"], np.isnan(c))


def test_a_tile_that_is_no_multiple_of_the_instruction_is_padded():
    a, b = np.random.default_rng(0).integers(-3, 5, (2, 64, 60)).astype(np.float16)
    c = np.zeros((64, 64), np.float32)
    gemm[1, 1](a, b, c, target="gfx1201", BM=64, BN=64, BK=24)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.T)


def test_a_tile_that_does_not_fit_names_the_way_out():
    a, c = rk.spec("fp16", (512, 512)), rk.spec("fp32", (512, 512))
    with pytest.raises(rk.CompileError, match=r"(?s)bytes of LDS.*65536.*smaller tiles"):
        gemm.compile(a, a, c, target="gfx942", BK=256)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"format": "bf8/32"}, "format"),
        ({"format": "fp8/16"}, "format"),
        ({"format": "fp16"}, "format"),
        ({"view": "transposed"}, "strides"),
        ({"view": "misaligned"}, "aligned"),
        ({"view": "far rows"}, "2 GiB"),
        ({"scale_view": "strided"}, "a.scales"),
        ({"shape": (32, 200), "view": "padded", "scale_view": "padded"}, "divisible"),
        ({"layout": "gfx950_shuffled"}, "scale layout"),
    ],
)
def test_a_broken_contract_is_refused_before_the_launch(change, complaint):
    case, c = Case("gfx950", "fp8/32", (32, 32, 256), SMALL), output((32, 32))
    a, b, *_ = arguments(case)
    built = build(case, a, b, c)
    options = {"format": case.format, "shape": a.shape} | change
    layout = options.pop("layout", "compact")
    a = operand(np.random.default_rng(0), **options)[0]
    a = a if layout == "compact" else a.with_scale_layout(layout)
    with pytest.raises(rk.ContractError, match=f"argument a: .*{complaint}"):
        built.run((1, 1), a, b, c)
    assert np.isnan(c).all()


def test_the_address_range_is_checked_from_shapes_alone():
    def specs(rows):
        shapes = (rows, 12288), (128, 12288), (rows, 128)
        return map(rk.spec, ("bf16", "bf16", "fp32"), shapes)

    built = gemm.compile(*specs(87381), target="gfx950", BK=64)
    built.contract.check(*specs(87379))
    with pytest.raises(rk.ContractError, match=r"argument a: .*2 GiB"):
        built.contract.check(*specs(174763))
    gemm.compile(*specs(174763), target="gfx950", BK=64).contract.check(*specs(174763))


@pytest.mark.parametrize(
    "case",
    [
        Case("gfx950", "fp6/32", (256, 250, 640), (256, 256, 128), waves=4),
        Case("gfx950", "fp6/32", (100, 64, 1000), (128, 64, 256), waves=2, engine="hip"),
        Case("gfx950", "fp6/32", (130, 128, 384), (128, 128, 128), waves=4, stages=1),
    ],
    ids=["padded rows", "a cut vector", "rows side by side"],
)
def test_six_bit_rows_go_directly_to_lds(case):
    built = check(case._replace(views=("padded",) * 3, scale_view="padded"))
    assert not any("through registers" in remark.cause for remark in built.remarks)
