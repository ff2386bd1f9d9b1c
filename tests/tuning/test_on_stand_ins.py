"""Trials and measurements on the stand-in drivers, where a test decides how long a launch takes."""

import time

import numpy as np
import pytest
from runtime.samples import AXPY_CODES, fresh_axpy, integers, play_axpy
from runtime.stand_ins import InterfaceArray, array_at, gpu_tensor
from tuning.kernels import blocks_of, chosen

import rocke as rk
from rocke.jit.tuning import measure
from rocke.runtime.gpu.driver import Gpu

pytestmark = pytest.mark.usefixtures("small_flush")


def is_flush(launch):
    return b"read_through" in launch.image


def play(stand_in, fastest_grid, seen=None):
    """Run axpy, and make every grid but one slower."""

    def act(launch):
        if not is_flush(launch):
            if seen is not None:
                numbers = launch.numbers(AXPY_CODES)
                y = array_at(numbers[6], "f4", tuple(numbers[7:9]), tuple(numbers[9:11]))
                seen.append((numbers, y.copy()))
            play_axpy(launch)
            stand_in["delay"] = launch.grid[0] != fastest_grid

    stand_in.act = act


@pytest.mark.parametrize("kind", ["numpy", "interface", "torch"])
def test_trials_write_copies_that_keep_contents_strides_and_overlaps(stand_in, kind, request):
    whole, seen = integers(70, 80), []
    before = whole.copy()
    x, y, options = whole[1:65, 1:65:2], whole[2:66, 2:66:2], {"device": stand_in.kind}
    if kind == "interface":
        x, y, options = InterfaceArray(x), InterfaceArray(y), {}
    elif kind == "torch":
        torch, _ = map(request.getfixturevalue, ("torch", "torch_stream"))
        x, y, options = gpu_tensor(torch.from_numpy(x)), gpu_tensor(torch.from_numpy(y)), {}
    play(stand_in, fastest_grid=4, seen=seen)
    built = fresh_axpy().tuned(BLOCK=[32, 16, 64])[blocks_of(64)](x, 2.0, y, **options)
    assert chosen(built) == {"BLOCK": 16}
    expected = before.copy()
    expected[2:66, 2:66:2] += 2 * before[1:65, 1:65:2] + 3
    np.testing.assert_array_equal(whole, expected)
    assert len(seen) == 3 * 4 + 1 and stand_in["live_blocks"] == 0
    for numbers, contents in seen:
        np.testing.assert_array_equal(contents, before[2:66, 2:66:2])
        assert (numbers[6] - numbers[0], numbers[0] % 16) == (324, (whole.ctypes.data + 324) % 16)


def test_the_scales_of_an_output_are_copied_too_and_inputs_are_not(stand_in, torch, torch_stream):
    @rk.kernel
    def quantize(x, out):
        rk.store(out, (0, 0), rk.quantize(rk.load(x, (0, 0), (8, 64)), "mxfp8"))

    x = gpu_tensor(torch.ones(8, 64))
    data, scales = (gpu_tensor(torch.zeros(8, n, dtype=torch.uint8)) for n in (64, 2))
    quantize.tuned(waves=[1, 2])[1](x, rk.ScaledTensor(data, scales, "mxfp8"))
    own = [array.data_ptr().to_bytes(8, "little") for array in (x, data, scales)]
    uses = [[each in it.arguments for each in own] for it in stand_in.launches if not is_flush(it)]
    assert uses == [[True, False, False]] * 8 + [[True] * 3]


def test_a_repeated_launch_and_a_new_size_are_quick_and_a_new_class_is_timed(
    stand_in, ones, checks, stored
):
    tuned = fresh_axpy().tuned(BLOCK=[16, 32])

    def launch(rows):
        return chosen(tuned[blocks_of(rows)](ones(rows, 32), 1.0, ones(rows, 32)))["BLOCK"]

    play(stand_in, fastest_grid=4)
    assert launch(50) == 16
    stand_in.launches.clear(), checks.clear()
    assert (launch(50), launch(35), checks) == (16, 16, [])
    assert [each.grid[0] for each in stand_in.launches] == [4, 3]
    assert launch(100) == 32
    assert [entry["microseconds"] for entry in stored.entries()] == [
        {"BLOCK=16": 250, "BLOCK=32": 500},
        {"BLOCK=32": 250, "BLOCK=16": 500},
    ]


