"""sm_90's atoms, judged by ptxas and by the layouts that CuTe and Triton give."""

import json
import shutil
import subprocess
from dataclasses import replace
from itertools import product

import pytest
from rocke.emitters.mma_calls import assembly_call, llvm_type, mma_call
from system_tools import ROOT, llvm_tool, missing

from rocke.catalog import ArchTarget
from rocke.errors import CompileError, InputError

HOPPER = ArchTarget.from_gfx("sm_90")
OPS = HOPPER.mma.ops


def forms(op):
    for a_in_lds, a_transposed, b_transposed in product([False, True], repeat=3):
        is_wgmma = op.family == "wgmma"
        may_transpose = is_wgmma and op.a_dtype.bits == 16
        if a_transposed <= a_in_lds <= is_wgmma and (a_transposed or b_transposed) <= may_transpose:
            yield {"a_in_lds": a_in_lds, "a_transposed": a_transposed, "b_transposed": b_transposed}


def kernel(number, op, call):
    """A kernel that runs one call on values from memory, and stores a result."""
    result = llvm_type(op.fragment("d").carrier._replace(count=1))
    types = {"r": "i32", "l": "i64", "d": "double"}
    inputs = [types.get(c, result) for c in call.constraints.split(",") if c[0] not in "=~"]
    results = "{" + ", ".join([result] * op.d_frag_len) + "}"
    loads = "\n".join(f"%{type} = load {type}, ptr %p" for type in sorted(set(inputs)))
    arguments = ", ".join(f"{type} %{type}" for type in inputs)
    return f"""define ptx_kernel void @k{number}(ptr %p) {{
        {loads}
        %d = call {results} asm sideeffect "{call.text}", "{call.constraints}"({arguments})
        %first = extractvalue {results} %d, 0
        store {result} %first, ptr %p
        ret void
    }}"""


