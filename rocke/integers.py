"""Integer arithmetic that Python has no operator for."""


def ceil_div(count: int, unit: int) -> int:
    return -(-count // unit)


def align_up(value: int, alignment: int) -> int:
    return ceil_div(value, alignment) * alignment


def next_power_of_two(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << (n - 1).bit_length()


def power_of_two_part(n: int) -> int:
    """The largest power of two that divides `n`."""
    return n & -n


def trailing_zeros(n: int) -> int:
    """How many times 2 divides `n`. For a power of two, that is its logarithm."""
    return power_of_two_part(n).bit_length() - 1
