"""Streaming accesses carry the bits that LLVM gives a non-temporal one, on every path."""

import re

import numpy as np
import pytest
from compiler.machine_code import disassemble
from language.support import small_integers
from machine_code.errata_kernels import compiled

import rocke as rk

# As llvm-objdump prints them: on loads, and on stores.
BITS = {
    "gfx908": ("glc slc", "glc slc"),
    "gfx90a": ("glc slc", "glc slc"),
    "gfx942": ("nt", "nt"),
    "gfx950": ("nt", "nt"),
    "gfx1100": ("slc dlc", "glc slc dlc"),
    "gfx1201": ("th:TH_LOAD_NT", "th:TH_STORE_NT"),
    "gfx1250": ("th:TH_LOAD_NT", "th:TH_STORE_NT"),
}


@rk.kernel
def copy(x, y, STREAMS: rk.Const = True):
    rk.store(y, (0, 0), rk.load(x, (0, 0), (8, 256), streaming=STREAMS), streaming=STREAMS)


@rk.kernel
def product(a, b, c):
    acc = rk.zeros((64, 64))
    for k in range(0, a.shape[1], 128):
        x = rk.load(a, (0, k), (64, 128), streaming=True)
        acc = rk.mma(x, rk.load(b, (0, k), (64, 128), streaming=True).T, acc)
    rk.store(c, (0, 0), acc)


def hints(built, kind):
    """The cache bits of each kind of access to global memory."""
    pattern = re.compile(rf"(buffer|global|tensor)_{kind}")
    return {
        (found[1], " ".join(re.findall(r"\b(?:[gsd]lc|nt|sc[01]|th:\w+)\b", line)))
        for line in disassemble(built.hsaco)
        if (found := pattern.match(line))
    }


@pytest.mark.parametrize("target", BITS)
def test_buffer_accesses_get_the_bits_that_llvm_gives_global_ones(target):
    near = rk.spec("fp32", (8, 256))
    far = rk.spec("fp32", (8, 256), strides=(2**30, 1))  # Beyond the reach of a descriptor.
    load, store = BITS[target]
    for x, path in [(near, "buffer"), (far, "global")]:
        built = copy.compile(x, x, target=target)
        assert (hints(built, "load"), hints(built, "store")) == ({(path, load)}, {(path, store)})
    assert hints(copy.compile(near, near, STREAMS=False, target=target), "load") == {("buffer", "")}


@pytest.mark.parametrize("compiler", ["builtin", "hip-22"])
@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1250"])
def test_copies_to_lds_and_their_patches_stream(target, compiler):
    a, c = rk.spec("fp16", (64, 201), strides=(208, 1)), rk.spec("fp32", (64, 64))
    built = compiled(product, a, a, c, target=target, compiler=compiler)
    assert {bits for _, bits in hints(built, "load")} == {BITS[target][0]}
    assert hints(built, "store") == {("buffer", "")}
    copies = {"gfx942": "ds_write", "gfx950": "nt lds", "gfx1250": "tensor_load"}
    assert copies[target] in built.isa


@pytest.mark.parametrize("compiler", ["llvm-20", "hip-20", "hip-23"])
def test_other_compilers_keep_the_bits(compiler):
    near, far = rk.spec("fp32", (8, 256)), rk.spec("fp32", (8, 256), strides=(2**30, 1))
    for x, y in [(near, far), (far, near)]:
        built = compiled(copy, x, y, target="gfx942", compiler=compiler)
        assert {bits for _, bits in hints(built, "(?:load|store)")} == {"nt"}


@pytest.mark.parametrize("target", ["gfx950", "gfx1250", "gfx1100", "sm_90"])
def test_results_do_not_change_and_only_sm_90_remarks(target):
    a, c = small_integers((64, 256), "f2"), np.zeros((64, 64), np.float32)
    built = product[1](a, a[::-1].copy(), c, target=target)
    np.testing.assert_array_equal(c, a.astype(float) @ a[::-1].T)
    assert ["streaming" in each.cause for each in built.remarks] == [True] * 2 * (target == "sm_90")
    backwards, y = c.reshape(8, 512)[::-1, :256], np.zeros((8, 256), np.float32)
    copy[1](backwards, y[::-1], target=target)
    np.testing.assert_array_equal(y[::-1], backwards)


def test_scales_stay_cached():
    a = rk.spec("mxfp8", (64, 512))
    built = product.compile(a, a, rk.spec("fp32", (64, 64)), target="gfx950")
    loads = [line for line in disassemble(built.hsaco) if line.startswith("buffer_load")]
    assert {("dwordx4" in line, " nt" in line) for line in loads} == {(True, True), (False, False)}


def test_the_text_form_and_the_builder_have_it():
    x = rk.spec("fp32", (8, 256))
    built = copy.compile(x, x, target="gfx950")
    assert built.ir.count("streaming=true") == 2
    assert rk.parse_kernel(built.ir).compile().hsaco == built.hsaco
    assert "streaming=" not in copy.compile(x, x, STREAMS=False, target="gfx950").ir
    with rk.Builder("copy", {"x": x, "y": x}) as builder:
        source, target = builder.parameters
        rk.store(target, (0, 0), rk.load(source, (0, 0), (8, 256), streaming=True), streaming=True)
    assert builder.kernel().compile(x, x, target="gfx950").isa == built.isa


@rk.kernel
def from_lds(x):
    rk.store(x, 0, rk.load(rk.shared(64), 0, 64, streaming=True))


@rk.kernel
def decided_late(x):
    rk.store(x, 0, rk.zeros(64), streaming=x.shape[0] > 64)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(from_lds, "only loads and stores"), (decided_late, "compile time")],
)
def test_what_cannot_stream_is_refused(kernel, message):
    with pytest.raises(rk.CompileError, match=message):
        kernel.compile(rk.spec("fp32", (64,)), target="gfx950")


@pytest.mark.parametrize(
    ("target", "rows", "bk", "streams"),
    [("gfx950", 16, 64, True), ("gfx950", 17, 64, False), ("gfx942", 16, 32, False)],
)
def test_the_library_streams_weights_whose_lines_are_read_once(target, rows, bk, streams):
    a, w = rk.spec("bf16", (rows, 1024)), rk.spec("bf16", (1024, 1024))
    plan = rk.plan_matmul(a, w.T, target=target, kernel=f"native-16x64x{bk}-w4-s2")
    assert hints(plan.built, "load") == {("buffer", ""), ("buffer", "nt" if streams else "")}
