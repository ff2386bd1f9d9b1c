"""Saves and combines the sums of workgroups that split the keys. These run inside a kernel.

A tile's `partials` are fp32 of [splits, rows, head size + EXTRA_COLUMNS]. A row holds its acc, and
then its peak and total.
"""

from rocke.language import functions as rk, memory
from rocke.language.values import Tensor
from rocke.library.attention.softmax import NO_PEAK, Sums, no_sums

EXTRA_COLUMNS = 32  # Two are used. The others keep rows whole cache lines.


def save(partials: Tensor, split: int, sums: Sums) -> None:
    size = sums.acc.shape[1]
    memory.store(partials, (split, 0, 0), sums.acc)
    memory.store(partials, (split, 0, size), sums.peak)
    memory.store(partials, (split, 0, size + 1), sums.total)


def combine(partials: Tensor, top: int, shape: tuple[int, int, int]) -> Sums:
    """The sums over all splits, in their order, for some rows from `top` on.

    `shape` is how many splits are loaded together, the rows, and the head size.
    """
    together, rows, size = shape
    peak, total, acc = no_sums(rows, size)
    splits = partials.shape[0]
    for first in range(0, splits, together):
        accs = memory.load(partials, (first, top, 0), (together, rows, size))
        pairs = memory.load(partials, (first, top, size), (together, rows, 2))
        peaks, totals = pairs[:, :, :1], pairs[:, :, 1:]
        peaks = rk.where(first + rk.arange(together)[:, None, None] < splits, peaks, NO_PEAK)
        new_peak = rk.maximum(peak, rk.max(peaks, 0))
        weights, decay = rk.exp2(peaks - new_peak), rk.exp2(peak - new_peak)
        total, peak = total * decay + rk.sum(totals * weights, 0), new_peak
        acc = acc * decay + rk.sum(accs * weights, 0)
    return Sums(peak, total, acc)
