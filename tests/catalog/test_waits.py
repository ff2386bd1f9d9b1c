"""The bit fields of catalogs/waits.toml, against what LLVM prints for the same immediates."""

import re

import pytest

from rocke.catalog import ArchTarget
from rocke.catalog.waits import waits_of
from rocke.toolchain import select

KERNEL = """
declare void @llvm.amdgcn.{name}(i{bits})
define amdgpu_kernel void @k() #0 {{
  call void @llvm.amdgcn.{name}(i{bits} {immediate})
  ret void
}}
attributes #0 = {{ noinline optnone }}
"""


@pytest.mark.parametrize("gfx", ["gfx942", "gfx1100", "gfx1201", "gfx1250"])
def test_llvm_reads_each_counter_where_the_catalog_puts_it(gfx):
    target = ArchTarget.from_gfx(gfx)
    toolchain = select("builtin", target)
    for instruction in waits_of(target.isa).instructions:
        for counter, fields in instruction.counters.items():
            limit = (1 << sum(width for _, width in fields)) - 3
            immediate = instruction.immediate({counter: limit})
            text = KERNEL.format(name=instruction.name, bits=instruction.bits, immediate=immediate)
            waits = re.findall(r"^\s*(s_wait.*)", toolchain.assembly(text, target), re.M)
            assert {f"s_waitcnt {counter}({limit})", f"s_wait_{counter} {limit:#x}"} & set(waits)
