"""sm_90's stores of an mma's result: by the copy engine, straight from registers, or converted."""

import re

import ml_dtypes
import numpy as np
import pytest
from sim.ptx_harness import aligned

import rocke as rk
from rocke.codegen.copies import tma_store
from rocke.codegen.state import State
from rocke.errors import SimulationError

BF16 = ml_dtypes.bfloat16
ENGINE = "global.shared::cta.tile.bulk_group"
UNTOUCHED = 99


def product(a, b, row, column, BM, BN):
    return rk.mma(rk.load(a, (row, 0), (BM, 32)), rk.load(b, (column, 0), (BN, 32)).T)


def tiles(a, b, out, top, left, BM: rk.Const, BN: rk.Const, flip: rk.Const):
    """Each workgroup stores a row of tiles, moved by (top, 16 * left)."""
    row, batch = rk.program_id(0) * BM, (1,) * (out.ndim - 2)
    for column in range(0, b.shape[0], BN):
        result = product(a, b, row, column, BM, BN).astype(out.dtype)
        if flip:
            rk.store(out, (*batch, column + top, row + 16 * left), result.T)
        else:
            rk.store(out, (*batch, row + top, column + 16 * left), result)


def operands(m, n):
    random = np.random.default_rng(m + n)
    a, b = (aligned(random.integers(-1, 3, (size, 32)).astype(BF16)) for size in (m, n))
    return a, b, a.astype(np.float64) @ b.astype(np.float64).T


def check(BM, BN, dtype=BF16, flip=False, corner=(0, 0), batch=(), trim=16, **options):
    """Store 2x2 tiles into a view that cuts them, and return the kernel."""
    a, b, result = operands(2 * BM, 2 * BN)
    result = result.T if flip else result
    rows, columns = result.shape[0] - 3, (result.shape[1] + 15) // 16 * 16 - trim
    memory = aligned(np.full((*batch, rows + 9, columns + trim + 32), UNTOUCHED, dtype))
    expected = memory.copy()
    view = np.s_[..., 4 : 4 + rows, 16 : 16 + columns]
    top, left = corner[0], 16 * corner[1]
    ys, xs = np.ogrid[top : top + result.shape[0], left : left + result.shape[1]]
    ys, xs = np.nonzero((ys >= 0) & (ys < rows) & (xs >= 0) & (xs < columns))
    expected[view][(1,) * len(batch)][ys + top, xs + left] = result[ys, xs].astype(dtype)
    arguments = a, b, memory[view], *corner
    constants = {"BM": BM, "BN": BN, "flip": flip}
    built = rk.kernel(tiles).compile(*arguments, target="sm_90", **constants, **options)
    built.simulate((2,), *arguments)
    assert np.array_equal(memory, expected)
    return built


@pytest.mark.parametrize(
    ("case", "instruction"),
    [
        ({"BM": 128, "BN": 256, "waves": 8}, "m8n8.x4.shared"),
        ({"BM": 128, "BN": 48, "waves": 4, "dtype": np.float16}, "m8n8.x4.shared"),
        ({"BM": 64, "BN": 128, "waves": 8, "batch": (2, 3, 2)}, "m8n8.x4.shared"),
        ({"BM": 128, "BN": 128, "waves": 8, "flip": True}, "m8n8.x4.trans"),
        ({"BM": 64, "BN": 24, "waves": 4, "flip": True}, "m8n8.x2.trans"),
        ({"BM": 64, "BN": 64, "waves": 4, "dtype": ml_dtypes.float8_e4m3fn}, "store i16"),
        ({"BM": 64, "BN": 8, "waves": 4, "flip": True}, "m8n8.x2.trans"),
        ({"BM": 128, "BN": 64, "waves": 8, "dtype": np.float32}, "store <2 x i32>"),
        ({"BM": 64, "BN": 16, "waves": 4, "dtype": np.float32, "flip": True}, "store i32"),
        ({"BM": 192, "BN": 64, "waves": 8}, "stmatrix"),
    ],
    ids=str,
)
def test_the_engine_stores_results_up_to_the_edges(case, instruction):
    text = check(**case).llvm_ir
    assert ENGINE in text and instruction in text


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("corner", [(-5, 0), (7, -3), (-128, 1), (2**31 - 70, 0)])
def test_tiles_may_start_outside(corner, flip):
    assert ENGINE in check(64, 64, flip=flip, corner=corner, waves=4).llvm_ir


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize(("room_bytes", "wait"), [(24 << 10, 2), (8 << 10, 0), (1 << 10, 0)])
def test_staging_takes_turns_in_the_room_that_is_left(room_bytes, wait, flip, monkeypatch):
    monkeypatch.setattr(State, "room_bytes", lambda *_: room_bytes)
    text = check(64, 256, flip=flip, waves=4).llvm_ir
    assert text.count(f"wait_group.read {wait};") >= (1 if wait else 4)


@rk.kernel
def crowded(a, b, out, taken_kib: rk.Const):
    rk.store(rk.shared((taken_kib, 1024), "u8"), (0, 0), rk.zeros((1, 1), "u8"))
    rk.store(out, (0, 0), product(a, b, 0, 0, 64, 256).astype("bf16"))


@pytest.mark.parametrize(("taken_kib", "most_kib"), [(200, 227), (90, 113)])
def test_staging_fits_lds_and_costs_no_resident_workgroup(taken_kib, most_kib):
    a, b, result = operands(64, 256)
    out = aligned(np.zeros((64, 256), BF16))
    built = crowded.compile(a, b, out, target="sm_90", taken_kib=taken_kib)
    built.simulate((1,), a, b, out)
    assert np.array_equal(out, result) and ENGINE in built.llvm_ir
    assert built.resources["lds_bytes"] <= most_kib << 10


