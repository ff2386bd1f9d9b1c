"""A server meets every size: few kernels are built, and a new size is not planned again."""

import numpy as np
import pytest
from library.operands import assert_product, operand, pair
from runtime.conftest import (
    checks as checks,
    install as install,
    stand_in as stand_in,
    torch as torch,
    torch_stream as torch_stream,
)
from runtime.stand_ins import gpu_tensor

import rocke as rk
from rocke.jit import variants
from rocke.library.attention import (
    api as attention_api,
    calls as attention_calls,
    problem as attention_problem,
)
from rocke.library.matmul import api, candidate
from rocke.library.matmul.size_classes import planned_matrices, planned_rows
from rocke.runtime.launch_cache import LaunchCache

SMALL = "native-16x32x64-w1-s2"


@pytest.fixture
def planned(monkeypatch):
    """Grows with each call that is checked and planned in full."""
    requests, plan = [], api._plan
    monkeypatch.setattr(api, "_plan", lambda *args: requests.append(1) or plan(*args))
    return requests


@pytest.fixture
def ran(monkeypatch):
    """The candidates of all calls, none of which is launched."""
    candidates = []
    monkeypatch.setattr(candidate.Candidate, "run", lambda self, *_: candidates.append(self))
    return candidates


def test_classes_cover_each_size_closely():
    assert len({planned_rows(m, False) for m in range(1, 513)}) == 7
    for m in range(129, 20000):
        assert m <= planned_rows(m, False) < m + max(128, m / 8)
    assert [planned_matrices(count) for count in range(1, 10)] == [1, 2, 3, 4, 6, 6, 8, 8, 12]


def blank(format, rows, k, by_columns=False):
    if format == "bf16":
        return np.zeros((rows, k), rk.normalize_dtype(format).numpy)
    one = rk.quantize(np.ones((1, k), np.float32), format)
    data, scales = (part.repeat(rows, 0) for part in (one.data, one.scales))
    return rk.ScaledTensor(data, np.asfortranarray(scales) if by_columns else scales, format)


@pytest.mark.parametrize(
    ("target", "a_format", "b_format", "by_columns"),
    [
        ("sm_90", "bf16", "mxfp4", False),
        ("sm_90", "fp8_fp32_128", "fp8_fp32_128", True),
        ("gfx942", "bf16", "bf16", False),
        ("gfx1250", "mxfp8", "mxfp4", False),
    ],
)
def test_512_row_counts_take_at_most_12_kernels(
    target, a_format, b_format, by_columns, ran, planned, monkeypatch
):
    builds, build = [], variants.build
    monkeypatch.setattr(variants, "build", lambda *args: builds.append(build(*args)) or builds[-1])
    b = blank(b_format, 2880, 1024).T
    rows = {m: blank(a_format, m, 1024, by_columns) for m in range(1, 513)}
    for a in rows.values():
        rk.matmul(a, b, out_dtype="bf16", target=target)
    assert len(planned) == 1 + 7 * (3 if by_columns else 1)
    for m in (1, 2, 16, 17, 63, 128, 250, 384, 511):
        plan, run = rk.plan_matmul(rows[m], b, out_dtype="bf16", target=target), ran[m - 1]
        assert (plan.built, plan.grid[0]) == next(run.launches)
        assert plan.workspace_bytes == run.partials_bytes
    assert len(builds) <= 12
    assert len({built for each in ran for built in each.builts}) <= 12


@pytest.mark.parametrize("split", ["", "-split2", "-stream3"])
def test_new_rows_and_batches_are_right(split, planned):
    for batch, m in ((5, 33), (6, 64), (5, 48)):
        a, b = pair("fp16", "fp16", m, 24, 128, (batch,))
        c, bias = operand("fp32", (batch, m, 24), 3), operand("fp32", (m, 1), 4)
        found = rk.matmul(a, b, c=c, bias=bias, kernel=SMALL + split, target="gfx950")
        assert_product(found, a, b, added=c + bias)
    assert len(planned) == 1


def test_new_rows_in_groups_are_right(planned):
    for offsets in ([0, 3, 3, 33], [0, 20, 41, 64]):
        a, b = pair("fp16", "fp16", offsets[-1], 24, 64, (), (3,))
        found = rk.grouped_matmul(a, b, offsets, kernel=SMALL, target="gfx950")
        for group, weight in enumerate(b):
            rows = slice(*offsets[group : group + 2])
            assert_product(found[rows], a[rows], weight)
    assert len(planned) == 1


@pytest.mark.parametrize(
    ("format", "kernel"),
    [("fp8_fp32_192", None), ("mxfp8", "native-32x32x256-w4-s2-a:gfx950_shuffled")],
)
def test_scales_are_copied_for_new_rows(format, kernel, planned):
    for m in (65, 97, 128):
        a, b = pair(format, format, m, 16, 192)
        assert_product(rk.matmul(a, b, kernel=kernel, target="gfx950"), a, b)
    assert len(planned) == 1


