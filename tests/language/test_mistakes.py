"""What a newcomer gets wrong. Each answer has the file, the line, a caret, a message and a fix."""

import math
import re
import textwrap

import numpy as np
import pytest
from language.support import define

import rocke as rk

ARGUMENTS = {
    "a": rk.spec("fp16", (64, 64)),
    "c": rk.spec("fp32", (64, 64)),
    "w": rk.spec("mxfp4", (64, 256)),
    "n": rk.spec("i32"),
}
PRELUDE = """\
def mistaken(a, c, w, n, BK=64):
    x, acc = rk.load(a, (0, 0), (64, 64)), rk.zeros((64, 64))
    q = rk.load(w, (0, 0), (64, 128))
"""
OUTSIDE = {"rk": rk, "np": np, "math": math, "table": np.arange(4), "total": 0, "sizes": [1]}

# The mistake with «» around what the caret must mark, then parts of the message and of the fix.
MISTAKES = [
    # Shapes and types
    ("«rk.mma(x, x, acc)»", "result of rk.mma is dropped", "acc = rk.mma"),
    ("acc = «rk.mma(x[:, :32], x[:, :32], acc)»", "[64, 32] by [64, 32]", ".T"),
    ("acc = «rk.mma(x, x[:, :32], acc)»", "product is [64, 32]", "shape"),
    ("acc = «rk.mma(x[0], x, acc)»", "not a matrix", "rank 2"),
    ("acc = «rk.mma(a, a, acc)»", "needs a tile", "rk.load"),
    ("acc += «x @ x»", "no accumulator", "rk.mma"),
    ("y = «x + x[:3]»", "[64, 64] and [3, 64] do not broadcast", "None"),
    ("«rk.store(a, (0, 0), acc)»", "holds fp16[64, 64], but the value is fp32", "astype"),
    ("«rk.store(c, acc, (0, 0))»", "tuple is not a tile", "the order is"),
    ("y = «rk.load(a, 0, (8, 8))»", "1 coordinates, but the tensor has rank 2", "each axis"),
    ("y = «rk.load(a, (n / 2, 0), (8, 8))»", "not fp32", "//"),
    ("y = «rk.load(a, (0, 0), (8, BK))»", "known at compile time", "rk.Const"),
    ("y = «rk.zeros(a.shape)»", "known at compile time", "edges are handled"),
    ("y = «rk.zeros((64 / 2, 8))»", "holds 32.0", "//"),
    ("y = «rk.zeros(64, 64)»", "64 is not a dtype", "parentheses"),
    ("y = «rk.zeros((0, 8))»", "not the shape of a tile", "1 or more"),
    ('y = «x.astype("fp61")»', "unknown dtype", "did you mean"),
    ("y = «x.reshape(5, -1)»", "4096 elements", "keep their number"),
    ("y = «rk.sum(x, axis=2)»", "axis 2 is outside a rank of 2", "from 0"),
    ("y = «x & 1»", "needs integers", "astype"),
    ('y = «x.astype("fp8") * 2»', "no arithmetic", "fp32"),
    ('y = «x.astype("i8") + 300»', "300 does not fit in i8", "convert"),
    ("y = «x**0.5»", "constant integer", "rk.sqrt"),
    ("y = «rk.program_id(3)»", "no axis 3", "0, 1 or 2"),
    # Habits from numpy and from other tile languages
    ("y = «np.exp(x)»", "works on host values", "rk.exp"),
    ("y = «math.sqrt(n)»", "works on host values", "rk.exp"),
    ("y = «max(x)»", "cannot reduce a tile", "rk.max"),
    ("y = «x.sum»(0)", "has no sum", "rk.sum"),
    ('y = «x.to»("fp32")', "has no to", "astype"),
    ("y = «rk.dot»(x, x)", "has no dot", "rk.mma"),
    ("y = «rk.laod»(a, (0, 0), 8)", "has no laod", "did you mean load"),
    ("y = «ac» + 1", "ac is not defined", "acc"),
    ("y = «rk.load(a, (0, 0), 8, other=1)»", "other", "fill=None"),
    ("y = «a.T»", "cannot be transposed", "rk.load(...).T"),
    ("«c[0, 0] = 1.0»", "cannot be assigned into", "rk.store"),
    ("y = «x[n]»", "known at compile time", "rk.Const"),
    ("y = «x[0, :4] + table»", "ndarray is not a tile", "arguments of the kernel"),
    ("«table[0] = 1»", "defined outside it", "rk.store"),
    ("y = «x > 0 and x < 1»", "take scalars", "&"),
    ("«import os»", "cannot hold Python's Import", "move it out"),
    # Control flow
    ("«if x[0] > 0:»\n    acc = rk.mma(x, x, acc)", "lanes would take different paths", "rk.where"),
    ("«while rk.arange(64) < n:»\n    acc = rk.mma(x, x, acc)", "different paths", "every lane"),
    ("«if w:»\n    pass", "the condition is a tensor", "is not None"),
    ("s = 0\n«for k in range(n):»\n    s += x", "enters the loop as i32", "rk.zeros"),
    (
        "«for k in range(n):»\n    x = x * acc",
        "as fp16[64, 64] and ends an iteration as fp32",
        "astype",
    ),
    ("for k in range(n):\n    y = x\nz = «y»", "only inside the loop", "before"),
    ("if n:\n    y = x\nz = «y»", "only on one path", "before"),
    ("«if n:»\n    x = acc", "on one path and fp16", "one type"),
    ("for k in range(n):\n    «total» += 1", "total is not defined here", "before"),
    ("«while True:»\n    pass", "never ends", "condition"),
    ("«for k in range(n / 2):»\n    pass", "integer scalars, not (fp32)", "rk.cdiv"),
    ("for k in range(4):\n    y = «[x, x][k]»", "only at run time", "rk.static_range"),
    ("for k in «rk.static_range(n)»:\n    pass", "known at compile time", "rk.Const"),
    ("ys = []\n«for k in range(n):»\n    ys.append(x)", "ys is changed in place", "static_range"),
    ("d = {0: n}\n«for k in range(n):»\n    d[0] += 1", "d is changed in place", "new value"),
    ("u, v = [n], [1]\nw = u if n else v\nw[0] = 2\ny = «u[0]»", "under another name", "a copy"),
    ('y = n > 0 and "text"\nz = «y + 1»', "can only be tested", "bool()"),
    ("y = «isinstance(n, int)»", "Python class of this i32", ".dtype"),
    ("y = «(n > 0) is True»", "one object", "=="),
    ("y = «str(n)»", "cannot become text", ".dtype"),
    ("y = «rk.arange(2**31 - 2, 2**31 + 2)»", "2147483649 does not fit", "i64"),
    # Scales
    ("y = «q * 2»", "would drop the scales", "dequantize"),
    ('y = «q.astype("bf16")»', "would drop the scales", "dequantize"),
    ("acc = «rk.mma(q, q.T, acc, scale=x)»", "scale", "it takes (a, b"),
    ("y = «rk.mma(q.T, q)»", "do not run along K", ".T"),
    ("y = «rk.load(w, (0, 0), (64, 48))»", "whole blocks of 32", "multiple of 32"),
    ("y = «rk.load(w, (0, n), (64, 64))»", "block boundary", "multiple of 32"),
    ("y = «q[:, 8:40]»", "cuts a block", "between blocks"),
    ("y = «w[0, 0]»", "part elements from their scales", "rk.load"),
    ('y = «acc.astype("mxfp8")»', "block format", "rk.quantize"),
    ("«rk.store(w, (0, 0), acc)»", "holds scaled<mxfp4", "rk.quantize"),
    ('y = «rk.quantize(acc, "nvfp4")»', "needs a tensor scale", "tensor_scale="),
    ('y = «rk.quantize(acc, "mxfp8", rule="nearest")»', "unknown scale rule", "floor"),
    # Nothing is emulated, dropped or cut short in silence.
    ('y = «rk.mma(q, q.T.dequantize("bf16"))»', "no instruction for mxfp4 x bf16", "dequantize"),
    ("y = «rk.mma(q, q.T)»", "gfx942 has no instruction for mxfp4", "dequantize", "gfx942"),
    ("y = «rk.mma(q, q.T)»", "gfx1201 has no instruction", "it has atoms for", "gfx1201"),
    ('y = x.astype("fp8")\ny = «rk.mma(y, y)»', "fp8e4m3 x fp8e4m3", "FNUZ and OCP", "gfx942"),
    ('y = x.astype("fp8fnuz")\ny = «rk.mma(y, y)»', "fp8e4m3fnuz", "FNUZ and OCP", "gfx1250"),
    ('y = rk.quantize(x, "fp4_e8m0_16")\ny = «rk.mma(y, y.T)»', "e8m0_16", "per 32"),
    ('y = rk.quantize(x, "fp4_fp32_32")\ny = «rk.mma(y, y.T)»', "fp32_32", "e8m0"),
    ("y = «rk.mma(x, x, atom=(16, 16, 32))»", "shape 16x16x32", "16x16x16", "gfx942"),
    ('y = «rk.mma(x, x, atom="wmma_f32_16x16x16_f16")»', "wmma_f32_16x16x16_f16", "", "gfx1201"),
    ("y = «rk.mma(x, x, wave_grid=(3, 1))»\nrk.store(c, (0, 0), y)", "3", "powers of two"),
    (
        "s = «rk.shared((256, 128))»\nrk.store(s, (0, 0), acc)",
        *("needs 131072 bytes of LDS, and gfx942 has 65536", "smaller", "gfx942"),
    ),
]


