"""Loops of many forms are prefetched, and stay right."""

import numpy as np
import pytest
from passes import loops

import rocke as rk

pytestmark = pytest.mark.filterwarnings("error::rocke.PerformanceWarning")
by_name = {"ids": lambda kernel: kernel.__name__}


@pytest.mark.targets("gfx942", "gfx950", "gfx1250", "sm_90")
@pytest.mark.parametrize("kernel", loops.LOOPS, **by_name)
@pytest.mark.parametrize(("depth", "stages"), [(320, 2), (320, 3), (40, 4), (201, 2)])
def test_a_loop_is_prefetched_and_right(kernel, depth, stages, target, device):
    a, b, c = loops.operands(depth)
    stages = min(stages, 3) if kernel is loops.unrolled else stages
    built = kernel.compile(a, b, c, target=target, waves=4, stages=stages)
    built.run(1, a, b, c, device=device)
    np.testing.assert_array_equal(c, loops.product(a, b))
    assert built.manifest["options"]["stages"] == stages
    assert not any("prefetch" in remark.cause for remark in built.remarks)


@pytest.mark.parametrize("kernel", [loops.carried, loops.while_less], **by_name)
@pytest.mark.parametrize("gfx", ["gfx942", "gfx950", "gfx1250", "sm_90"])
def test_a_carried_origin_gets_the_ring_of_a_range(kernel, gfx):
    args = loops.operands(512)
    plain, built = (k.compile(*args, target=gfx, stages=3) for k in (loops.over_range, kernel))
    unstaged = kernel.compile(*args, target=gfx, stages=1)
    assert built.resources["lds_bytes"] == plain.resources["lds_bytes"]
    assert built.resources["lds_bytes"] > unstaged.resources["lds_bytes"]


@pytest.mark.parametrize("kernel", loops.LOOPS[:-1], **by_name)
def test_wgmma_runs_on_through_the_refill(kernel):
    ptx = kernel.compile(*loops.operands(512), target="sm_90", waves=4, stages=3).isa
    waits = [line.split()[-1] for line in ptx.splitlines() if "wgmma.wait_group" in line]
    assert sorted(waits) == ["0;", "1;"]


def test_stages_that_a_carried_origin_has_no_room_for_still_build():
    a, b, c = loops.operands(320)
    with pytest.warns(rk.PerformanceWarning, match="stages=8 is not honoured.*do not fit"):
        built = loops.carried.compile(a, b, c, target="gfx942", stages=8)
    built.run(1, a, b, c)
    np.testing.assert_array_equal(c, loops.product(a, b))
    assert built.manifest["options"]["stages"] == 1
