"""The caches of launches, traces and builds stay within their bounds."""

from runtime.samples import fresh_axpy, integers

from rocke.jit import variants
from rocke.runtime.launch_cache import LaunchCache


def test_the_least_recently_used_entry_goes_first():
    cache = LaunchCache(max_entries=3)
    for key in "abc":
        cache.entry(key, 0).value = key.upper()
    cache.entry("a", 0)
    cache.entry("d", 0).value = "D"
    assert [cache.entry(key, 0).value for key in "acdb"] == ["A", "C", "D", None]


def test_a_kernel_keeps_only_its_latest_traces(monkeypatch):
    monkeypatch.setattr(variants, "MAX_TRACES", 2)
    kernel, x = fresh_axpy(), integers(32, 32)

    def built_for(block):
        return kernel[0](x, 1.0, x, BLOCK=block, target="gfx950")

    first, second = built_for(8), built_for(16)
    assert built_for(8) is first
    built_for(32)
    assert built_for(8) is first
    assert built_for(16) is not second


def test_a_trace_keeps_only_its_latest_builds(monkeypatch):
    monkeypatch.setattr(variants, "MAX_BUILDS_PER_TRACE", 1)
    kernel = fresh_axpy()

    def built_for(x):
        return kernel[0](x, 1.0, x, target="gfx950")

    first = built_for(integers(32, 32))
    assert built_for(integers(32, 32)) is first
    built_for(integers(32, 32).T)
    assert built_for(integers(32, 32)) is not first
