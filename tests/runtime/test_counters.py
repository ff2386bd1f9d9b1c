"""Which launches share counters, against stand-ins for the HIP runtime and the CUDA driver."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from runtime.stand_ins import gpu_tensor

from rocke.library import arrivals
from rocke.library.arrivals import zeroed_counters


@pytest.fixture
def like(torch, torch_stream, monkeypatch):
    monkeypatch.setattr(arrivals, "_pools", {})
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda _, n, dtype: torch.ones(n, dtype=dtype))
    return gpu_tensor(torch.ones(1))


def claim(counters, count):
    """Fails if an earlier claim has any of them."""
    assert len(counters) >= count and counters.data_ptr() % 16 == 0 and not counters[:count].any()
    counters[:count] = 1
    return counters


def test_each_stream_keeps_its_counters(stand_in, like, torch_stream):
    first = claim(zeroed_counters(like, 10), 4096)
    assert stand_in.calls == ["fill in 0", "wait for 0"]
    assert zeroed_counters(like, 4096) is first
    torch_stream[0] += 64
    claim(zeroed_counters(like, 10), 4096)
    assert len(stand_in.calls) == 2
    claim(zeroed_counters(like, 300_000), 300_000)
    claim(zeroed_counters(gpu_tensor(like, 1), 10), 10)


def test_each_thread_has_its_own_default_stream(like, torch_stream):
    torch_stream[0] = 2
    first = claim(zeroed_counters(like, 1), 1)
    for _ in range(2):
        with ThreadPoolExecutor(1) as thread:
            claim(thread.submit(zeroed_counters, like, 1).result(), 1)
    assert zeroed_counters(like, 1) is first


def test_each_captured_launch_has_its_own(stand_in, like, torch_stream):
    captured_fill = f"fill in {torch_stream[0]:x}"
    stand_in["capturing"] = 1
    claim(zeroed_counters(like, 100), 100)
    assert stand_in.calls == [captured_fill]
    for _ in range(3):  # Together they need more than one pool.
        stand_in["capturing"] = 0
        shape = zeroed_counters(like, 100).shape
        stand_in["capturing"] = 1
        stand_in.calls.clear()
        assert all(claim(zeroed_counters(like, 1000), 1000).shape == shape for _ in range(120))
        assert not stand_in.calls
    for _ in range(300):
        claim(zeroed_counters(like, 1000), 1000)
    assert set(stand_in.calls) == {captured_fill}
