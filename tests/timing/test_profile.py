"""`built.profile()` and `rocke profile`, as a user meets them."""

import json
from xml.etree import ElementTree

import pytest
from system_tools import ROOT, llvm_tool

import rocke as rk
from examples.gemm import gemm
from rocke.cli.main import main
from rocke.toolchain import discovery

SOURCE = f"{ROOT}/examples/gemm.py:gemm"
WORDS = ["a=fp16:1024,1024", "b=fp16:1024,1024", "c=fp16:1024,1024", "BK=64"]
LOOP = ".L:\nv_mfma_f32_32x32x8_f16 a[0:15], v[0:1], v[2:3], a[0:15]\ns_cbranch_scc1 .L\ns_endpgm"


def build(target="gfx950", **keywords):
    x = rk.spec("fp16", (1024, 1024))
    return gemm.compile(x, x, x, **{"target": target, "BK": 64, "toolchain": "builtin", **keywords})


@pytest.fixture(scope="module")
def built():
    return build()


def command(capsys, *words):
    status = main(["profile", *map(str, words)])
    captured = capsys.readouterr()
    return status, captured.out + captured.err


@pytest.mark.parametrize(
    ("target", "multiplies_per_cycle"), [("gfx942", 1024), ("gfx1100", 512), ("gfx1250", 4096)]
)
def test_the_busy_cycles_are_the_tile_s_products(target, multiplies_per_cycle):
    result = build(target).profile(workgroups=1)
    steps = result.cycles * result.matrix_utilization * multiplies_per_cycle / (128 * 128 * 64)
    assert steps == pytest.approx(round(steps)) and 1 <= round(steps) <= 4  # It may be unrolled.
    assert ("no measured ladder" in str(result)) == (target != "gfx942")
    assert ("no measured ladder" in result.svg()) == (target != "gfx942")
    assert len(result.notes) == 1


def test_a_load_that_is_not_prefetched_is_blamed_by_its_line():
    slow, fast = (build(stages=stages).profile(workgroups=1) for stages in (1, 3))
    assert slow.matrix_utilization < 0.7 * fast.matrix_utilization
    assert next(iter(slow.stalls_by_cause)) == "waiting for global memory"
    worst = next(iter(slow.stalls_by_line))
    assert "rk.load" in worst.text and f"gemm.py:{worst.line}" in str(slow)


def test_bank_conflicts_are_seen_where_the_simulator_sees_them(monkeypatch):
    monkeypatch.setattr("rocke.passes.layouts.shared_layout.swizzled", lambda shared, *_: shared)
    assert "bank conflicts" in str(build().profile())


def test_the_timeline_has_a_row_for_each_matrix_unit_and_wave(built):
    result = built.profile(workgroups=1)
    rows = result.timeline(100).splitlines()
    assert [row.split()[0] for row in rows[:8]] == ["SIMD", "wave"] * 4
    assert max(map(len, rows)) == 100
    boxes = ElementTree.fromstring(result.svg()).iter("{http://www.w3.org/2000/svg}rect")
    busy = [float(box.get("width")) for box in boxes if "busy: " in "".join(box.itertext())]
    assert sum(busy) / 4000 == pytest.approx(result.matrix_utilization, abs=0.1)


@rk.kernel
def doubled(x):
    origin = (rk.program_id(0) * 1024,)
    rk.store(x, origin, 2 * rk.load(x, origin, (1024,)))


def test_a_kernel_without_a_loop_or_a_product_says_so():
    result = doubled.compile(rk.spec("fp32", (65536,)), target="gfx950").profile()
    assert result.matrix_utilization == 0 and result.cycles > 700
    assert "has no loop" in str(result) and "no matrix instruction" in str(result)


def test_sm_90_is_refused(capsys):
    with pytest.raises(rk.InputError, match="no timing model for sm_90"):
        build("sm_90").profile()
    status, output = command(capsys, SOURCE, *WORDS, "-t", "sm_90")
    assert status == 1 and "no timing model for sm_90" in output


def test_source_and_assembly_give_one_profile(built, capsys, tmp_path):
    (tmp_path / "gemm.s").write_text(built.isa)
    status, output = command(capsys, SOURCE, *WORDS, "-t", "gfx950", "--json")
    assert status == 0 and json.loads(output)["cycles"] == built.profile().cycles
    picture = tmp_path / "waves.svg"
    status, text = command(capsys, tmp_path / "gemm.s", "--timeline", "--svg", picture)
    assert f"{json.loads(output)['cycles']:.0f} cycles" in text and "SIMD 3 matrix" in text
    assert ElementTree.parse(picture).getroot().tag.endswith("svg")


@pytest.mark.parametrize("target", ["gfx950", "gfx1201"])
def test_a_code_object_gives_the_profile_of_its_source(target, capsys, tmp_path):
    llvm_tool("llvm-objdump")
    built = build(target, line_tables=True)
    built.save(tmp_path / "gemm.hsaco")
    _, output = command(capsys, tmp_path / "gemm.hsaco", "--json", "--workgroups", 1)
    found, wanted = json.loads(output), built.profile(workgroups=1)
    assert found["cycles"] == wanted.cycles
    assert found["stalls"][0]["at"] == str(wanted.stalls[0].at)


def test_a_code_object_needs_a_disassembler(built, capsys, tmp_path, monkeypatch):
    built.save(tmp_path / "gemm.hsaco")
    monkeypatch.setattr(discovery, "find", lambda kind: ())
    status, output = command(capsys, tmp_path / "gemm.hsaco")
    assert status == 1 and "llvm-objdump is missing" in output and "assembly instead" in output


def test_one_of_several_kernels_is_named(built, capsys, tmp_path):
    file = tmp_path / "two.s"
    file.write_text(f"other:\n{LOOP}\n.amdhsa_kernel other\n{built.isa}")
    assert "there are 2 kernels" in command(capsys, file)[1]
    assert "32 cycles an iteration" in command(capsys, file, "--kernel=other", "--waves=4")[1]
    assert "gemm on gfx950" in command(capsys, file, "--kernel=gemm")[1]


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        ("", [], "no instructions"),
        ("hello\0\xff", [], "line 1 is not an AMD instruction"),
        ("\x7fELF", [], "truncated"),
        (".version 8.4\n.target sm_90a\n", [], "this is PTX"),
        ("v_mov_b32 v[5:2], 0", [], "run backwards"),
        (LOOP, [], "names no target"),
        (LOOP, ["-t", "gfx942"], "unknown number of threads"),
        (LOOP, ["-t", "gfx942", "--waves=17"], "at most 16"),
        (LOOP, ["-t", "gfx942", "--waves=4", "--lds-bytes=99999"], "allows 65536"),
        (LOOP, ["--stages=2"], "--stages is only for"),
        (LOOP, ["--svg", "FILE"], "the kernel's own file"),
        ("s_nop count\ns_endpgm", ["-t", "gfx942", "--waves=4"], "operands in line 1"),
        ('.amdgcn_target "amdgcn-amd-amdhsa--gfx942"\n' + LOOP, ["-t", "gfx950"], "is for gfx942"),
        (".L:\ns_barrier_wait -1\ns_branch .L", ["-t", "gfx1250", "--waves=4"], "never opens"),
    ],
)  # fmt: skip
def test_bad_input_is_refused(content, words, message, capsys, tmp_path):
    file = tmp_path / "kernel.s"
    file.write_text(content)
    status, output = command(capsys, file, *(file if word == "FILE" else word for word in words))
    assert status == 1 and message in output