def test_contiguous_columns_keep_their_whole_vectors(ran):
    room, b = operand("fp16", (64, 64)).T, operand("fp16", (64, 32))
    for m in (40, 48, 64, 41):
        rk.matmul(room[:m], b, kernel=SMALL, target="gfx950")
    ragged, whole, also_whole, also_ragged = (each.builts[0] for each in ran)
    assert ragged is also_ragged is not whole is also_whole


def test_a_new_size_is_refused_as_a_first_call_would_be(ran):
    def call(m, **changes):
        arrays = {
            "a": np.ones((5, m, 64), "f2"),
            "b": np.ones((5, 64, 32), "f2"),
            "out": np.ones((5, m, 32), "f4"),
            "bias": np.ones((m, 32), "f4"),
        }
        rk.matmul(**arrays | changes, kernel=SMALL, target="gfx950")

    call(20)
    room = np.ones((5, 24, 32), "f4")
    for changes, message in [
        ({"out": np.ones((5, 20, 32), "f4")}, "out has shape"),
        ({"bias": np.ones((20, 32), "f4")}, "does not broadcast"),
        ({"b": np.ones((6, 64, 32), "f2")}, "do not broadcast"),
        ({"b": np.ones((5, 128, 32), "f2")}, "cannot multiply"),
        ({"out": room, "bias": room[4]}, "out overlaps bias"),
        ({"out": np.lib.stride_tricks.as_strided(room, strides=(2560, 128, 4))}, "share memory"),
    ]:
        with pytest.raises(rk.ContractError, match=message):
            call(24, **changes)
    assert len(ran) == 1


def test_new_rows_may_not_overlap_a_reversed_input(ran):
    room = np.ones((128, 32), "f2")
    b = room[:64][::-1]
    rk.matmul(np.ones((20, 64), "f2"), b, out=room[64:84], kernel=SMALL, target="gfx950")
    with pytest.raises(rk.ContractError, match="out overlaps b"):
        rk.matmul(np.ones((24, 64), "f2"), b, out=room[:24], kernel=SMALL, target="gfx950")


def test_an_output_that_grows_past_2_gib_gets_wider_addresses(ran):
    b = np.zeros((1 << 20, 16), "f2").T
    for m in (500, 511, 512):
        rk.matmul(np.zeros((m, 16), "f2"), b, kernel=SMALL, target="gfx950")
    assert ran[0].builts == ran[1].builts != ran[2].builts


def test_a_table_s_ranges_cut_through_a_class(tmp_path, monkeypatch, ran, planned):
    table = tmp_path / "tuning.toml"
    entry = f'target = "gfx950"\na = "fp16"\nb = "fp16"\nkernel = "{SMALL}"\nn = 32\nk = 64'
    table.write_text(f"format = 1\n[[matmul]]\n{entry}\nm = [40, 50]\nbatch = 6\n")
    monkeypatch.setenv("ROCKE_TUNING_TABLE", str(table))
    sizes = [(6, 33), (6, 39), (6, 40), (6, 50), (6, 51), (6, 64), (5, 45)]
    for batch, m in sizes:
        rk.matmul(*pair("fp16", "fp16", m, 32, 64, (batch,)), target="gfx950")
    assert [str(each.config) == SMALL for each in ran] == [0, 0, 1, 1, 0, 0, 0]
    assert len(planned) == 4


def test_on_a_gpu_new_rows_skip_the_checks(stand_in, torch, torch_stream, checks):
    a, out = torch.ones(64, 128).half(), torch.ones(64, 32)
    b = gpu_tensor(torch.ones(32, 128).half().T)

    def launch(m):
        rk.matmul(gpu_tensor(a[:m]), b, out=gpu_tensor(out[:m]), split_k=1)
        return stand_in.launches[-1]

    first = launch(33)
    checks.clear()
    quick = launch(64)
    assert not checks
    api.forget_plans()
    assert launch(64) == quick != first and checks


def test_on_a_gpu_new_key_lengths_skip_the_checks(
    stand_in, torch, torch_stream, checks, monkeypatch
):
    q, k = gpu_tensor(torch.ones(1, 4, 1, 32).half()), torch.ones(1, 2, 2000, 32).half()
    room, counters = torch.empty(1 << 16), gpu_tensor(torch.zeros(4096, dtype=torch.int32))

    def new_empty(_, shape, dtype):  # Always at one address, so that launches can be compared.
        return gpu_tensor(room.view(dtype)[: np.prod(shape)].view(shape))

    def forget():
        monkeypatch.setattr(attention_api, "_calls", LaunchCache())
        monkeypatch.setattr(attention_problem, "_settings", LaunchCache())
        attention_calls.bound.cache_clear()

    def launch(keys, scale):
        rk.attention(q, gpu_tensor(k[:, :, :keys]), gpu_tensor(k[:, :, :keys]), scale=scale)
        return stand_in.launches[-1]

    monkeypatch.setattr(torch.Tensor, "new_empty", new_empty)
    monkeypatch.setattr(attention_calls, "zeroed_counters", lambda *_: counters)
    forget()
    first = launch(512, 0.5)
    checks.clear()
    new, again = launch(1999, 0.5), launch(1999, 0.25)
    assert not checks
    forget()
    assert launch(1999, 0.25) == again != new and checks
    assert first.grid < new.grid
    assert launch(1999, -0.25).image != again.image
