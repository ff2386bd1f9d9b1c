"""Reading code objects and bundles, the occupancy model, and `rocke inspect`."""

import json
import random
import re
import subprocess
from dataclasses import replace

import pytest
from system_tools import llvm_tool, tool

from rocke.catalog import ArchTarget, known_arches
from rocke.cli.main import main
from rocke.errors import InputError
from rocke.toolchain import occupancy, read_code_object
from rocke.toolchain.code_object import read_code_objects

SPILLS = """
define amdgpu_kernel void @spills(ptr addrspace(1) %data) "amdgpu-waves-per-eu"="4" {
  %lane = call i32 @llvm.amdgcn.workitem.id.x()
  %mine = getelementptr <256 x float>, ptr addrspace(1) %data, i32 %lane
  %values = load volatile <256 x float>, ptr addrspace(1) %mine
  store volatile <256 x float> %values, ptr addrspace(1) %mine
  ret void
}"""
METADATA_KEYS = {
    "kernarg_bytes": "kernarg_segment_size",
    "vgprs": "vgpr_count",
    "agprs": "agpr_count",
    "sgprs": "sgpr_count",
    "lds_bytes": "group_segment_fixed_size",
    "scratch_bytes": "private_segment_fixed_size",
    "vgpr_spills": "vgpr_spill_count",
    "sgpr_spills": "sgpr_spill_count",
    "wave_size": "wavefront_size",
    "max_threads": "max_flat_workgroup_size",
}


@pytest.fixture(scope="module")
def make_bundle(builtin, sources, tmp_path_factory):
    """Bundles from clang's own bundler."""
    folder = tmp_path_factory.mktemp("bundles")

    def make(target_ids, *options):
        command = [tool("clang-offload-bundler-22", "clang-tools-22"), "--type=o", *options]
        labels = ["host-x86_64-unknown-linux-gnu"]
        command += ["--input=/dev/null", "--output=bundle"]
        for target_id in target_ids:
            code = builtin.build(sources["reverse"], ArchTarget.from_gfx(target_id))
            (folder / target_id).write_bytes(code)
            labels.append(f"hipv4-amdgcn-amd-amdhsa--{target_id}")
            command.append(f"--input={target_id}")
        subprocess.run([*command, f"--targets={','.join(labels)}"], cwd=folder, check=True)
        return (folder / "bundle").read_bytes()

    return make


def test_a_kernel_reads_as_it_was_written(hsaco):
    (kernel,) = read_code_object(hsaco).kernels
    assert (kernel.name, kernel.symbol) == ("reverse", "reverse.kd")
    assert kernel.arguments == (
        ("data", 0, 8, "global_buffer"),
        ("factor", 8, 4, "by_value"),
        ("first", 16, 8, "by_value"),
    )
    assert (kernel.kernarg_bytes, kernel.lds_bytes, kernel.max_threads) == (24, 1024, 256)


def test_resources_agree_with_llvm_readelf(builtin, gfx90a):
    hsaco = builtin.build(SPILLS, gfx90a)
    (kernel,) = read_code_object(hsaco).kernels
    command = [llvm_tool("llvm-readelf"), "--notes", "-"]
    notes = subprocess.run(command, input=hsaco, capture_output=True, check=True).stdout.decode()
    assert kernel.vgpr_spills and kernel.scratch_bytes and kernel.agprs
    for field, key in METADATA_KEYS.items():
        assert getattr(kernel, field) == int(re.search(rf"\.{key}: +(\d+)", notes)[1]), field


def test_a_stack_slot_for_scalars_that_went_to_lanes_is_no_spill(builtin, gfx90a):
    (kernel,) = read_code_object(builtin.build(SPILLS, gfx90a)).kernels
    assert kernel.spilled_bytes == kernel.scratch_bytes
    assert kernel._replace(sgpr_spills=25, vgpr_spills=0).spilled_bytes == 0


def test_bundles(make_bundle):
    assert read_code_object(make_bundle(["gfx90a:xnack-"])).target_id == "gfx90a:xnack-"
    several = make_bundle(["gfx90a", "gfx11-generic"])
    assert [each.target_id for each in read_code_objects(several, "")] == [
        "gfx90a",
        "gfx11-generic",
    ]
    with pytest.raises(InputError, match="several targets: gfx90a, gfx11-generic"):
        read_code_object(several)
    with pytest.raises(InputError, match="truncated: the entry 'gfx11-generic'"):
        read_code_object(several[:-1])
    with pytest.raises(InputError, match="compressed offload bundle"):
        read_code_object(make_bundle(["gfx90a"], "--compress"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"; ModuleID", "is not a code object"),
        (lambda data: data[:18] + b"\x3e" + data[19:], "is an ELF file for another processor"),
        (lambda data: data.replace(b"AMDGPU\0", b"SOMEONE"), "has no AMDGPU metadata"),
        (lambda data: data.replace(b".vgpr_count", b".vgpr_caunt"), "is corrupt.*vgpr_count"),
        (lambda data: data.replace(b"front_size\x40", b"front_size\0"), "is corrupt.*size is 0"),
        (lambda data: data.replace(b"version\x92\1", b"version\x92\2"), "has metadata of version"),
    ],
)
def test_damage_is_named(hsaco, damage, message):
    with pytest.raises(InputError, match=f"^k.hsaco {message}"):
        read_code_object(damage(hsaco), "k.hsaco")


