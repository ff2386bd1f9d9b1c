"""Random numbers, against a Philox in numpy that is held to the published vectors."""

import numpy as np
import pytest
from language.numpy_philox import philox, random_bits
from language.support import TARGETS, small_integers
from numpy.testing import assert_array_equal

import rocke as rk
from rocke.codegen import random as lowering
from rocke.ir.lane_builder import LaneBuilder

# The counter, the key and the block, from tests/kat_vectors of D. E. Shaw Research's Random123.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
SEED = 0x299F31D0_A4093822

some_targets = pytest.mark.targets("gfx950", "gfx1201", "sm_90")


@pytest.mark.parametrize("line", KNOWN_ANSWERS)
def test_the_published_vectors(line):
    words = [int(word, 16) for word in line.split()]
    assert [int(word) for word in philox(words[:4], words[4:6])] == words[6:]
    b = LaneBuilder()
    constants = [b.bits(word) for word in words]
    block = lowering.philox(b, constants[:4], constants[4:6])
    assert [word.constant for word in block] == words[6:]


@rk.kernel
def matrix(out, seed, start, SHAPE: rk.Const):
    row, column = rk.program_id(0) * SHAPE[0], rk.program_id(1) * SHAPE[1]
    rows, columns = row + rk.arange(SHAPE[0])[:, None], column + rk.arange(SHAPE[1])
    rk.store(out, (row, column), rk.random_bits(seed, start + rows * out.shape[1] + columns))


def check_matrix(built, tile, out, seed, start, **way):
    grid = tuple(map(rk.cdiv, out.shape, tile))
    out[...] = 0
    (built.run if "device" in way else built.simulate)(grid, out, seed, start, **way)
    offsets = start + np.arange(out.size, dtype=start.dtype).reshape(out.shape)
    assert_array_equal(out, random_bits(seed, offsets))


@pytest.mark.targets("gfx908", *TARGETS, "sm_90")
def test_consecutive_offsets_share_blocks_wherever_they_start(target, device):
    out, seed = np.empty((5, 272), np.uint32), np.uint64(SEED)
    built = matrix.compile(out, seed, np.int32(0), (4, 256), target=target, waves=2)
    assert built.remarks == ()
    for start in np.array([0, 1, 2, -333, 2**31 - 99], np.int32):
        check_matrix(built, (4, 256), out, seed, start, device=device)
    if device == "sim" and target in ("gfx942", "gfx1250"):
        check_matrix(built, (4, 256), out, seed, np.int32(3), emitter="hip")
        check_matrix(built, (4, 256), out, seed, np.int32(3), optimize=True)


@some_targets
@pytest.mark.parametrize(
    ("tile", "waves", "seed", "start"),
    [
        ((2, 512), 1, np.int32(-5), np.int64(2**34 - 101)),
        ((3, 50), 4, np.uint32(2**32 - 5), np.int64(-77)),
        ((64, 2), 1, np.int64(-SEED), np.int32(1)),
    ],
)
def test_the_numbers_do_not_depend_on_the_tile(tile, waves, seed, start, target, device):
    out = np.empty((7, 131), np.uint32)
    built = matrix.compile(out, seed, start, tile, target=target, waves=waves)
    check_matrix(built, tile, out, seed, start, device=device)


