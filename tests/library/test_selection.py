"""Which kernel runs: by contracts and the model, by name, and across the address range."""

import mmap
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from library.operands import assert_product, operand, pair

import rocke as rk
from rocke.library.matmul import candidate, cost_model, selection
from rocke.library.matmul.api import MatmulOptions, make_request
from rocke.library.matmul.config import Config
from rocke.library.matmul.problem import Operands

ROOT = Path(__file__).parents[2]
MODELS = runpy.run_path(ROOT / "benchmarks/model_layers.py")


def specs(a, b, m, n, k):
    return rk.spec(a, (m, k)), rk.spec(b, (n, k)).T


@pytest.fixture
def builds(monkeypatch):
    """The names of the candidates that are tried."""
    tried = []

    def build(problem, operands, config, *rest):
        tried.append(str(config))
        return candidate.Candidate(problem, operands, config, *rest)

    monkeypatch.setattr(selection, "Candidate", build)
    return tried


def test_a_first_call_builds_one_candidate_and_a_second_none(builds):
    for seed in range(2):
        a, b = operand("mxfp8", (16, 128), seed), operand("mxfp8", (16, 128), 5).T
        assert_product(rk.matmul(a, b, target="gfx950"), a, b)
    assert len(builds) == 1


def test_a_missing_instruction_is_asked_for_once(builds):
    plan = rk.plan_matmul(*specs("mxfp4", "mxfp4", 16, 16, 64), target="gfx942")
    assert [name.split("-")[0] for name in builds] == ["native", "elements", "bf16"]
    assert "refused: gfx942 has no instruction for mxfp4 x mxfp4" in plan.explain()


def test_a_call_with_other_facts_gets_its_own_plan():
    room, b = operand("fp16", (16, 80)), operand("fp16", (64, 16))
    for a in (room[:, :64], room[:, 1:65], room[::-1, :64]):
        assert_product(rk.matmul(a, b, target="gfx1250"), a, b)


def test_the_environment_s_target_is_in_the_key(monkeypatch):
    a, b = pair("mxfp8", "mxfp8", 16, 16, 128)
    monkeypatch.setenv("ROCKE_TARGET", "gfx950")
    rk.matmul(a, b, native=True)
    monkeypatch.setenv("ROCKE_TARGET", "gfx942")
    with pytest.raises(rk.CompileError, match="gfx942 has no instruction"):
        rk.matmul(a, b, native=True)


def test_when_the_favourites_decline_or_spill_another_runs(monkeypatch):
    names = "native-256x256x256-w8-s4", "native-256x256x32-w1-s2", "native-32x32x32-w4-s2"
    monkeypatch.setattr(selection.Request, "ranked", lambda *_: list(map(Config.parse, names)))
    plan = rk.plan_matmul(*specs("fp16", "fp16", 256, 256, 512), target="gfx942")
    reasons = dict(line.split(maxsplit=1) for line in plan.explain().splitlines()[1:])
    assert plan.kernel == names[2]
    assert "LDS" in reasons[names[0]] and "spills" in reasons[names[1]]


def test_ranking_follows_the_device_s_size():
    given = Operands(*specs("bf16", "bf16", 16, 2048, 8192), None)
    request = make_request(given, MatmulOptions(target="gfx950"))

    def best(compute_units):
        sized = request._replace(
            machine=cost_model.TargetDevice(request.machine.target, compute_units)
        )
        return sized.ranked(sized.methods()[0])[0]

    assert best(256).split_k > 1 and best(8).split_k == 1


def test_large_problems_are_remapped_and_small_ones_are_not():
    large = rk.plan_matmul(*specs("bf16", "bf16", 4096, 4096, 4096), target="gfx950")
    assert large.kernel.endswith("-band8-xcd8")
    assert "band" not in rk.plan_matmul(*specs("bf16", "bf16", 64, 64, 64), target="gfx950").kernel


