"""The `.rk` text, and the builder."""

import os
import random
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from language.support import spread
from numpy.testing import assert_array_equal
from system_tools import ROOT

import rocke as rk
from rocke.ir.parser import parse_module
from rocke.ir.printer import print_module
from rocke.ir.registry import SOURCE_OPERATIONS

SAMPLE = Path(__file__).with_name("version_1.rk")
BY_HAND = ROOT / "examples" / "gemm_relu.rk"
TRIALS = int(os.environ.get("ROCKE_TEST_TRIALS", "200"))


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))[name]


def without_places(text):
    return re.sub(r' at\("[^"]*", \d+, \d+\)', "", text)


@pytest.mark.parametrize(
    ("name", "target", "specs"),
    [
        (
            "gemm",
            "gfx1250",
            [
                ("mxfp8", (128, 256)),
                ("mxfp4", ("N", 256), None, "gfx1250_k_tiled"),
                ("bf16", (128, 128)),
            ],
        ),
        (
            "gemm_to_mxfp8",
            "gfx950",
            [("bf16", (128, 256)), ("bf16", (128, 256)), ("mxfp8", (128, 128))],
        ),
        ("softmax", "gfx1100", [("fp32", ("M", "N"))] * 2),
    ],
)
def test_printed_ir_is_a_fixed_point_and_builds_the_same_code_object(name, target, specs):
    built = example(name).compile(*(rk.spec(*spec) for spec in specs), target=target)
    again = rk.parse_kernel(built.ir).compile()
    assert again.ir == built.ir
    assert again.hsaco == built.hsaco


@pytest.mark.parametrize("path", [SAMPLE, BY_HAND], ids=lambda path: path.name)
def test_hand_written_text_prints_to_a_fixed_point(path):
    printed = print_module(parse_module(path.read_text()))
    assert print_module(parse_module(printed)) == printed


def test_the_stored_sample_uses_every_operation_of_the_first_release():
    used = set(re.findall(r"tile\.(\w+)", SAMPLE.read_text()))
    assert len(used) == 60 and used <= set(SOURCE_OPERATIONS)


