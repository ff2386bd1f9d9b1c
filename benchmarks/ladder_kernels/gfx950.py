"""C = A @ B.T on gfx950. The tiles' rows are 128 bytes, and go straight to LDS."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import cdna4, warp_pipeline_stage
from triton.experimental.gluon.language.amd.cdna4 import async_copy

from .common import copy_layout, in_order, replaced, store_tile, tile_offsets


@gluon.constexpr_function
def matrix_layout(kind, atom, waves):
    depth = (512 if kind == "fp16" else 2048) // atom
    return gl.amd.AMDMFMALayout(4, [atom, atom, depth], True, [2, waves // 2])


@gluon.jit
def naive(A, B, C, N, K):
    """Masked loads into registers, and nothing ahead."""
    matrix: gl.constexpr = matrix_layout("fp16", 16, 4)
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [8, 8], [4, 1], [1, 0])
    row, column = gl.program_id(0) * 256, gl.program_id(1) * 256
    offsets = tile_offsets(K, 256, 64, layout)
    depths = gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]
    a_at, b_at = A + row * K + offsets, B + column * K + offsets
    acc = gl.zeros((256, 256), gl.float32, matrix)
    for k in range(0, K, 64):
        a = gl.load(a_at, mask=depths < K - k, other=0.0)
        b = gl.load(b_at, mask=depths < K - k, other=0.0)
        a = gl.convert_layout(a, gl.DotOperandLayout(0, matrix, 8))
        b = gl.convert_layout(b.T, gl.DotOperandLayout(1, matrix, 8))
        acc = cdna4.mfma(a, b, acc)
        a_at += 64
        b_at += 64
    store_tile(C + row * N + column, N, acc)


@gluon.jit
def open_operand(at, pitch, ROWS: gl.constexpr, STAGES: gl.constexpr, matrix: gl.constexpr):
    """Its buffers in LDS, its first element, and the offsets of a tile."""
    dtype: gl.constexpr = at.dtype.element_ty
    vector: gl.constexpr = 128 // dtype.primitive_bitwidth
    shared: gl.constexpr = cdna4.compute_efficient_padded_shared_layout(
        gl.DotOperandLayout(0, matrix, vector), [ROWS, 8 * vector], dtype
    )
    buffers = gl.allocate_shared_memory(dtype, [STAGES, ROWS, 8 * vector], shared)
    layout: gl.constexpr = copy_layout(shared, gl.num_warps(), vector)
    return buffers, at, tile_offsets(pitch, ROWS, 8 * vector, layout)


@gluon.jit
def start_copy(operand, stage, step):
    buffers, at, offsets = operand
    async_copy.buffer_load_to_shared(buffers.index(stage), at + step * offsets.shape[1], offsets)


@gluon.jit
def read(operand, stage, SIDE: gl.constexpr, matrix: gl.constexpr):
    tile = operand[0].index(stage)
    layout: gl.constexpr = gl.DotOperandLayout(SIDE, matrix, tile.shape[1] // 8)
    return async_copy.load_shared_relaxed(tile.permute([1, 0]) if SIDE else tile, layout)


@gluon.jit
def copy_both(a, b, stage, step):
    start_copy(a, stage, step)
    start_copy(b, stage, step)
    async_copy.commit_group()


@gluon.jit
def whole_tiles(A, B, C, N, K, AHEAD: gl.constexpr):
    """Copies run AHEAD steps in front of the product. With 2, reads run one step in front."""
    matrix: gl.constexpr = matrix_layout("fp16", 16, 4)
    row, column = gl.program_id(0) * 256, gl.program_id(1) * 256
    a = open_operand(A + row * K, K, 256, 2 if AHEAD else 1, matrix)
    b = open_operand(B + column * K, K, 256, 2 if AHEAD else 1, matrix)
    acc = gl.zeros((256, 256), gl.float32, matrix)
    for step in gl.static_range(AHEAD):
        copy_both(a, b, step, step)
    if AHEAD == 2:
        async_copy.wait_group(1)
        x, y = read(a, 0, 0, matrix), read(b, 0, 1, matrix)
        for step in range(K // 64):
            acc = cdna4.mfma(x, y, acc)
            async_copy.wait_group(0)
            copy_both(a, b, step % 2, step + 2)
            x, y = read(a, 1 - step % 2, 0, matrix), read(b, 1 - step % 2, 1, matrix)
    else:
        for step in range(K // 64):
            now = step % 2 if AHEAD else 0
            copy_both(a, b, AHEAD - now, step + AHEAD)
            async_copy.wait_group(AHEAD)
            acc = cdna4.mfma(read(a, now, 0, matrix), read(b, now, 1, matrix), acc)
    async_copy.wait_group(0)
    store_tile(C + row * N + column, N, acc)


@gluon.jit
def open_scales(at, pitch):
    """The host has laid the scales of 256 rows side by side, for each block of K."""
    layout: gl.constexpr = gl.BlockedLayout([4, 1], [64, 1], [1, gl.num_warps()], [0, 1])
    buffers = gl.allocate_shared_memory(
        gl.uint8, [2, 256, 8], gl.SwizzledSharedLayout(1, 1, 1, [0, 1])
    )
    rows, blocks = (
        gl.arange(0, 256, gl.SliceLayout(1, layout)),
        gl.arange(0, 8, gl.SliceLayout(0, layout)),
    )
    return buffers, at, rows[:, None] + blocks[None, :] * pitch, 8 * pitch


@gluon.jit
def read_scales(scales, stage, SIDE: gl.constexpr, matrix: gl.constexpr):
    """Those of both halves, since a transposing read takes eight for each lane."""
    operand: gl.constexpr = gl.DotOperandLayout(SIDE, matrix, 16)
    whole = async_copy.load_shared_relaxed(
        scales[0].index(stage), cdna4.get_mfma_scale_layout(operand, [256, 8])
    )
    first, second = whole.reshape([2, 128, 8]).permute([1, 2, 0]).split()
    half: gl.constexpr = cdna4.get_mfma_scale_layout(operand, [128, 8])
    return gl.convert_layout(first, half), gl.convert_layout(second, half)


# The halves are numbered in the order in which they are first needed: the left of B, the top of A,
# the bottom of A, the right of B. Each quadrant multiplies one half of A by one of B.
HALVES_OF = gl.constexpr(((1, 0), (2, 0), (1, 3), (2, 3)))
SIDE_OF = gl.constexpr((1, 0, 0, 1))


@gluon.jit
def refill(halves, scales, HALF: gl.constexpr, stage, step):
    start_copy(halves[HALF], stage, step)
    if scales is not None and HALF < 2:
        buffers, at, offsets, step_bytes = scales[HALF]
        async_copy.buffer_load_to_shared(buffers.index(stage), at + step * step_bytes, offsets)
    async_copy.commit_group()


@gluon.jit
def read_half(halves, scales, tiles, factors, HALF: gl.constexpr, stage, matrix: gl.constexpr):
    """Returns the tiles and the scales in registers, with this half's renewed."""
    tiles = replaced(tiles, HALF, read(halves[HALF], stage, SIDE_OF[HALF], matrix))
    if scales is not None:
        if HALF < 2:
            first, second = read_scales(scales[HALF], stage, SIDE_OF[HALF], matrix)
            factors = replaced(replaced(factors, HALF, first), 4 + HALF, second)
        else:
            factors = replaced(factors, HALF, factors[7 - HALF])
    return tiles, factors


