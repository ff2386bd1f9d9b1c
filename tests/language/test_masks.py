"""`mask=` on every access. numpy is the witness."""

import numpy as np
import pytest
from language.support import assert_same_floats, small_integers, spread, window
from numpy.testing import assert_array_equal
from system_tools import llvm_tool

import rocke as rk
from rocke.jit.internal import dumps

# Each takes the coordinates of rows and columns, flags for both, a tile of flags, and a scalar.
MASKS = {
    "scalar": lambda i, j, rows, columns, each, n: n > 30,
    "false scalar": lambda i, j, rows, columns, each, n: n < 30,
    "rows": lambda i, j, rows, columns, each, n: rows[:, None] > 0,
    "columns": lambda i, j, rows, columns, each, n: columns > 0,
    "prefixes": lambda i, j, rows, columns, each, n: (i[:, None] <= n) & (n > j)[None, :],
    "other prefix": lambda i, j, rows, columns, each, n: (j + 2 < n) & (i >= 9)[:, None],
    "elements": lambda i, j, rows, columns, each, n: (each > -4) & (rows > -3)[:, None],
    "triangle": lambda i, j, rows, columns, each, n: i[:, None] > j,
}


@rk.kernel
def masked(x, flags, read, written, n, MASK: rk.Const, SHAPE: rk.Const):
    i, j = 8 + rk.arange(SHAPE[0]), rk.arange(SHAPE[1])
    rows, columns = rk.load(flags[:, 0], 0, SHAPE[0]), rk.load(flags, (1, 0), SHAPE[1])
    mask = MASK(i, j, rows, columns, rk.load(flags, (0, 0), SHAPE), n)
    rk.store(read[0], (0, 0), rk.load(x, (8, 0), SHAPE, mask=mask, fill=7))
    rk.store(read[1], (0, 0), rk.gather(x, (i[:, None], j), mask=mask))
    rk.store(read[2], (0, 0), rk.load(written[0], (8, 0), SHAPE, mask=mask))
    tile = rk.load(x, (8, 0), SHAPE)
    rk.store(written[0], (8, 0), tile, mask=mask)
    rk.scatter(written[1], (i[:, None], j), tile, mask=mask)
    rk.store(read[3], (0, 0), rk.atomic_add(written[2], (8, 0), tile, mask=mask))


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize("name", MASKS)
def test_every_access(name, target, device):
    shape, dtype = ((32, 64), "f2") if len(name) % 2 == (target == "sm_90") else ((36, 50), "f4")
    x, flags = small_integers((42, 45), dtype), small_integers((64, 64), "i4", seed=1)
    read, written = np.zeros((4, *shape), dtype), np.full((3, 42, 45), 20, dtype)
    masked[1](x, flags, read, written, 37, MASKS[name], shape, target=target, device=device)
    each = flags[: shape[0], : shape[1]]
    i, j = 8 + np.arange(shape[0]), np.arange(shape[1])
    mask = MASKS[name](i, j, each[:, 0], each[1], each, 37) & window(x == x, (8, 0), shape)
    tile = window(x, (8, 0), shape)
    assert_array_equal(
        read, [np.where(mask, *pair) for pair in [(tile, 7), (tile, 0), *[(20, 0)] * 2]]
    )
    counts = window(mask, (-8, 0), x.shape)
    assert_array_equal(written, [np.where(counts, new, 20) for new in (x, x, x + 20)])


@pytest.mark.targets("gfx1201")
def test_text_and_hip_agree(target, tmp_path):
    llvm_tool("clang")
    x, flags = small_integers((42, 45), "f2"), small_integers((64, 64), "i4", seed=1)
    first, second = ((np.zeros((4, 16, 32), "f2"), np.ones((3, 42, 45), "f2")) for _ in range(2))

    def mask(*args):
        return MASKS["prefixes"](*args) & MASKS["elements"](*args)

    built = masked.compile(x, flags, *first, 20, MASK=mask, SHAPE=(16, 32), target=target)
    built.simulate(1, x, flags, *first, 20)
    (tmp_path / "k.rk").write_text(built.ir)
    again = rk.load_kernel(tmp_path / "k.rk").compile(x, flags, *second, 20, target=target)
    again.simulate(1, x, flags, *second, 20, emitter="hip")
    assert first[0].any()
    for found, expected in zip(second, first, strict=True):
        assert_array_equal(found, expected)
    for step in ("fold-masks", "split-scales", "barriers"):
        assert rk.parse_kernel(dumps(built)[step]).compile().resources == built.resources


@rk.kernel
def own_elements(x, owners):
    mask = rk.load(owners, (0, 0), (16, 64)) == rk.program_id(0)
    rk.store(x, (0, 0), rk.load(x, (0, 0), (16, 64), mask=mask) + 1, mask=mask)


