"""sm_90's matrix instructions, on data that is placed by Triton's and CuTe's layouts."""

import json
from functools import reduce

import numpy as np
import pytest
from rocke.emitters.mma_calls import assembly_call, llvm_type
from sim.harness import load, store
from sim.ptx_harness import BARRIER, COMMIT, FENCE, HOPPER, PROXY_FENCE, WAIT, edited, fault, run
from system_tools import ROOT

TRITON = json.loads((ROOT / "tests/reference/sm_90.json").read_text())
LDS_START = 1024


def spanned(bases):
    """The (rows, columns) of every index, given one basis for each of its bits."""
    points = reduce(lambda seen, basis: np.r_[seen, seen ^ basis], bases, np.zeros((1, 2), int))
    return tuple(points.T)


def in_registers(role, matrix):
    layout = TRITON["registers"]["{} {}x{}".format(role, *matrix.shape)]
    return matrix[spanned(layout["slot"] + layout["lane"])]


def random(rng, dtype, shape):
    """Values that every type holds, and whose sums are exact."""
    low, high = {"u8": (0, 256), "i8": (-128, 128)}.get(dtype, (-7, 8))
    return rng.integers(low, high, shape).astype(np.float32 if dtype == "tf32" else dtype.numpy)


def registers(op, role):
    count = op.fragment(role).carrier.count
    scalar = llvm_type(op.fragment(role).carrier._replace(count=1))
    vector = f"<{count} x {scalar}>"
    lines = [load(f"{role}s", vector, role)]
    lines += [f"%{role}{n} = extractelement {vector} %{role}s, i32 {n}" for n in range(count)]
    return "\n".join(lines), [f"{scalar} %{role}{n}" for n in range(count)]


