"""Values against LLVM's own constant folder, roundings against exact cases, and poison."""

import itertools
import operator
import random
import struct

import ml_dtypes
import numpy as np
import pytest
from sim.harness import fault, load, module, optimised, run, store

from rocke.catalog import ArchTarget
from rocke.errors import SimulationError
from rocke.sim import Buffer, launch, parse

FLOATS = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
FLOAT_TYPES = {"half": "f2", "bfloat": ml_dtypes.bfloat16, "float": "f4", "double": "f8"}


def assert_same_as_folded(cases):
    """Run each (type, expression) as it is, and after LLVM has folded it to a constant."""
    lines = []
    for n, (type, expression) in enumerate(cases):
        value = f"%v{n}"
        *before, last = expression.replace("%x", f"%x{n}").split("\n")
        lines += [*before, f"{value} = {last}"]
        if type[0] == "i" and type != "i128":
            lines.append(f"%w{n} = zext {type} {value} to i128")
            type, value = "i128", f"%w{n}"
        elif type in FLOATS:  # The sign and payload of a NaN are not defined.
            lines.append(f"%n{n} = fcmp uno {type} {value}, {value}")
            lines.append(f"%w{n} = select i1 %n{n}, {type} 77.0, {type} {value}")
            value = f"%w{n}"
        lines.append(f"%p{n} = getelementptr [32 x i8], G %out, i32 {n}")
        lines.append(f"store {type} {value}, G %p{n}, align 1")
    text = module("\n".join(lines), "G %out")
    folded = optimised(text, "instcombine<no-verify-fixpoint>")
    assert "%v" not in folded, folded[folded.index("%v") :][:200]
    results = np.zeros((2, len(cases), 32), np.uint8)
    for source, out in zip((text, folded), results, strict=True):
        launch(parse(source), ArchTarget.from_gfx("gfx950"), (1, 1, 1), 64, [Buffer("out", out)])
    assert [case for case, a, b in zip(cases, *results, strict=True) if (a != b).any()] == []


def integers(bits):
    top, rng = 1 << bits - 1, random.Random(bits)
    edges = {0, 1, -1, top - 1, -top, *(rng.randrange(-top, top) for _ in range(3))}
    return sorted(v for v in edges if -top <= v < top)


@pytest.mark.parametrize("bits", [1, 4, 8, 16, 24, 32, 33, 64, 96, 128])
def test_integer_operations(bits):
    t, cases = f"i{bits}", []
    for a, b in itertools.product(integers(bits), repeat=2):
        operations = ["add", "sub", "mul", "and", "or", "xor"]
        operations += ["udiv", "urem"] * (b != 0) + ["sdiv", "srem"] * (b not in (0, -1))
        cases += [(t, f"{op} {t} {a}, {b}") for op in operations]
        cases += [(t, f"{op} {t} {a}, {b % bits}") for op in ("shl", "lshr", "ashr")]
        cases += [
            ("i1", f"icmp {p} {t} {a}, {b}") for p in ("eq", "ne", "ugt", "ule", "slt", "sge")
        ]
        if bits == 1:
            continue
        for name in (
            "smin",
            "smax",
            "umin",
            "umax",
            "uadd.sat",
            "usub.sat",
            "sadd.sat",
            "ssub.sat",
        ):
            cases.append((t, f"call {t} @llvm.{name}.{t}({t} {a}, {t} {b})"))
        for name in ("fshl", "fshr"):
            cases.append((t, f"call {t} @llvm.{name}.{t}({t} {a}, {t} {b}, {t} {a ^ b})"))
        cases.append(("i8", f"call i8 @llvm.scmp.i8.{t}({t} {a}, {t} {b})"))
        for name in ("sadd", "uadd", "ssub", "usub", "smul", "umul"):
            pair = f"{{{t}, i1}}"
            call = f"%x = call {pair} @llvm.{name}.with.overflow.{t}({t} {a}, {t} {b})"
            cases.append(("i1", f"{call}\nextractvalue {pair} %x, 1"))
    for a in integers(bits):
        for other in (1, 8, 20, 32, 64, 128):
            casts = ["trunc"] if other < bits else ["zext", "sext"] if other > bits else []
            cases += [(f"i{other}", f"{cast} {t} {a} to i{other}") for cast in casts]
        for name in ("ctpop", "bitreverse", *["bswap"] * (bits % 16 == 0)):
            cases.append((t, f"call {t} @llvm.{name}.{t}({t} {a})"))
        cases += [
            (t, f"call {t} @llvm.{n}.{t}({t} {a}, i1 false)") for n in ("ctlz", "cttz", "abs")
        ]
        if bits <= 64:
            cases += [(f, f"{s}itofp {t} {a} to {f}") for s in "su" for f in FLOATS]
    assert_same_as_folded(cases)


def literal(type, value):
    with np.errstate(over="ignore"):
        rounded = float(np.array(value).astype(FLOAT_TYPES[type]))
    return "0x" + struct.pack(">d", rounded).hex().upper()


