"""Workarounds, in the lane IR, for arithmetic that LLVM or the hardware gets wrong.

Each is named after its row of catalogs/errata.toml. All work by hiding a value from LLVM.
"""

from __future__ import annotations

from collections.abc import Sequence

from rocke.codegen.state import State
from rocke.ir.lane import F32, I32, Intrinsic, Node
from rocke.ir.lane_builder import LaneBuilder

_WIDENINGS = ("fpext", "sitofp", "uitofp", "concat", "bitcast")


def fenced(state: State, value: Node) -> Node:
    """The same bits, of which LLVM knows nothing. For a value of each lane that costs nothing."""
    b = state.b
    if value.op == "const" or (value.varies and not state.context.options.cautious):
        return _behind_fence(b, value)
    # LLVM keeps the fence of a uniform value in a scalar register, and then fails if a vector
    # instruction computes that value. A constant is safe.
    bits = b.bitcast(value, f"i{value.type.bits // value.type.length}")
    zero = _behind_fence(b, b.bits(0, bits.type))
    return b.bitcast(b.integer("xor", bits, zero), value.type.element)


def _behind_fence(b: LaneBuilder, value: Node) -> Node:
    element = f"f{value.type.bits // value.type.length}"
    name = f"llvm.arithmetic.fence.{element}"
    intrinsic = Intrinsic(name, f"rk_fence_{element}", is_declared=True)
    if value.op == "const":  # clang's optimiser folds the fence of a constant.
        intrinsic = Intrinsic(name, "rk_unknown")
    floats = b.bitcast(value, element)
    parts = [b.slice(floats, at) for at in range(floats.type.length)]
    hidden = [b.call(intrinsic, part.type, [part]) for part in parts]
    return b.bitcast(b.concat(hidden), value.type.element)


def before_rounding(state: State, value: Node) -> Node:
    """signed-zero: LLVM must not fuse a product with its rounding to 16 bits."""
    source = value
    while source.op in ("slice", "bitcast"):
        source = source.args[0]
    is_computed = source.op not in ("const", "mma") and source.effect not in ("load", "read")
    is_exponential = source.op == "call" and source.attr.llvm.startswith("llvm.amdgcn.exp2")
    if is_exponential and state.is_beside_mmas and not state.unpacks_pairs:
        return value  # It is no product, and a fence would copy it out of its pair.
    return fenced(state, value) if is_computed and state.has_erratum("signed-zero") else value


def dividend(state: State, value: Node) -> Node:
    """divide-24: LLVM must not see that a dividend is short."""
    return fenced(state, value) if state.has_erratum("divide-24") else value


def when_cautious(state: State, value: Node) -> Node:
    """packed-shift: LLVM must not combine one integer operation with the next."""
    is_hidden = state.context.options.cautious and value.type == I32 and value.op != "const"
    return fenced(state, value) if is_hidden else value


def addend(state: State, value: Node) -> Node:
    """zero-minus: LLVM must not see that it adds to, or subtracts from, zero."""
    return fenced(state, value) if _is_zero(value) and state.has_erratum("zero-minus") else value


def _is_zero(value: Node) -> bool:
    if value.op in _WIDENINGS:
        return all(map(_is_zero, value.args))
    return value.constant == 0


def factor(state: State, pair: Node) -> Node:
    """packed-fma: a pair must not start at an odd register of some other vector."""
    if pair.type.length != 2 or not state.has_erratum("packed-fma"):
        return pair
    b, low = state.b, state.b.slice(pair, 0)
    source = low
    while source.op in ("fneg", "fabs", "bitcast"):  # LLVM folds these into the instruction.
        source = source.args[0]
    if pair.op not in ("concat", "slice") or source.op != "slice" or source.attr % 2 == 0:
        return pair
    own, high = b.pure("in_vector_register", F32, [low]), b.slice(pair, 1)
    return b.concat([own, own if high is low else high])


def keep_until_read(state: State, result: Node, accumulator: Node) -> Node:
    """wmma-accumulator: C stays live until the result is read, which LLVM does wait for."""
    if accumulator.op == "const" or not state.has_erratum("wmma-accumulator"):
        return result
    b, words = state.b, state.b.bitcast(result, I32.element)
    # A byte permutation that changes nothing, unknown to LLVM, so that it stays an instruction.
    first = b.slice(words, 0)
    read = state.backend.permute_bytes(first, first, fenced(state, b.bits(0x03020100)))
    parts = [
        b.pure("keeping_live", I32, [read, accumulator]),
        *(b.slice(words, at) for at in range(1, words.type.length)),
    ]
    return b.bitcast(b.concat(parts), result.type.element)


def apart_from(b: LaneBuilder, result: Node, sources: Sequence[Node]) -> Node:
    """conversion-overlap: sources stay live beyond their result, which so gets other registers."""
    words = b.bitcast(result, I32.element)
    first, *others = (b.slice(words, at) for at in range(words.type.length))
    for source in sources:
        if source.op != "const":
            first = b.pure("keeping_live", I32, [first, source])
    return b.bitcast(b.concat([first, *others]), result.type.element)
