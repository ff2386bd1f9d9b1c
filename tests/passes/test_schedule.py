"""The scheduler, and the choice of AGPRs, alone on short lane IR."""

import pytest

from rocke.codegen.registers import keep_results_in_agprs, needs_agprs
from rocke.codegen.scheduling.freedom import Freedom
from rocke.codegen.scheduling.schedule import Scheduler
from rocke.ir.lane import VOID, Intrinsic, Node, remove_dead_nodes
from rocke.ir.lane_parser import parse_lane
from rocke.ir.lane_printer import print_lane
from rocke.ir.lane_verifier import verify_lane

HEADER = 'kernel {"name": "k", "target": "gfx942", "threads": 64, "lds_bytes": 1024}'
ATOM = '{"atom": "mfma_f32_16x16x16_f16"}'


def kernel_of(lines):
    return parse_lane("\n".join([HEADER, 'region(%x: i32 "x") {', *lines, "}"]))


def call(name, type, effect, operands=""):
    result = f"%{name}: {type} = " if type else ""
    return f'{result}call({operands}) {{"llvm": "{name}", "hip": ""}} {effect}'


def reads(count):
    return [call(f"r{index}", "f16x4", "read") for index in range(count)]


def mmas(count, first=0):
    """A chain, in which each takes the read of its own number."""
    accumulators = ["f32x4 0", *(f"%m{index}" for index in range(first, first + count))]
    return [
        f"%m{index}: f32x4 = mma(%r{index}, %r{index}, {accumulator}) {ATOM}"
        for index, accumulator in zip(range(first, first + count), accumulators, strict=False)
    ]


def fence():
    return [Node("call", VOID, [], Intrinsic("|", ""), "ordered")]


def order(region):
    return " ".join(node.attr.llvm if node.op == "call" else node.op for node in region.nodes)


def scheduled(lines, budget=256):
    kernel = kernel_of(lines)
    Scheduler(kernel.target, budget, fence, Freedom(), {}).schedule(kernel.body)
    verify_lane(kernel)
    return kernel.body


def test_code_without_an_mma_keeps_its_order():
    lines = [*reads(2), call("g", "i32", "load"), "%y: i32 = add(%x, %g)"]
    assert order(scheduled(lines)) == "r0 r1 g add"


def test_each_group_issues_the_reads_of_the_next_last_needed_first():
    assert order(scheduled([*reads(4), *mmas(4)])) == "r1 r0 | mma | r3 r2 | mma | mma mma |"


@pytest.mark.parametrize(("budget", "count"), [(256, 16), (96, 8), (32, 4)])
def test_fewer_registers_make_smaller_groups(budget, count):
    first_group, *_ = order(scheduled([*reads(32), *mmas(32)], budget)).split("|")
    assert len(first_group.split()) == count


def test_copies_are_spread_over_the_first_half():
    copies = [call(f"c{index}", None, "copy") for index in range(4)]
    found = order(scheduled([*copies, *reads(4), *mmas(4)]))
    assert found == "r1 r0 | mma | r3 r2 c0 c1 | mma c2 c3 | | mma mma |"


def test_the_loads_of_a_batch_go_in_reverse():
    loads = [call(f"g{index}", "i32", "load") for index in range(4)]
    found = order(scheduled([*loads, *reads(4), *mmas(4)])).split()
    assert [name for name in found if name.startswith("g")] == ["g1", "g0", "g3", "g2"]


def test_an_address_waits_until_its_read():
    lines = ["%at: i32 = add(%x, i32 8)", *reads(1), call("r1", "f16x4", "read", "%at"), *mmas(2)]
    assert order(scheduled(lines)) == "r0 | mma | add r1 | | mma |"


def test_nothing_crosses_an_ordered_node():
    lines = [*reads(2), *mmas(1), call("barrier", None, "ordered"), *mmas(1, first=1)]
    assert order(scheduled(lines)) == "r0 | mma | | r1 barrier | mma | |"


def test_masks_are_fenced_in_eights():
    lines = [*reads(1), *mmas(1)]
    for index in range(9):
        lines.append(f'%c{index}: i1 = icmp(%x, i32 {index}) "eq"')
        lines.append(f"%s{index}: i32 = select(%c{index}, %x, i32 0)")
    assert order(scheduled(lines)).endswith("| " + "icmp select " * 8 + "| icmp select")


def loop(carried="f32x4"):
    return [
        f"%sum: f32x4, %other: {carried} = loop(f32x4 0, {carried} 0)",
        f"region(%acc: f32x4, %kept: {carried}) {{",
        *reads(2),
        *mmas(2),
        "yield(i1 0, %m1, %kept)",
        "}",
        call("use", None, "ordered", "%sum"),
    ]


def test_a_loop_is_scheduled_inside():
    (inside,) = scheduled(loop()).nodes[0].regions
    assert order(inside) == "r0 | mma | r1 | | mma |"


def test_agprs_are_for_loops_that_crowd_the_vgprs():
    small = kernel_of(loop("f32x188"))
    large = kernel_of(loop("f32x189"))
    assert not needs_agprs(small.body, small.target, rooms={})
    assert needs_agprs(large.body, large.target, rooms={})


def test_only_accumulators_stay_in_agprs_after_a_loop():
    kernel = kernel_of(loop("i32"))
    keep_results_in_agprs(kernel.body)
    verify_lane(kernel)
    assert order(kernel.body) == "loop bitcast use"
    assert '%9: f32x4 = bitcast(%1) "agprs"\n  call(%9)' in print_lane(kernel)


def test_a_carried_value_that_only_feeds_itself_is_removed():
    kernel = kernel_of(loop("i32"))
    remove_dead_nodes(kernel.body)
    verify_lane(kernel)
    assert [result.type.element for result in kernel.body.nodes[0].results] == ["f32"]
