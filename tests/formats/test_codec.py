import gfloat
import ml_dtypes
import numpy as np
import pytest
from formats.witnesses import FLOATS, bit_stream, from_hex, nearest
from numpy.testing import assert_array_equal

from rocke.dtypes import DType, elements_per_byte_group, integer_range
from rocke.errors import InputError
from rocke.formats.codec import decode, encode, pack, unpack


def all_values(dtype):
    return gfloat.decode_ndarray(FLOATS[dtype], np.arange(2 ** FLOATS[dtype].k))


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_code_decodes_as_in_gfloat(dtype):
    codes = np.arange(2 ** FLOATS[dtype].k, dtype=np.uint16)
    codes = codes.view(DType(dtype).numpy) if FLOATS[dtype].k == 16 else codes
    found, wanted = decode(codes, dtype), all_values(dtype)
    assert_array_equal(found, wanted)
    assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_value_tie_and_neighbour_encodes_as_in_gfloat(dtype, source):
    grid = np.unique(all_values(dtype)[np.isfinite(all_values(dtype))])
    ties = ((grid[1:] + grid[:-1]) / 2).astype(source)
    beyond = [np.inf, np.finfo(np.float32).max, grid[-1] * 1.003, 1e-44]
    beyond += [-value for value in beyond if FLOATS[dtype].is_signed]
    neighbours = [np.nextafter(ties, source(way)) for way in (np.inf, -np.inf)]
    values = np.concatenate([grid, ties, *neighbours, beyond]).astype(source)
    wanted = gfloat.encode_ndarray(FLOATS[dtype], nearest(values, dtype))
    found = encode(values, dtype)
    assert_array_equal(found.view(f"u{found.itemsize}"), wanted)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_stays_nan_where_the_type_has_one(dtype):
    wanted = np.nan if FLOATS[dtype].num_nans else 0
    assert_array_equal(decode(encode([np.nan, -np.nan], dtype), dtype), [wanted, wanted])


def test_e8m0():
    assert decode(0, "e8m0").view(np.uint32) == 0x00400000
    assert_array_equal(decode(np.arange(256), "e8m0"), [*2.0 ** np.arange(-127, 128), np.nan])
    values = [0, -1, 1, 1.4, 1.5, 1.6, 3, np.inf, np.nan]
    assert encode(values, "e8m0").tolist() == [0, 0, 127, 127, 128, 128, 128, 254, 255]


def test_e5m3_landmarks():
    assert_array_equal(decode([0, 1, 0x78, 0xFE, 0xFF], "e5m3"), [0, 2**-17, 1, 114688, np.nan])
    assert encode([-3, -0.0], "e5m3").tolist() == [0, 0]


def test_integers_round_to_even_and_saturate():
    values = [0.5, 1.5, -2.5, -1, 300, -300, np.nan]
    assert encode(values, "i8").tobytes().hex(" ") == "00 02 fe ff 7f 80 00"
    assert encode(values, "i4").tobytes().hex(" ") == "00 02 0e 0f 07 08 00"
    assert decode([7, 8, 15], "i4").tolist() == [7, -8, -1]


def test_fnuz_and_ocp_read_the_same_bytes_differently():
    codes = from_hex("38 7E 7F 80")
    assert_array_equal(decode(codes, "fp8"), [1, 448, np.nan, 0])
    assert_array_equal(decode(codes, "fp8fnuz"), [0.5, 224, 240, np.nan])
    assert (encode(-1e-6, "fp8fnuz"), encode(-1e-6, "fp8")) == (0x00, 0x80)


def test_fixed_bytes():
    assert pack(encode([0.5, 1, 1.5, -6], "fp4"), 4).tobytes().hex(" ") == "21 f3"
    assert pack(encode([1, -1.5, 0.125, 7.5], "e2m3"), 6).tobytes().hex(" ") == "08 1b 7c"


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4, 5, 33])
@pytest.mark.parametrize("bits", [4, 6, 8])
def test_packing_is_a_little_endian_bit_stream(bits, count):
    codes = np.random.default_rng(count).integers(0, 2**bits, (count, 3), np.uint8)
    packed = pack(codes, bits, axis=0)
    assert [row.tobytes() for row in packed.T] == [bit_stream(row, bits) for row in codes.T]
    assert_array_equal(unpack(packed, bits, count, axis=0), codes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pack([16, 0], 4), "0 to 15"),
        (lambda: pack([1, 0], 5), "5 bits"),
        (lambda: decode([0.5], "fp4"), "integers"),
        (lambda: decode(np.zeros(2, np.uint16), "bf16"), "not uint16"),
        (lambda: unpack(from_hex("00 00"), 6, 3), "2 bytes do not hold 3"),
        (lambda: encode(1, "i32"), "i32 has no codes"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("dtype", sorted(set(DType) - {DType.BOOL, DType.TF32, DType.E5M3}))
def test_ranges_agree_with_ml_dtypes(dtype):
    if dtype.is_integer:
        info = ml_dtypes.iinfo(dtype.numpy)
        assert integer_range(dtype) == range(info.min, info.max + 1)
    else:
        info = ml_dtypes.finfo(dtype.numpy)
        assert dtype.mantissa_bits == info.nmant
        assert dtype.smallest == float(info.smallest_subnormal)
    assert dtype.largest == float(info.max)


def test_elements_that_fill_whole_bytes():
    found = {dtype.bits: elements_per_byte_group(dtype) for dtype in DType}
    assert found == {4: 2, 6: 4, 8: 1, 16: 1, 32: 1, 64: 1}
