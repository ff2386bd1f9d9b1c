import pytest

from rocke.errors import InputError
from rocke.layout.lane import LaneLayout

# Lane bit 1 makes a copy, and slot bit 0 must be set.
SMALL = LaneLayout((2, 2), 16, slot=(None, (1, 1)), lane=((0, 1), (0, 0)), origin=(0, 1))


def test_table_and_its_inverse():
    even, odd = [None, (0, 0), None, (1, 1)], [None, (0, 1), None, (1, 0)]
    assert SMALL.table() == [even, odd, even, odd]
    assert SMALL.positions(1, 0) == ((1, 3), (3, 3))
    assert SMALL.transposed().element(1, 3) == (0, 1)
    assert (SMALL.copies, SMALL.registers, SMALL.register_bit(3)) == (2, 2, (1, 16))


@pytest.mark.parametrize(
    ("shape", "lane", "complaint"),
    [
        ((2, 4), ((0, 1), (1, 0)), r"misses coordinate \(0, 2\)"),
        ((2, 2), ((1, 1), (1, 1)), "misses coordinate"),
        ((2, 2), ((0, 1), (1, 0), (1, 1)), "repeats"),
        ((2, 2), ((0, 1), (2, 0)), "outside the 2x2"),
        ((3, 1), ((1, 0), (2, 0)), "powers of two"),
    ],
)
def test_a_layout_checks_itself(shape, lane, complaint):
    with pytest.raises(InputError, match=complaint):
        LaneLayout(shape, 32, slot=(), lane=lane)


def test_lookups_outside_are_refused():
    for lookup in (SMALL.element, SMALL.positions):
        for arguments in ((4, 0), (0, -1)):
            with pytest.raises(InputError, match="outside"):
                lookup(*arguments)
