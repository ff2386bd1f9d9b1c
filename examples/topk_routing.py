"""Top-k routing for a mixture of experts, and a stable sort of the tokens by expert.

Each token makes K choices. They are sorted in blocks, and counts say where each block's go.
"""

import argparse

import numpy as np

import rocke as rk

BLOCK = 512  # The choices that one workgroup sorts: with 16 waves, one for each thread at most.


@rk.kernel
def topk_routing(logits, experts, weights, counts, K: rk.Const, E: rk.Const, ROWS: rk.Const = 16):
    """Each token's K best of up to E experts, and the softmax of their logits."""
    row = rk.program_id(0) * ROWS
    scores = rk.load(logits, (row, 0), (ROWS, E), fill=-np.inf).astype("fp32")
    best, chosen = rk.topk(scores, K, 1)
    powers = rk.exp(best - rk.max(best, 1, keepdims=True))
    rk.store(weights, (row, 0), (powers / rk.sum(powers, 1, keepdims=True)).astype(weights.dtype))
    rk.store(experts, (row, 0), chosen)
    tokens = row + rk.arange(ROWS)[:, None]
    blocks = rk.where(tokens < logits.shape[0], (tokens * K + rk.arange(K)) // BLOCK, -1)
    rk.atomic_add(counts, (blocks, chosen), 1)


@rk.kernel
def place_blocks(counts, shifts, offsets, E: rk.Const, STEP: rk.Const = 16):
    """Where each expert's rows start, and how far those of each sorted block must move."""
    totals = rk.zeros((1, E), "i32")
    for block in range(0, counts.shape[0], STEP):
        totals += rk.sum(rk.load(counts, (block, 0), (STEP, E)), 0, keepdims=True)
    starts = rk.cumsum(totals, 1) - totals
    rk.store(offsets, (0,), starts[0])
    rk.store(offsets, (counts.shape[1],), rk.sum(totals, 1))
    for block in range(0, counts.shape[0], STEP):
        part = rk.load(counts, (block, 0), (STEP, E))
        rk.store(shifts, (block, 0), starts + rk.cumsum(part, 0) - rk.cumsum(part, 1))
        starts += rk.sum(part, 0, keepdims=True)


@rk.kernel
def sort_tokens(choices, shifts, rows, K: rk.Const):
    block = rk.program_id(0)
    # Past the end, choices sort last and land past the end.
    experts = rk.load(choices, (block * BLOCK,), (BLOCK,), fill=shifts.shape[1])
    keys = rk.sort(experts * BLOCK + rk.arange(BLOCK), 0)
    places = rk.arange(BLOCK) + rk.gather(shifts, (block, keys // BLOCK), fill=rows.shape[0])
    rk.scatter(rows, (places,), (block * BLOCK + keys % BLOCK) // K)


def route(logits, k, **launch):
    """`experts` and `weights` [tokens, k]; and `offsets` and `rows` for `rk.grouped_matmul`."""
    tokens, count = logits.shape
    experts, weights = np.empty((tokens, k), np.int32), np.empty((tokens, k), np.float32)
    counts, shifts = (np.zeros((rk.cdiv(tokens * k, BLOCK), count), np.int32) for _ in range(2))
    offsets, rows = np.empty(count + 1, np.int32), np.empty(tokens * k, np.int32)
    builds = [
        topk_routing[rk.cdiv(tokens, 16)](logits, experts, weights, counts, k, count, **launch),
        place_blocks[1](counts, shifts, offsets, count, **launch),
        sort_tokens[len(counts)](experts.reshape(-1), shifts, rows, k, waves=16, **launch),
    ]
    return (experts, weights, offsets, rows), builds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    logits = rng.normal(0, 2, (301, 256)).astype(np.float32)
    (experts, weights, offsets, rows), _ = route(logits, 8, target=target)

    np.testing.assert_array_equal(experts, np.argsort(-logits, 1, kind="stable")[:, :8])
    powers = np.exp(np.take_along_axis(logits, experts, 1))
    np.testing.assert_allclose(weights, powers / powers.sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_array_equal(offsets, np.searchsorted(np.sort(experts, None), range(257)))
    np.testing.assert_array_equal(rows, np.argsort(experts, None, kind="stable") // 8)
    print(f"topk_routing is right on {target}")
