"""The examples that use rk.nn, and the decoder's kernels at ragged sizes."""

import os
import runpy
import sys
from functools import cache

import numpy as np
import pytest
from language.support import spread
from numpy.testing import assert_allclose, assert_array_equal
from system_tools import ROOT, python_package

import rocke as rk

every_target = pytest.mark.targets("gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90")


@cache
def decoder():
    python_package("torch")
    return runpy.run_path(str(ROOT / "examples/decoder.py"))


@pytest.fixture
def launch(target, device):
    def run(name, grid, *args, **options):
        built = decoder()[name][grid](*args, target=target, device=device, **options)
        assert built.remarks == () and not built.resources.get("scratch_bytes")

    return run


@every_target
def test_add_rms_norm(launch):
    x, update = (spread((3, 3000), seed, np.float16) for seed in range(2))
    weight, out, total = spread((3000,), 2, np.float16), np.empty_like(x), x + update
    launch("add_rms_norm", 3, x, update, weight, out, 4096, waves=8)
    assert_array_equal(x, total)
    wide = total.astype(float)
    expected = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-5) * weight.astype(float)
    assert_allclose(out.astype(float), expected, rtol=2**-10, atol=1e-7)


@every_target
def test_rope_and_append(launch):
    heads, kv_heads, size = 6, 2, 128
    qkv = spread((3, heads + 2 * kv_heads, size), 0, np.float16)
    caches = spread((2, 3, kv_heads, 70, size), 1, np.float16)
    positions, frequencies = np.int32([0, 69, 41]), np.float32(5e5 ** -(np.arange(64) / 64))
    wide, expected = qkv.astype(float), caches.astype(float)
    launch("rope_and_append", (3, 10), qkv, positions, frequencies, *caches, size, waves=1)

    angles = (np.float32(positions)[:, None, None] * frequencies).astype(float)
    turned = (wide[..., :64] + 1j * wide[..., 64:]) * np.exp(1j * angles)
    turned = np.concatenate([turned.real, turned.imag], -1)
    expected[0, range(3), :, positions] = turned[:, heads:-kv_heads]
    expected[1, range(3), :, positions] = wide[:, -kv_heads:]
    assert_allclose(qkv[:, :heads].astype(float), turned[:, :heads], rtol=2**-10, atol=1e-4)
    assert_allclose(caches.astype(float), expected, rtol=2**-10, atol=1e-4)


@every_target
def test_swiglu(launch):
    gate, up = np.split(spread((3, 2 * 1104), 0, np.float16), 2, 1)
    out, wide = np.empty(gate.shape, np.float16), gate.astype(float)
    launch("swiglu", (3, 2), gate, up, out, 1024)
    expected = wide / (1 + np.exp(-wide)) * up.astype(float)
    assert_allclose(out.astype(float), expected, rtol=2**-10, atol=1e-7)


def run_script(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def test_the_decoder_runs_as_a_script(monkeypatch, capsys):
    python_package("torch")
    run_script("decoder", monkeypatch)
    assert capsys.readouterr().out == "decoder is right on gfx950\n"


def test_the_first_layer_of_smollm2(monkeypatch, capsys):
    python_package("torch")
    python_package("transformers")
    try:
        model = run_script("quantized_model", monkeypatch, "--layers", "1")["model"]
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the model cannot be downloaded: {error}")
    assert sum(isinstance(layer, rk.nn.Linear) for layer in model.modules()) == 7
    assert [line[:6] for line in capsys.readouterr().out.splitlines()] == ["mxfp8:", "mxfp4:"]
