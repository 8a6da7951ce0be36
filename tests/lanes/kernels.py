"""Kernels whose threads part ways, each with a function that makes its inputs for any number of threads."""

import dataclasses
from collections.abc import Callable

import numpy as np
import warp as wp

import warplayers as wl

Floats, Ints, Rows = wp.array[float], wp.array[int], wp.array2d[float]


@wp.kernel
def branches(x: Floats, k: float, out: Floats):
    i = wp.tid()
    y = x[i]
    if y > 0.5:
        y = wp.sin(y) * k
        if i % 3 == 0:
            return
    elif y < -0.5 and k > 0.0:
        y = y * y
    else:
        out[i] = k
        return
    out[i] = y * x[i]


@wp.func
def settle(y: float, limit: int):
    for trip in range(limit):
        if y < -0.6:
            return y * float(trip)
        y = wp.cos(y) * y - 0.05
    return y


@wp.kernel
def uneven_loops(x: Floats, counts: Ints, out: Floats):
    """Some threads take more trips than an adjoint has checkpoints."""
    i = wp.tid()
    y = x[i]
    trip = int(0)
    while True:
        trip += 1
        if trip > counts[i]:
            break
        if (trip + i) % 4 == 0:
            continue
        for inner in range(trip % 3):
            y = 0.9 * y + 0.1 * wp.sin(y * x[i] + float(inner))
            if y > 0.8:
                break
    out[i] = settle(y, counts[i] % 7) + 0.01 * float(trip)


@wp.kernel
def all_pairs(x: wp.array[wp.vec3], out: wp.array[wp.vec3]):
    i = wp.tid()
    total = wp.vec3()
    for j in range(x.shape[0]):
        if j == i:
            continue
        total += wp.normalize(x[j] - x[i]) * x[j][i % 3]
    out[i] = total


@wp.kernel
def gather_and_scatter(index: Ints, x: wp.array[wp.vec3], m: wp.array[wp.mat33], out: wp.array[wp.vec3]):
    i = wp.tid()
    j = index[i]
    if j != 2:
        out[j] += m[j] * x[index[-1 - i]] + x[j]


@wp.kernel
def last_store_wins(index: Ints, x: Floats, out: Floats):
    i = wp.tid()
    out[index[i]] = x[i] * x[i]


@wp.kernel
def wrapping_stencil(x: Floats, out: Floats):
    i = wp.tid()
    n = x.shape[0]
    out[i] = x[i - 1] * x[(i + 1) % n] + x[wp.min(i + 2, n - 1)] * x[i]


@wp.struct
class Body:
    position: wp.vec3
    mass: float
    kind: int


@wp.func
def weigh(body: Body, scale: float):
    if body.kind > 0:
        body.mass *= scale
    return body


@wp.kernel
def views_structs_and_local_arrays(rows: Rows, counts: Ints, out: Floats):
    i = wp.tid()
    row = rows[i]
    sums = wp.zeros(shape=3, dtype=float)
    for j in range(row.shape[0]):
        sums[(j + counts[i]) % 3] += row[j] * (1.0 + sums[0])
    body = weigh(Body(wp.vec3(sums[0], sums[1], sums[2]), row[0], counts[i] % 2), row[-1])
    out[i] = wp.length(body.position) * body.mass


@wp.kernel
def overwrites_its_row(rows: Rows, counts: Ints, work: Rows, out: Floats):
    """Its adjoint needs the undo log."""
    i = wp.tid()
    for j in range(rows.shape[1]):
        work[i, j] = rows[i, j]
    for trip in range(counts[i] % 6):
        for j in range(1, rows.shape[1]):
            if work[i, j - 1] > 0.0:
                work[i, j] = wp.sin(work[i, j] * work[i, j - 1])
            else:
                work[i, trip % 4] = work[i, j] * work[i, 0] + 0.3
    out[i] = work[i, 0] * work[i, 3] + work[i, 1]


@wp.kernel
def reads_back(x: Floats, counts: Ints, out: Floats):
    """Its adjoint keeps the element in a shadow, and `scale` stays zero where no branch sets it."""
    i = wp.tid()
    if x[i] > 0.0:
        scale = x[i] * 2.0
    out[i] += x[i]
    for _ in range(counts[i] % 4):
        out[i] *= wp.tanh(x[i] + scale)


@wp.kernel
def counts_past_zero(x: Floats, out: Floats):
    i = wp.tid()
    if i < 8:
        out[i - 4] = wp.exp(x[i])


@wp.func_native("return x * x * x;", adj_snippet="adj_x += 3.0f * x * x * adj_ret;")
def cubed(x: float) -> float: ...


@wp.kernel
def without_a_vector_form(x: Floats, out: Floats):
    i = wp.tid()
    y = wp.exp(x[i]) + wp.sin(x[i])
    if y > 0.7:
        y = cubed(y) + wp.erfinv(0.9 * x[i]) + float(wp.float16(3.0) * wp.float16(i % 5))
    out[i] = y * wp.cos(x[i])


@wp.kernel
def integers(index: Ints, counts: Ints, out: wp.array[wp.vec4i], flags: wp.array[bool]):
    i = wp.tid()
    a, b = index[i] * 715827883, counts[i] - 40
    if b != 0:
        bits = (a >> (b & 63)) ^ (a << (i & 63)) | wp.abs(a)
        narrow = (
            int(wp.int8(a) * wp.int8(b))
            + int(wp.uint32(a) / wp.uint32(b))
            + int(wp.int64(a) * wp.int64(b) >> wp.int64(9))
        )
        out[i] = wp.vec4i(a / b, a % b + a // b, bits, narrow + a // 7 + int(float(a) * 3.0))
    flags[i] = a < b


@dataclasses.dataclass(frozen=True)
class Case:
    kernel: wp.Kernel
    options: Callable[[int], dict] = lambda count: {}
    shares_sums: bool = False
    """Threads add into one element, in its result or its gradient. Lanes change the order."""
    has_forward_mode: bool = True

    def op(self, count, **options):
        return wl.kernel_op(self.kernel, **self.options(count), **options)

    def inputs(self, count, seed=0):
        random = np.random.default_rng(seed)
        floats = lambda *shape: random.uniform(-1, 1, shape).astype(np.float32)
        is_vec3 = self.kernel in (all_pairs, gather_and_scatter)
        known = {
            "x": floats(count, 3) if is_vec3 else floats(count),
            "k": floats(),
            "m": floats(count, 3, 3),
            "rows": floats(count, 4),
            "index": random.integers(-count, count, count, np.int32),
            "counts": random.integers(0, 90, count, np.int32),
        }
        return {name: known[name] for name in self.op(count).input_names}


CASES = {
    "branches": Case(branches, shares_sums=True),
    "uneven loops": Case(uneven_loops),
    "all pairs": Case(all_pairs, shares_sums=True),
    "gather and scatter": Case(gather_and_scatter, shares_sums=True),
    "the last store wins": Case(last_store_wins),
    "wrapping stencil": Case(wrapping_stencil, shares_sums=True),
    "views, structs and local arrays": Case(views_structs_and_local_arrays),
    "undo log": Case(overwrites_its_row, lambda count: {"scratch": {"work": (count, 4)}}),
    "reads back": Case(reads_back),
    "two lanes store one element": Case(counts_past_zero, lambda count: {"outputs": {"out": 4}}),
    "without a vector form": Case(without_a_vector_form, has_forward_mode=False),
    "integers": Case(integers, lambda count: {"outputs": ("out", "flags")}),
}
