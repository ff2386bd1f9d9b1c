"""Runs single passes on short IR text."""

from textwrap import dedent

import rocke as rk
from rocke.codegen.compile import PASSES, new_context
from rocke.ir.parser import parse_module
from rocke.ir.printer import print_module
from rocke.ir.verify import verify
from rocke.passes.options import Options

MATRICES = "%a: tensor<fp16, rank=2>, %b: tensor<fp16, rank=2>, %c: tensor<fp32, rank=2>"


def kernel_text(body, parameters=MATRICES, gfx="gfx950", after=None, assumed=""):
    header = f'rocke 1\ntarget "{gfx}"\n' + (f'after "{after}"\n' if after else "")
    return f"{header}kernel @k({parameters})\n{assumed}{{{dedent(body)}}}\n"


def aligned(*names):
    """What contiguous fp16 matrices with rows of whole vectors allow a pass to assume."""
    lines = (
        "assume unit_stride(%{0}.data, axis=1)\nassume aligned(%{0}.data, axis=1, value=16)\n"
        "assume small(%{0}.data)\nassume divisible(%{0}.data, axis=1, value=8)\n"
    )
    return "".join(map(lines.format, names))


def context_of(module, waves=4, stages=2):
    return new_context(module, rk.ArchTarget.from_gfx(module.target), 22, Options(waves, stages))


def run(name, module, **options):
    """Run one pass in place, check its result, and return the text of that."""
    PASSES[name](module.function, context_of(module, **options))
    verify(module.function)
    return print_module(module._replace(after=name), locations=False)


def before(name, text, **options):
    """The module that a pass gets from this source, read back from the text of the one before."""
    module = parse_module(text)
    for earlier in list(PASSES)[: list(PASSES).index(name)]:
        text = run(earlier, module, **options)
    return parse_module(text)


def names(block):
    return [op.name for op in block.ops]


def all_of(module, name):
    return [op for op in module.function.body.walk() if op.name == name]
