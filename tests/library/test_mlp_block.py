"""A real model's MLP block, by the example."""

import os
import runpy
from pathlib import Path

import pytest

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples/mlp_block.py")


@pytest.fixture(scope="module")
def block():
    try:
        return EXAMPLE["load_block"]()
    except (ImportError, OSError) as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the model cannot be downloaded: {error}")


@pytest.mark.targets(*EXAMPLE["TARGETS"])
@pytest.mark.parametrize("format", EXAMPLE["FORMATS"])
def test_smollm2(block, target, device, format):
    result, worst = EXAMPLE["run_block"](*block, format, target, device)
    assert result.shape == (16, 576) and worst < 1e-5
    assert EXAMPLE["distance"](result, EXAMPLE["reference_block"](*block, format)) < 1e-3