def ptxas_complaints(cases, folder):
    ptxas = shutil.which("ptxas") or missing("ptxas", "pip install nvidia-cuda-nvcc")
    module = "\n".join(kernel(number, *case) for number, case in enumerate(cases))
    command = [llvm_tool("llc"), "-mtriple=nvptx64", "-mcpu=sm_90a", "-mattr=+ptx84", "-O0"]
    subprocess.run([*command, "-o", folder / "k.ptx"], input=module, text=True, check=True)
    command = [ptxas, "-arch=sm_90a", "-O0", folder / "k.ptx", "-o", folder / "k.cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def test_ptxas_accepts_every_form(tmp_path):
    cases = [(op, assembly_call(op, **form)) for op in OPS for form in forms(op)]
    assert len({call.text for _, call in cases}) == 180
    assert ptxas_complaints(cases, tmp_path) == ""


def test_ptxas_catches_a_planted_wrong_signature(tmp_path):
    wide, narrow = (HOPPER.mma.require(f"wgmma_f32_64x8x{k}") for k in ("16_f16", "32_e4m3_e4m3"))
    faulty = replace(narrow, signature=wide.signature)
    assert "wgmma" in ptxas_complaints([(faulty, assembly_call(faulty))], tmp_path)


def test_operands_come_in_the_promised_order():
    op = HOPPER.mma.require("wgmma_f32_64x8x16_bf16")
    call = assembly_call(op, a_in_lds=True, b_transposed=True)
    assert call.text == f"{op.mnemonic} {{$0, $1, $2, $3}}, $8, $9, 1, 1, 1, 0, 1;"
    assert call.constraints == "=f,=f,=f,=f,0,1,2,3,l,l,~{memory}"
    call = assembly_call(HOPPER.mma.require("mma_sync_s32_16x8x32_u8_s8"))
    assert call.text.endswith(
        ".s32.u8.s8.s32 {$0, $1, $2, $3}, {$8, $9, $10, $11}, {$12, $13}, {$0, $1, $2, $3};"
    )


@pytest.mark.parametrize(
    ("op_id", "form", "complaint"),
    [
        ("mma_sync_f32_16x8x16_f16", {"a_in_lds": True}, "cannot read A from LDS"),
        ("wgmma_f32_64x8x16_f16", {"a_transposed": True}, "cannot transpose A"),
        ("wgmma_s32_64x8x32_s8_s8", {"b_transposed": True}, "cannot transpose B"),
    ],
)
def test_forms_that_do_not_exist_are_refused(op_id, form, complaint):
    with pytest.raises(CompileError, match=complaint):
        assembly_call(HOPPER.mma.require(op_id), **form)


def test_each_kind_of_call_refuses_the_other_kind_of_atom():
    with pytest.raises(CompileError, match="no intrinsic"):
        mma_call(OPS[0], 22)
    with pytest.raises(CompileError, match="not assembly"):
        assembly_call(ArchTarget.from_gfx("gfx942").mma.ops[0])


def register_layouts():
    return {
        ("{} {}x{}".format(role.replace("d", "c"), *layout.shape), layout)
        for op in OPS
        for role, _, (layout,) in op.fragments
        if role not in op.signature.lds_operands
    }


def test_layouts_equal_tritons():
    triton = json.loads((ROOT / "tests/reference/sm_90.json").read_text())["registers"]
    assert {name for name, _ in register_layouts()} == set(triton)
    for name, layout in register_layouts():
        assert json.loads(json.dumps({"slot": layout.slot, "lane": layout.lane})) == triton[name]


# CuTe's (size, stride) modes of the thread and then the value. They give m + M * k for A,
# n + N * k for B and m + M * n for C.
CUTE = {
    "a 16x8": [(4, 16), (8, 1), (2, 8), (2, 64)],
    "a 16x16": [(4, 32), (8, 1), (2, 16), (2, 8), (2, 128)],
    "a 16x32": [(4, 64), (8, 1), (4, 16), (2, 8), (2, 256)],
    "b 8x8": [(4, 8), (8, 1), (2, 32)],
    "b 16x8": [(4, 16), (8, 1), (2, 8), (2, 64)],
    "b 32x8": [(4, 32), (8, 1), (4, 8), (2, 128)],
    "c 16x8": [(4, 32), (8, 1), (2, 16), (2, 8)],
    "a 64x16": [(4, 128), (8, 1), (4, 16), (2, 64), (2, 8), (2, 512)],
    "a 64x32": [(4, 256), (8, 1), (4, 16), (4, 64), (2, 8), (2, 1024)],
    **{
        f"c 64x{n}": [(4, 128), (8, 1), (4, 16), (2, 64), (2, 8), (n // 8, 512)]
        for n in (8, 16, 32, 64, 128, 256)
    },
}


def test_layouts_equal_cutes():
    for name, layout in register_layouts():
        outer_first = layout.transposed() if name[0] == "b" else layout
        ours = [
            row + outer_first.shape[0] * col for row, col in outer_first.lane + outer_first.slot
        ]
        bits = [step << bit for size, step in CUTE[name] for bit in range(size.bit_length() - 1)]
        assert ours == bits, name


def test_an_operand_in_lds_has_a_nominal_layout():
    op = HOPPER.mma.require("wgmma_f32_64x16x16_f16")
    assert (op.signature.lds_operands, op.signature.optional_lds_operands) == (("b",), ("a",))
    assert op.b_layout().copies == op.b_layout().lanes == 128
    assert op.b_layout().element(lane=77, slot=3 * 16 + 5) == (5, 3)


USERS_ATOM = """format = 1
[signature.mine]
like = "wgmma_b16"
{signature}
[[atom]]
id = "mine"
family = "wgmma"
mnemonic = "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16"
shape = "64x8x16"
a = "f16"
c = "f16"
input_carrier = "i32"
acc_carrier = "i32"
a_layout = "input_64x16"
c_layout = "acc_64x8"
signature = "mine"
lanes = 128
{atom}
"""


def test_a_users_assembly_atom_assembles(tmp_path):
    op = HOPPER.with_catalog_text(USERS_ATOM.format(signature="", atom="")).mma.require("mine")
    assert ptxas_complaints([(op, assembly_call(op))], tmp_path) == ""


@pytest.mark.parametrize(
    ("signature", "atom", "complaint"),
    [
        ("assembly = false", "", "only assembly takes operands from LDS"),
        ('lds_operands = ["c"]', "", "unknown input 'c'"),
        ("optional_lds_operands = []", "", "trans_a transposes an operand that is not in LDS"),
        ('args = ["a"]', "", "list a and b once each"),
        ("", 'b_layout = "input_8x16.T"', "b is read from LDS"),
        ("", 'd = "f32"', "keeps C in D's registers"),
    ],
)
def test_bad_assembly_atoms_are_refused(signature, atom, complaint):
    with pytest.raises(InputError, match=complaint):
        HOPPER.with_catalog_text(USERS_ATOM.format(signature=signature, atom=atom))