def test_every_option_is_in_the_name():
    full = Config("bf16", 32, 64, 128, 4, 3, 8, 2, 5, 0, "gfx950_shuffled", "gfx1250_k_tiled")
    for config in (full, full._replace(split_k=1, stream_k=9), Config("native", 1, 2, 3, 4, 5)):
        assert Config.parse(str(config)) == config


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("native-256x256x256-w8-s4", {}, "is refused: .*LDS"),
        ("native-16x16x128-w3-s2", {}, "is refused: waves=3"),
        ("bf16-16x16x48-w1-s2", {}, "is refused: .*whole blocks"),
        ("fp64-16x16x32-w1-s2", {}, "is refused: the method fp64"),
        ("bf16-16x16x32-w1-s2", {"native": True}, "goes against"),
        ("native-16x16x128-w1-s2", {"split_k": 2}, "goes against"),
        ("native-16x16x128-w1-s2", {"target": "gfx942"}, "is refused: gfx942 has no instruction"),
    ],
)
def test_a_named_kernel_is_never_replaced(name, keywords, message):
    with pytest.raises(rk.RockeError, match=message):
        rk.matmul(
            *pair("mxfp8", "mxfp8", 16, 16, 256), kernel=name, **{"target": "gfx950", **keywords}
        )


def test_a_plan_runs_as_it_was_built_or_is_refused():
    plan = rk.plan_matmul(
        *specs("fp16", "fp16", 64, 64, 64), bias=rk.spec("fp32", (64,)), target="gfx950"
    )
    (a, b), bias = pair("fp16", "fp16", 128, 64, 128), operand("fp32", (64,))
    assert_product(rk.matmul(a, b, bias=bias, kernel=plan), a, b, added=bias)
    for args, keywords, message in [
        ((a[:, 1:], b[1:]), {"bias": bias}, "argument a: the kernel assumes"),
        ((a, b), {}, "argument bias"),
        ((a, b), {"bias": bias[:1]}, "bias"),
        ((a, b), {"bias": bias, "target": "gfx942"}, "built for gfx950, not for gfx942"),
    ]:
        with pytest.raises(rk.ContractError, match=message):
            rk.matmul(*args, **keywords, kernel=plan)


@pytest.mark.parametrize(("format", "k"), [("fp8_fp32_128x128", 64), ("fp8_fp32_8", 128)])
def test_blocks_that_suit_no_loader_still_get_matrix_instructions(format, k):
    a, b = pair("bf16", format, 20, 24, k)
    plan = rk.plan_matmul(a, b, target="sm_90")
    assert plan.built.atoms
    assert_product(rk.matmul(a, b, kernel=plan), a, b)


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        ("bf16", "native-16x32x64-w2-s2"),
        ("bf16", "native-64x64x64-w4-s1"),
        ("fp8", "native-64x64x128-w4-s1"),
    ],
)
def test_a_kernel_too_small_for_loaders_is_explained(dtype, name):
    plan = rk.plan_matmul(*specs(dtype, dtype, 40, 64, 512), kernel=name, target="sm_90")
    assert "times the time" in plan.explain() and "j times" not in plan.explain()


def test_a_plan_s_kernel_runs_by_hand():
    (a, b), out = pair("nvfp4", "nvfp4", 40, 24, 128), np.empty((40, 24), np.float32)
    plan = rk.plan_matmul(a, b, target="gfx1250")
    plan.built.run(plan.grid, a, b, out)
    assert_product(out, a, b)


@pytest.mark.parametrize("split", ["", "-split3", "-stream5"])
def test_the_stated_workspace_is_what_a_call_allocates(split, monkeypatch):
    allocated = []

    def empty(model, shape, dtype):
        allocated.append(np.empty(shape, dtype.numpy))
        return allocated[-1]

    for module in ("matmul.candidate", "convert_scales"):
        monkeypatch.setattr(f"rocke.library.{module}.empty_like_kind", empty)
    a, b = pair("mxfp4", "mxfp4", 20, 40, 512)
    name = f"native-32x32x256-w4-s2{split}-b:gfx950_shuffled"
    assert_product(rk.matmul(a, b, kernel=name, target="gfx950"), a, b)
    plan = rk.plan_matmul(a, b, kernel=name, target="gfx950")
    assert plan.workspace_bytes == sum(array.nbytes for array in allocated) >= 64 * 16
    assert "b's scales are copied from compact" in plan.explain()


