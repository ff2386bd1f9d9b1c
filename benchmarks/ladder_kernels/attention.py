"""Attention in bf16 on gfx950: 256 queries to eight waves, 64 keys a step, heads of 128.

An iteration is four stages, and two groups of waves run a stage apart. The softmax of one step
shares a stage with the products of its neighbours, and the other two stages move K and V.
"""

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import cdna4, warp_pipeline_stage
from triton.experimental.gluon.language.amd.cdna4 import async_copy

from .common import copy_layout, in_order, store_tile, tile_offsets

LAG = gl.constexpr(8.0)  # How far a score may pass the peak that a lazy kernel holds.
LATE_COLUMNS = gl.constexpr(24)  # A lazy kernel leaves their powers to the emptier stage.
SUMS = 64  # In each lane.

# Triton 3.9 has no branch for one wave. The sums are operands 0 to 63, and the decay follows them.
RESCALE = gl.constexpr(
    "\n".join(
        [
            f"v_cmp_neq_f32 vcc, 1.0, ${2 * SUMS}",
            "s_cbranch_vccz .Lkeep${:uid}",
            *(f"v_mul_f32 ${index}, ${index}, ${2 * SUMS}" for index in range(SUMS)),
            ".Lkeep${:uid}:",
        ]
    )
)
RESCALE_OPERANDS = gl.constexpr(
    ",".join(["=v"] * SUMS + [str(index) for index in range(SUMS)] + ["v"] * SUMS + ["~{vcc}"])
)


@gluon.jit
def open_operand(at, operand: gl.constexpr, IS_KEYS: gl.constexpr):
    if IS_KEYS:
        shared: gl.constexpr = cdna4.compute_efficient_padded_shared_layout(
            gl.DotOperandLayout(0, operand.parent, operand.k_width), [64, 128], gl.bfloat16
        )
    else:
        shared: gl.constexpr = cdna4.compute_efficient_padded_shared_layout(
            operand, [64, 128], gl.bfloat16, is_k_contig=False
        )
    buffers = gl.allocate_shared_memory(gl.bfloat16, [2, 64, 128], shared)
    return buffers, at, tile_offsets(128, 64, 128, copy_layout(shared, 8, 8))


@gluon.jit
def copy(operand, stage, step):
    buffers, at, offsets = operand
    async_copy.buffer_load_to_shared(buffers.index(stage), at + step * (64 * 128), offsets)
    async_copy.commit_group()


@gluon.jit
def larger(a, b):
    return gl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@gluon.jit
def is_late(scores):
    return gl.arange(0, 64, gl.SliceLayout(0, scores.type.layout))[None, :] < LATE_COLUMNS


@gluon.jit
def start_softmax(scores, peak, LAZY: gl.constexpr):
    highest = gl.reduce(scores, 1, larger)
    if LAZY:
        new_peak = gl.where(highest > peak + LAG, highest, peak)
        powers = gl.where(is_late(scores), scores, gl.exp2(scores - new_peak[:, None]))
    else:
        new_peak = larger(peak, highest)
        powers = gl.exp2(scores - new_peak[:, None])
    return powers, new_peak, gl.exp2(peak - new_peak)


@gluon.jit
def attention(Q, KEYS, V, OUT, S, scale, LAZY: gl.constexpr, PACED: gl.constexpr):
    matrix: gl.constexpr = gl.amd.AMDMFMALayout(4, [32, 32, 16], True, [8, 1])
    query_layout: gl.constexpr = gl.DotOperandLayout(0, matrix, 8)
    key_layout: gl.constexpr = gl.DotOperandLayout(1, matrix, 8)
    weight_layout: gl.constexpr = gl.DotOperandLayout(0, matrix, 4)
    value_layout: gl.constexpr = gl.DotOperandLayout(1, matrix, 4)
    head = gl.program_id(1) * S * 128
    first = head + gl.program_id(0) * 256 * 128
    queries = cdna4.buffer_load(Q + first, tile_offsets(128, 256, 128, query_layout))
    queries = (queries * scale).to(gl.bfloat16)
    k, v = open_operand(KEYS + head, key_layout, True), open_operand(V + head, value_layout, False)
    zero = gl.zeros((256, 64), gl.float32, matrix)
    acc = gl.zeros((256, 128), gl.float32, matrix)
    total = gl.zeros((256,), gl.float32, gl.SliceLayout(1, matrix))
    copy(k, 0, 0)
    copy(k, 1, 1)
    async_copy.wait_group(0)
    keys = async_copy.load_shared_relaxed(k[0].index(0).permute([1, 0]), key_layout)
    powers, peak, decay = start_softmax(cdna4.mfma(queries, keys, zero), total - 1e30, LAZY)
    keys = async_copy.load_shared_relaxed(k[0].index(1).permute([1, 0]), key_layout)
    copy(v, 0, 0)
    copy(k, 0, 2)
    copy(v, 1, 1)
    for step in range(0, S // 64, 2):
        for stage in gl.static_range(2):
            async_copy.wait_group(2)
            with warp_pipeline_stage("scores", priority=0):
                scores = cdna4.mfma(queries, keys, zero)
                if LAZY:
                    powers = gl.where(is_late(powers), gl.exp2(powers - peak[:, None]), powers)
                else:
                    acc *= decay[:, None]
                total = total * decay + gl.sum(powers, 1)
                weights = gl.convert_layout(powers.to(gl.bfloat16), weight_layout)
                if PACED:
                    in_order("MV" * 16)
            with warp_pipeline_stage("values", priority=1):
                values = async_copy.load_shared_relaxed(v[0].index(stage), value_layout)
                copy(k, 1 - stage, step + stage + 3)
            async_copy.wait_group(2)
            with warp_pipeline_stage("sums", priority=0):
                acc = cdna4.mfma(weights, values, acc)
                powers, peak, decay = start_softmax(scores, peak, LAZY)
                if PACED:
                    in_order("MV" * 16)
            with warp_pipeline_stage("keys", priority=1):
                keys = async_copy.load_shared_relaxed(k[0].index(stage).permute([1, 0]), key_layout)
                copy(v, stage, step + stage + 2)
                if LAZY:
                    acc = gl.inline_asm_elementwise(
                        RESCALE, RESCALE_OPERANDS, [acc, decay[:, None]], gl.float32, False, 64
                    )
    async_copy.wait_group(0)
    store_tile(OUT + first, 128, acc / total[:, None])