@gluon.jit
def multiply(sums, tiles, factors, QUADRANT: gl.constexpr, KIND: gl.constexpr, IN: gl.constexpr):
    left: gl.constexpr = HALVES_OF[QUADRANT][0]
    right: gl.constexpr = HALVES_OF[QUADRANT][1]
    x, y, acc = tiles[left], tiles[right], sums[QUADRANT]
    if KIND == "fp16":
        acc = cdna4.mfma(x, y, acc, cd_regclass=IN)
    elif KIND == "fp8":
        acc = cdna4.mfma_scaled(x, None, "e4m3", y, None, "e4m3", acc, cd_regclass=IN)
    else:
        acc = cdna4.mfma_scaled(x, factors[left], "e2m1", y, factors[right], "e2m1", acc, IN)
    return replaced(sums, QUADRANT, acc)


@gluon.constexpr_function
def paced(kind, tile, quadrant):
    """An LDS read takes 16 cycles of cover and a copy 64, as far as the products go."""
    rows = [tile[side] // 2 for side in (1, 0, 0, 1)]
    products = tile[0] * tile[1] // (4096 if kind == "fp8" else 2048)
    reads, copies = rows[(quadrant + 2) % 4] // 16, rows[quadrant] // 32
    if kind == "mxfp4":
        reads, copies = reads + 2 * (quadrant >= 2), copies + 2 * (quadrant < 2)
    covers = [("R", 1)] * reads + [("G", 2 if kind == "fp8" else 4)] * copies
    share = min(products / sum(cover for _, cover in covers), 1)
    order, wanted = "", 0
    for letter, cover in covers:
        wanted += share * cover
        order += letter + "M" * (round(wanted) - order.count("M"))
    return "M" * (products - order.count("M")) + order


@gluon.jit
def quadrants(A, B, C, SA, SB, N, K, BM: gl.constexpr, BN: gl.constexpr, KIND: gl.constexpr,
              ATOM: gl.constexpr, ORDER: gl.constexpr):  # fmt: skip
    """Each half of A and B is refilled as soon as it is read, for two steps ahead.

    ORDER is "llvm", "paced" or "ping-pong". K counts what A and B hold: for MXFP4, bytes.
    """
    matrix: gl.constexpr = matrix_layout(KIND, ATOM, gl.num_warps())
    IN: gl.constexpr = None if ORDER == "ping-pong" else "a"
    row, column = gl.program_id(0) * BM, gl.program_id(1) * BN
    halves = (
        open_operand(B + column * K, K, BN // 2, 2, matrix),
        open_operand(A + row * K, K, BM // 2, 2, matrix),
        open_operand(A + (row + BM // 2) * K, K, BM // 2, 2, matrix),
        open_operand(B + (column + BN // 2) * K, K, BN // 2, 2, matrix),
    )
    scales = (open_scales(SB + column, N), open_scales(SA + row, N)) if KIND == "mxfp4" else None
    for stage in gl.static_range(2):
        for half in gl.static_range(4):
            refill(halves, scales, half, stage, stage)
    async_copy.wait_group(6)
    tiles, factors = (0, 0, 0, 0), (0, 0, 0, 0, 0, 0)
    for half in gl.static_range(4):  # The last two only give the loop its types.
        tiles, factors = read_half(halves, scales, tiles, factors, half, 0, matrix)
    zero = gl.zeros((BM // 2, BN // 2), gl.float32, matrix)
    sums = zero, zero, zero, zero
    for step in range(0, K // halves[0][2].shape[1], 2):
        for part in gl.static_range(8):
            if ORDER == "ping-pong":
                async_copy.wait_group(5)
                with warp_pipeline_stage("matrix", priority=0):
                    sums = multiply(sums, tiles, factors, part % 4, KIND, IN)
                with warp_pipeline_stage("memory", priority=1):
                    tiles, factors = read_half(
                        halves, scales, tiles, factors, (part + 2) % 4, (part + 2) // 4 % 2, matrix
                    )
                    refill(halves, scales, part % 4, part // 4, step + 2 + part // 4)
            else:
                sums = multiply(sums, tiles, factors, part % 4, KIND, IN)
                async_copy.wait_group(5)
                tiles, factors = read_half(
                    halves, scales, tiles, factors, (part + 2) % 4, (part + 2) // 4 % 2, matrix
                )
                refill(halves, scales, part % 4, part // 4, step + 2 + part // 4)
                if ORDER == "paced":
                    in_order(paced(KIND, (BM, BN), part % 4))
    async_copy.wait_group(0)
    for part in gl.static_range(4):
        corner = (row + part % 2 * (BM // 2)) * N + column + part // 2 * (BN // 2)
        store_tile(C + corner, N, sums[part])
