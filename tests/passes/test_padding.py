"""The pass that pads tiles, alone."""

import pytest
from passes.ir_text import aligned, all_of, before, kernel_text, names, run

from rocke.errors import CompileError
from rocke.ir.parser import parse_module
from rocke.ir.printer import print_module
from rocke.passes.padding.axes import regroupings


def padded(body, **options):
    """The module after the pass, read back from its text."""
    module = before("pad-tiles", kernel_text(body, assumed=aligned("a", "b")), **options)
    return parse_module(run("pad-tiles", module, **options))


def copy_of(shape):
    return f"""
        %x = tile.load(%a, 0, 0, shape={list(shape)})
        tile.store(%b, %x, 0, 0)
    """


def product_of(m, n, k, operand="%x"):
    return f"""
        %zero = tile.broadcast(0.0, shape=[{m}, {n}])
        %x = tile.load(%a, 0, 0, shape=[{m}, {k}])
        %e = tile.exp(%x)
        %w = tile.load(%b, 0, 0, shape=[{k}, {n}])
        %y = tile.mma({operand}, %w, %zero)
        tile.store(%c, %y, 0, 0)
    """


@pytest.mark.parametrize(
    ("shape", "waves", "wanted"),
    [((1023,), 2, (1024,)), ((2880,), 2, (3072,)), ((50257,), 4, (51200,)), ((63, 8), 1, (64, 8))],
)
def test_accesses_keep_their_extents(shape, waves, wanted):
    module = padded(copy_of(shape), waves=waves)
    for access in (*all_of(module, "mem.load"), *all_of(module, "mem.store")):
        assert (access.tile.tile.shape, access.extents) == (wanted, shape)


@pytest.mark.parametrize("body", [copy_of((3,)), copy_of((192, 96)), product_of(192, 96, 48)])
def test_tiles_that_spread_well_stay_as_they_are(body):
    module = before("pad-tiles", kernel_text(body, assumed=aligned("a", "b")))
    text = print_module(module._replace(after="pad-tiles"), locations=False)
    assert run("pad-tiles", module) == text


@pytest.mark.parametrize(("operand", "masks"), [("%x", []), ("%e", [(32, 24)])])
def test_only_a_computed_operand_is_masked_along_k(operand, masks):
    module = padded(product_of(1, 8, 24, operand), waves=1)
    (mma,) = all_of(module, "mma.tiled")
    assert (mma.a.tile.shape, mma.b.tile.shape) == ((16, 32), (32, 16))
    assert [(op.size, op.extent) for op in all_of(module, "layout.unpadded")] == masks


def regrouped(rows, columns):
    return f"""
        %x = tile.load(%a, 0, 0, shape=[{rows * columns}])
        %y = tile.reshape(%x, shape=[{rows}, {columns}])
        tile.store(%b, %y, 0, 0)
    """


@pytest.mark.parametrize(("shape", "view"), [((90, 32), "reshape"), ((33, 31), "layout.repack")])
def test_a_reshape_goes_through_lds_only_if_it_cuts_across_padding(shape, view):
    assert names(padded(regrouped(*shape)).function.body)[-3:] == ["mem.load", view, "mem.store"]


def test_regroupings_pair_axes_of_size_one():
    assert regroupings((1, 6, 1, 4, 5), (1, 2, 12, 1, 5)) == [
        ([0], [0]),
        ([1, 3], [1, 2]),
        ([4], [4]),
    ]


def test_extents_beyond_the_tile_are_refused():
    text = print_module(padded(copy_of((1023,))), locations=False)
    with pytest.raises(CompileError, match=r"names \[1025\] of a tile of \[1024\]"):
        parse_module(text.replace("extents=[1023]", "extents=[1025]"))
