"""Top-k routing and linear attention at ragged sizes, with no remark and no spill."""

import runpy

import numpy as np
import pytest
from fast_builds import assert_fast
from numpy.testing import assert_allclose, assert_array_equal
from system_tools import ROOT

every_target = pytest.mark.targets("gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90")


@pytest.fixture(scope="module")
def routing():
    return runpy.run_path(str(ROOT / "examples" / "topk_routing.py"))


@pytest.fixture(scope="module")
def attention():
    return runpy.run_path(str(ROOT / "examples" / "linear_attention.py"))


def check_routing(routing, tokens, count, k, **launch):
    # Halves give ties, and the slope leaves some experts without tokens.
    noise = np.random.default_rng(0).integers(-8, 8, (tokens, count))
    logits = (noise / 2 - np.arange(count) // 8).astype(np.float32)
    (experts, weights, offsets, rows), builds = routing["route"](logits, k, **launch)
    assert_array_equal(experts, np.argsort(-logits, 1, kind="stable")[:, :k])
    powers = np.exp(np.take_along_axis(logits, experts, 1).astype(float))
    assert_allclose(weights, powers / powers.sum(1, keepdims=True), rtol=1e-5)
    assert_array_equal(offsets, np.searchsorted(np.sort(experts, None), range(count + 1)))
    assert_array_equal(rows, np.argsort(experts, None, kind="stable") // k)
    return builds


@every_target
def test_topk_routing(routing, target, device):
    for built in check_routing(routing, 203, 60, 6, target=target, device=device):
        assert_fast(built)


@pytest.mark.targets("sm_90")
def test_topk_routing_over_many_blocks(routing, target, device):
    check_routing(routing, 1101, 32, 8, target=target, device=device)


@every_target
def test_linear_attention(attention, target, device):
    rng = np.random.default_rng(0)
    q, k, v = rng.normal(0, 0.5, (3, 2, 301, 56)).astype(np.float16)
    gate = (-rng.exponential(0.02, (2, 301))).astype(np.float32)
    states, out = np.empty((2, 3, 56, 56), np.float16), np.empty(v.shape, np.float32)
    launch = {"target": target, "device": device}
    first = attention["chunk_states"][2](k, v, gate, states, **launch)
    second = attention["linear_attention"][3, 2](q, k, v, gate, states, out, **launch)
    assert_allclose(out, attention["token_by_token"](q, k, v, gate), atol=2e-2)
    assert_fast(first)
    assert_fast(second)