def test_workgroups_with_disjoint_masks_do_not_race():
    x, owners = np.zeros((16, 64), "f2"), small_integers((16, 64), "i4") % 3
    built = own_elements.compile(x, owners, target="gfx950")
    assert built.simulate(3, x, owners).races == built.remarks == ()
    assert_array_equal(x, 1)


@rk.kernel
def odd_ones(scalar, out, n):
    array = rk.shared((8, 16), "i32")
    rk.store(array, (0, 0), rk.full((8, 16), 3, "i32"))
    rk.barrier()
    rk.store(array, (7 - rk.arange(8), 0), rk.arange(128).reshape(8, 16), mask=rk.arange(16) < n)
    rk.barrier()
    rk.store(out, (0, 0), rk.load(array, (0, 0), (8, 16), mask=rk.arange(8)[:, None] != 2))
    rk.store(scalar, (), rk.load(scalar, (), mask=n > 9, fill=40) + 2, mask=n < 9)
    rk.store(scalar, (), 0, mask=n > 9)


@pytest.mark.targets("gfx1100")
def test_lds_and_tensors_of_rank_0(target, device):
    scalar, out = np.array(5, "i4"), np.ones((8, 16), "i4")
    odd_ones[1](scalar, out, 6, target=target, device=device)
    expected = np.where(np.arange(16) < 6, np.arange(128).reshape(8, 16)[::-1], 3)
    expected[2] = 0
    assert_array_equal(out, expected)
    assert scalar == 42


@rk.kernel
def scaled(x, flags, out, copy):
    keep = rk.load(flags, (0, 0), (32, 128)) > 0
    rk.store(out, (0, 0), rk.load(x, (0, 0), (32, 128), mask=keep).dequantize())
    rows = (rk.load(flags[:, 0], 0, 32) > 0)[:, None] & (rk.arange(128) < copy.shape[1])
    rk.store(copy, (0, 0), rk.load(x, (0, 0), (32, 128), mask=rows), mask=rows)


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize(("format", "layout"), [("mxfp4", "compact"), ("mxfp8", "gfx950_shuffled")])
def test_scaled_tensors(format, layout, target, device):
    values, flags = spread((32, 128)), small_integers((32, 128), "i4")
    values[3, 40], flags[3, :64] = np.nan, 0
    x, copy = (
        rk.quantize(v, format).with_scale_layout(layout) for v in (values, spread((32, 128), 1))
    )
    out, before = np.ones((32, 128), "f4"), copy.dequantize()
    scaled[1](x, flags, out, copy, target=target, device=device)
    assert_same_floats(out, np.where(flags > 0, x.dequantize(), 0))
    assert_same_floats(copy.dequantize(), np.where(flags[:, :1] > 0, x.dequantize(), before))


@rk.kernel
def product(a, b, flags, c, n, MASK: rk.Const):
    acc, rows = rk.zeros((64, 64)), rk.load(flags, 0, 64)
    for k in range(0, a.shape[1], 64):
        i, j = rk.arange(64), k + rk.arange(64)
        mask = MASK(i, j, rows, rk.load(flags, k, 64), i[:, None] - j, n)
        x, w = (rk.load(each, (0, k), (64, 64), mask=mask) for each in (a, b))
        acc = rk.mma(x, w.T, acc)
    rk.store(c, (0, 0), acc)


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize("name", ["scalar", "rows", "prefixes", "elements"])
def test_operands_stay_prefetched(name, target, device):
    a, b = small_integers((64, 192), "f2"), small_integers((64, 192), "f2", seed=1)
    flags, c = small_integers(192, "i4", seed=2), np.zeros((64, 64), "f4")
    i, j = np.arange(64), np.arange(192)
    mask = np.broadcast_to(MASKS[name](i, j, flags[:64], flags, i[:, None] - j, 45), a.shape)
    expected = (a * mask).astype(float) @ (b * mask).T
    a[~mask] = b[~mask] = np.nan
    built = product.compile(a, b, flags, c, 45, MASK=MASKS[name], target=target)
    built.run(1, a, b, flags, c, 45, device=device)
    assert_array_equal(c, expected)
    assert not [remark for remark in built.remarks if "prefetched" in remark.cause]
    assert (built.remarks == ()) == (name != "elements")


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (lambda: rk.arange(32), "the mask is a i32"),
        (lambda: rk.arange(4) > 1, "does not broadcast"),
        (lambda: rk.arange(32) > 1, "mask may differ within a block"),
    ],
)
def test_refusals(mask, message):
    q = rk.quantize(spread((8, 64)), "mxfp8")
    with pytest.raises(rk.CompileError, match=message):
        with rk.Builder("k", {"q": q}) as b:
            (x,) = b.parameters
            rk.store(x, (0, 0), rk.load(x, (0, 0), (4, 32)), mask=mask())
        b.kernel().compile(q, target="gfx950")
