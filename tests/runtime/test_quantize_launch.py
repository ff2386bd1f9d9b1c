"""Quantising the GPU arrays of a library other than torch, on a stand-in for the driver."""

import ctypes
import sys

import numpy as np
import pytest
from runtime.stand_ins import InterfaceArray

import rocke as rk
from rocke.runtime.gpu.driver import Gpu


class Array(InterfaceArray):
    """The class also stands for its library, which has `empty`."""

    __module__ = "arrays_like_cupy"

    def __init__(self, array):
        super().__init__(array, stream=0x7000)
        self.dtype, self.shape, self.strides = array.dtype, array.shape, array.strides

    def __dlpack_device__(self):
        return 2, 0

    def swapaxes(self, first, second):
        return Array(self.array.swapaxes(first, second))

    def item(self):
        return self.array.item()

    @staticmethod
    def empty(shape, dtype):
        return Array(np.zeros(shape, dtype))


@pytest.fixture
def cuda(install, monkeypatch):
    monkeypatch.setitem(sys.modules, Array.__module__, Array)
    return install("cuda")


def waits(stand_in):
    return [call for call in stand_in.calls if call.startswith("wait for")]


def test_each_step_is_one_launch_and_no_wait(cuda):
    x = Array(np.ones((70, 40), np.float16))
    for _ in range(2):
        tensor = rk.quantize(x, "mxfp4", axis=0, scale_layout="gfx950_shuffled")
        compact = tensor.with_scale_layout("compact")
        values = compact.dequantize("fp16")
    assert (len(cuda.launches), waits(cuda)) == (6, [])
    host = rk.quantize(x.array, "mxfp4", axis=0)
    pairs = (
        (compact.data, host.data),
        (compact.scales, host.scales),
        (values, host.dequantize("fp16")),
    )
    for found, wanted in pairs:
        assert (type(found), found.shape, found.strides) == (Array, wanted.shape, wanted.strides)


def test_only_a_tensor_scale_that_the_host_lacks_waits(cuda, monkeypatch):
    # The stand-in copies only from memory that it allocated.
    monkeypatch.setattr(Gpu, "copy_out", lambda _, *arguments: ctypes.memmove(*arguments))
    x = Array(np.ones((16, 64), np.float16))
    rk.quantize(x, "nvfp4", tensor_scale=0.5)
    assert not waits(cuda)
    rk.quantize(x, "nvfp4")
    assert len(waits(cuda)) == 1
    cuda["capturing"] = 1
    assert rk.quantize(x, "nvfp4", tensor_scale=0.25).tensor_scale == 0.25
    for scale in (None, Array(np.ones(1, np.float32))):
        with pytest.raises(rk.ContractError, match="being captured"):
            rk.quantize(x, "nvfp4", tensor_scale=scale)
