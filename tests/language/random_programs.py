"""Random kernels, as source text that runs under rocke and under numpy alike.

Every variable holds whole numbers from -4 to 4, so all types hold them and all sums are exact.
"""

import random
from math import prod

import numpy as np
from language.support import small_integers

import rocke as rk

ARITHMETIC = ("fp32", "fp32", "fp16", "bf16", "i32", "i8", "i16", "i64", "fp64")
STORAGE = ("fp8", "fp4", "fp6", "i4", "bool")
DTYPES = {name.upper(): rk.normalize_dtype(name).numpy.type for name in ARITHMETIC + STORAGE}
SIZES = (1, 2, 3, 4, 6, 8, 16, 16, 24, 32, 32, 48, 64, 64, 96)
MOST_ELEMS = 3072


class Program:
    def __init__(self, seed, target):
        self.random, self.target = random.Random(seed), target
        self.arguments = {"n": self.random.randint(0, 5)}
        self.lines, self.tiles, self.counters, self.depth = [], {}, [], 1
        self.load()
        self.statements(self.random.randint(3, 8))
        for name in list(self.tiles)[-3:]:
            self.write(name)
        self.source = "\n".join([f"def program({', '.join(self.arguments)}):", *self.lines, ""])

    def pick(self, *choices):
        return self.random.choice(choices)

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def new(self, expression, shape, dtype):
        name = f"t{len(self.lines)}"
        self.emit(f"{name} = {expression}")
        self.tiles[name] = tuple(shape), dtype
        return name

    def tamed(self, expression, shape):
        dtype = self.pick(*ARITHMETIC)
        return self.new(
            f"((({expression}).astype(I32) & 7) - 3).astype({dtype.upper()})", shape, dtype
        )

    def shape(self):
        while True:
            shape = tuple(self.pick(*SIZES) for _ in range(self.pick(1, 2, 2, 2, 3)))
            if prod(shape) <= MOST_ELEMS:
                return shape

    def some_tile(self):
        names = [name for name, (shape, _) in self.tiles.items() if shape]
        name = self.pick(*names, *names[-2:], *names[-1:])
        return name, *self.tiles[name]

    def tile_of(self, shape, dtype):
        """An expression of this type, from a tile that exists if one can serve."""
        ways = []
        for name, (own, _) in self.tiles.items():
            ways += [name] * 3 * (own == shape) + [f"{name}.T"] * 2 * (own[::-1] == shape != ())
            ways += [f"{name}.reshape({shape})"] * (prod(own) == prod(shape))
        found = self.pick(*ways) if ways and self.random.random() < 0.7 else self.load(shape, dtype)
        return (
            f"{found}.astype(FP32).astype({dtype.upper()})"
            if self.is_storage(found, dtype)
            else f"{found}.astype({dtype.upper()})"
        )

    def is_storage(self, expression, dtype):
        """numpy converts some narrow types only by way of a wide one."""
        return dtype in STORAGE or self.tiles[expression.partition(".")[0]][1] in STORAGE

    def argument(self, value):
        name = f"x{len(self.arguments)}"
        self.arguments[name] = value
        return name

    def tensor(self, shape, dtype):
        """An array around `shape` in size, in some order in memory."""
        shape = (2,) * self.pick(0, 0, 0, 1) + shape or (3,)
        is_whole = self.pick(True, False)
        sizes = [
            n * self.pick(1, 2) if is_whole else max(n + self.random.randint(-3, 21), 1)
            for n in shape
        ]
        order = (
            self.random.sample(range(len(sizes)), len(sizes))
            if self.pick(0, 0, 1)
            else range(len(sizes))
        )
        steps = [self.pick(*[1] * 8, -1, 2) for _ in sizes]
        stored = [sizes[axis] * abs(steps[axis]) for axis in order]
        stored[-1] += self.pick(0, 0, 16, 3)
        array = small_integers(stored, DTYPES[dtype.upper()], self.random.getrandbits(32))
        view = array.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
        return self.argument(view[tuple(map(slice, sizes))]), len(sizes)

    def coordinate(self, size, unit=1):
        ways = ["0", "0", f"rk.program_id(0) * {size}", str(self.random.randint(-3, 5) * unit)]
        ways += [
            f"(n - 2) * {unit}",
            *(f"{c} * {self.pick(size, size, unit)}" for c in self.counters * 3),
        ]
        return self.pick(*ways)

    def origin(self, shape, rank):
        sizes = (1,) * (rank - len(shape)) + shape
        return f"({', '.join(map(self.coordinate, sizes))},)"

    def load(self, shape=None, dtype=None):
        shape, dtype = (
            self.shape() if shape is None else shape,
            dtype or self.pick(*ARITHMETIC, *STORAGE),
        )
        tensor, rank = self.tensor(shape, dtype)
        options = self.pick("", "", "", ", fill=2") + self.mask(shape)
        place = self.rows(shape, rank) if self.pick(*[0] * 5, 1) else self.origin(shape, rank)
        return self.new(f"rk.load({self.window(tensor)}, {place}, {shape}{options})", shape, dtype)

    def mask(self, shape):
        """Mostly nothing; otherwise the keyword, with a mask that broadcasts to `shape`."""
        if not shape or self.pick(1, 1, 1, 1, 0):
            return ""
        axis = self.random.randrange(len(shape))
        steps = f"rk.arange({shape[axis]}).reshape({(-1, *[1] * (len(shape) - axis - 1))})"
        return ", mask=" + self.pick(f"{steps} % 3 != 1", f"{steps} < 4 * n + 1", "n > 1")

    def window(self, tensor):
        bounds = self.pick("n:", ":n + 9", "1:40", "8 * n:8 * n + 50")
        return self.pick(*[tensor] * 8, f"{tensor}[{bounds}]", f"{tensor}[..., {bounds}]")

    def rows(self, shape, rank):
        """An origin with distinct indices for the rows of a matrix, some of them outside."""
        if len(shape) != 2:
            return self.origin(shape, rank)
        steps = f"rk.arange({shape[0]})"
        rows = self.pick(f"{steps} ^ 5", f"{shape[0]} - n - {steps}", f"2 * {steps} - 1")
        return f"({'0, ' * (rank - 2)}{rows}, {self.coordinate(shape[1])})"

    def scaled(self, rows, k):
        shape = rows + self.pick(0, 0, -5, 40), k * self.pick(1, 2, 3) + self.pick(0, 0, -32, -7)
        factors = 2 ** small_integers((shape[0], 12), np.float32, len(self.lines)).clip(0, 2)
        values = small_integers(shape, np.float32, len(self.arguments))
        values *= factors.repeat(32, 1)[:, : shape[1]]
        tensor = rk.quantize(values, self.pick("mxfp8", "mxfp4", "mxfp6"))
        layout = self.pick("compact", "compact", "gfx950_shuffled", "gfx1250_k_tiled")
        origin = self.coordinate(rows), self.coordinate(k, 32)
        name = self.argument(tensor.with_scale_layout(layout))
        return f"rk.load({name}, ({', '.join(origin)}), ({rows}, {k}))"

    def dequantize(self):
        shape = self.pick(8, 16, 32), self.pick(64, 96, 128)
        self.tamed(f"{self.scaled(*shape)}.dequantize({self.pick('FP32', 'BF16', 'FP16')})", shape)

    def requantize(self):
        name, shape, _ = self.some_tile()
        for axis in (axis for axis, size in enumerate(shape) if size % 32 == 0):
            format = self.pick("mxfp8", "mxfp4")
            scaled = f"rk.quantize({name}.astype(FP32), {format!r}, axis={axis})"
            self.new(f"{scaled}.T.dequantize(BF16)", shape[::-1], "bf16")

    def indices(self, shape, rank):
        """Distinct places for a tile's elements, some of them outside."""
        indices = ["0"] * (rank - len(shape))
        for axis, size in enumerate(shape):
            steps = f"rk.arange({size}).reshape({(size, *[1] * (len(shape) - axis - 1))})"
            indices.append(
                self.pick(steps, f"{steps} + n - 2", f"{size} - {steps}", f"{steps} ^ 1")
            )
        return indices

    def gather(self):
        name, shape, _ = self.some_tile()
        dtype = self.pick(*ARITHMETIC)
        tensor, rank = self.tensor(shape, dtype)
        indices = self.indices(shape, rank)
        if self.pick(True, False):
            indices[self.random.randrange(rank)] = f"{name}.astype(FP32).astype(I32)"
        self.new(f"rk.gather({tensor}, ({', '.join(indices)},))", shape, dtype)

    def combine(self):
        _, shape, _ = self.some_tile()
        other = tuple(self.pick(size, size, 1) for size in shape)[self.pick(0, 0, 0, 1) :]
        dtype = self.pick(*ARITHMETIC)
        a, b = self.random.sample([self.tile_of(shape, dtype), self.tile_of(other, dtype)], 2)
        if self.pick(True, False):
            self.tamed(f"{a} {self.pick('+', '-', '*')} {b}", shape)
            return
        mask = self.pick(f"{a} < {b}", f"rk.arange({shape[-1]}) > n", f"{b} != 1")
        self.new(self.pick(f"rk.maximum({a}, {b})", f"rk.where({mask}, {a}, {b})"), shape, dtype)

    def transpose(self):
        name, shape, dtype = self.some_tile()
        order = self.random.sample(range(len(shape)), len(shape))
        self.new(f"{name}.transpose({order})", [shape[axis] for axis in order], dtype)

    def reshape(self):
        name, shape, dtype = self.some_tile()
        left, sizes = prod(shape), []
        for _ in range(self.pick(0, 1, 1, 2)):
            sizes.append(self.pick(*(size for size in SIZES if left % size == 0)))
            left //= sizes[-1]
        self.new(f"{name}.reshape({(*sizes, left)})", (*sizes, left), dtype)

    def slice(self):
        name, shape, dtype = self.some_tile()
        axis = self.random.randrange(len(shape))
        size = self.pick(*(size for size in SIZES if size <= shape[axis]))
        start = self.pick(0, shape[axis] - size, self.random.randint(0, shape[axis] - size))
        result = (*shape[:axis], size, *shape[axis + 1 :])
        self.new(f"{name}[{':, ' * axis}{start}:{start + size}]", result, dtype)

    def reduce(self):
        _, shape, _ = self.some_tile()
        axis, keep = self.random.randrange(len(shape)), self.pick(True, False)
        tile = self.tile_of(shape, self.pick(*ARITHMETIC))
        result = (*shape[:axis], *[1] * keep, *shape[axis + 1 :])
        self.tamed(
            f"rk.{self.pick('sum', 'sum', 'max', 'min')}({tile}, {axis}, keepdims={keep})", result
        )

    def along_an_axis(self):
        """An expression of a type with arithmetic, its shape and type, and one of its axes."""
        _, shape, _ = self.some_tile()
        dtype = self.pick(*ARITHMETIC)
        return self.tile_of(shape, dtype), shape, dtype, self.random.randrange(len(shape))

    def scan(self):
        tile, shape, _, axis = self.along_an_axis()
        reduced = (*shape[:axis], *shape[axis + 1 :])
        # Taking the later one unless it is zero is associative, but not commutative.
        combine = self.pick("rk.maximum", "lambda a, b: rk.where(b == 0, a, b)")
        self.tamed(
            *self.pick(
                (f"rk.cumsum({tile}, {axis})", shape),
                (f"rk.scan({combine}, {tile}, {axis})", shape),
                (f"rk.reduce({combine}, {tile}, {axis})", reduced),
                (f"rk.{self.pick('argmax', 'argmin')}({tile}, {axis})", reduced),
            )
        )

    def sort(self):
        tile, shape, dtype, axis = self.along_an_axis()
        if shape[axis] > 96:
            return
        if self.pick(True, False):
            self.new(f"rk.sort({tile}, {axis}, descending={self.pick(True, False)})", shape, dtype)
            return
        k = self.random.randint(1, min(shape[axis], 4))
        taken = (*shape[:axis], k, *shape[axis + 1 :])
        self.tamed(f"rk.topk({tile}, {k}, {axis})[{self.pick(0, 1)}]", taken)

    def join(self):
        tile, shape, dtype, axis = self.along_an_axis()
        if 2 * prod(shape) > MOST_ELEMS:
            return
        if len(shape) < 3 and self.pick(True, False):
            axis, other = axis + self.pick(0, 1), self.tile_of(shape, dtype)
            self.new(
                f"rk.stack([{tile}, {other}], {axis})", (*shape[:axis], 2, *shape[axis:]), dtype
            )
            return
        size = self.pick(shape[axis], 1, max(shape[axis] // 2, 1))
        other = self.tile_of((*shape[:axis], size, *shape[axis + 1 :]), dtype)
        joined = (*shape[:axis], shape[axis] + size, *shape[axis + 1 :])
        self.new(f"rk.concatenate([{tile}, {other}], {axis})", joined, dtype)

    def stride(self):
        name, shape, dtype = self.some_tile()
        axis = self.random.randrange(len(shape))
        start, step = self.pick(0, 0, 1) % shape[axis], self.pick(2, 2, 3, 4, -1, -2)
        start = start if step > 0 else shape[axis] - 1 - start
        result = (*shape[:axis], len(range(shape[axis])[start::step]), *shape[axis + 1 :])
        self.new(f"{name}[{':, ' * axis}{start}::{step}]", result, dtype)

    def function(self):
        """No result lies near enough to a whole number for its last bits to matter."""
        _, shape, _ = self.some_tile()
        x = self.tile_of(shape, "fp32")
        ways = [f"rk.{name}({x} * {self.pick(1, 2**22)}) * 7 + 0.5" for name in ("sin", "cos")]
        ways += [f"rk.ceil({x} / 4)", f"rk.round({x} / 2)", f"rk.sigmoid({x}) * 9"]
        ways += [f"rk.clip({x}, -1, rk.num_programs(0))", f"rk.isnan(rk.sqrt({x}))"]
        self.tamed(self.pick(*ways), shape)

    def draw(self):
        name, shape, _ = self.some_tile()
        steps = [f"rk.arange({size})[{'..., ' + 'None, ' * (len(shape) - axis - 1)}]"
                 for axis, size in enumerate(shape)]  # fmt: skip
        offsets = self.pick(
            f"rk.arange({prod(shape)}).reshape({shape}) + {self.coordinate(shape[-1])}",
            " + ".join(f"{each} * {self.pick('1', '1', 'n', '100')}" for each in steps),
            f"{name}.astype(FP32).astype(I64)",
        )
        self.tamed(f"rk.random_uniform({self.pick('n', 3**30)}, {offsets}) * 8", shape)

    def product(self, m, n, acc=None):
        """An mma, and the type of its result."""
        mma = rk.ArchTarget.from_gfx(self.target).mma
        if any(op.is_scaled for op in mma.ops) and self.pick(0, 0, 0, 1):
            a, b, total = self.scaled(m, 128), f"{self.scaled(n, 128)}.T", "fp32"
        else:
            dtype = self.pick("fp16", "bf16", "i8")
            depths = [s[1] for s, _ in self.tiles.values() if len(s) == 2 and s[1] % 32 == 0]
            k = 64 if dtype == "i8" else self.pick(32, 64, *(k for k in depths if k < 128))
            a, b = self.tile_of((m, k), dtype), self.tile_of((k, n), dtype)
            total = "i32" if dtype == "i8" else "fp32"
        start = self.pick(f"rk.zeros({(m, n)}, {total.upper()})", None) or self.tile_of(
            (m, n), total
        )
        return f"rk.mma({a}, {b}, {f'{acc}.astype({total.upper()})' if acc else start})"

    def matrix(self):
        sizes = [
            n for s, _ in self.tiles.values() if len(s) == 2 for n in s if n in (16, 32, 48, 64)
        ]
        return self.pick(16, 32, 48, 64, *sizes), self.pick(16, 32, 64, *sizes)

    def mma(self):
        shape = self.matrix()
        self.tamed(self.product(*shape), shape)

    def accumulate(self):
        """The usual K loop, which the compiler pipelines."""
        if self.depth > 2:
            return
        shape = self.matrix()
        acc, outer = self.new(f"rk.zeros({shape}, FP32)", shape, "fp32"), dict(self.tiles)
        del self.tiles[acc]
        self.open_loop()
        self.emit(f"{acc} = {self.product(*shape, acc)}.astype(FP32)")
        self.counters.pop()
        self.depth, self.tiles = self.depth - 1, outer
        del self.tiles[acc]
        self.tamed(acc, shape)

    def open_loop(self):
        self.counters.append(f"i{len(self.lines)}")
        bounds = self.pick("n", "n", "3", "1, n", "n, -1, -2", "-1, n, 2")
        self.emit(f"for {self.counters[-1]} in range({bounds}):")
        self.depth += 1

    def body(self, carried):
        outer = dict(self.tiles)
        self.statements(self.random.randint(1, 3))
        for name in carried:
            shape, dtype = outer[name]
            total = self.tamed(f"{name}.astype(FP32) + {self.tile_of(shape, 'fp32')}", shape)
            self.emit(f"{name} = {total}.astype(FP32).astype({dtype.upper()})")
        self.depth, self.tiles = self.depth - 1, outer

    def control(self):
        if self.depth > 2:
            return
        carried, kind = {self.some_tile()[0]: 0 for _ in range(2)}, self.pick("for", "if", "while")
        counters = list(self.counters)
        if kind == "for":
            self.open_loop()
        elif kind == "while":
            self.counters.append(counter := f"i{len(self.lines)}")
            self.emit(f"{counter} = n")
            self.emit(f"while {counter} > 1:")
            self.depth += 1
            self.emit(f"{counter} = {counter} // 2")
        else:
            self.emit(f"if {self.pick('n', *self.counters)} % 2 or {self.tile_of((), 'fp32')} > 1:")
            self.depth += 1
            if self.pick(True, False):
                self.body(list(carried)[:1])
                self.emit("else:")
                self.depth += 1
        self.body(carried)
        self.counters = counters

    def write(self, name=None):
        name = name or self.some_tile()[0]
        shape, dtype = self.tiles[name]
        atomic = self.pick("atomic_add", "atomic_add", "atomic_max", "atomic_min")
        verb = self.pick("store", "store", "store", "scatter", atomic)
        if verb == atomic:
            dtype = self.pick("fp32", "i32")
            name = f"{name}.astype(FP32).astype({dtype.upper()})"
        tensor, rank = self.tensor(shape, dtype)
        place = self.origin(shape, rank)
        if verb == "scatter" or (verb == atomic and self.pick(True, False)):
            place = f"({', '.join(self.indices(shape, rank))},)"
        elif verb == "store" and self.pick(0, 0, 0, 1):
            place = self.rows(shape, rank)
        self.emit(f"rk.{verb}({self.window(tensor)}, {place}, {name}{self.mask(shape)})")
        if verb != atomic and self.pick(0, 0, 1):
            self.new(f"rk.load({tensor}, {self.origin(shape, rank)}, {shape})", shape, dtype)

    def through_lds(self):
        name, shape, dtype = self.some_tile()
        array, zeros = f"s{len(self.lines)}", (0,) * len(shape)
        self.emit(f"{array} = rk.shared({shape}, {dtype.upper()})")
        self.emit(f"rk.store({array}, {zeros}, {name})")
        self.emit("rk.barrier()")
        self.new(f"rk.load({array}, {self.origin(shape, len(shape))}, {shape})", shape, dtype)
        self.emit("rk.barrier()")

    def statements(self, count):
        kinds = (self.load, self.gather, self.dequantize, self.write, self.through_lds, self.slice)
        often = (self.combine, self.transpose, self.reshape, self.reduce, self.mma, self.control)
        kinds += (self.scan, self.sort, self.join, self.stride, self.function, self.draw)
        for _ in range(count):
            self.pick(*kinds, *often, *often, self.accumulate, self.requantize)()