@pytest.mark.parametrize("t", FLOATS)
def test_float_operations(t):
    numbers = [0.0, -0.0, 2.5, -1 / 3, 300.7, -3.5, 6e-8, 1e-39, 3e38, np.inf, -np.inf, np.nan]
    values, s, cases = [literal(t, v) for v in numbers], FLOATS[t], []
    for a, b in itertools.product(values, repeat=2):
        cases += [(t, f"{op} {t} {a}, {b}") for op in ("fadd", "fsub", "fmul", "fdiv", "frem")]
        for predicate in ("oeq", "one", "olt", "oge", "ord", "ueq", "une", "ult", "uge", "uno"):
            cases.append(("i1", f"fcmp {predicate} {t} {a}, {b}"))
        for name in ("minnum", "maxnum", "minimum", "maximum", "minimumnum", "maximumnum"):
            cases.append((t, f"call {t} @llvm.{name}.{s}({t} {a}, {t} {b})"))
        cases.append((t, f"call {t} @llvm.copysign.{s}({t} {a}, {t} {b})"))
        cases.append((t, f"call {t} @llvm.fma.{s}({t} {a}, {t} {b}, {t} {values[3]})"))
    for a in values:
        cases.append((t, f"fneg {t} {a}"))
        unary = ["fabs", "floor", "ceil", "trunc", "round", "roundeven", "rint"]
        for name in unary * (t != "bfloat"):  # LLVM does not fold those of bfloat.
            cases.append((t, f"call {t} @llvm.{name}.{s}({t} {a})"))
        cases += [(t, f"call {t} @llvm.ldexp.{s}.i32({t} {a}, i32 {e})") for e in (-20, 3, 999)]
        for bit in range(10):
            cases.append(("i1", f"call i1 @llvm.is.fpclass.{s}({t} {a}, i32 {1 << bit})"))
        for i, sign in itertools.product(("i4", "i8", "i32", "i64"), "su"):
            cases.append((i, f"call {i} @llvm.fpto{sign}i.sat.{i}.{s}({t} {a})"))
        size = np.dtype(FLOAT_TYPES[t]).itemsize
        for other, dtype in FLOAT_TYPES.items():
            if (other_size := np.dtype(dtype).itemsize) != size:
                cast = "fpext" if other_size > size else "fptrunc"
                cases.append((other, f"{cast} {t} {a} to {other}"))
    assert_same_as_folded(cases)


def test_results_are_rounded_once():
    above_bf16_tie, above_f16_tie = 1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40
    near_one, tiny = literal("float", 1 + 2**-12), literal("float", 2**-80)
    assert_same_as_folded(
        [
            ("bfloat", f"fptrunc double {literal('double', above_bf16_tie)} to bfloat"),
            ("half", f"fptrunc double {literal('double', above_f16_tie)} to half"),
            ("bfloat", f"sitofp i32 {2**30 + 2**22 + 1} to bfloat"),
            ("float", f"sitofp i64 {2**62 + 2**38 + 1} to float"),
            (
                "float",
                f"call float @llvm.fma.f32(float {near_one}, float {near_one}, float {tiny})",
            ),
        ]
    )


def test_vector_operations():
    v, words = "<4 x i32>", "<4 x i32> <i32 7, i32 -2, i32 305419896, i32 12>"
    names = ("add", "mul", "and", "or", "xor", "smin", "smax", "umin", "umax")
    assert_same_as_folded(
        [
            *(("i32", f"call i32 @llvm.vector.reduce.{name}.v4i32({words})") for name in names),
            (v, f"shufflevector {words}, {v} splat (i32 9), {v} <i32 3, i32 5, i32 0, i32 0>"),
            (v, f"shufflevector {words}, {v} poison, {v} zeroinitializer"),
            (v, f"%x = insertelement {words}, i32 1, i32 2\ninsertelement {v} %x, i32 5, i64 0"),
            (v, f"select <4 x i1> <i1 1, i1 0, i1 0, i1 1>, {words}, {v} zeroinitializer"),
            ("i128", f"bitcast {words} to i128"),
            ("<3 x i32>", f"bitcast i96 {3**60} to <3 x i32>"),
            ("i4", f"%x = icmp sgt {words}, splat (i32 9)\nbitcast <4 x i1> %x to i4"),
            ("i4", f"%x = bitcast {words} to <32 x i4>\nextractelement <32 x i4> %x, i32 18"),
            ("i24", "bitcast <4 x i6> <i6 1, i6 -7, i6 22, i6 3> to i24"),
            ("i8", "%x = insertvalue {i8, [2 x i8]} poison, i8 3, 1, 0\n"
             "extractvalue {i8, [2 x i8]} %x, 1, 0"),
        ]
    )  # fmt: skip


def test_vectors_indexed_by_the_lane():
    out = np.zeros(64, np.int32)
    body = f"""%i = urem i32 %t, %n
        %v = insertelement <4 x i32> <i32 10, i32 11, i32 12, i32 13>, i32 %t, i32 %i
        %j = lshr i32 %t, 4
        %e = extractelement <4 x i32> %v, i32 %j
        {store("i32", "%e")}"""
    run(body, out=out, n=4)
    assert out.tolist() == [t if t % 4 == t >> 4 else 10 + (t >> 4) for t in range(64)]
    assert "lane 4: the stored value is poison, because a vector is" in fault(body, out=out, n=5)


