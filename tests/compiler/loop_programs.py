"""Seeded random loops around one or two mmas. Pipelined, each must give the bits of one stage.

The tests run the first seeds. To search further, name a range of them:

    PYTHONPATH=.:tests python -m compiler.loop_programs 1000 1200
"""

import random
import runpy
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from rocke.passes.context import LdsOverflowError

HEADS = ["for at in range(0, k.shape[0], BN):", "for at in range(k.shape[0] - BN, -1, -BN):"]
KEYS = [
    "rk.load(k, (at, 0), (BN, D))",
    "rk.load(k, (order[at // BN] * BN, 0), (BN, D))",
    "rk.load(k, (at, 0), (BN, D)) * rk.full((1, 1), 0.5, 'fp16')",
]
ADJUSTMENTS = [
    "s = s * 0.25",
    "s = rk.where(at + rk.arange(BN) < 150, s, -9.0)",
    "s = s * gain",
    "s = s + notes[0]",
    "s = s - peak * 0.125",
    "s = s + rk.max(acc, 1, keepdims=True) * 0.001",
]
WEIGHTS = [
    "p = rk.maximum(s, 0) * 0.125",
    "p = rk.tanh(s); total = total + rk.sum(p, 1, keepdims=True)",
    "new = rk.maximum(peak, rk.max(s, 1, keepdims=True)); p = rk.exp2(s - new);"
    " acc = acc * rk.exp2(peak - new); peak = new",
    "new = rk.maximum(rk.max(s, 1, keepdims=True), peak); fade = rk.exp((peak - new) * 0.5);"
    " p = rk.exp((s - new) * 0.5); acc = fade * acc; total = total * fade + 1; peak = new",
]
PRODUCTS = [
    "acc = rk.mma(p.astype('fp16'), rk.load(v, (at, 0), (BN, D)), acc)",
    "acc = rk.mma(p.astype('fp16'), rk.load(v, (at, 0), (BN, D)), acc)",
    "acc = rk.mma(p.astype('fp16'), keys, acc)",
    "acc = acc + rk.mma(p.astype('fp16'), rk.load(v, (at + 8, 0), (BN, D)))",
    "acc = rk.mma(rk.load(q, (0, 0), (BM, BN)), rk.load(v, (at, 0), (BN, D)), acc) + rk.max(p)",
]
ENDINGS = [
    "gain = gain * 0.5",
    "gain, other = other, gain",
    "if at == BN:\n            gain = gain + 1",
    "rk.store(notes, 0, gain)",
    "gain = rk.sum(total) * 0.0001",
    "rk.store(out, (0, 0), acc)",
]
TEMPLATE = """
import rocke as rk

@rk.kernel
def loop(q, k, v, order, notes, out, gain, BM: rk.Const, BN: rk.Const, D: rk.Const):
    queries, acc, other = rk.load(q, (0, 0), (BM, D)), rk.zeros((BM, D)), gain * 2
    peak, total = rk.full((BM, 1), -50.0), rk.zeros((BM, 1))
    {head}
        {body}
    rk.store(out, (0, 0), acc + total + peak + gain)
"""


def random_source(rng):
    lines = [
        f"keys = {rng.choice(KEYS)}",
        "s = rk.mma(queries, keys.T)",
        *rng.sample(ADJUSTMENTS, rng.randint(0, 2)),
        rng.choice(WEIGHTS),
        rng.choice(PRODUCTS),
        *rng.sample(ENDINGS, rng.randint(0, 2)),
    ]
    return TEMPLATE.format(head=rng.choice(HEADS), body="\n        ".join(lines))


def check(seed, folder):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    path = Path(folder, f"loop_{seed}.py")
    path.write_text(random_source(rng))
    kernel = runpy.run_path(str(path))["loop"]
    rows, length, size = 128, rng.choice([0, 64, 190, 256]), rng.choice([64, 64, 60])
    q, k, v = (data.normal(size=(n, size)).astype(np.float16) for n in (rows, length, length))
    options = {"target": rng.choice(["gfx942", "gfx950", "gfx950", "gfx1250"]), "waves": 4}
    order, results = data.permutation(4).astype(np.int32), []
    for stages in (1, rng.choice([2, 2, 3])):
        notes, out = np.ones(1, np.float32), np.zeros((rows, 64), np.float32)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* spills |stages=")
            kernel[1](q, k, v, order, notes, out, 0.75, rows, 64, 64, stages=stages, **options)
        results.append(out)
    np.testing.assert_array_equal(*results)


if __name__ == "__main__":
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(*map(int, sys.argv[1:])):
            try:
                check(seed, folder)
            except LdsOverflowError:
                pass
            except Exception as error:
                failures += 1
                print(f"{seed}:{random_source(random.Random(seed))}{error!r}\n", flush=True)
    sys.exit(failures > 0)
