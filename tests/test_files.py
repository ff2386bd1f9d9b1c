"""Output paths of every kind, the memory that reading takes, and litter in folders."""

import os
import stat
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load, save_file

import rocke as rk
from rocke.cache import DiskCache
from rocke.cli.main import main
from rocke.files import atomic_writer, read_bytes, write_atomically

TEXT = "rocke 1\nkernel @k(%x: tensor<fp32, rank=1>) { tile.store(%x, 1.0, 0) }"


@pytest.fixture
def pipe(tmp_path, monkeypatch):
    """The reading end of ./pipe, in a folder that also has a kernel and a checkpoint."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.rk").write_text(TEXT)
    save_file({"w": np.ones((2, 32), np.float32)}, "w.safetensors")
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        yield reader


@pytest.mark.parametrize(
    ("command", "is_right"),
    [
        ("compile k.rk -t gfx950 -o pipe", lambda data: data.startswith(b"\x7fELF")),
        ("run k.rk x=fp32:2 -t gfx950 --grid 1 -o pipe", lambda data: load(data)["x"][0] == 1),
        ("quantize w.safetensors pipe --format mxfp4", lambda data: b"w_scale" in data),
        (
            "gemm -t gfx950 -m 16 -n 16 -k 32 --a fp16 --b fp16 -o pipe",
            lambda data: b"gemm" in data,
        ),
    ],
)
def test_commands_write_through_a_pipe(pipe, command, is_right):
    assert main(command.split()) == 0
    assert is_right(pipe.read())
    assert stat.S_ISFIFO(os.lstat("pipe").st_mode)
    assert sorted(os.listdir()) == ["k.rk", "pipe", "w.safetensors"]


def test_standard_output_gets_only_the_file_and_keeps_its_position(pipe, tmp_path):
    (tmp_path / "stdout").symlink_to("/dev/fd/1")
    (tmp_path / "log").write_bytes(b"before")
    with open("log", "ab") as log:
        command = [sys.executable, "-m", "rocke", "compile", "k.rk", "-t", "gfx950", "-o", "stdout"]
        subprocess.run(command, stdout=log, check=True)
    code = rk.load_kernel("k.rk").compile(target="gfx950").hsaco
    assert (tmp_path / "log").read_bytes() == b"before" + code


def test_links_and_modes_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    link.symlink_to("real")
    write_atomically(link, "first")
    real.chmod(0o751)
    write_atomically(link, "second")
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("second", 0o751)
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(rk.InputError, match="cannot write"):
        write_atomically(tmp_path / "loop", "")


@pytest.mark.parametrize("name", ["k.rk", "pipe"])
def test_a_failure_writes_nothing(pipe, tmp_path, name):
    with pytest.raises(KeyboardInterrupt), atomic_writer(name) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert not pipe.read()
    assert (tmp_path / "k.rk").read_text() == TEXT
    assert len(os.listdir()) == 3


def test_reading_allocates_what_is_there_and_not_the_limit(tmp_path):
    cache = DiskCache(tmp_path, 1 << 28)
    cache.put("key", {"part": b"x"})
    (tmp_path / "file").write_bytes(b"y")
    tracemalloc.start()
    found = cache.get("key"), read_bytes(tmp_path / "file", 1 << 28)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == ({"part": b"x"}, b"y")
    assert peak_bytes < 1 << 22


def test_litter_beside_a_checkpoint_is_ignored(pipe, tmp_path):
    for name in ("._w.safetensors", "._w.safetensors.index.json", ".#w.safetensors"):
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    assert list(rk.load_checkpoint(tmp_path)) == ["w"]
