"""Gated linear attention on [heads, tokens, head size], a chunk of tokens at a time.

For each token, state = exp(gate) * state + k.T @ v, and out = q @ state. Gates are at most 0.
"""

import argparse

import numpy as np

import rocke as rk


@rk.kernel
def chunk_states(k, v, gate, states, CHUNK: rk.Const = 128, D: rk.Const = 64):
    """The state in front of each chunk."""
    head = rk.program_id(0)
    state, gates = rk.zeros((D, D)), rk.load(gate, (head, 0), (1, CHUNK))
    rk.store(states, (head, 0, 0, 0), state.astype(states.dtype))
    for chunk in range(1, states.shape[1]):
        keys, values = (rk.load(x, (head, (chunk - 1) * CHUNK, 0), (CHUNK, D)) for x in (k, v))
        total = rk.sum(gates)
        decayed = keys.T * rk.exp(total - rk.cumsum(gates, 1))
        state = rk.mma(decayed.astype(v.dtype), values, state * rk.exp(total))
        rk.store(states, (head, chunk, 0, 0), state.astype(states.dtype))
        gates = rk.load(gate, (head, chunk * CHUNK), (1, CHUNK))


@rk.kernel
def linear_attention(q, k, v, gate, states, out, CHUNK: rk.Const = 128, D: rk.Const = 64):
    """A chunk's own tokens as in causal attention, plus what its state holds of earlier ones."""
    chunk, head = rk.program_id(0), rk.program_id(1)
    first = chunk * CHUNK
    queries = rk.load(q, (head, first, 0), (CHUNK, D))
    # The gates are loaded for each orientation, so that neither sum has to change threads.
    of_query, before = rk.cumsum(rk.load(gate, (head, first), (CHUNK,))[:, None], 0), 0.0
    acc = rk.mma(queries, rk.load(states, (head, chunk, 0, 0), (D, D))) * rk.exp(of_query)
    for key in rk.static_range(0, CHUNK, 64):
        gates = rk.load(gate, (head, first + key), (1, 64))
        of_key, before = before + rk.cumsum(gates, 1), before + rk.sum(gates)
        scores = rk.mma(queries, rk.load(k, (head, first + key, 0), (64, D)).T)
        is_seen = key + rk.arange(64) <= rk.arange(CHUNK)[:, None]
        scores = rk.where(is_seen, scores * rk.exp(of_query - of_key), 0)
        acc = rk.mma(scores.astype(v.dtype), rk.load(v, (head, first + key, 0), (64, D)), acc)
    rk.store(out, (head, first, 0), acc.astype(out.dtype))


def token_by_token(q, k, v, gate):
    state, out = np.zeros((len(q), q.shape[2], v.shape[2])), np.empty(v.shape)
    for t in range(q.shape[1]):
        added = np.einsum("hk,hv->hkv", k[:, t], v[:, t], dtype=float)
        state = np.exp(gate[:, t, None, None]) * state + added
        out[:, t] = np.einsum("hk,hkv->hv", q[:, t], state)
    return out


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950")
    target, rng = parser.parse_args().target, np.random.default_rng(0)

    heads, tokens, chunks = 2, 300, rk.cdiv(300, 128)
    q, k, v = rng.normal(0, 0.5, (3, heads, tokens, 64)).astype(np.float16)
    gate = -rng.exponential(0.03, (heads, tokens)).astype(np.float32)
    states, out = np.empty((heads, chunks, 64, 64), np.float16), np.empty(v.shape, np.float32)
    chunk_states[heads](k, v, gate, states, target=target)
    linear_attention[chunks, heads](q, k, v, gate, states, out, target=target)

    np.testing.assert_allclose(out, token_by_token(q, k, v, gate), atol=2e-2)
    print(f"linear_attention is right on {target}")
