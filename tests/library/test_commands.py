"""`rocke gemm` and `rocke tune`."""

import json
import os
import subprocess
import sys

import pytest

from rocke.cli.main import main
from rocke.library.matmul.candidate import Candidate
from rocke.toolchain import read_code_object

GEMM = ["gemm", "-t", "gfx950", "-m", "300", "-n", "72", "-k", "2880"]


def test_gemm_explains_checks_and_writes(tmp_path, capsys):
    path = tmp_path / "layer.hsaco"
    options = "--a mxfp8 --b mxfp4 --b-layout gfx950_shuffled --split-k 2 --bias --explain"
    assert main([*GEMM, *options.split(), "-o", str(path)]) == 0
    said = capsys.readouterr().out
    for part in ("mxfp8 x mxfp4 -> fp32", "times the time", "split-K in 2", "on the simulator"):
        assert part in said
    for stem, name in (("layer", "split_k_gemm"), ("layer.sum", "split_k_sum")):
        manifest = json.loads((tmp_path / f"{stem}.json").read_text())
        (kernel,) = read_code_object((tmp_path / f"{stem}.hsaco").read_bytes()).kernels
        assert (manifest["name"], manifest["symbol"]) == (name, kernel.name)
        assert manifest["parameters"][1]["scales"]["layout"] == "gfx950_shuffled"


def test_gemm_writes_a_kernel_with_counters_only_by_name(tmp_path, capsys):
    command = ["gemm", "-t", "sm_90", "-m", "16", "-n", "64", "-k", "8192", "--no-check"]

    def written(stem, *options):
        assert main([*command, *options, "-o", str(tmp_path / f"{stem}.ptx")]) == 0
        return {json.loads(path.read_text())["name"] for path in tmp_path.glob(f"{stem}*.json")}

    assert written("chosen") == {"split_k_gemm", "split_k_sum"}
    name = capsys.readouterr().out.split("--kernel ")[1].split()[0]
    assert written("named", "--kernel", name) == {"gemm_in_parts"}


@pytest.mark.parametrize(
    "options",
    [
        "--form tn --a mxfp4 --batch 3 --out-dtype bf16",
        "--form nn --a i8",
        "--groups 5 --bias --a fp8_fp32_128 --b fp8_fp32_128x128",
        "--m 0",
        "--m 7 --n 4096 --kernel native-16x32x64-w2-s2-split2",
    ],
)
def test_gemm_in_other_forms(options, capsys):
    assert main([*GEMM, *options.split()]) == 0
    assert "checked " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--a nvfp4 --native", 1, "native=True, but"),
        ("--a mxfp5", 1, "did you mean"),
        ("--kernel quick", 1, "names no matmul kernel"),
        ("--split-k many", 1, "split_k is 'many'"),
        ("--a-layout gfx950_shuffled", 1, "no scales to lay out"),
        ("--groups 2 --split-k 2", 1, "cannot split K"),
        ("--form xy", 2, "choose from nn"),
        ("--k -1", 2, "Invalid value"),
    ],
)
def test_gemm_refuses_in_words(options, status, message, capsys):
    assert main([*GEMM, *options.split()]) == status
    assert message in capsys.readouterr().err


def test_gemm_writes_nothing_that_fails_its_check(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Candidate, "run", lambda *_: None)
    assert main([*GEMM, "-o", str(tmp_path / "layer.hsaco")]) == 1
    assert "its result is wrong" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_tune_in_processes_makes_a_table_that_gemm_reads(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("ROCKE_TUNING_TABLE", str(tmp_path / "table.toml"))
    name = "native-32x16x64-w2-s3"
    command = [sys.executable, "-m", "rocke", "tune", *GEMM[1:], "-j", "2", "--device", "sim"]
    command += ["--kernel", name, "--kernel", "native-256x256x512-w4-s4"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ, check=False)
    assert done.returncode == 0, done.stderr
    assert "nothing was timed" in done.stdout and "out: this needs" in done.stdout
    assert main([*GEMM, "--no-check"]) == 0
    assert name in capsys.readouterr().out
