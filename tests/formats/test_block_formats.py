import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from system_tools import ROOT

from rocke.errors import InputError
from rocke.formats import FORMAT_NAMES, BlockFormat, ScaleLayout, block_format


def test_named_formats():
    found = {name: block_format(name.upper()) for name in FORMAT_NAMES}
    assert {name: (f.element, f.scale, f.block_k, f.name) for name, f in found.items()} == {
        "mxfp8": ("fp8e4m3", "e8m0", 32, "mxfp8"),
        "mxbf8": ("bf8e5m2", "e8m0", 32, "mxbf8"),
        "mxfp6": ("fp6e2m3", "e8m0", 32, "mxfp6"),
        "mxbf6": ("fp6e3m2", "e8m0", 32, "mxbf6"),
        "mxfp4": ("fp4e2m1", "e8m0", 32, "mxfp4"),
        "nvfp4": ("fp4e2m1", "fp8e4m3", 16, "nvfp4"),
    }


def test_spellings_give_one_frozen_key():
    format = BlockFormat(ml_dtypes.float4_e2m1fn, "UE8M0", np.int64(32))
    assert {format: 1}[block_format("mxfp4")] == 1
    with pytest.raises(AttributeError):
        format.block_k = 16


def test_every_name_reads_back():
    format = BlockFormat("fp8", "f32", block_k=128, block_rows=64)
    assert format.name == "fp8e4m3_fp32_64x128"
    assert block_format(format.name) == format


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BlockFormat("fp4", "bf8e5m2", 32), "bf8e5m2 cannot be a block's scale"),
        (lambda: BlockFormat("e8m0", "fp8", 32), "e8m0 cannot be a block's element"),
        (lambda: BlockFormat("fp4", "e8m0", 0), "block_k is 0"),
        (lambda: BlockFormat("fp4", "e8m0", 32.0), "block_k is 32.0"),
        (lambda: BlockFormat("fp4", "e8m0", 32, -1), "block_rows is -1"),
        (lambda: block_format("mxf4"), "did you mean mxfp4"),
        (lambda: ScaleLayout("gfx950"), "gfx950_shuffled"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_descriptions_do_not_load_numpy():
    code = "import sys, rocke.formats as f; f.block_format('mxfp4'); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "False\n"
