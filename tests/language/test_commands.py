"""`rocke compile` and `rocke run`."""

import json
import pickle
import runpy
import subprocess
import sys

import numpy as np
import pytest
from language.support import small_integers
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from system_tools import ROOT

import rocke as rk
from rocke.cli.main import main

GEMM = f"{ROOT}/examples/gemm.py"
BY_HAND = f"{ROOT}/examples/gemm_relu.rk"
SMALL = ("BM=32", "BN=32", "BK=32")
SPECS = ("a=fp16:64,K", "b=fp16:K,64:T", "c=fp32:M,N:strides=pitch,1", *SMALL)
A, B = small_integers((40, 50), np.float16), small_integers((24, 50), np.float16, 1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.fixture(scope="module")
def built():
    specs = rk.spec("fp16", (64, "K")), rk.spec("fp16", ("K", 64)).T, rk.spec("fp32", ("M", "N"))
    return runpy.run_path(GEMM)["gemm"].compile(*specs, 32, 32, 32, target="gfx942", stages=1)


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("emit", ["ir", "llvm", "hip", "isa", "manifest"])
def test_each_text_goes_to_standard_output(emit, built, capsys):
    assert (
        main(["compile", f"{GEMM}:gemm", *SPECS, "-t", "GFX942", "--stages=1", "--emit", emit]) == 0
    )
    out = capsys.readouterr().out
    assert (json.loads(out) if emit == "manifest" else out) == getattr(
        built, emit.replace("llvm", "llvm_ir")
    )


def test_python_to_text_to_code_object(built, folder):
    assert (
        main(["compile", GEMM, *SPECS, "-t", "gfx942", "--stages=1", "--emit=ir", "-o", "a b.rk"])
        == 0
    )
    assert main(["compile", "a b.rk"]) == 0
    assert files(folder) == ["a b.rk", "gemm.gfx942.hsaco", "gemm.gfx942.json"]
    assert (folder / "gemm.gfx942.hsaco").read_bytes() == built.hsaco


@pytest.mark.parametrize(("output", "stem"), [("out/", "out/gemm_relu"), ("k.hsaco", "k")])
def test_several_targets(output, stem, folder, capsys):
    targets = ["-t", "gfx950:xnack-", "-t", "gfx1250", "--toolchain", "builtin"]
    assert main(["compile", BY_HAND, *targets, "-o", output]) == 0
    names = [
        f"{stem}.{gfx}.{end}" for gfx in ("gfx1250", "gfx950_xnack-") for end in ("hsaco", "json")
    ]
    assert files(folder) == names
    assert json.loads((folder / names[1]).read_text())["hardware_ready"] is False
    assert capsys.readouterr().err.count("not for hardware") == 1


def test_a_refusal_on_one_target_writes_nothing(folder, capsys):
    specs = "a=mxfp4:32,128", "b=mxfp8:32,128:scale_layout=gfx950_shuffled", "c=bf16:32,32"
    assert main(["compile", GEMM, *specs, "BM=32", "BN=32", "-t", "gfx950", "-t", "gfx942"]) == 1
    assert "gemm.py:14:15: gfx942 has no instruction" in capsys.readouterr().err
    assert files(folder) == []


@pytest.mark.parametrize(
    "text", ['{"format": 1, "hidden_size": 64}', "[]", "{", "[" * 9999], ids=len
)
def test_a_manifest_replaces_no_other_file(text, folder, capsys):
    (folder / "config.gfx950.json").write_text(text)
    assert main(["compile", BY_HAND, "-t", "gfx942", "-t", "gfx950", "-o", "config.hsaco"]) == 1
    assert "config.gfx950.json, which is not a rocke manifest" in capsys.readouterr().err
    assert files(folder) == ["config.gfx950.json"]
    assert (folder / "config.gfx950.json").read_text() == text


def test_a_manifest_replaces_a_manifest_and_is_named(capsys):
    for _ in range(2):
        assert main(["compile", BY_HAND, "-t", "gfx942", "-o", "k.hsaco"]) == 0
        assert capsys.readouterr().out == "wrote k.hsaco and k.json\n"


def test_sigterm_leaves_no_partial_file(folder):
    script = f"""
import os, signal, sys
from rocke.cli.main import main
os.replace = lambda *_: signal.raise_signal(signal.SIGTERM)
sys.exit(main(["compile", {BY_HAND!r}, "-t", "gfx942", "--emit=ir", "-o", "k.rk"]))
"""
    ended = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert (ended.returncode, files(folder)) == (143, []) and "Traceback" not in ended.stderr


def test_a_catalog_travels_in_the_text(capsys):
    catalog = ROOT / "tests" / "catalog" / "tied_wmma.toml"
    assert main(["compile", BY_HAND, "-t", "gfx1100", "--catalog", str(catalog), "--emit=ir"]) == 0
    assert rk.parse_kernel(capsys.readouterr().out).compile().target.extra_catalogs == (
        catalog.read_text(),
    )


def test_a_missing_target_names_the_option(capsys):
    assert main(["compile", BY_HAND]) == 1
    assert "pass --target" in capsys.readouterr().err


def test_a_dump_after_each_pass(capsys):
    assert main(["compile", BY_HAND, "-t", "gfx942", "--dump"]) == 0
    before, after = capsys.readouterr().err.split("// gfx942, after assign-layouts")
    assert "after split-scales" in before and "threads=" not in before
    assert "in {threads=[[0, 0]" in after and "ring.read" in after and "after schedule" in after


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([f"{GEMM}:gem"], "did you mean gemm"),
        (["absent.py:k"], "cannot read absent.py"),
        (["absent.rk"], "cannot read absent.rk"),
        (["gemm"], "FILE.py:kernel"),
        (["syntax.py:k"], "syntax.py:2:7: "),
        (["raises.py:k"], "raises.py:2: importing raises.py raised ZeroDivisionError"),
        ([GEMM], "gemm got no a, b, c"),
        ([GEMM, "fp16:4,4"], "write NAME=VALUE"),
        ([GEMM, "bm=4"], "no parameter bm"),
        ([GEMM, "a=fp61:4,4"], "argument a: unknown format"),
        ([GEMM, "a=fp16:4x4"], "fp16:4096,K"),
        ([GEMM, "a=fp16:4,4:stride=1"], "did you mean strides"),
        ([GEMM, "a=mxfp4:4,32:axis=x"], "axis x"),
        ([GEMM, "a=i8(300)"], "'300' does not fit in i8"),
        ([GEMM, *SPECS[:3], "BM=many"], "argument BM: 'many' is text"),
        (["k.py:f", "NEG=no"], "give true or false"),
        (["k.py:f", "-o", "k.py"], "k.py is the kernel's own source"),
        ([BY_HAND, "--waves=3"], "waves=3 is out of range"),
        (["own.rk", "--emit=ir", "-o", "own.rk"], "own source"),
        ([BY_HAND, "-o", "own.rk/k.hsaco"], "cannot write"),
    ],
)
def test_compile_explains_bad_input(words, message, folder, capsys):
    (folder / "syntax.py").write_text("\ndef k(:\n")
    (folder / "raises.py").write_text("\n1 / 0\n")
    (folder / "own.rk").write_text("rocke 1 kernel @k() {}")
    (folder / "k.py").write_text(
        "import rocke as rk\n@rk.kernel\ndef f(NEG: rk.Const = False): pass"
    )
    assert main(["compile", *words, "-t", "gfx942"]) == 1
    assert message in capsys.readouterr().err


