"""Counts the instructions that scans, sorts and top-k compile to. It needs no GPU."""

import argparse
import re

import rocke as rk

CASES = {
    "`cumsum` of 4096": ((4096,), (4096,), lambda x: [rk.cumsum(x, 0)]),
    "`sort` of 1024": ((1024,), (1024,), lambda x: [rk.sort(x, 0)]),
    "`sort` of 4096": ((4096,), (4096,), lambda x: [rk.sort(x, 0)]),
    "`topk` 8 of 256, 16 rows": ((16, 256), (16, 8), lambda x: rk.topk(x, 8, 1)),
    "`topk` 256 of 256, 16 rows": ((16, 256), (16, 256), lambda x: rk.topk(x, 256, 1)),
}


@rk.kernel
def applied(x, values, indices, SHAPE: rk.Const, function: rk.Const):
    origin = (0,) * len(SHAPE)
    for out, tile in zip((values, indices), function(rk.load(x, origin, SHAPE)), strict=False):
        rk.store(out, origin, tile)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx950", help="an AMD target")
    target = parser.parse_args().target
    print(f"| On {target} | Instructions | Registers | LDS bytes |\n|---|---|---|---|")
    for name, (shape, result, function) in CASES.items():
        specs = rk.spec("fp32", shape), rk.spec("fp32", result), rk.spec("i32", result)
        built = applied.compile(*specs, shape, function, target=target, waves=4)
        count = len(re.findall(r"^\s+(?:v|s|ds|buffer|global)_\w+", built.isa, re.MULTILINE))
        print(f"| {name} | {count} | {built.resources['vgprs']} | {built.resources['lds_bytes']} |")
