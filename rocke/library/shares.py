"""Divides work evenly among workgroups. This runs inside a kernel."""


def even_share(total: int, parts: int, part: int) -> tuple[int, int]:
    """The range of one of `parts` shares of `total`, which differ by at most 1."""
    each, spare = total // parts, total % parts
    return part * each + min(part, spare), (part + 1) * each + min(part + 1, spare)
