"""Arrays of other libraries."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from runtime.samples import fresh_axpy, integers
from runtime.stand_ins import DLPackArray, InterfaceArray, gpu_tensor

import rocke as rk
from rocke.runtime.arguments import describe
from rocke.runtime.arrays import address_of, device_of, empty_like_kind, memory_of
from rocke.runtime.signatures import signature

axpy = fresh_axpy()
TORCH_TYPES = {
    "bfloat16": "bf16",
    "float16": "fp16",
    "float64": "fp64",
    "float8_e4m3fn": "fp8e4m3",
    "float8_e4m3fnuz": "fp8e4m3fnuz",
    "float8_e5m2": "bf8e5m2",
    "float8_e5m2fnuz": "bf8e5m2fnuz",
    "float8_e8m0fnu": "e8m0",
    "int8": "i8",
    "uint16": "u16",
    "bool": "bool",
}


@pytest.mark.parametrize(("name", "dtype"), TORCH_TYPES.items())
def test_every_way_in_gives_the_same_view(torch, name, dtype):
    tensor = torch.empty(6, 10, dtype=getattr(torch, name))[1:, 2::3].T
    item = tensor.element_size()
    expected = dtype, (3, 5), (3 * item, 10 * item), tensor.data_ptr()
    for array in (tensor, DLPackArray(tensor), DLPackArray(tensor, (10, 3))):
        assert memory_of(array)[:4] == expected
    assert memory_of(array).device == ("hip", 3)


def test_host_tensors_run_on_the_simulator(torch):
    x, y = torch.from_numpy(integers(32, 20)).bfloat16(), torch.from_numpy(integers(20, 32)).T
    for wrap in (torch.nn.Parameter, DLPackArray):
        expected = x * 2 + y + 3
        axpy[1](wrap(x), 2.0, wrap(y), target="gfx950")
        assert torch.equal(y, expected)


def test_packed_fp4_counts_bytes(torch):
    packed = torch.tensor([[0x21, 0xF3] * 8], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    for array in (packed, DLPackArray(packed), gpu_tensor(packed)):
        with pytest.raises(rk.ContractError, match=r"argument w: it holds packed(.|\n)*ScaledTe"):
            describe("w", array)
    scales = torch.tensor([[128]], dtype=torch.uint8).view(torch.float8_e8m0fnu)
    tensor = rk.ScaledTensor(packed, scales, "mxfp4")
    assert describe("w", tensor).shape == (1, 32)
    assert describe("w", tensor).memrefs["data"].address == packed.data_ptr()
    assert tensor.dequantize()[0, :4].tolist() == [1, 2, 3, -12]


def test_arrays_whose_memory_is_not_their_value_are_refused(torch):
    x = torch.ones(4, 4)
    for array, words in [
        (x.to_sparse(), "sparse"),
        (x.to("meta"), "is on meta"),
        (x.cfloat().conj().imag, "negation"),
        (x.cfloat(), "unknown dtype"),
        (DLPackArray(x.cfloat()), "DLPack type"),
        (DLPackArray(x.clone().requires_grad_()), "cannot be shared"),
        (DLPackArray(x, (8, 0)), "device type 8"),
        (np.ma.ones((4, 4)), "mask"),
        (np.ones((4, 4), ">f4"), "other order"),
        ([1.0], "a list is not an array"),
    ]:
        with pytest.raises(rk.ContractError, match=f"argument x: .*{words}"):
            axpy[1](array, 1.0, x, target="gfx950")


def test_what_the_protocols_say_of_streams_and_writing(install):
    install("cuda")
    x = integers(4, 6)
    cases = [{}, {"stream": 1}, {"stream": 2}, {"version": 2}]
    assert [memory_of(InterfaceArray(x, **each)).stream for each in cases] == [None, 0, 2, 0]
    assert memory_of(InterfaceArray(x)).strides_bytes == (24, 4)
    x.flags.writeable = False
    assert not memory_of(InterfaceArray(x)).writable and not memory_of(DLPackArray(x)).writable
    assert (device_of(InterfaceArray(x)), address_of(InterfaceArray(x))) == (
        ("cuda", 1),
        x.ctypes.data,
    )


def test_results_are_of_the_kind_of_their_model(torch, monkeypatch):
    made = empty_like_kind(torch.ones(1), (2, 3), "bf16")
    assert (type(made), made.shape, made.dtype) == (torch.Tensor, (2, 3), torch.bfloat16)
    assert empty_like_kind(rk.quantize(integers(2, 32), "mxfp4"), (2,), "bf16").dtype == "bfloat16"
    library = SimpleNamespace(empty=lambda shape, **how: (shape, how), float16="its own")
    standard = DLPackArray(integers(1), (2, 1))
    standard.__array_namespace__, standard.device = lambda: library, "there"
    assert empty_like_kind(standard, [2], "fp16") == ((2,), {"dtype": "its own", "device": "there"})
    monkeypatch.setitem(sys.modules, "cupylike", library)
    other = type("Array", (DLPackArray,), {"__module__": "cupylike.core"})(integers(1), (2, 1))
    assert empty_like_kind(other, [2], "fp16") == ((2,), {"dtype": np.float16})


def test_signatures_differ_in_all_that_a_contract_can_ask(torch):
    def different():
        x, frozen = np.zeros((8, 64), "f4"), np.zeros((8, 64), "f4")
        frozen.flags.writeable = False
        t, q = torch.zeros(8, 64), rk.quantize(x, "mxfp8")
        views = [[v, v[:4], v[:, :32], v[:, 1:33], v[:, ::2]] for v in (x, t)]
        return [
            *(*views[0], x.view("i4"), frozen),
            *(*views[1], t.int(), gpu_tensor(t), gpu_tensor(t, 1), torch._neg_view(t)),
            *(q, q.T, q.with_scale_layout("gfx950_shuffled"), rk.quantize(x, "mxbf8")),
            rk.ScaledTensor(q.data, q.scales, "mxfp8", tensor_scale=2.0),
            *(rk.spec("fp32", (8, 64)), rk.spec("fp32", (8, "K"))),
            *(None, True, 1.0, 0, 1, -1, 127, 128, -128, -129, 2**31 - 1, 2**31, np.int8(1)),
        ]

    first, second = (list(map(signature, different())) for _ in range(2))
    assert first == second and len(set(first)) == len(first)


@pytest.mark.parametrize("device_type", [3, 11], ids=["kDLCUDAHost", "kDLROCMHost"])
def test_page_locked_arrays_are_host_arrays_everywhere(device_type):
    def locked(array):
        result = DLPackArray(array, (device_type, 0))
        result.dtype, result.shape, result.ndim = array.dtype, array.shape, array.ndim
        return result

    x, y = integers(32, 32), integers(32, 32, seed=1)
    expected = 2 * x + y + 3
    assert device_of(locked(x)) is None
    axpy[1](locked(x), 2.0, locked(y), target="gfx950")
    assert np.array_equal(y, expected)
    assert np.array_equal(rk.quantize(locked(x), "mxfp8").dequantize(), x)
    with pytest.raises(rk.InputError, match="on a GPU"):
        rk.quantize(DLPackArray(x, (10, 0)), "mxfp8")


def test_the_span_is_what_numpy_finds():
    x = integers(6, 10)
    for view in (x, x.T, x[1:, 2::3], x[::-1], x[::-2, ::-3], np.broadcast_to(x[0], (3, 10))):
        memory = memory_of(view)
        found = memory.address + memory.span.start, memory.address + memory.span.end
        assert found == np.lib.array_utils.byte_bounds(view)
    assert memory_of(x[:0]).span.size_bytes == 0
