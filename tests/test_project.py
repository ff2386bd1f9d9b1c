"""Rules of the project as a whole: its layers, its public interface and its packages."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest
from system_tools import ROOT

import rocke as rk
from goldens import interface

SOURCE_FOLDERS = ("rocke", "catalogs", "emitters")
# Each may import only itself and those before it.
LAYERS = [
    *("properties", "integers", "errors", "validation", "files", "cache", "dtypes", "layout"),
    "catalogs",
    *("catalog", "formats", "checkpoints", "ir", "language", "machine_code", "passes", "codegen"),
    *("toolchain", "timing", "sim", "runtime", "jit", "library", "torch_ops", "nn", "emitters"),
    *("cli", "__main__"),
]
# rocke finds an emitter by name, and an emitter only spells what the passes decided.
LAST_LAYER_FOR_EMITTERS = "ir"


def source_files(root=ROOT):
    """Each file under the path that it has when installed."""
    for folder in SOURCE_FOLDERS:
        for path in (root / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                yield f"{'rocke/' * (folder != 'rocke')}{path.relative_to(root).as_posix()}", path


def backward_imports(installed, source):
    """Anywhere in the file: at the top, in a function, or for type checking."""
    *package, _ = parts = installed.removesuffix(".py").split("/")
    last = LAST_LAYER_FOR_EMITTERS if parts[1] == "emitters" else parts[1]
    allowed = {parts[1], "__version__", *LAYERS[: LAYERS.index(last) + 1]}
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(package))
            names = [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("rocke", "rk"):
            names = [f"rocke.{node.attr}"] * (node.attr in rk.__all__)
        for name in (name.split(".") for name in names if name.startswith("rocke.")):
            home = rk._HOME_OF[name[1]].split(".") if name[1] in rk.__all__ else name
            if home[1] not in allowed:
                yield f"{installed}:{node.lineno}: {'.'.join(name)}"


def test_imports_run_one_way():
    found = [
        line
        for installed, path in source_files()
        if path.suffix == ".py" and installed != "rocke/__init__.py"
        for line in backward_imports(installed, path.read_text())
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    from rocke.sim import launch",
        "from .. import runtime",
        "import rocke.emitters.llvm",
        "from rocke import matmul",
        "import rocke as rk\nrk.matmul",
    ],
)
def test_a_backward_import_is_found(source):
    assert list(backward_imports("rocke/passes/planted.py", source))


def import_graph():
    """What each module imports of rocke when it runs, inside functions too."""
    files = {
        installed.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path
        for installed, path in source_files()
        if path.suffix == ".py"
    }
    graph = {}
    for module, path in files.items():
        tree, graph[module] = ast.parse(path.read_text()), set()
        for node in ast.walk(tree):
            if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
                node.body = []
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    graph[module].add(name if name in files else node.module)
    return graph


def test_no_modules_import_each_other():
    graph = import_graph()
    TopologicalSorter(graph).prepare()
    graph["rocke.ir.nodes"].add("rocke.ir.builder")
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()


def test_the_public_interface_only_grows():
    gone = sorted(interface.stored() - interface.current())
    assert not gone, "programs may depend on these:\n" + "\n".join(gone)


def test_what_is_new_in_the_public_interface_is_pinned():
    new = sorted(interface.current() - interface.stored())
    assert not new, (
        "make these private, or run `make goldens` to keep them for good:\n" + "\n".join(new)
    )


def test_type_checkers_see_every_public_name():
    text = (ROOT / "rocke" / "__init__.pyi").read_text()
    assert set(re.findall(r"\b(\w+) as \1\b", text)) == {*rk.__all__, "nn"}


def test_every_public_name_is_documented():
    pages = "\n".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", pages, re.DOTALL))
    absent = []
    for line in sorted(interface.current()):
        if re.fullmatch(r"[\w.]+", line):
            pattern = rf"\b{line.split('.')[-1]}\b"
        elif command := re.fullmatch(r"rocke (\w+)", line):
            pattern = rf"rocke {command[1]}\b"
        else:
            continue
        absent += [line] * (not re.search(pattern, code))
    assert not absent, f"docs/ does not mention {' '.join(absent)}"


def python(*arguments, folder, site=None):
    """With `site`, that is the only rocke installed: -S keeps an editable one out of sight."""
    environment, flags = dict(os.environ), []
    if site:
        libraries = map(sysconfig.get_path, ("purelib", "platlib"))
        environment["PYTHONPATH"], flags = os.pathsep.join([str(site), *libraries]), ["-S"]
    command = [sys.executable, *flags, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def test_a_query_loads_neither_llvm_nor_numpy():
    script = """
import sys, rocke
mma = rocke.ArchTarget.from_gfx("gfx1250").mma
assert mma.enumerate(a_dtype="fp8", scales=("e8m0", "e8m0", 32))
print(*sys.modules)
"""
    loaded = set(python("-c", script, folder=ROOT).split())
    assert "rocke.catalog" in loaded
    assert not loaded & {"numpy", "ml_dtypes", "llvmlite", "jinja2", "lark", "typer", "rich"}


USER_SCRIPT = """
import numpy as np
import rocke as rk

@rk.kernel
def square(a, c):
    x = rk.load(a, (0, 0), (16, 128))
    rk.store(c, (0, 0), rk.mma(x, x.T))

a, c = rk.quantize(np.full((16, 128), 3.0), "mxfp8"), np.zeros((16, 16), np.float32)
built = square[1](a, c, target="gfx950")
assert (c == 9 * 128).all() and "__global__" in built.hip
assert rk.parse_kernel(built.ir).compile().hsaco == built.hsaco
assert (rk.matmul(a, a.T, target="gfx950") == c).all()
print(rk.__file__)
"""


def test_the_packages_install_and_work(tmp_path):
    checkout, dist, site, elsewhere = (tmp_path / n for n in ("checkout", "dist", "site", "user"))
    litter = shutil.ignore_patterns(".*", "build", "dist", "out", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, checkout, ignore=litter)
    # This makes the sdist, and then the wheel from the sdist.
    python("-m", "build", "--no-isolation", "--outdir", dist, checkout, folder=tmp_path)
    (wheel,), (_sdist,) = dist.glob("*-py3-none-any.whl"), dist.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == set(dict(source_files(checkout)))

    options = ["--no-deps", "--no-index", "--disable-pip-version-check", "--target", site]
    python("-m", "pip", "install", *options, wheel, folder=tmp_path)
    elsewhere.mkdir()
    # A script that starts in the checkout imports the checkout's rocke, not the installed one.
    for folder, home in [(elsewhere, site), (checkout, checkout)]:
        (folder / "script.py").write_text(USER_SCRIPT)
        assert python("script.py", folder=folder, site=site).startswith(str(home))
    header = python(site / "bin" / "rocke", "export", "c", folder=elsewhere, site=site)
    assert "rocke_by_op_id" in header
