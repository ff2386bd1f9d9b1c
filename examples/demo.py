"""The whole way through, with no GPU: quantise, compile for gfx1250, save, simulate, compare."""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from gemm import gemm

import rocke as rk

TILE = 128
TOLERANCE = 1e-5


def multiply(a, b, target, folder, emitters=("llvm",)):
    """Compile `gemm` for scaled `a` and `b`, save it and run it. True if the result is right."""
    (m, k), n = a.shape, b.shape[0]
    c = np.empty((m, n), np.float32)
    built = gemm.compile(a, b, c, target=target)
    used = built.resources
    print(f"\n{target}: c[{m}, {n}] = a[{m}, {k}] @ b[{n}, {k}].T in {a.format}")
    for atom in built.atoms:
        print(f"  atom       {atom.op_id} ({atom.mnemonic})")
    print(
        f"  resources  {used['vgprs']} VGPRs, {used['sgprs']} SGPRs,"
        f" {used['lds_bytes']} bytes of LDS, {used['scratch_bytes']} of scratch"
    )

    stem = folder / f"gemm_{built.target.gfx}"
    folder.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".ll").write_text(built.llvm_ir)
    stem.with_suffix(".hip").write_text(built.hip)
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        built.save(stem.with_suffix(".hsaco"))
    print(f"  wrote      {stem}.ll, .hip, .hsaco and .json")
    for note in notes:
        print(f"  note       {note.message}")

    expected = a.dequantize(np.float64) @ b.dequantize(np.float64).T
    is_right = True
    for emitter in emitters:
        c.fill(np.nan)
        built.run((rk.cdiv(m, TILE), rk.cdiv(n, TILE)), a, b, c, emitter=emitter)
        error = np.abs(c - expected).max() / (np.abs(expected).max() or 1)
        print(f"  error      {error:.1e} of the largest float64 output ({emitter}, simulated)")
        is_right &= bool(error <= TOLERANCE)
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx1250")
    parser.add_argument("--format", default="mxfp8")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder to write to")
    options = parser.parse_args()

    # No size is a multiple of the tile, and magnitudes differ from block to block.
    rng = np.random.default_rng(0)
    x, w = (
        rng.standard_normal((rows, 576)) * np.exp2(rng.integers(-3, 4, (rows, 18))).repeat(32, 1)
        for rows in (200, 336)
    )
    a, b = rk.quantize(x, options.format), rk.quantize(w, options.format)
    return 0 if multiply(a, b, options.target, options.out) else "the result is wrong"


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (rk.RockeError, OSError) as error:
        sys.exit(f"demo: {error}")
