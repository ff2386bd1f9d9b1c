import struct

import numpy as np
import pytest
from runtime.samples import gemm, integers
from runtime.stand_ins import InterfaceArray, array_at

import rocke as rk
from rocke.ir.lane import TensorMap
from rocke.runtime.arguments import describe
from rocke.runtime.gpu.tensor_maps import geometry


def decoded(launch, built, map):
    """The stand-in's map of a matrix: address, element bytes, dims, row stride, box and swizzle."""
    position = len(built.manifest["arguments"]) + built.manifest["tensor_maps"].index(map)
    words = struct.unpack("16Q", launch.arguments[position])
    return words[0], words[1], words[4:6], words[9], list(words[12 : 12 + words[2]]), words[3]


def test_maps_follow_the_arguments_and_are_encoded_once(install):
    stand_in = install("cuda")
    a, b, c = (
        integers(70, 256, dtype="f2")[:, :208],
        integers(40, 208, dtype="f2"),
        integers(70, 40),
    )
    there = [InterfaceArray(each) for each in (a, b, c)]
    built = gemm[2, 1](*there, stages=4)
    maps, arrays = built.manifest["tensor_maps"], {"a": a, "b": b, "c": c}
    assert {"a", "b"} <= {map["tensor"] for map in maps}
    for map in maps:
        array, own = arrays[map["tensor"]], (map["box"], map["swizzle_bytes"])
        expected = array.ctypes.data, array.itemsize, array.shape[::-1], array.strides[0], *own
        assert decoded(stand_in.launches[0], built, map) == expected
    assert stand_in.launches[0].lds_bytes == built.manifest["dynamic_lds_bytes"] > 48 * 1024
    stand_in.calls.clear()
    built.run((2, 1), *there)
    assert stand_in.calls == ["launch on 1 in 0"]


def test_an_empty_memref_is_mapped_over_zeros(install):
    stand_in, c = install("cuda"), integers(64, 64)
    built = gemm.compile(*[rk.spec("fp16", (64, 128))] * 2, c, target="sm_90")
    empty = np.empty((64, 0), "f2")
    built.run(1, empty, empty, c, device="cuda")
    address, _, dims, *_ = decoded(stand_in.launches[0], built, built.manifest["tensor_maps"][0])
    assert dims == (1, 1) and not array_at(address, "u1", (16,), (1,)).any()
    built.run(1, empty, empty, c, device="sim")
    assert not c.any()


def shape_of(array, axes, element_bytes=2, packed_bits=0):
    map = TensorMap("x", "data", element_bytes, axes, (16,) * len(axes), 0, packed_bits)
    return geometry(map, describe("x", array))[1:3]


def test_geometry():
    assert shape_of(rk.spec("fp16", (3, 5, 8)), (2, 1, 0)) == ((8, 5, 3), (16, 80))
    assert shape_of(rk.spec("fp16", (5, 8)).T, (0, 1)) == ((8, 5), (16,))
    assert shape_of(rk.spec("fp16", (3, 5, 8), (0, 8, 1)), (2, 1, 0)) == ((8, 5, 3), (16, 0))
    assert shape_of(rk.spec("fp16", (1, 1, 9), (-1, 3, 1)), (2, 1, 0)) == ((9, 1, 1), (32, 32))
    odd = rk.spec("mxfp4", (4, 31))
    assert shape_of(odd, (1, 0), 1, 4) == ((15, 4), (16,))


@pytest.mark.parametrize("strides", [(12, 1), (-8, 1), (16, 2), (2**39, 1)])
def test_what_the_copy_engine_cannot_address_is_refused(strides):
    with pytest.raises(rk.ContractError, match="argument x: the copy engine"):
        shape_of(rk.spec("fp16", (5, 8), strides), (1, 0))
