"""Each line that ends in an error code is one that mypy must report."""

import rocke as rk


def twice(x: rk.Tile) -> rk.Tile:
    return 2 * x


@rk.kernel
def wrong(x: rk.Tensor, out: rk.Tensor, scale: float, BM: rk.Const) -> None:
    tile = rk.load(x, (0, 0), (BM, BM))
    tile.to("fp32")  # attr-defined
    rk.load(x, 0, 4).to("fp32")  # attr-defined
    (tile + tile).foo()  # attr-defined
    (scale * tile).foo()  # attr-defined
    (1 - tile < 0).foo()  # attr-defined
    tile.T[:, None].reshape(-1).foo()  # attr-defined
    twice(tile).dequantize().foo()  # attr-defined
    rk.sum(rk.exp(rk.mma(tile, tile)), 0).foo()  # attr-defined
    rk.quantize(tile, "mxfp8").scales.foo()  # attr-defined
    rk.random_uniform(1, rk.arange(4)).foo()  # attr-defined
    rk.stack([tile, tile]).foo()  # attr-defined
    rk.program_id(0).to("i64")  # union-attr
    x[0, 0].to("fp32")  # union-attr
    x[1:].astype("fp32")  # attr-defined
    x.stride(0)  # attr-defined
    rk.exp(x)  # arg-type
    rk.load(tile, 0, 4)  # arg-type
    rk.store(out, tile, (0, 0))  # arg-type
    twice(x)  # arg-type
    print(x + 1)  # operator
    rk.sum(tile, dim=0)  # call-arg