def product(op, descriptors=(), image_bytes=0, **form):
    """A kernel for `out = a @ b + c`. The inputs with a descriptor are in `image`."""
    in_lds = "ab"[2 - len(descriptors) :]
    loaded = [registers(op, role) for role in "cab" if role not in in_lds]
    arguments = [name for _, names in loaded for name in names] + [f"i64 {d}" for d in descriptors]
    call, scalar = assembly_call(op, a_in_lds="a" in in_lds, **form), arguments[0].split()[0]
    results = "{" + ", ".join([scalar] * op.d_frag_len) + "}"
    lines = [text for text, _ in loaded]
    for n in range(image_bytes // 2048):
        lines += [
            f"%i{n} = add i32 %t, {128 * n}",
            load(f"x{n}", "<4 x i32>", "image", f"%i{n}"),
            f"%p{n} = getelementptr <4 x i32>, L @lds, i32 %i{n}",
            f"store <4 x i32> %x{n}, L %p{n}, align 16 ; 1",
        ]
    lines += [PROXY_FENCE, BARRIER, FENCE] * bool(in_lds)
    operands = f'"{call.text}", "{call.constraints}"({", ".join(arguments)})'
    lines += [f"%d = call {results} asm sideeffect {operands} ; 2"]
    lines += [f"%d{n} = extractvalue {results} %d, {n}" for n in range(op.d_frag_len)]
    lines += [COMMIT, WAIT] * bool(in_lds)
    for n in range(op.d_frag_len):
        lines += [
            f"%o{n} = getelementptr [{op.d_frag_len} x {scalar}], G %out, i32 %t, i32 {n}",
            f"store {scalar} %d{n}, G %o{n} ; 3",
        ]
    return "\n".join(lines)


def problem(op):
    rng = np.random.default_rng(op.n)
    shapes = {"a": (op.m, op.k), "b": (op.k, op.n), "c": (op.m, op.n)}
    return [random(rng, getattr(op, f"{role}_dtype"), shape) for role, shape in shapes.items()]


def is_right(op, body, a, b, c, **arguments):
    expected = in_registers("c", a.astype(np.float64) @ b.astype(np.float64) + c)
    out = np.zeros(expected.size, c.dtype)
    arguments |= {"a": in_registers("a", a), "c": in_registers("c", c)}
    if op.family == "mma_sync":
        run(body, out=out, b=in_registers("b", b), **arguments)
    else:
        run(body, out=out, threads=128, lds=arguments["image"].nbytes, **arguments)
    return np.array_equal(out, expected)


@pytest.mark.parametrize("op", HOPPER.mma.enumerate(family="mma_sync"), ids=lambda op: op.op_id)
def test_mma_sync(op):
    assert is_right(op, product(op), *problem(op))


def canonical(matrix, span, is_transposed, start):
    """The LDS image and the descriptor of a [rows, k] matrix, by CuTe's canonical layouts.

    In 16-byte units, with W to a span: K-major is ((8, n), 2):((W, SBO), 1 or LBO), and
    MN-major is ((W, n), (8, k)):((1, LBO), (W, SBO)), with LBO and SBO swapped where W is 1.
    """
    width, per_unit = span // 16, 16 // matrix.itemsize
    row, k = np.indices(matrix.shape)
    if is_transposed:
        unit, within = np.divmod(row, per_unit)
        along_k, along_rows = 8 * width, 24 * width
        units = unit % width + unit // width * along_rows + k % 8 * width + k // 8 * along_k
        leading, stride = (along_k, along_rows) if width == 1 else (along_rows, along_k)
    else:
        unit, within = np.divmod(k, per_unit)
        leading, stride = (16, 24) if width == 1 else (1, 8 * width)
        units = row % 8 * width + row // 8 * stride + unit * leading
    units ^= units >> 3 & width - 1
    image = np.full(16384 * (1 + (units.max() >= 1024)), 0xFF, np.uint8).view(matrix.dtype)
    image[units * per_unit + within] = matrix
    mode = {16: 0, 128: 1, 64: 2, 32: 3}[span]
    return image.view(np.uint8), start // 16 | leading << 16 | stride << 32 | mode << 62


WGMMAS = [op for op in HOPPER.mma.enumerate(family="wgmma") if op.n == 16 or op.a_dtype == "bf16"]


@pytest.mark.parametrize("op", WGMMAS, ids=lambda op: op.op_id)
def test_wgmma_with_a_in_registers(op):
    a, b, c = problem(op)
    image, descriptor = canonical(b.T, 64, False, LDS_START)
    assert is_right(op, product(op, [descriptor], image.size), a, b, c, image=image)


@pytest.mark.parametrize("span", [16, 32, 64, 128])
@pytest.mark.parametrize("transposed", "ab")
def test_wgmma_with_both_in_lds(span, transposed):
    op = HOPPER.mma.require("wgmma_f32_64x128x16_f16")
    a, b, c = problem(op)
    first, of_a = canonical(a, span, transposed == "a", LDS_START)
    second, of_b = canonical(b.T, span, transposed == "b", LDS_START + first.size)
    image = np.r_[first, second]
    body = product(op, [of_a, of_b], image.size, **{f"{transposed}_transposed": True})
    assert is_right(op, body, a, b, c, image=image)


@pytest.mark.parametrize("case", TRITON["shared_b_64x128"], ids=lambda case: case["descriptors"][0])
def test_tritons_descriptors_find_what_its_layouts_place(case):
    op = HOPPER.mma.require("wgmma_f32_64x128x16_f16")
    a, _, c = problem(op)
    b = random(np.random.default_rng(1), op.b_dtype, (64, 128))

    def finds(descriptor, k, bases=case["offset"]):
        image = b[spanned(bases)]
        body = product(op, [descriptor], image.nbytes, b_transposed=bool(case["trans_b"]))
        return is_right(op, body, a, b[k : k + 16], c, image=image)

    first, *_, last = (int(text, 16) for text in case["descriptors"])
    assert finds(first, 0) and finds(last, 48)
    inner = case["trans_b"]
    plain = [np.multiply(at, [inner, 1 - inner]) if all(at) else at for at in case["offset"]]
    assert not finds(first, 0, plain)


SMALL = HOPPER.mma.require("wgmma_f32_64x8x16_f16")
DESCRIPTOR = 1 << 62 | 64 << 32 | 64
OVERWRITE = "store <4 x i32> %x0, L %p0, align 16 ; 4"
PINNED_ZERO = '%c0 = call float asm sideeffect "", "=f,0"(float 0.0) ; 6'
WRITE_C0 = "%c0 = fadd float %early, 1.0 ; 5"


@pytest.mark.parametrize(
    ("edits", "complaint"),
    [
        ((PROXY_FENCE, ""), "no proxy fence after the store by wave 0 at k.py:1"),
        ((f"{PROXY_FENCE}\n{BARRIER}", f"{BARRIER}\n{PROXY_FENCE}"), "no proxy fence"),
        ((BARRIER, ""), "wgmma's read of LDS byte 1024 races with the write by wave 0"),
        ((FENCE, ""), "k.py:2: workgroup (0, 0, 0), wave 0: this wgmma has no wgmma.fence"),
        (("%c0 = e", "%early = e", FENCE, f"{FENCE}\n{WRITE_C0}"), "were written at k.py:5"),
        (("%a0 = e", "%w = e", FENCE, f"{FENCE}\n%a0 = add i32 %w, 1"), "no wgmma.fence"),
        (("%c0 = e", "%w = e", FENCE, f"{FENCE}\n{PINNED_ZERO}"), "were written at k.py:6"),
        ((WAIT, ""), "k.py:3: workgroup (0, 0, 0), wave 0: this uses the result of the wgmma at"),
        ((COMMIT, ""), "may still be in flight"),
        (("aligned 0;", "aligned 1;"), "may still be in flight"),
        ((WAIT, f"%soon = fneg float %d3\n{WAIT}"), "may still be in flight"),
        ((WAIT, "", "float %d", "float %c"), "still in flight when the wave ends"),
        ((WAIT, f"{BARRIER}\n{OVERWRITE}\n{WAIT}"), "before wave 0 has waited for its wgmma at"),
        ((WAIT, f"{WAIT}\n{OVERWRITE}"), "wgmma by wave 1 at k.py:2, whose wait is not published"),
        ((str(DESCRIPTOR), str(DESCRIPTOR + 8)), "starts past the first row of its swizzle"),
        ((str(DESCRIPTOR), str(DESCRIPTOR | 1 << 49)), "has a base offset"),
        ((str(DESCRIPTOR), str(DESCRIPTOR - 64)), "is in the driver's first KiB"),
        ((str(DESCRIPTOR), str(DESCRIPTOR + 128)), "is out of range"),
        ((str(DESCRIPTOR), "%w", FENCE, f"%w = zext i32 %t to i64\n{FENCE}"), "differs between"),
        (("1, 1, 1, 0;", "1, 1, 1;"), "its operands must have the lengths"),
        (("1, 1, 1, 0;", "1, 2, 1, 0;"), "scale_a cannot be 2"),
        (("m64n8k16", "m64n8k8"), "has no such atom"),
        (("r,l,", "r,r,"), 'the constraint "r" cannot hold a i64'),
    ],
)
def test_planted_faults_around_a_wgmma(edits, complaint):
    arrays = {name: np.zeros(512, np.float32) for name in ("a", "c", "image", "out")}
    body = product(SMALL, [DESCRIPTOR], 2048)
    run(edited(body, WAIT, f"{WAIT}\n{BARRIER}\n{OVERWRITE}"), threads=128, lds=2048, **arrays)
    assert complaint in fault(edited(body, *edits), threads=128, lds=2048, **arrays)


def test_a_wgmma_needs_its_whole_warpgroup():
    assert "the other waves of its warpgroup" in fault(FENCE, threads=96)


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("trans", ["", ".trans"])
def test_ldmatrix(count, trans):
    rows = np.random.default_rng(0).integers(0, 1 << 16, (32, 8)).astype(np.uint16)
    results = "{" + ", ".join(["i32"] * count) + "}" if count > 1 else "i32"
    outputs = ", ".join(f"${n}" for n in range(count))
    text = f"ldmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 {{{outputs}}}, [${count}];"
    last = f"extractvalue {results} %r, {count - 1}" if count > 1 else "add i32 %r, 0"
    body = f"""{load("x", "<4 x i32>", "rows")}
        %mine = xor i32 %t, 21
        %p = getelementptr <4 x i32>, L @lds, i32 %mine
        store <4 x i32> %x, L %p
        call void @llvm.nvvm.bar.warp.sync(i32 -1)
        %a = ptrtoint L %p to i32
        %r = call {results} asm sideeffect "{text}", "{"=r," * count}r"(i32 %a)
        %last = {last}
        {store("i32", "%last")}"""
    run(body, lds=512, rows=rows, out=(out := np.zeros((32, 2), np.uint16)))
    # CuTe's copy traits, in elements: lanes (4, 8) step by (16, 1) when transposed, and else by 2.
    lane, half = np.indices((32, 2))
    element = lane % 4 * 16 + lane // 4 + 8 * half if trans else 2 * lane + half
    assert np.array_equal(out, rows.ravel()[element + 64 * (count - 1)])