@pytest.mark.parametrize("case", MISTAKES, ids=lambda case: re.search("«(.*)»", case[0])[1])
def test_a_mistake_is_explained(case):
    body, message, fix, target = (*case, "gfx950")[:4]
    marked = PRELUDE + textwrap.indent(body, "    ") + "\n"
    number, line = next(item for item in enumerate(marked.split("\n"), 1) if "«" in item[1])
    kernel = rk.kernel(define(re.sub("[«»]", "", marked), OUTSIDE, "newcomer.py")["mistaken"])
    with pytest.raises(rk.CompileError) as caught:
        kernel.compile(**ARGUMENTS, target=target)
    heading, code, caret, *advice = str(caught.value).split("\n")
    assert heading.startswith(f"newcomer.py:{number}:{line.index('«') + 1}: ")
    assert code.strip() == re.sub("[«»]", "", line).strip()
    assert code[caret.index("^") : len(caret)] == re.search("«(.*)»", line)[1]
    assert message in heading
    assert advice and fix in "\n".join(advice)


def test_pipeline_stages_over_budget_name_both_numbers():
    @rk.kernel
    def deep(a, c):
        acc = rk.zeros((128, 128))
        for k in range(0, a.shape[1], 256):
            acc = rk.mma(rk.load(a, (0, k), (128, 256)), rk.load(a, (128, k), (128, 256)).T, acc)
        rk.store(c, (0, 0), acc)

    with pytest.raises(
        rk.CompileError, match=r"test_mistakes.py:\d+.*needs \d{6} bytes.* has 65536"
    ):
        deep.compile(rk.spec("fp16", (256, 512)), ARGUMENTS["c"], target="gfx942", stages=2)


def test_a_kernel_returns_nothing():
    with pytest.raises(rk.CompileError, match=r"(?s)cannot return a value.*rk\.store"):
        rk.kernel(lambda n: n + 1).compile(1, target="gfx950")


def test_the_language_is_refused_outside_a_kernel():
    with pytest.raises(rk.CompileError, match="outside a kernel"):
        rk.program_id(0)
