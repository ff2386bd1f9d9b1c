"""Files as people save them, names that are no identifiers, and sizes past the limits."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from system_tools import ROOT, llvm_tool, missing

import rocke as rk

PYTHON = """\
import rocke as rk

@rk.kernel
def double(x, größe: rk.Const = 8):
    for row in range(x.shape[0]):  # für jede Zeile →
        rk.store(x, (row, 0), rk.load(x, (row, 0), größe) * 2)

@rk.kernel
def mistaken(x):
    größe = "→"; rk.load(x, größe)
"""
SAVED_AS = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("    ", "\t").replace("\n  %", "\n\t%"),
    "no final newline": str.rstrip,
}
MATRIX = rk.spec("fp32", (4, 8))


def saved(text, path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return str(path)


@pytest.mark.parametrize("way", SAVED_AS)
def test_python_as_people_save_it(way, tmp_path):
    clean = runpy.run_path(saved(PYTHON, tmp_path / "clean" / "k.py"))
    odd = runpy.run_path(saved(SAVED_AS[way](PYTHON), tmp_path / "my kernels" / "k.py"))
    first, second = (names["double"].compile(MATRIX, target="GFX950") for names in (clean, odd))
    assert first.hsaco == second.hsaco
    with pytest.raises(rk.CompileError) as caught:
        odd["mistaken"].compile(MATRIX, target="gfx950")
    heading, code, caret, _ = str(caught.value).split("\n")
    assert heading.startswith("k.py:10:")
    assert code[caret.index("^") : len(caret)] == "rk.load(x, größe)"


def test_text_as_people_save_it(tmp_path):
    clean = "// größer →\n" + (ROOT / "examples" / "gemm_relu.rk").read_text()
    text = clean
    for change in SAVED_AS.values():
        text = change(text)
    kernels = (
        rk.parse_kernel(clean),
        rk.parse_kernel(text),
        rk.load_kernel(saved(text, tmp_path / "a b.rk")),
    )
    assert len({kernel.compile(target="gfx942").hsaco for kernel in kernels}) == 1


@pytest.mark.parametrize("name", ["class", "größe", 'a"b', "*/ #error\\", "llvm.trap\n"])
def test_names_stay_text(name, tmp_path):
    llvm_tool("clang")
    x, y = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    # The second name is what the first one's size is called, and the file has the odd name too.
    source = f"""
with rk.Builder({name!r}, {{{name!r}: x, {name + "_size0"!r}: y, "int": 3}}) as builder:
    source, destination, step = builder.parameters
    rk.store(destination, 0, rk.load(source, 0, 8) + step)
"""
    names = runpy.run_path(
        saved(source, tmp_path / (name.replace("/", "") + ".py")), {"rk": rk, "x": x, "y": y}
    )
    built = names["builder"].kernel().compile(x, y, 3, target="gfx1100")
    for step, emitter in enumerate(("llvm", "hip"), 1):
        built.run(1, x, y, step, emitter=emitter)
        assert (y == x + step).all()
    again = rk.parse_kernel(built.ir).compile()
    assert (again.ir, again.hsaco) == (built.ir, built.hsaco)


def test_a_kernel_from_a_notebook_cell(tmp_path):
    try:
        import IPython  # noqa: F401
    except ImportError:
        missing("IPython", "pip install ipython")
    cells = [
        "import numpy as np, rocke as rk\nx = np.ones(4, np.int32)",
        "def plus(t):\n    return t + 1",
        "%pwd\n@rk.kernel\ndef k(x):\n    rk.store(x, 0, plus(rk.load(x, 0, 4)))",
        "k[1](x, target='gfx942'); print('first', x)",
        "def plus(t):\n    return t + 10",
        "k[1](x, target='gfx942'); print('second', x)",
        "@rk.kernel\ndef k(x):\n    rk.store(x, 0, 1.5)",
        "try: k[1](x, target='gfx942')\nexcept rk.CompileError as error: print(error)",
    ]
    script = (
        "from IPython import InteractiveShell\n"
        f"shell = InteractiveShell(ipython_dir={str(tmp_path)!r})\n"
        f"for cell in {cells!r}: shell.run_cell(cell, store_history=True).raise_error()"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert "first [2 2 2 2]\nsecond [12 12 12 12]" in done.stdout, done.stdout + done.stderr
    assert (
        "1.5 does not fit in i32 (-2147483648 to 2147483647)\n    rk.store(x, 0, 1.5)\n    ^^^"
        in done.stdout
    )


def test_a_function_ends_where_python_says(tmp_path):
    source = """
if True:
    @rk.kernel
    def k(
        x,
    ):
        rk.store(x, 0, len('''
flush left''') + \\
1)
# a comment
        rk.store(x, 1, 2)
        '''dead code
flush left'''
    other = 1
else:
    pass
"""
    x = np.zeros(2, np.int32)
    runpy.run_path(saved(source, tmp_path / "k.py"), {"rk": rk})["k"][1](x, target="gfx942")
    assert x.tolist() == [12, 2]


def test_a_function_without_source_is_refused():
    with pytest.raises(rk.CompileError, match=r"(?s)cannot read the source.*rk\.Builder"):
        rk.kernel(eval("lambda: None")).compile(target="gfx942")


UNDER_A_CAP = r"""
import resource, sys
sys.path.insert(0, "tests")
import rocke as rk
from language.support import define

resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

def python(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return lambda: rk.kernel(define(f"def k(x, n):\n{body}", {"rk": rk})["k"])

def text(body):
    head = "rocke 1 kernel @k(%x: tensor<fp32, rank=1>, %n: i32)"
    return lambda: rk.parse_kernel(head + "{" + body + "}")

CASES = [
    python("rk.zeros((1 << 20, 1 << 20))"),
    python("rk.store(x, 0, rk.load(x, 0, 9999999))"),
    python("rk.zeros([1] * 17)"),
    python("for i in rk.static_range(10**12): pass"),
    python("for i in rk.static_range(10**30): pass"),
    python("y = [n for i in range(10**12)]"),
    python("for i in rk.static_range(4096):", " for j in rk.static_range(4096): pass"),
    python("for i in rk.static_range(4096):", " for j in rk.static_range(4096): n = n ** 16"),
    python(*(" " * depth + "if n:" for depth in range(40)), " " * 40 + "pass"),
    python("k(x, n)"),
    python("y = " + "n + " * 800 + "n"),
    python("y = '" + "x" * 5_000_000 + "'"),
    text(" " * 5_000_000),
    text("tile.if(true) {" * 100_000 + "}" * 100_000),
    text("tile.barrier()" * 100_000),
    text("%y = tile.broadcast(0, shape=[" + "1," * 1_000_000 + "])"),
    text("%" + "a" * 1_000_000 + " = tile.neg(%n)"),
    text("%y = tile.arange(size=99999999999999)"),
]
for case in CASES:
    try:
        case().compile(rk.spec("fp32", (8,)), 1, target="gfx942")
        print("accepted")
    except rk.CompileError as error:
        print(error.fact[:200])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_limits_are_refused_under_a_cap_on_memory_and_time():
    done = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    messages = done.stdout.splitlines()
    assert len(messages) == 18
    assert [text for text in messages if "limit of" not in text and "too deeply" not in text] == []