@some_targets
@pytest.mark.parametrize("dtype", [np.int16, np.uint32, np.int64])
def test_offsets_from_memory_may_be_anything(dtype, target, device):
    @rk.kernel
    def draw(offsets, out):
        at = rk.program_id(0) * 512
        rk.store(out, at, rk.random_uniform(2**64 - 3, rk.load(offsets, at, 512)))

    scattered = np.random.default_rng(0).integers(-(2**63), 2**63, 512)
    nearly = np.arange(512) + (np.arange(512) % 97 == 6) * (np.iinfo(dtype).max // 2 + 1)
    offsets = np.concatenate([np.arange(512), np.arange(-7, 505), scattered, nearly]).astype(dtype)
    out = np.empty(offsets.shape, np.float32)
    built = draw.compile(offsets, out, target=target, waves=2)
    built.run(4, offsets, out, device=device)
    assert_array_equal(out, (random_bits(-3, offsets) >> 8) / 2**24)
    assert "not known to be consecutive" in built.remarks[0].cause


def test_a_sum_that_wraps_before_it_is_widened():
    @rk.kernel
    def draw(out, start):
        rk.store(out, 0, rk.random_bits(1, (start + rk.arange(256)).astype("i64") + 2))

    out, start = np.empty(256, np.uint32), np.int32(2**31 - 6)
    draw[1](out, start, target="gfx950", waves=1)
    assert_array_equal(out, random_bits(1, (start + np.arange(256, dtype="i4")).astype("i8") + 2))


@some_targets
def test_a_seed_for_each_row_in_a_loop_beside_mmas(target, device):
    @rk.kernel
    def dropped(a, b, seeds, out):
        acc, seed = rk.zeros((64, 32)), rk.load(seeds, 0, 64)[:, None]
        for k in range(0, a.shape[1], 32):
            is_kept = rk.random_bits(seed, k + rk.arange(32)) % 3 == 0
            x = rk.where(is_kept, rk.load(a, (0, k), (64, 32)), 0)
            acc = rk.mma(x, rk.load(b, (0, k), (32, 32)).T, acc)
        rk.store(out, (0, 0), rk.where(rk.random_bits(7, rk.arange(32)) & 1 == 1, acc, 0))

    a, b = small_integers((64, 72), "f2"), small_integers((32, 72), "f2", 1)
    seeds, out = np.arange(64) * 3**30, np.empty((64, 32), np.float32)
    dropped[1](a, b, seeds, out, target=target, device=device)
    kept = a * (random_bits(seeds[:, None], np.arange(72)) % 3 == 0)
    assert_array_equal(out, kept.astype(float) @ b.T * (random_bits(7, np.arange(32)) & 1))


def test_a_lane_multiplies_once_for_four_numbers():
    def multiplies(start, step):
        out = np.empty(1024, np.uint32)
        with rk.Builder("draw", {"out": out, "seed": 1}) as builder:
            tensor, seed = builder.parameters
            first = start(rk.program_id(0)) * 1024
            rk.store(tensor, 0, rk.random_bits(seed, first + rk.arange(1024) * step))
        built = builder.kernel().compile(out, 1, target="sm_90", waves=4)
        return built.isa.count("mul.wide.u32"), len(built.remarks)

    for start in (lambda x: x, lambda x: x.astype("i64")):
        count, remarks = multiplies(start, 1)
        assert 30 < count <= 2 * 20 + 1
        assert not remarks
    count, remarks = multiplies(lambda x: x, 4)
    assert count > 8 * 12
    assert remarks == 1


def test_the_new_operations_survive_the_text_form():
    out = np.empty(8, np.float32)
    with rk.Builder("draw", {"out": out}) as builder:
        x = rk.random_uniform(SEED, rk.arange(8) + rk.num_programs(0)) * 9
        y = rk.sin(rk.ceil(x)) + rk.cos(rk.round(x)) * rk.sigmoid(x)
        rk.store(builder.parameters[0], 0, y + rk.random_uniform(0, 0))
    text = builder.kernel().compile(out, target="gfx950").ir
    built = rk.parse_kernel(text).compile(out, target="gfx950")
    assert built.ir == text
    built.simulate(1, out)
    x = (random_bits(SEED, np.arange(1, 9)) >> 8) / 2**24 * 9
    expected = np.sin(np.ceil(x)) + np.cos(np.round(x)) / (1 + np.exp(-x)) + 0x6627E8 / 2**24
    np.testing.assert_allclose(out, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: rk.random_bits(0.5, rk.arange(4)), "a seed must be an integer"),
        (lambda: rk.random_bits(2**64, rk.arange(4)), "over 64 bits"),
        (lambda: rk.random_uniform(1, rk.zeros(4)), "an offset must be an integer"),
        (lambda: rk.random_bits(1, rk.shared(4, "i32")), "needs a tile"),
        (lambda: rk.random_bits(rk.arange(3), rk.arange(4)), "broadcast"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(rk.CompileError, match=message), rk.Builder("wrong", {}):
        mistake()
