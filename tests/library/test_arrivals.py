"""The last workgroup to arrive adds up the others' parts, in the same launch."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rocke as rk
from rocke.library.arrivals import counters_spec, is_last, zeroed_counters


@rk.kernel
def sum_parts(x, order, partials, counters, out, combined):
    """`out[row]` is the sum of `2 * x[row, part]`. Workgroup i takes the piece `order[i]`."""
    parts, width = x.shape[1], 256
    piece = order[rk.program_id(0)]
    row, part = piece // parts, piece % parts
    rk.store(partials, (row, part, 0), 2 * rk.load(x, (row, part, 0), width))
    if is_last(counters, row, parts):
        total = rk.zeros(width)
        for each in range(parts):
            total += rk.load(partials, (row, each, 0), width)
        rk.store(out, (row, 0), total)
        rk.atomic_add(combined, row, 1)


def in_order(x):
    total = 2 * x[:, 0]
    for part in range(1, x.shape[1]):
        total = total + 2 * x[:, part]
    return total


@pytest.mark.targets("gfx90a", "gfx942", "gfx1100", "gfx1201", "gfx1250", "sm_90")
def test_one_workgroup_combines_in_any_order_of_arrival(target, device):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((67, 5, 250), np.float32)  # More than the simulator runs together.
    counters, pieces = zeroed_counters(x, 67), np.arange(67 * 5, dtype=np.int32)
    for order in (pieces, pieces[::-1].copy(), rng.permutation(pieces)):
        partials, out = np.full_like(x, np.nan), np.full_like(x[:, 0], np.nan)
        combined = np.zeros(67, np.int32)
        arguments = x, order, partials, counters, out, combined
        sum_parts[len(order)](*arguments, target=target, device=device, waves=4)
        assert_array_equal(out, in_order(x))
        assert (combined == 1).all() and not counters.any()


@rk.kernel
def hand_over(x, counters, out):
    rk.store(x, rk.program_id(0), 1.0)
    if is_last(counters, 0, 2):
        rk.store(out, 0, x[0] + x[1])


def built_for(target):
    vector = rk.spec("fp32", (2,))
    return hand_over.compile(vector, counters_spec(1), vector, target=target, waves=4)


@pytest.mark.parametrize(
    ("target", "steps"),
    [
        ("gfx90a", "vmcnt\\(0 s_barrier global_atomic_add buffer_wbinvl1 s_barrier"),
        (
            "gfx942",
            "vmcnt\\(0 s_barrier buffer_wbl2.sc1 global_atomic_add buffer_inv.sc1 s_barrier",
        ),
        ("gfx1100", "vscnt s_barrier global_atomic_add buffer_gl1_inv s_barrier buffer_gl0_inv"),
        ("gfx1201", "storecnt s_barrier global_atomic_add global_inv.scope:SCOPE_DEV s_barrier"),
        ("gfx1250", "storecnt s_barrier global_wb global_atomic_add global_inv s_barrier"),
        ("sm_90", "bar\\S*sync atom.acq_rel.gpu bar\\S*sync"),
    ],
)
def test_the_machine_code_releases_and_acquires(target, steps):
    """The simulator has no caches, so only the instructions can show this."""
    store, load = r"(?:_store_|st\.global)", r"(?:buffer_load|global_load|ld\.global\.b32)"
    isa = built_for(target).isa
    assert re.search(".*?".join([store, *steps.split(), load, load]), isa, re.DOTALL)
    assert not re.search(r"fence\.sc|membar|\.nc\.", isa)


def test_the_hip_text_orders_them_too():
    x, built = np.zeros(2, np.float32), built_for("gfx950")
    built.run(2, x, zeroed_counters(x, 1), out := x.copy(), emitter="hip")
    assert out[0] == 2 and "__ATOMIC_ACQ_REL, RK_AGENT" in built.hip
    assert rk.parse_kernel(built.ir).compile().hsaco == built.hsaco


def test_a_missing_counter_stops_the_kernel():
    x = np.zeros(2, np.float32)
    with pytest.raises(rk.ContractError, match="no such counter"):
        hand_over[2](x, np.zeros(0, np.int32), x.copy(), target="gfx942")


def test_counters_are_as_planned():
    x, built = np.zeros(2, np.float32), built_for("gfx942")
    for count in (1, 300, 4096):
        assert zeroed_counters(x, count).shape == (4096,)
    built.run(2, x, zeroed_counters(x, 1), out := x.copy())
    assert out[0] == 2 and len(zeroed_counters(x, 4097)) >= 4097


@pytest.mark.gpu
def test_streams_and_graphs_at_the_same_time():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no GPU")
    rows, parts, rounds = 24, 11, 40
    order = torch.randperm(rows * parts, device="cuda").int()
    streams = [torch.cuda.Stream() for _ in range(4)]
    inputs = [torch.randn(rows, parts, 256, device="cuda") for _ in streams]
    wrong = torch.zeros(len(streams), device="cuda")
    combined = torch.zeros(len(streams), rows, dtype=torch.int32, device="cuda")

    def work(index):
        x = inputs[index].neg_()  # So that the last round's partial results are wrong.
        partials, out = torch.empty_like(x), torch.empty_like(x[:, 0])
        counters = zeroed_counters(x, rows)
        sum_parts[rows * parts](x, order, partials, counters, out, combined[index])
        wrong[index] += (out != in_order(x)).sum()

    for index in range(len(streams)):
        work(index)
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    for index, graph in enumerate(graphs):
        with torch.cuda.graph(graph, stream=streams[-1]):
            work(index)
    torch.cuda.synchronize()
    for stream in streams:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(200_000_000)  # All are queued before any starts.
    for _ in range(rounds):
        for index, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                if index < len(graphs):
                    graphs[index].replay()
                else:
                    work(index)
    torch.cuda.synchronize()
    assert not wrong.any() and (combined == rounds + 1).all()
