"""The layout algebra, and what is built on it, against brute force."""

import doctest
from itertools import product

import pytest
from hypothesis import given, settings, strategies as st

from rocke.codegen.lds import element_offset
from rocke.ir.lane_builder import LaneBuilder
from rocke.layout import linear
from rocke.layout.linear import LinearLayout
from rocke.layout.shared import SharedLayout
from rocke.layout.thread import ThreadLayout

examples = settings(max_examples=100, deadline=None, derandomize=True, database=None)


def widths(*names):
    return st.fixed_dictionaries({name: st.integers(0, 3) for name in names})


@st.composite
def tables(draw, inputs, outputs):
    """Bases, and the widths of their coordinates."""
    output_widths = draw(outputs)
    basis = st.tuples(*(st.integers(0, 2**width - 1) for width in output_widths.values()))
    bases = {name: [draw(basis) for _ in range(width)] for name, width in draw(inputs).items()}
    return bases, output_widths


TABLES = tables(widths("slot", "lane"), widths("row", "col"))


def points(widths):
    """Every point, with the first dimension varying fastest."""
    names = list(widths)[::-1]
    for values in product(*(range(2 ** widths[name]) for name in names)):
        yield dict(zip(names, values, strict=True))


def brute(table, point):
    """A matrix times a vector, one bit at a time."""
    bases, outputs = table
    result = dict.fromkeys(outputs, 0)
    for name, of_input in bases.items():
        for bit, basis in enumerate(of_input):
            if point[name] // 2**bit % 2:
                for output, value in zip(outputs, basis, strict=True):
                    result[output] ^= value
    return result


def test_the_worked_example():
    failed, attempted = doctest.testmod(linear)
    assert attempted and not failed


@examples
@given(TABLES)
def test_apply_and_table(table):
    layout = LinearLayout.from_bases(*table)
    expected = [brute(table, point) for point in points(layout.inputs)]
    assert [layout.apply(point) for point in points(layout.inputs)] == expected
    outputs = list(points(layout.outputs))
    assert [outputs[index] for index in layout.table()] == expected
    assert {name: layout.bases(name) for name in layout.inputs} == table[0]


@examples
@given(TABLES, tables(st.just({"col": 3, "other": 1, "row": 3}), widths("offset", "bank")))
def test_compose_matches_dimensions_by_name(inner, outer):
    composed = LinearLayout.from_bases(*inner).compose(LinearLayout.from_bases(*outer))
    for point in points(composed.inputs):
        assert composed.apply(point) == brute(outer, {"other": 0, **brute(inner, point)})


@examples
@given(TABLES)
def test_invert_finds_the_lowest_input(table):
    layout = LinearLayout.from_bases(*table)
    inputs = list(points(layout.inputs))
    images = [brute(table, point) for point in inputs]
    reached = [output for output in points(layout.outputs) if output in images]
    assert len(inputs) == len(reached) * 2 ** len(layout.redundant_bits())
    if len(reached) < 2 ** sum(layout.outputs.values()):
        assert layout.unreached_bits()
        with pytest.raises(ValueError, match="no inverse"):
            layout.invert()
        return
    assert not layout.unreached_bits()
    inverse = layout.invert()
    for output in reached:
        assert inverse.apply(output) == inputs[images.index(output)]


BITS = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 3)), max_size=5, unique=True).flatmap(
    lambda bits: st.permutations([*bits, None])
)


@examples
@given(BITS)
def test_threads_and_their_registers_cover_a_tile_of_any_size(bits):
    layout = ThreadLayout(tuple(bits))
    shape = (16, 48)
    assert layout.linear.selected_bits("thread") == layout.threads
    held = []
    for thread in range(2 ** len(bits)):
        if not thread & layout.copies_mask:
            first = layout.linear.apply({"thread": thread})
            starts = (group.start for group in layout.groups(shape))
            held += [(row + first.get(0, 0), col + first.get(1, 0)) for row, col in starts]
    assert sorted(held) == list(product(*map(range, shape)))


def test_misuse_is_refused():
    layout = LinearLayout.from_bases({"lane": [(3,)]}, {"row": 2})
    with pytest.raises(ValueError, match="does not fit"):
        layout.apply({"lane": 2})
    with pytest.raises(ValueError, match="does not fit"):
        layout.compose(LinearLayout.from_bits({"row": [("offset", 0)]}))
    with pytest.raises(ValueError, match="more than one bit"):
        layout.selected_bits("lane")
    with pytest.raises(ValueError, match="no input"):
        layout.bases("slot")


@pytest.mark.parametrize("pad_bytes", [0, 16])
def test_lds_offsets_at_compile_time_and_at_run_time(pad_bytes):
    swizzle = () if pad_bytes else ((7, 16), (8, 48))
    shared = SharedLayout((8, 96), 16, 1, panel_bytes=64, pad_bytes=pad_bytes, xor_swizzle=swizzle)
    b = LaneBuilder()
    for row, col in product(range(8), range(96)):
        expected = (col // 32 * 8 + row) * (64 + pad_bytes) + col % 32 * 2
        assert shared.unswizzled_offset((row, col)) == expected
        if swizzle:
            expected ^= (16 if row & 2 else 0) ^ (48 if row & 4 else 0)
        assert element_offset(b, shared, [b.bits(row), b.bits(col)]).constant == expected