def test_the_stored_sample_keeps_its_meaning():
    x = np.linspace(0.5, 2, 64, dtype=np.float32)
    w = rk.quantize(spread((16, 128)), "nvfp4")
    floats, integers = np.zeros((3, 64), np.float32), np.zeros((2, 64), np.int32)
    product, packed = np.zeros((16, 16), np.float32), rk.quantize(np.zeros((16, 128)), "mxfp8")
    rk.load_kernel(SAMPLE)[1](x, w, floats, integers, product, packed, 5)

    chain = np.log2(np.log(np.exp2(np.exp(1 / np.sqrt(np.sqrt(x.astype(float)))))))
    chain = np.abs(np.tanh(-chain) - np.floor(x)) / x
    np.testing.assert_allclose(floats[0], np.maximum(np.minimum(chain, 0.75), 0.25), 1e-5)
    assert_array_equal(floats[1], x[::-1] + x.reshape(8, 8).T.ravel())
    np.testing.assert_allclose(floats[2, :2], [x.max() * 2**5, 0.8427008], 1e-6)
    i = np.arange(64)
    bits = ~((i << 3 >> 1) // 3 % 7 ^ i & 12 | 64)
    assert_array_equal(integers[0], np.where((i < 9) | (i >= 60) | (i == 30), bits, 8))
    assert_array_equal(integers[1, :8], w.scales[0] + 8)
    elements = np.stack([w.data & 15, w.data >> 4], -1).reshape(16, 128)
    elements = elements.view(rk.normalize_dtype("fp4").numpy).astype(float)
    np.testing.assert_allclose(product, elements @ elements.T * w.tensor_scale, 1e-6)
    unscaled = rk.ScaledTensor(w.data, w.scales, w.format, tensor_scale=1).dequantize()
    assert_array_equal(packed.data, rk.quantize(unscaled, "mxfp8", rule="rceil").data)


MMA = "%next = tile.mma(%x, %wt, %acc)"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (MMA, "tile.mma(%x, %wt, %acc)", "1 result(s), but 0 are named"),
        (MMA, "%next, %more = tile.mma(%x, %wt, %acc)", "1 result(s), but 2 are named"),
        (MMA, "%next = tile.mma(%x, %wt)", "takes 3 operands, not 2"),
        (MMA, "%next = tile.mma(%x, %w, %acc)", "cannot multiply"),
        (MMA, "%next = tile.mma(%a, %wt, %acc)", "needs a tile"),
        (MMA, "%next = tile.mma(%x, %wt, %row)", "the accumulator is i32"),
        (MMA, '%next = tile.mma(%x, %wt, %acc, atom="mfma_f32_9x9x9")', "mfma_f32_9x9x9"),
        (MMA, "%next = tile.mma(%x, %wt, %acc, atom=7)", "not a valid atom"),
        (MMA, "%next = tile.mma(%x, %wt, %acc, shape=[1])", "no attribute shape"),
        (MMA, "%next = tile.mmma(%x, %wt, %acc)", "unknown operation tile.mmma"),
        (MMA, "%next = tile.mma(%x, %wt, %total)", "%total is not defined here"),
        (MMA, "%x = tile.mma(%x, %wt, %acc)", "%x is defined twice"),
        (MMA, "%next = tile.mma(%x %wt, %acc)", "unexpected %wt"),
        (MMA, MMA + " : fp16[64, 64]", "gives fp32[64, 64], not fp16[64, 64]"),
        ("maximum(%total, 0)", "maximum(%next, 0)", "%next is not defined here"),
        ("32, %zeros) (%k, %acc)", "32, %zeros) (%k)", "takes 2 arguments, not 1"),
        ("for(0, %depth", "for(0.5, %depth", "has the operands (fp32"),
        ("shape=[64, 64]", "shape=[64, -1]", "not the shape of a tile"),
        ("%a: tensor<fp16, rank=2>", "%a: tensor<fp16[64, 64]>", "rank, and no sizes"),
        ("%a: tensor<fp16, rank=2>", "%a: tensor<fp61, rank=2>", "unknown format"),
        ("small(%a.data)", "tiny(%a.data)", "unknown assumption"),
        ("small(%a.data)", "small(%a.scales)", "does not describe %a"),
        ("rocke 1", "rocke 2", "format 2, and this rocke reads format 1"),
    ],
)
def test_malformed_text_is_a_located_error(old, new, message):
    text = BY_HAND.read_text()
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(rk.CompileError) as caught:
        rk.parse_kernel(text.replace(old, new), "bad.rk").compile(target="gfx950")
    assert re.match(
        rf"bad\.rk:{line}:\d+: .*{re.escape(message)}.*\n.*\n *\^+\n  \S", str(caught.value)
    )


def test_a_retired_op_id_warns_at_its_line_and_builds_its_successor():
    mma = rk.ArchTarget.from_gfx("gfx1250").mma
    old, new = next(iter(mma.retired_ids.items()))
    atom = mma.require(new)
    a, b = (f"{dtype}_e8m0_{atom.scale_block_k:d}" for dtype in (atom.a_dtype, atom.b_dtype))
    specs = rk.spec(a, (128, 128)), rk.spec(b, (128, 128)), rk.spec("fp32", (128, 128))
    text = without_places(example("gemm").compile(*specs, 16, 16, target="gfx1250").ir)
    text = re.sub(r"(tile\.mma\(.*?)\)", rf'\1, atom="{old}")', text)
    with pytest.warns(DeprecationWarning, match=f"{old} is retired; use {new}") as caught:
        built = rk.parse_kernel(text, "old.rk").compile()
    line = text[: text.index(old)].count("\n") + 1
    assert [(warning.filename, warning.lineno) for warning in caught] == [("old.rk", line)]
    assert built.atoms == (atom,) and f'"{new}"' in built.ir