def run(*words, source=BY_HAND, grid="1,1"):
    return main(["run", source, "-t", "gfx942", "--grid", grid, *words])


@pytest.mark.parametrize("saved", [A, np.asfortranarray(A), A.astype(">f2")], ids=["C", "F", "big"])
def test_run_reads_npy_as_people_save_it(saved, capsys):
    np.save("a b.npy", saved)
    save_file({"b": B, "other": A}, "b.safetensors")
    assert run("a=a b.npy", "b=b.safetensors", "c=fp32:40,24", "-o", "c.npy") == 0
    assert_array_equal(np.load("c.npy"), np.maximum(A.astype(float) @ B.T, 0))
    assert (
        "gemm_relu.rk:" in (out := capsys.readouterr().out)
        and "c: every element was written" in out
    )


def test_run_reports_what_the_grid_left_out(capsys):
    assert run("a=fp16:70,8", "b=fp16:2,8", "c=fp32:70,2", "--optimize") == 0
    assert (
        "c: 12 of 140 elements were not written, first [64, 0]\nc =\n[[0."
        in capsys.readouterr().out
    )


def test_run_converts_inputs_and_saves_scaled_tensors():
    np.save("a.npy", A.astype(np.float32))
    save_file({"weight": B, "other": A}, "b.safetensors")
    words = "a=a.npy:fp16", "b=b.safetensors:weight", "c=mxfp4:40,24:scale_layout=gfx950_shuffled"
    source = f"{ROOT}/examples/gemm_to_mxfp8.py"
    assert run(*words, *SMALL, "-o", "c.safetensors", source=source, grid="2") == 0
    expected = rk.quantize(A.astype(np.float32) @ B.T, "mxfp4")
    assert_array_equal(rk.load_checkpoint("c.safetensors")["c"].dequantize(), expected.dequantize())

    words = "x=a.npy:bf16", "w=a.npy:mxfp4", "c=bf16:40,40", "BN=64", "BK=64"
    assert run(*words, "-o", "c.safetensors", source=f"{ROOT}/examples/gemm_mxfp4_weights.py") == 0
    found = rk.load_checkpoint("c.safetensors")["c"]
    assert_array_equal(found, (A.astype(np.float32) @ A.T).astype(found.dtype))


