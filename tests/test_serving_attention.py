"""Attention's options, paged caches and packed sequences, against float64."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import rocke as rk
from rocke.library.attention import api, plan as planning, schedule
from rocke.runtime.launch_cache import LaunchCache

BF16 = ml_dtypes.bfloat16
TOLERANCE = {np.dtype(np.float16): 4e-3, np.dtype(BF16): 3e-2}
# On a card, the kernel with every option at once spills.
pytestmark = pytest.mark.filterwarnings("error", "default:packed_attention spills")


def normal(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def reference(q, k, v, causal=False, scale=None, window=None, sinks=None, softcap=None):
    """The result and the lse of one sequence of [heads, tokens, head size]."""
    q, k, v = (x.astype(np.float64).repeat(len(q) // len(x), 0) for x in (q, k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    back = np.arange(q.shape[1])[:, None] + k.shape[1] - q.shape[1] - np.arange(k.shape[1])
    if causal:
        scores = np.where((back >= 0) & (back < (window or np.inf)), scores, -np.inf)
    sinks = np.full(len(q), -np.inf) if sinks is None else sinks.astype(np.float64)
    logits = np.dstack([scores, np.broadcast_to(sinks[:, None, None], (*q.shape[:2], 1))])
    peak = np.maximum(logits.max(-1, keepdims=True), -1e300)
    total = np.exp(logits - peak).sum(-1, keepdims=True)
    with np.errstate(divide="ignore"):
        lse = (peak + np.log(total))[..., 0]
    return np.exp(scores - peak) / np.maximum(total, 1e-300) @ v, lse


def assert_right(out, lse, q, k, v, **options):
    wanted, wanted_lse = reference(q, k, v, **options)
    assert (out.dtype, lse.dtype) == (q.dtype, np.float32)
    np.testing.assert_allclose(out.astype(np.float64), wanted, atol=TOLERANCE[q.dtype])
    np.testing.assert_allclose(lse, wanted_lse, atol=1e-4, rtol=1e-6)


def every_option(heads, window):
    sinks = np.linspace(-2, 5, heads, dtype=np.float32)
    return {"causal": True, "window": window, "sinks": sinks, "softcap": 2.5, "scale": 0.4}


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """There the host cannot read tables."""
    monkeypatch.setattr(api, "check_tables", lambda *_: None)


@pytest.fixture
def without_splits(monkeypatch):
    monkeypatch.setattr(api, "_calls", LaunchCache())
    monkeypatch.setattr(planning.Plan, "splits", lambda plan, keys: 1)


@pytest.mark.targets("gfx950", "sm_90")
def test_options_with_many_queries(target, device, without_splits):
    q, (k, v) = normal(1, 2, 270, 32), normal(2, 1, 1, 530, 32)
    for window in (1, 400):
        options = every_option(2, window)
        out, lse = rk.attention(q, k, v, **options, return_lse=True, target=target, device=device)
        assert_right(out[0], lse[0], q[0], k[0], v[0], **options)


@pytest.mark.targets("gfx1201", "sm_90")
def test_a_window_is_split_and_nothing_before_it_is_read(target, device):
    q, (k, v) = normal(1, 6, 3, 32), normal(2, 1, 2, 901, 32)
    options, (holey_k, holey_v) = every_option(6, 450), np.array([k, v])
    holey_k[:, :, :449] = holey_v[:, :, :449] = np.nan
    out, lse = rk.attention(
        q, holey_k, holey_v, **options, return_lse=True, target=target, device=device
    )
    assert_right(out[0], lse[0], q[0], k[0], v[0], **options)


@pytest.mark.targets("gfx942")
@pytest.mark.parametrize(
    ("size", "scale", "softcap", "sink"),
    [
        (1, 0.3, 30.0, -np.inf),
        (1, 0.3, 30.0, 1e30),
        (1e30, 1e-60, 2.0, 1.0),  # Products overflow fp32.
        (1e19, 1e-30, 1e8, 2.0),
        (1, 3e4, 1e6, 1e5),  # Scores are too large for fp32's precision.
        (1, 1.0, 1e30, 0.0),
    ],
)
def test_options_at_extremes_and_rows_that_see_nothing(target, device, size, scale, softcap, sink):
    q, k = ((normal(1, 1, n, 24, dtype=float) * size).astype(BF16) for n in (9, 7))
    v, sinks = normal(1, 1, 7, 24, dtype=BF16, seed=1), np.float32([sink])
    options = {"causal": True, "window": 5, "sinks": sinks, "softcap": softcap, "scale": scale}
    out, lse = rk.attention(q, k, v, **options, return_lse=True, target=target, device=device)
    assert_right(out[0], lse[0], q[0], k[0], v[0], **options)
    assert (lse[0, 0, :2] == sinks).all()


@pytest.mark.targets("gfx950")
def test_a_huge_value_counts_far_below_its_sink(target, device):
    q, (k, v) = normal(1, 1, 9, 24, dtype=BF16), normal(2, 1, 1, 7, 24, dtype=BF16)
    v, sinks = v * BF16(1e24), np.float32([70])
    out = rk.attention(q, k, v, sinks=sinks, target=target, device=device)
    wanted, _ = reference(q[0], k[0], v[0], sinks=sinks)
    np.testing.assert_allclose(out[0].astype(float), wanted, atol=0.01 * abs(wanted).max())


class Cache:
    """Sequences in shuffled pages. All that is not in use holds NaN, or ids outside the cache."""

    def __init__(self, lengths, page_size, size=32, format=None, first_keys=None, dtype=np.float16):
        self.lengths, counts = np.int32(lengths), -(-np.array(lengths) // page_size)
        ids = iter(np.random.default_rng(0).permutation(counts.sum() + 2))
        self.table = np.full((len(lengths), counts.max() + 1), 1 << 20, np.int32)
        is_used, places = np.zeros((counts.sum() + 2, page_size), bool), []
        for row, length, first in zip(self.table, lengths, first_keys or [0] * 999, strict=False):
            for column in range(first // page_size, -(-length // page_size)):
                row[column] = next(ids)
            pages, slots = np.divmod(np.arange(length), page_size)
            is_used[row[pages[first:]], slots[first:]] = True
            places.append((row[pages] % len(is_used), slice(None), slots))
        made = [self._array(is_used, size, format, dtype, seed) for seed in (1, 2)]
        (self.k, keys), (self.v, values) = made
        self.sequences = [(keys[at].swapaxes(0, 1), values[at].swapaxes(0, 1)) for at in places]

    @staticmethod
    def _array(is_used, size, format, dtype, seed):
        """With its values. Plain ones lie as [pages, slots, heads, size]."""
        values = normal(*is_used.shape, 2, size, dtype=dtype, seed=seed).swapaxes(1, 2)
        if format is None:
            array = values.copy("K")
            array.swapaxes(1, 2)[~is_used] = np.nan
            return array, values
        sizes = 2.0 ** -np.random.default_rng(seed).integers(0, 4, (*values.shape[:-1], 1))
        array = rk.quantize(values * sizes, format)
        values = array.dequantize()
        for part in (array.data, array.scales):
            if part is not None:
                part.view(np.uint8).swapaxes(1, 2)[~is_used] = 0xFF
        return array, values

    def attend(self, q, **options):
        arrays = self.k, self.v, self.table, self.lengths
        return rk.paged_attention(q, *arrays, return_lse=True, **options)

    def check(self, q, target, device, **options):
        out, lse = self.attend(q, **options, target=target, device=device)
        for item, (k, v) in enumerate(self.sequences):
            assert_right(out[item], lse[item], q[item], k, v, **options)


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize("page_size", [1, 128])
def test_paged_decoding_of_uneven_lengths(target, device, page_size):
    Cache([700, 0, 129, 3], page_size).check(normal(4, 6, 1, 32), target, device)


@pytest.mark.targets("gfx942", "gfx1250", "sm_90")
def test_a_cache_that_takes_offsets_of_64_bits(target, device):
    """So does one over 2 GiB."""
    cache = Cache([70, 9], 4)
    cache.k, cache.v, cache.table = cache.k[::-1], cache.v[::-1], len(cache.k) - 1 - cache.table
    cache.check(normal(2, 2, 1, 32), target, device)


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize(("page_size", "queries"), [(5, 3), (128, 3), (16, 130)])
def test_paged_options_never_read_pages_before_the_window(target, device, page_size, queries):
    lengths, window = [333, 140], 70
    cache = Cache(
        lengths, page_size, first_keys=[max(n - queries + 1 - window, 0) for n in lengths]
    )
    cache.table, cache.lengths = cache.table.astype(np.int64), cache.lengths.astype(np.int64)
    cache.check(normal(2, 2, queries, 32), target, device, **every_option(2, window))


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize(("format", "page_size"), [("fp8", 16), ("mxfp8", 64), ("mxfp4", 3)])
def test_quantised_caches(target, device, format, page_size):
    q = normal(2, 4, 1, 64, dtype=BF16)
    q[1, 2] *= BF16(1e6)  # This row is redone in fp64.
    Cache([150, 7], page_size, 64, format, dtype=BF16).check(q, target, device)


@pytest.mark.targets("gfx942")
def test_one_scale_for_each_key(target, device):
    cache = Cache([40, 7], 16, 64, rk.BlockFormat("fp8e4m3", "e8m0", 64))
    cache.check(normal(2, 2, 1, 64), target, device)


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize(
    ("format", "size", "outlier", "scale"),
    [
        ("mxfp8", 1, 1e5, 0.2),
        ("mxfp8", 2.0**-30, 0, 2.0**28),
        ("fp8", 1e33, 0, 1e-34),
        ("fp8", 1e-25, 0, 1e24),
    ],
)
def test_quantised_keys_beyond_the_range_of_fp16(target, device, format, size, outlier, scale):
    q, (keys, v) = normal(1, 1, 1, 32), normal(2, 1, 1, 16, 32)
    keys = keys.astype(float) * size
    q[..., 0], keys[0, 0, 3, 0] = -1e-5, outlier
    k, tables = rk.quantize(keys, format), (np.int32([[0]]), np.int32([16]))
    out, lse = rk.paged_attention(
        q, k, v, *tables, scale=scale, return_lse=True, target=target, device=device
    )
    assert_right(out[0], lse[0], q[0], k.dequantize()[0], v[0], scale=scale)


@pytest.mark.targets("gfx950", "sm_90")
def test_a_broken_table_gives_its_sequence_nan_on_a_gpu(target, device, as_on_a_gpu):
    cache, q = Cache([700, 9, 129, 3, 5, 4], 1), normal(6, 6, 1, 32)
    cache.table[0, 699], cache.table[1, 0] = len(cache.k), -1
    cache.lengths[3:5] = cache.table.shape[1] + 1, -1
    out, lse = cache.attend(q, target=target, device=device)
    assert np.isnan(out[[0, 1, 3, 4]]).all()
    assert np.isnan(lse[[0, 1, 3, 4]]).all()
    for item in (2, 5):
        assert_right(out[item], lse[item], q[item], *cache.sequences[item])


def test_a_paged_batch_may_overflow_the_grid():
    target = replace(rk.ArchTarget.from_gfx("gfx950"), max_grid=(600, 1, 1))
    Cache([40, 0, 9], 4).check(normal(3, 2, 1, 32), target, None)


def packed(queries, keys, heads=2):
    q_offsets, k_offsets = (np.cumsum([0, *counts]).astype(np.int32) for counts in (queries, keys))
    return normal(sum(queries), heads, 32), *normal(2, sum(keys), 1, 32), q_offsets, k_offsets


def check_packed(out, lse, arrays, items, **options):
    q, k, v, q_offsets, k_offsets = arrays
    for item in items:
        rows, keys = (slice(*offsets[item : item + 2]) for offsets in (q_offsets, k_offsets))
        own = out[rows], lse[rows], q[rows], k[keys], v[keys]
        assert_right(*(x.swapaxes(0, 1) for x in own), **options)


@pytest.mark.targets("gfx942", "sm_90")
@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [
        ([3, 0, 270, 40, 2], [50, 9, 270, 11, 0], every_option(2, 100)),
        ([1, 40, 0, 2], [800, 33, 5, 0], {}),
    ],
)
def test_packed_sequences(target, device, queries, keys, options):
    arrays, how = packed(queries, keys), {"return_lse": True, "target": target, "device": device}
    arrays[2][arrays[4][1] : arrays[4][2]] *= 1 if queries[1] else np.nan
    out, lse = rk.varlen_attention(*arrays, max_queries=max(queries), **options, **how)
    check_packed(out, lse, arrays, np.flatnonzero(queries), **options)


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize("max_queries", [20, 128])
def test_broken_offsets_give_nan_on_a_gpu(target, device, as_on_a_gpu, max_queries):
    arrays = packed([4, 150, 5, 9], [7, 30, 8, 6])
    arrays[3][[0, -1]], arrays[4][-1] = (1, 165), 1 << 30
    out, lse = rk.varlen_attention(
        *arrays, max_queries=max_queries, return_lse=True, target=target, device=device
    )
    # The kernel for many queries takes any length.
    check_packed(out, lse, arrays, [0, 2] if max_queries == 20 else [0, 1, 2])
    wrong = np.r_[0, 159:168, 4 : 154 if max_queries == 20 else 4]
    assert np.isnan(out[wrong]).all()
    assert np.isnan(lse[wrong]).all()


def dense_call(**options):
    return rk.attention(*normal(3, 1, 2, 4, 32), target="gfx950", **options)


def paged_call(**changes):
    cache = Cache([9, 3], 4)
    arrays = {
        "k_cache": cache.k,
        "v_cache": cache.v,
        "page_table": cache.table,
        "lengths": cache.lengths,
    }
    return rk.paged_attention(normal(2, 2, 1, 32), **arrays | changes, target="gfx950")


def packed_call(**changes):
    q, k, v, q_offsets, k_offsets = packed([3, 5], [4, 6])
    given = {"q_offsets": q_offsets, "k_offsets": k_offsets, "max_queries": 5}
    return rk.varlen_attention(q, k, v, **given | changes, target="gfx950")


@pytest.mark.parametrize(
    ("call", "changes", "message"),
    [
        (dense_call, {"window": 4}, "takes a causal mask"),
        (dense_call, {"window": 0, "causal": True}, "window is 0"),
        (dense_call, {"softcap": 0}, "softcap is 0"),
        (dense_call, {"sinks": np.zeros(3, np.float32)}, "one logit for each head"),
        (dense_call, {"sinks": [0.0, 1.0]}, "pass an array"),
        (paged_call, {"lengths": np.int32([9, 5])}, r"page_table\[1, 1\] is 1048576"),
        (paged_call, {"lengths": np.int32([17, 3])}, r"lengths\[0\] is 17"),
        (paged_call, {"lengths": np.int32([9])}, "a row for each sequence"),
        (paged_call, {"lengths": np.float32([9, 3])}, "pass int32 or int64"),
        (paged_call, {"page_table": None}, "page_table is None"),
        (paged_call, {"k_cache": normal(6, 2, 4, 32, dtype=np.float32)}, "of FP8"),
        (paged_call, {"k_cache": rk.quantize(normal(6, 2, 4, 32), "mxfp8", axis=2)}, "last axis"),
        (paged_call, {"v_cache": rk.quantize(normal(6, 2, 4, 32), "fp8_fp32_128")}, "divide 32"),
        (packed_call, {"q_offsets": np.int32([0, 9, 8])}, "q_offsets must rise"),
        (packed_call, {"k_offsets": np.int32([0, 4, 11])}, "k's 10 tokens"),
        (packed_call, {"k_offsets": np.int32([0, 10])}, "one entry more"),
        (packed_call, {"max_queries": 4}, "sequence 1 has 5 queries"),
    ],
)
def test_refusals(call, changes, message):
    with pytest.raises(rk.ContractError, match=message):
        call(**changes)


@rk.kernel
def list_units(lengths, units, shares):
    unit = schedule.unit_at(rk.program_id(0), lambda i: lengths[i], lengths.shape[0], shares, 4)
    for column, number in enumerate(unit):
        rk.store(units, (rk.program_id(0), column), number)


@pytest.mark.parametrize(
    ("lengths", "shares", "wanted"),
    [
        ([4096] * 3, 12, [4, 4, 4]),
        ([383, 0], 16, [1, 1]),
        ([100] * 33 + [9000, 100, 3000, 100], 32, [1] * 33 + [4, 1, 1, 1]),
        ([100, 2**31 - 1] + [300] * 38, 16, [1, 16] + [1] * 38),
    ],
)
def test_a_schedule_splits_by_length_and_lists_each_split_once(lengths, shares, wanted):
    units = np.empty((schedule.unit_count(len(lengths), shares), 4), np.int32)
    list_units[len(units)](np.int32(lengths), units, shares, target="gfx950", waves=1)
    busy = units[units[:, 2] > 0]
    listed = [[item, split, count] for item, count in enumerate(wanted) for split in range(count)]
    assert sorted(busy[:, :3].tolist()) == listed
    places = (busy[:, 3] + busy[:, 1])[busy[:, 2] > 1]
    assert len(set(places)) == len(places)
    assert places.max(initial=0) < len(units)
