"""The demo and the checkpoint example, run as a user runs them."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from system_tools import ROOT, llvm_tool, missing

from rocke.toolchain import read_code_object

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(script, *arguments, folder, **environment):
    return subprocess.run(
        [sys.executable, ROOT / script, *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
    )


def errors(done):
    assert done.returncode == 0, done.stderr
    return [float(error) for error in re.findall(r"error +(\d\S+)", done.stdout)]


def test_the_demo_needs_no_compiler_on_the_path(tmp_path):
    done = run("examples/demo.py", folder=tmp_path, PATH="", ROCM_PATH="")
    (error,) = errors(done)
    assert 0 < error < 1e-5
    assert done.stderr == ""
    assert "wmma_gfx1250_f32_16x16x128_fp8_fp8_scale_e8m0_e8m0_k32" in done.stdout
    assert re.search(r"\d+ VGPRs.* 0 of scratch", done.stdout)
    stem = tmp_path / "out" / "gemm_gfx1250"
    assert "@llvm.amdgcn.wmma.scale" in stem.with_suffix(".ll").read_text()
    assert "__builtin_amdgcn_wmma_scale" in stem.with_suffix(".hip").read_text()
    assert read_code_object(stem.with_suffix(".hsaco").read_bytes()).target_id == "gfx1250"


def test_a_layer_of_a_real_model(tmp_path):
    llvm_tool("clang")
    done = run("examples/checkpoint_layer.py", MODEL, folder=tmp_path)
    if "could not be downloaded" in done.stderr:
        missing(f"{MODEL} ({done.stderr.strip()[-200:]})", f"hf download {MODEL}")
    assert len(found := errors(done)) == 4
    assert 0 < max(found) < 1e-5
    assert done.stdout.count("b[1536, 576]") == 2


@pytest.mark.parametrize(
    ("layer", "complaint"),
    [("up", ""), ("upp", "has no upp; it has up"), ("down", "takes 50 features, not 72")],
)
def test_a_checkpoint_on_disk(tmp_path, layer, complaint):
    rng = np.random.default_rng(0)
    shapes = {"up": (50, 72), "down": (72, 50), "table": (30, 72)}
    tensors = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, tmp_path / "tiny.safetensors")
    options = f"--layer {layer} --embedding table --rows 9 --targets gfx950 --emitters llvm"
    done = run(
        "examples/checkpoint_layer.py", "tiny.safetensors", *options.split(), folder=tmp_path
    )
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr
    assert done.returncode == 1 if complaint else max(errors(done)) < 1e-5


def test_the_simulators_benchmark_runs(tmp_path):
    assert max(errors(run("benchmarks/simulator.py", "--size", "128", folder=tmp_path))) < 1e-5
