"""Compiles rungs of the ladder, and writes NAME.s for each. It reads their list as JSON."""

import json
import sys
from importlib import import_module
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.experimental.gluon._runtime import GluonASTSource

from .ordering import with_orders, without_pin_nops


def add_orders(backend=None, stages=None, *_):
    """Triton calls this with its stages, and with nothing for a cache key."""
    if stages is None:
        return "orders", "orders"
    make_llir = stages["llir"]
    stages["llir"] = lambda source, metadata: with_orders(make_llir(source, metadata))
    return None


def assembly(kernel, target, waves, element, constants, peephole=False):
    module, name = kernel.split(".")
    function = getattr(import_module(f".{module}", __package__), name)
    pointers = dict.fromkeys("ABQV", f"*{element}") | dict.fromkeys(("C", "OUT"), "*fp16")
    types = pointers | {"KEYS": f"*{element}", "SA": "*u8", "SB": "*u8", "scale": "fp32"}
    types |= dict.fromkeys(constants, "constexpr")
    signature = {argument: types.get(argument, "i32") for argument in function.arg_names}
    # What Triton's launcher infers for aligned tensors under 2 GiB and sizes divisible by 16.
    aligned, small = ["tt.divisibility", 16], ["tt.pointer_range", 32]
    hints = {
        (index,): [aligned, small] if kind.startswith("*") else [aligned]
        for index, kind in enumerate(signature.values())
        if kind not in ("fp32", "constexpr")
    }
    options = {"num_warps": waves, "enable_fp_fusion": True}
    if waves == 8:
        options |= {"llvm_fn_attrs": "amdgpu-agpr-alloc=0", "waves_per_eu": 2}
    source = GluonASTSource(function, signature, constants, hints)
    compiled = triton.compile(source, target=GPUTarget("hip", target, 64), options=options)
    return without_pin_nops(compiled.asm["amdgcn"]) if peephole else compiled.asm["amdgcn"]


def main():
    triton.knobs.runtime.add_stages_inspection_hook = add_orders
    for name, design in json.load(sys.stdin).items():
        print(name, file=sys.stderr)
        Path(sys.argv[1], f"{name}.s").write_text(assembly(**design))


if __name__ == "__main__":
    main()