@pytest.mark.filterwarnings("ignore")
def test_only_rockes_errors_come_out_of_damaged_text():
    from rocke.jit.build import lower
    from rocke.passes.options import Options

    rng, target = random.Random(0), rk.ArchTarget.from_gfx("gfx950")
    sources = [
        re.findall(r'//.*|"[^"\n]*"|[%@]?[\w.]+|\s+|.', p.read_text()) for p in (SAMPLE, BY_HAND)
    ]
    odd = [
        "0",
        "-1",
        "1e999",
        "nan",
        "9" * 30,
        "2147483648",
        "[]",
        '""',
        '"\\ud800"',
        "\0",
        "é",
        "true",
    ]
    odd += [
        "shared<i32>",
        "bool",
        "mxfp6",
        "fp4",
        "u64",
        "tile.if",
        "{ }",
        "else",
        "yield",
        "rank=0",
    ]
    accepted = 0
    for _ in range(TRIALS):
        tokens = list(rng.choice(sources))
        for _ in range(rng.choice((1, 1, 2))):
            at = rng.choice([at for at, token in enumerate(tokens) if token.strip()])
            alike = [t for t in tokens if t[:1] == tokens[at][:1] or (t + tokens[at]).isdigit()]
            tokens[at] = rng.choice(rng.choice((odd, tokens, alike, alike, [""])))
        try:
            module = parse_module("".join(tokens))
            printed = print_module(module)
            lower(module, target, 22, Options(2, 1))
        except rk.RockeError as error:
            assert error.at and error.fix, error
            continue
        assert print_module(parse_module(printed)) == printed
        accepted += 1
    assert 0 < accepted < TRIALS / 2


def test_the_builder_makes_the_ir_that_python_does():
    @rk.kernel
    def mixed(a, c, n):
        acc = rk.zeros((32, 32))
        for k in range(0, n, 32):
            acc = rk.mma(rk.load(a, (0, k), (32, 32)), rk.load(a, (k, 0), (32, 32)), acc)
        while n > 1:
            n = n // 2
        acc = acc * 2 if n == 1 else -acc
        rk.store(c, (0, 0), acc)

    specs = {"a": rk.spec("fp16", (64, 64)), "c": rk.spec("fp32", (32, 32)), "n": rk.spec("i32")}
    with rk.Builder("mixed", specs) as builder:
        a, c, n = builder.parameters

        def step(k, acc):
            return rk.mma(rk.load(a, (0, k), (32, 32)), rk.load(a, (k, 0), (32, 32)), acc)

        (acc,) = builder.for_range((0, n, 32), step, [rk.zeros((32, 32))])
        (n,) = builder.while_loop(lambda n: n > 1, lambda n: n // 2, [n])
        (acc,) = builder.branch(n == 1, lambda: acc * 2, lambda: -acc)
        rk.store(c, (0, 0), acc)

    def numbered(text):
        names = {}
        return re.sub(
            r"%\w+", lambda m: f"%{names.setdefault(m[0], len(names))}", without_places(text)
        )

    written, generated = (k.compile(**specs, target="gfx942") for k in (mixed, builder.kernel()))
    assert numbered(generated.ir) == numbered(written.ir)
    assert generated.hsaco == written.hsaco


def test_the_builders_errors_cite_the_generator():
    with (
        pytest.raises(rk.CompileError, match=r"test_text_form.py:\d+: .*\n +rk.zeros\(3\) \+ rk"),
        rk.Builder("k", {}),
    ):
        rk.zeros(3) + rk.zeros(4)
    with rk.Builder("k", {"c": rk.spec("i32", (4,))}) as builder:
        leaked = []
        builder.for_range([4], lambda i: leaked.append(i + 1))
        rk.store(builder.parameters[0], 0, leaked[0])
    with pytest.raises(rk.CompileError, match=r"outside the loop.*\n.*leaked\[0\]"):
        builder.kernel()