def test_run_saves_zero_points():
    np.save("a.npy", A)
    np.save("b.npy", B)
    words = "a=a.npy", "b=b.npy", "c=u4_fp16_16_zp:40,24", *SMALL, "-o", "c.safetensors"
    assert run(*words, source=f"{ROOT}/examples/gemm_to_mxfp8.py", grid="2") == 0
    expected = rk.quantize(A.astype(np.float32) @ B.T, "u4_fp16_16_zp")
    assert_array_equal(rk.load_checkpoint("c.safetensors")["c"].dequantize(), expected.dequantize())


class Planted:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("a=objects.npy", "never loaded"),
        ("a=pickle.npy", "never loaded"),
        ("a=short.npy", "cut short"),
        ("a=empty.npy", "not a .npy file"),
        ("a=absent.npy", "cannot read absent.npy"),
        ("a=short.safetensors", "truncated"),
        ("a=bf16.npy", "bf16.npy:bf16"),
        ("a=fp16:M,50", "needs values"),
        ("a=fp16:999999999999,999999999999", "does not fit in memory"),
        ("a=fp32:40,50", "argument a"),
    ],
)
def test_run_explains_bad_input(word, message, folder, capsys):
    np.save("objects.npy", np.array([Planted()]))
    np.save("bf16.npy", A.astype(rk.normalize_dtype("bf16").numpy))
    np.save("short.npy", A)
    save_file({"a": A}, "short.safetensors")
    for path in folder.glob("short.*"):
        path.write_bytes(path.read_bytes()[:-9])
    (folder / "pickle.npy").write_bytes(pickle.dumps(Planted()))
    (folder / "empty.npy").touch()
    assert run(word, "b=fp16:24,50", "c=fp32:40,24", "-o", "c.npy") == 1
    assert message in capsys.readouterr().err
    assert not {"unpickled", "c.npy"} & set(files(folder))
