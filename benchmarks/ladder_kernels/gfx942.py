"""C = A @ B.T in fp16 on gfx942. One tile of 256x256x64 fills LDS, so registers hold the next."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import cdna3, warp_pipeline_stage

from .common import in_order, replaced, store_tile, tile_offsets
from .gfx950 import HALVES_OF, SIDE_OF


@gluon.jit
def open_operand(at, pitch, ROWS: gl.constexpr, PER_PHASE: gl.constexpr):
    """With two rows to a phase, the swizzle leaves bank conflicts."""
    shared: gl.constexpr = gl.SwizzledSharedLayout(8, PER_PHASE, 8, [1, 0])
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [8, 8], [gl.num_warps(), 1], [1, 0])
    buffer = gl.allocate_shared_memory(gl.float16, [ROWS, 64], shared)
    return buffer, at, tile_offsets(pitch, ROWS, 64, layout)


@gluon.jit
def fetch(operand, step):
    return cdna3.buffer_load(operand[1] + step * 64, operand[2])


@gluon.jit
def read(tile, SIDE: gl.constexpr, matrix: gl.constexpr):
    return (tile.permute([1, 0]) if SIDE else tile).load(gl.DotOperandLayout(SIDE, matrix, 8))


@gluon.constexpr_function
def paced(read_cycles):
    """Each of 8 reads and 4 writes gets this much cover, and each of 4 loads 64 cycles."""
    cover = "M" * (read_cycles // 16)
    order = f"R{cover}" * 8 + f"W{cover}" * 4 + "GMMMM" * 4
    return "M" * (64 - order.count("M")) + order


@gluon.jit
def four_waves(A, B, C, N, K, READ_CYCLES: gl.constexpr, PER_PHASE: gl.constexpr):
    """Each half of A and B is written again soon after it is read. READ_CYCLES of 0 leaves the
    order to LLVM."""
    matrix: gl.constexpr = gl.amd.AMDMFMALayout(3, [16, 16, 16], True, [2, 2])
    row, column = gl.program_id(0) * 256, gl.program_id(1) * 256
    halves = (
        open_operand(B + column * K, K, 128, PER_PHASE),
        open_operand(A + row * K, K, 128, PER_PHASE),
        open_operand(A + (row + 128) * K, K, 128, PER_PHASE),
        open_operand(B + (column + 128) * K, K, 128, PER_PHASE),
    )
    fetched, tiles = (), ()
    for half in gl.static_range(4):
        halves[half][0].store(fetch(halves[half], 0))
        fetched += (fetch(halves[half], 1),)
        gl.barrier()
        tiles += (read(halves[half][0], SIDE_OF[half], matrix),)
    gl.barrier()
    zero = gl.zeros((128, 128), gl.float32, matrix)
    sums = zero, zero, zero, zero
    gl.assume(K >= 192)
    for step in range(K // 64 - 1):
        for part in gl.static_range(4):
            x, y = tiles[HALVES_OF[part][0]], tiles[HALVES_OF[part][1]]
            sums = replaced(sums, part, cdna3.mfma(x, y, sums[part], cd_regclass="a"))
            tile = read(halves[(part + 2) % 4][0], SIDE_OF[(part + 2) % 4], matrix)
            tiles = replaced(tiles, (part + 2) % 4, tile)
            halves[part][0].store(fetched[part])
            fetched = replaced(fetched, part, fetch(halves[part], step + 2))
            if READ_CYCLES:
                in_order(paced(READ_CYCLES))
    for part in gl.static_range(4):
        x, y = tiles[HALVES_OF[part][0]], tiles[HALVES_OF[part][1]]
        acc = cdna3.mfma(x, y, sums[part], cd_regclass="a")
        store_tile(C + (row + part % 2 * 128) * N + column + part // 2 * 128, N, acc)
        if part < 2:
            tiles = replaced(tiles, part + 2, read(halves[part + 2][0], SIDE_OF[part + 2], matrix))


@gluon.jit
def eight_waves(A, B, C, N, K, PER_PHASE: gl.constexpr):
    """Four waves multiply while the other four move data."""
    matrix: gl.constexpr = gl.amd.AMDMFMALayout(3, [16, 16, 16], True, [2, 4])
    row, column = gl.program_id(0) * 256, gl.program_id(1) * 256
    a = open_operand(A + row * K, K, 256, PER_PHASE)
    b = open_operand(B + column * K, K, 256, PER_PHASE)
    a[0].store(fetch(a, 0))
    b[0].store(fetch(b, 0))
    left = read(b[0].slice(0, 128), 1, matrix)
    top_left = gl.zeros((128, 128), gl.float32, matrix)
    top_right, bottom_left, bottom_right = top_left, top_left, top_left
    for step in range(K // 64):
        with warp_pipeline_stage("memory", priority=1):
            next_b = fetch(b, step + 1)
            top = read(a[0].slice(0, 128), 0, matrix)
        with warp_pipeline_stage("matrix", priority=0):
            top_left = cdna3.mfma(top, left, top_left)
        with warp_pipeline_stage("memory", priority=1):
            next_a = fetch(a, step + 1)
            right = read(b[0].slice(128, 128), 1, matrix)
        with warp_pipeline_stage("matrix", priority=0):
            top_right = cdna3.mfma(top, right, top_right)
        with warp_pipeline_stage("memory", priority=1):
            bottom = read(a[0].slice(128, 128), 0, matrix)
            b[0].store(next_b)
        with warp_pipeline_stage("matrix", priority=0):
            bottom_left = cdna3.mfma(bottom, left, bottom_left)
        with warp_pipeline_stage("memory", priority=1):
            left = read(b[0].slice(0, 128), 1, matrix)
            a[0].store(next_a)
        with warp_pipeline_stage("matrix", priority=0):
            bottom_right = cdna3.mfma(bottom, right, bottom_right)
    corner = C + row * N + column
    store_tile(corner, N, top_left)
    store_tile(corner + 128, N, top_right)
    store_tile(corner + 128 * N, N, bottom_left)
    store_tile(corner + 128 * N + 128, N, bottom_right)