def test_the_quick_way_does_not_carry_a_choice_to_a_smaller_grid(stand_in, ones):
    tuned, x = fresh_axpy().tuned(BLOCK=[16, 32]), ones(64, 32)
    play(stand_in, fastest_grid=4)
    assert chosen(tuned[blocks_of(64)](x, 1.0, x)) == chosen(tuned[4](x, 1.0, x)) == {"BLOCK": 16}
    assert chosen(tuned[4](x, 1.0, x)) == {"BLOCK": 16}
    with pytest.warns(rk.PerformanceWarning, match="too small"):
        assert chosen(tuned[2](x, 1.0, x)) == {"BLOCK": 32}


def test_nor_to_a_larger_count_of_elements(stand_in, ones):
    @rk.kernel
    def clear(out, count, BLOCK: rk.Const):
        if rk.program_id(0) * BLOCK < count:
            rk.store(out, rk.program_id(0) * BLOCK, rk.zeros(BLOCK))

    launch, x = clear.tuned(BLOCK=[96, 128])[2], ones(256)
    assert chosen(launch(x, 150)) == chosen(launch(x, 150)) == {"BLOCK": 96}
    with pytest.warns(rk.PerformanceWarning, match="too small"):
        assert chosen(launch(x, 250)) == {"BLOCK": 128}


def test_a_graph_gets_the_model_and_neither_that_nor_another_card_counts_later(
    stand_in, ones, stored
):
    launch, x = fresh_axpy().tuned(BLOCK=[16, 32])[blocks_of(64)], ones(64, 32)
    stand_in["capturing"] = 1
    with pytest.warns(rk.PerformanceWarning, match="graph is captured"):
        modelled = chosen(launch(x, 1.0, x))["BLOCK"]
    assert len(stand_in.launches) == 1 and "allocate" not in stand_in.calls
    stand_in["capturing"] = 0
    play(stand_in, fastest_grid=64 // (48 - modelled))
    assert chosen(launch(x, 1.0, x))["BLOCK"] == 48 - modelled
    launch(ones(64, 32, index=1), 1.0, ones(64, 32, index=1))
    assert [(entry["card"][:10], entry["measured"]) for entry in stored.entries()] == [
        ("Stand-in 0", False),
        ("Stand-in 0", True),
        ("Stand-in 1", True),
    ]


def test_with_no_room_for_copies_the_model_chooses(stand_in, ones, stored, monkeypatch):
    def allocate(*_):
        raise rk.DeviceError("out of memory")

    monkeypatch.setattr(Gpu, "allocate", allocate)
    x = ones(64, 32)
    with pytest.warns(rk.PerformanceWarning, match=r"no room for trials \(out of memory"):
        fresh_axpy().tuned(BLOCK=[16, 32])[blocks_of(64)](x, 1.0, x)
    assert len(stand_in.launches) == 1 and not stored.entries()[0]["measured"]


def test_measure_keeps_the_gpu_busy_while_the_host_launches(
    stand_in, torch, ones, torch_stream, monkeypatch
):
    axpy, x, clock = fresh_axpy(), ones(32, 32), [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr("rocke.runtime.gpu.devices._torch_uses", lambda kind: kind == stand_in.kind)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)

    def work(host_seconds=0.00095):
        clock[0] += host_seconds
        return [axpy[1](x, 1.0, x) for _ in "ab"]

    assert rk.measure(work) == 0.0005
    # A flush takes 0.25 ms, so eight last twice as long as the host.
    assert [is_flush(each) for each in stand_in.launches[-11:]] == [
        False,
        *[True] * 8,
        False,
        False,
    ]
    streams = {call.split()[-1] for call in stand_in.calls if call.startswith(("launch", "record"))}
    assert streams == {f"{torch_stream[0]:x}"} and stand_in["live_blocks"] == 0
    monkeypatch.setattr(measure, "_MAX_FLUSHES", 2)
    with pytest.warns(RuntimeWarning, match="takes 1.00 s on the host"):
        rk.measure(lambda: work(1.0))
    stand_in["capturing"] = 1
    with pytest.raises(rk.DeviceError, match="graph is captured"):
        rk.measure(work)


def test_measure_with_nothing_to_time_or_model(stand_in):
    stand_in["devices"] = 0
    with pytest.raises(rk.DeviceError, match="no GPU to measure on"):
        rk.measure(lambda: None)