def test_every_truncation_is_called_one(hsaco):
    for size in range(1, len(hsaco)):
        with pytest.raises(InputError, match="truncated"):
            read_code_object(hsaco[:size])


def test_random_damage_gives_a_result_or_an_input_error(hsaco, make_bundle, gfx90a):
    generator, refusals = random.Random(1), 0
    for original in (hsaco, make_bundle(["gfx90a"])):
        for _ in range(3000):
            data = bytearray(original)
            for _ in range(generator.randint(1, 4)):
                place = generator.randrange(generator.choice((200, 1400, len(data))))
                data[place] = generator.choice((0, 0xFF, generator.randrange(256)))
            try:
                for kernel in read_code_object(bytes(data)).kernels:
                    occupancy(kernel, gfx90a)
            except InputError:
                refusals += 1
    assert 1000 < refusals < 5000


def kernel_that_takes(number, vgprs, agprs, sgprs, lds_bytes, threads):
    counts = {"v": vgprs, "a": agprs, "s": sgprs}
    clobbers = ",".join(f"~{{{file}{count - 1}}}" for file, count in counts.items() if count)
    return f"""
    @lds{number} = internal addrspace(3) global [{lds_bytes} x i8] poison
    define amdgpu_kernel void @k{number}() "amdgpu-flat-work-group-size"="{threads},{threads}" {{
      call void asm sideeffect "", "{clobbers}"()
      {f"store volatile i8 0, ptr addrspace(3) @lds{number}" if lds_bytes else ""}
      ret void
    }}"""


@pytest.mark.parametrize("gfx", [gfx for gfx in known_arches() if gfx.startswith("gfx")])
def test_occupancy_is_llvms(builtin, gfx):
    target, generator = ArchTarget.from_gfx(gfx), random.Random(gfx)
    cases = [(8, 0, 0, 0, threads) for threads in (64, 128, 192, 768, 1024)]
    cases += [(8, 0, sgprs, 0, 256) for sgprs in (76, 84, 96, 98)]
    for _ in range(8):
        agprs = generator.randint(0, target.agprs)
        cases.append((generator.randint(1, 200), generator.choice((0, agprs)), 0, 0, 256))
        lds_bytes = target.lds_bytes // generator.randint(1, 12) - generator.choice((0, 900))
        cases.append((generator.randint(1, 90), 0, 0, lds_bytes, generator.choice((64, 192, 512))))
    text = "".join(kernel_that_takes(number, *case) for number, case in enumerate(cases))
    theirs = [int(n) for n in re.findall(r"; Occupancy: (\d+)", builtin.assembly(text, target))]
    kernels = read_code_object(builtin.build(text, target)).kernels
    assert [occupancy(kernel, target) for kernel in kernels] == theirs
    planted = replace(target, simd_registers=target.simd_registers // 2)
    assert [occupancy(kernel, planted) for kernel in kernels] != theirs


def test_inspect(builtin, sources, gfx90a, tmp_path, capsys):
    file = tmp_path / "my kernel.hsaco"
    file.write_bytes(builtin.build(sources["reverse"].replace("256 x", "8192 x"), gfx90a))
    assert main(["inspect", str(file), "--json"]) == 0
    (kernel,) = json.loads(capsys.readouterr().out)["kernels"]
    assert (kernel["occupancy"], kernel["occupancy_limited_by"]) == (2, ["LDS"])
    assert kernel["arguments"][1] == {"name": "factor", "offset": 8, "size": 4, "kind": "by_value"}

    assert main(["inspect", str(file)]) == 0
    assert re.search(r"(?s)reverse for gfx90a.*32768 bytes.*factor", capsys.readouterr().out)

    file.write_bytes(file.read_bytes().replace(b"--gfx90a", b"--gfx906"))
    assert main(["inspect", str(file)]) == 0
    assert "occupancy  unknown" in capsys.readouterr().out

    file.write_bytes(file.read_bytes()[:1000])
    assert main(["inspect", str(file)]) == 1
    assert "my kernel.hsaco is truncated" in capsys.readouterr().err