def poisoned(type, expression):
    body = f"%v = {expression} ; 3\n%w = zext {type} %v to i200\n"
    try:
        run(body + store("i200", "%w", index="0"), out=np.zeros(32, np.uint8))
    except SimulationError as error:
        assert "the stored value is poison" in str(error) and "at k.py:3" in str(error)
        return True
    return False


@pytest.mark.parametrize("bits", [8, 24, 32, 64, 128])
def test_wrap_flags_are_poison_exactly_when_false(bits):
    t, top = f"i{bits}", 1 << bits - 1
    operations = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
    for a, b in itertools.product([1, -1, 2, top - 1, -top, top // 2], repeat=2):
        for name, operation in operations.items():
            assert poisoned(t, f"{name} nsw {t} {a}, {b}") == (not -top <= operation(a, b) < top)
            fits = 0 <= operation(a % (2 * top), b % (2 * top)) < 2 * top
            assert poisoned(t, f"{name} nuw {t} {a}, {b}") == (not fits)


@pytest.mark.parametrize(
    ("type", "template", "true", "false"),
    [
        ("i32", "shl i32 1, {}", 31, 32),
        ("i32", "ashr i32 1, {}", 31, -1),
        ("i32", "shl nuw i32 3, {}", 30, 31),
        ("i32", "shl nsw i32 3, {}", 29, 30),
        ("i32", "lshr exact i32 12, {}", 2, 3),
        ("i32", "sdiv exact i32 -12, {}", 4, 5),
        ("i32", "or disjoint i32 12, {}", 3, 4),
        ("i64", "zext nneg i32 {} to i64", 0, -1),
        ("i8", "trunc nuw i32 {} to i8", 255, 256),
        ("i8", "trunc nsw i32 {} to i8", -128, 128),
        ("i1", "icmp samesign ult i32 1, {}", 5, -5),
        ("i8", "fptosi float {} to i8", -128.5, 128.0),
        ("i8", "fptoui float {} to i8", -0.5, -1.0),
        ("i32", "call i32 @llvm.ctlz.i32(i32 {}, i1 true)", 1, 0),
        ("i8", "select i1 {}, i8 1, i8 poison", "true", "false"),
    ],
)
def test_other_claims(type, template, true, false):
    assert not poisoned(type, template.format(true))
    if "poison" in template:
        body = f"%v = {template.format(false)}\n{store(type, '%v')}"
        assert "the constant poison" in fault(body, out=np.zeros(64, np.uint8))
    else:
        assert poisoned(type, template.format(false))


OVERFLOW = "%v = add nsw i32 %t, 2147483600 ; 2\n"


@pytest.mark.parametrize(
    ("use", "role"),
    [
        ("%i = and i32 %v, 1\n" + load("x", "i32", "out", "%i"), "the address"),
        ("%c = icmp eq i32 %v, 0\nbr i1 %c, label %end, label %end\nend:", "the branch condition"),
        ("%q = udiv i32 1, %v", "the divisor"),
        (
            "%p = getelementptr i32, L @lds, i32 %t\nstore i32 %v, L %p\n%w = load i32, L %p\n"
            + store("i32", "%w"),
            "the stored value",
        ),
    ],
)
def test_poison_is_reported_where_it_matters(use, role):
    message = fault(OVERFLOW + use, lds=256, out=np.zeros(64, np.int32))
    assert f"lane 48: {role} is poison, because the claim `add nsw` is false at k.py:2" in message


@pytest.mark.parametrize(
    "escape",
    [
        "%w = select i1 %small, i32 %v, i32 0",
        "%w = freeze i32 %v",
        "br i1 %small, label %keep, label %end\nkeep:\nbr label %end\nend:\n"
        "%w = phi i32 [%v, %keep], [0, %entry]",
        "%p = insertelement <2 x i32> zeroinitializer, i32 %v, i32 0\n"
        "%h = bitcast <2 x i32> %p to <4 x i16>\n%e = extractelement <4 x i16> %h, i32 2\n"
        "%z = zext i16 %e to i32\n%s = add i32 %t, 2147483600\n%w = or i32 %z, %s",
    ],
)
def test_unused_poison_is_legal(escape):
    out = np.zeros(64, np.int32)
    run(f"{OVERFLOW}%small = icmp ult i32 %t, 48\n{escape}\n{store('i32', '%w')}", out=out)
    assert out[47] == 2**31 - 1


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("%q = urem i32 7, %t", "lane 0: integer division by zero"),
        ("%q = sdiv i32 -2147483648, -1", "signed division overflows"),
        ("%c = icmp ne i32 %t, 9\ncall void @llvm.assume(i1 %c)", "lane 9: an assumption"),
        ("call void @llvm.trap()", "the kernel trapped"),
        ("unreachable\nnext:", "reached `unreachable`"),
    ],
)
def test_undefined_behaviour(body, words):
    assert words in fault(body)