def sparse(shape, dtype, pitch_bytes):
    """Rows far apart, in a mapping whose pages exist only once they are touched."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    memory = mmap.mmap(-1, shape[0] * pitch_bytes, flags)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray(shape, dtype, memory, strides=(pitch_bytes, np.dtype(dtype).itemsize))


@pytest.mark.targets("gfx950", "gfx1250")
def test_the_far_rows_of_four_gibibytes(target):
    a, out = sparse((1024, 1024), np.float32, 4 << 20), sparse((1024, 16), np.float32, 4 << 20)
    a[:, :32], b = operand("fp32", (1024, 32)), operand("fp32", (32, 16))
    name = "native-128x16x32-w4-s2"
    assert_product(rk.matmul(a[:, :32], b, out=out, kernel=name, target=target), a[:, :32], b)
    dense = rk.plan_matmul(*specs("fp32", "fp32", 1024, 16, 1024), split_k=1, target=target)
    rest = rk.spec("fp32", (16, 1024)).T, rk.spec("fp32", (1024, 16))
    with pytest.raises(rk.ContractError, match=r"argument a: .*32-bit.* 4294967296 bytes"):
        dense.built.contract.check(a, *rest)
    rk.plan_matmul(a, rest[0], split_k=1, target=target).built.contract.check(a, *rest)


@pytest.mark.targets("gfx950", "gfx1250")
def test_the_far_rows_of_scales(target):
    near, b = pair("mxfp8", "mxfp8", 40, 16, 128)
    scales = sparse((40, 4), np.uint8, 1 << 27)
    scales[...] = near.scales
    a = rk.ScaledTensor(near.data, scales, "mxfp8")
    assert_product(rk.matmul(a, b, target=target), near, b)
    with pytest.raises(rk.ContractError, match=r"a\.scales .* 32-bit"):
        rk.matmul(a, b, kernel=rk.plan_matmul(near, b, target=target))


def test_more_than_2_to_the_31_elements():
    a, b = specs("bf16", "bf16", 174763, 128, 12288)
    out = rk.spec("fp32", (174763, 128))
    plan = rk.plan_matmul(a, b, target="gfx950")
    plan.built.contract.check(a, b, out)
    with pytest.raises(rk.ContractError, match=r"argument a: .*32-bit"):
        small = rk.plan_matmul(*specs("bf16", "bf16", 4099, 128, 12288), target="gfx950")
        small.built.contract.check(a, b, out)
    # Its first and last rows. The last one ends beyond 4 GiB.
    rows = sparse((174763, 12288), ml_dtypes.bfloat16, 2 * 12288)[::174762, :64]
    rows[...] = 1
    assert (rk.matmul(rows, np.ones((64, 16), rows.dtype), target="gfx950") == 64).all()


@pytest.mark.targets(*MODELS["TARGETS"])
@pytest.mark.parametrize("tokens", MODELS["TOKENS"])
def test_the_layers_of_real_models(target, tokens):
    for layer in MODELS["LAYERS"]:
        plan = MODELS["plan"](layer, tokens, target)
        assert not MODELS["faults"](layer, tokens, plan), layer
        formats = [rk.spec(f, (32, 128))._argument.type for f in (layer.activations, layer.weights)]
        for atom in plan.built.atoms:
            assert {atom.a_dtype, atom.b_dtype} == {format.dtype for format in formats}
            assert atom.is_scaled == layer.weights.startswith("mx")


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950"])
@pytest.mark.parametrize("dtype", ["bf16", "fp16", "i8", "fp32"])
def test_a_large_product_loads_whole_cache_lines(dtype, target):
    for sizes in [(8192, 8192, 8192), (2048, 2048, 2048), (4096, 14336, 4096), (512, 4096, 4096)]:
        request = make_request(
            Operands(*specs(dtype, dtype, *sizes), None), MatmulOptions(target=target)
        )
        best = request.ranked(request.methods()[0])[0]
        assert best.bk * rk.normalize_dtype(dtype).bits // 8 % 128 == 0, (sizes, str(best))