def test_with_no_room_stores_are_narrow_and_say_so(monkeypatch):
    monkeypatch.setattr(State, "room_bytes", lambda *_: 100)
    built = check(64, 64, waves=4)
    assert ENGINE not in built.llvm_ir
    assert any("no room to stage" in remark.cause for remark in built.remarks)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("corner", [(0, 0), (-5, -1), (2**31 - 70, 0)])
def test_whole_sectors_that_the_engine_cannot_take_go_straight_from_registers(corner, flip):
    text = check(64, 64, np.float32, flip, corner, trim=3, waves=4).llvm_ir
    assert ENGINE not in text and not re.search(r"store .* ptr addrspace\(3\)", text)


def test_a_store_that_is_awaited_at_once_is_not_given_to_the_engine():
    @rk.kernel
    def published(a, b, out):
        rk.store(out, (0, 0), product(a, b, 0, 0, 64, 64))
        rk.barrier()

    a, b, _ = operands(64, 64)
    assert ENGINE not in published.compile(a, b, rk.spec("fp32", (64, 64)), target="sm_90").llvm_ir


def test_boxes_narrower_than_a_sector_are_not_given_to_the_engine():
    assert ENGINE not in check(64, 64, np.int8, flip=True, waves=4).llvm_ir


def test_rows_that_end_inside_16_bytes_are_not_given_to_the_engine():
    assert ENGINE not in check(64, 64, trim=3, waves=4).llvm_ir


def test_without_async_copies_the_engine_is_not_used():
    a, b, _ = operands(64, 256)
    built = crowded.compile(a, b, rk.spec("bf16", (64, 256)), target="sm_90", taken_kib=1)
    text = built.ir.replace("options(", "options(async_copies=0, ")
    assert "cp.async" not in rk.parse_kernel(text).compile(target="sm_90").llvm_ir


def test_an_empty_tensor_takes_no_copy():
    a, b, _ = operands(64, 256)
    built = crowded.compile(a, b, rk.spec("bf16", (3, 256)), target="sm_90", taken_kib=1)
    memory = aligned(np.ones((1, 256), BF16))
    built.simulate((1,), a, b, memory[:0])
    assert ENGINE in built.llvm_ir and (memory == 1).all()


@rk.kernel
def by_heads(a, b, out):
    rk.store(out, (1, 0, 0), product(a, b, 0, 0, 64, 64).astype("bf16").reshape((16, 4, 64)))


def test_a_box_may_have_three_axes_in_any_order():
    a, b, result = operands(64, 64)
    out = aligned(np.zeros((3, 15, 64), BF16)).transpose(1, 0, 2)
    built = by_heads.compile(a, b, out, target="sm_90")
    built.simulate((1,), a, b, out)
    assert ENGINE in built.llvm_ir
    assert np.array_equal(out[1:], result.reshape(16, 4, 64)[:14, :3]) and not out[0].any()


@rk.kernel
def two_shapes(a, b, out):
    rk.store(out, (0, 0), product(a, b, 0, 0, 64, 64).astype("bf16"))
    rk.store(out, (0, 64), product(a, b, 0, 64, 64, 16).astype("bf16"))


def test_one_tensor_may_take_boxes_of_two_shapes():
    a, b, result = operands(64, 80)
    out = aligned(np.zeros((64, 80), BF16))
    built = two_shapes.compile(a, b, out, target="sm_90")
    built.simulate((1,), a, b, out)
    assert np.array_equal(out, result)
    assert sum(map["tensor"] == "out" for map in built.manifest["tensor_maps"]) == 2


def overwrites(a, b, out, copy):
    """Each tile covers most of the one before, and the last is read again."""
    for step in range(0, a.shape[0], 64):
        rk.store(out, (step // 4, 0), product(a, b, step, 0, 64, 64).astype("bf16"))
    rk.store(copy, (0, 0), rk.load(out, (0, 0), (128, 64)))


def ordered_results():
    a, b, result = operands(192, 64)
    out, copy = (aligned(np.zeros((96, 64), BF16)) for _ in range(2))
    built = rk.kernel(overwrites).compile(a, b, out, copy, target="sm_90")
    built.simulate((1,), a, b, out, copy)
    assert ENGINE in built.llvm_ir
    expected = np.concatenate([result[:16], result[64:80], result[128:]])
    return np.array_equal(out, expected), np.array_equal(copy, expected)


def test_stores_keep_their_order_and_later_loads_see_them():
    assert ordered_results() == (True, True)


def test_without_the_wait_for_writes_they_do_not(monkeypatch):
    monkeypatch.setattr(tma_store, "wait_for_stores", lambda state: None)
    assert ordered_results() == (False, False)


@pytest.mark.parametrize(
    ("owner", "name", "complaint"),
    [
        (State, "wait_for_staging", "which may still be reading it"),
        (tma_store, "sync_wave", "tensor store's read of LDS byte .* races with the write"),
    ],
)
def test_planted_faults_in_the_staging(owner, name, complaint, monkeypatch):
    monkeypatch.setattr(State, "room_bytes", lambda *_: 8 << 10)
    monkeypatch.setattr(owner, name, lambda *_, **__: None)
    with pytest.raises(SimulationError, match=complaint):
        check(64, 128, waves=4)
