"""Loops, local arrays, structs, atomics, widths and singular points over dual numbers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.forward_mode.checks import along, assert_close, check, forward_over_reverse, twice_forward

X = np.float32([0.9, 1.4, 0.6, 1.1])
FORWARD = (along, twice_forward)


@wp.kernel
def loops(x: wp.array[float], out: wp.array[float]):
    """The loops for which Warp's own adjoint is wrong."""
    product, total, largest, early = float(1.0), float(0.0), float(0.0), float(0.0)
    for j in range(x.shape[0]):
        product *= x[j]
        largest = wp.max(largest, x[j] * x[j])
    k = int(0)
    while k < x.shape[0]:
        total += x[k] * x[k]
        k += 1
    for j in range(x.shape[0]):
        if j == 1:
            continue
        early += wp.sin(x[j])
        if j == 2:
            break
    out[0] = product
    out[1] = total * total
    out[2] = largest
    out[3] = early * product


@pytest.mark.slow
def test_dynamic_loops():
    def twin(x):
        return jnp.stack([x.prod(), (x @ x) ** 2, (x * x).max(), (jnp.sin(x[0]) + jnp.sin(x[2])) * x.prod()])

    check(wl.kernel_op(loops, outputs={"out": 4}), twin, X)


@wp.func
def scale_all(values: wp.array[wp.vec2], factor: float):
    for j in range(len(values)):
        values[j] = values[j] * factor


@wp.kernel
def local_arrays(x: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    sums = wp.zeros(shape=(2, 4), dtype=float)
    pairs = wp.zeros(shape=4, dtype=wp.vec2)
    row = sums[1]
    for j in range(x.shape[0]):
        row[j] = x[j] * x[i] + sums[0, j]
        pairs[j] = wp.vec2(sums[1, j], float(j))
    scale_all(pairs, x[0])
    out[i] = wp.length_sq(pairs[3 - i])


@pytest.mark.slow
def test_local_arrays():
    def twin(x):
        return ((x[::-1] * x) ** 2 + jnp.arange(4.0)[::-1] ** 2) * x[0] ** 2

    check(wl.kernel_op(local_arrays), twin, X)


@wp.struct
class Spring:
    stiffness: float
    count: int
    anchor: wp.vec2


@wp.struct
class System:
    spring: Spring
    masses: wp.array[float]


ORIGIN = wp.constant(wp.vec2(0.5, -0.25))


@wp.func
def stiffened(spring: Spring, factor: float):
    return Spring(spring.stiffness * factor, spring.count + 1, spring.anchor + ORIGIN), factor * factor


@wp.kernel
def structs(x: wp.array[float], system: System, out: wp.array[float]):
    i = wp.tid()
    spring, square = stiffened(system.spring, x[i])
    other = Spring()
    other.anchor[0] = spring.anchor[0] * square
    other.anchor.y += spring.anchor.y * square
    out[i] = spring.stiffness * float(spring.count) * system.masses[i] + wp.length_sq(other.anchor)


@pytest.mark.slow
def test_structs():
    op = wl.kernel_op(structs)

    def function(x, stiffness, anchor, masses):
        return op(x, {"spring": {"stiffness": stiffness, "count": 2, "anchor": anchor}, "masses": masses})

    def twin(x, stiffness, anchor, masses):
        return 3 * stiffness * x * masses + jnp.sum((anchor + jnp.array([0.5, -0.25])) ** 2) * x**4

    check(function, twin, X / 2, np.float32(0.7), X[:2], X[::-1])


@wp.kernel
def sums(x: wp.array[Any], bins: wp.array[int], total: wp.array[Any]):
    i = wp.tid()
    wp.atomic_add(total, bins[i], wp.sin(x[i]))
    total[2] -= x[i] * x[i]


@wp.kernel
def extremes(x: wp.array[float], low: wp.array[float], high: wp.array[wp.vec2], slots: wp.array2d[float]):
    i = wp.tid()
    square = x[i] * x[i]
    wp.atomic_min(low, 0, square)
    wp.atomic_max(high, 0, wp.vec2(square, 1.0 / x[i]))
    slots[i, 0] = x[i]
    old = wp.atomic_exch(slots, i, 0, square)
    slots[i, 1] = wp.atomic_add(slots, i, 0, old) * x[i]
    wp.atomic_cas(slots, i, 2, 0.0, square)
    wp.atomic_cas(slots, i, 2, -1.0, old)


@pytest.mark.slow
def test_atomic_sums(lowering):
    op, bins = wl.kernel_op(sums, outputs={"total": 3}), np.int32([1, 0, 1, 1])
    check(lambda x: op(x, bins), lambda x: jnp.zeros(3).at[bins].add(jnp.sin(x)).at[2].set(-x @ x), X)


def extremes_of(x, low):
    return wl.kernel_op(extremes, inout="low", outputs={"high": 1, "slots": (4, 3)})(x, low)


def test_other_atomics_and_what_they_return():
    def twin(x, low):
        high = jnp.stack([(x * x).max(), (1 / x).max()])[None]
        return jnp.minimum(low, (x * x).min()), high, jnp.stack([x * x + x, x**3, x * x], axis=1)

    for low in (0.1, 5.0):
        check(extremes_of, twin, X, np.float32([low]), derivatives=FORWARD)


@wp.kernel
def largest_cube(x: wp.array[float], largest: wp.array[float]):
    wp.atomic_max(largest, 0, x[wp.tid()] ** 3.0)


def test_the_hessian_of_an_atomic_maximum():
    twin = lambda x, start: jnp.maximum(start, (x**3).max())
    check(wl.kernel_op(largest_cube, inout="largest"), twin, X, X[:1], derivatives=[forward_over_reverse])


@pytest.mark.slow
def test_atomics_compile_for_cuda():
    op = wl.kernel_op(sums, outputs={"total": 3})
    compile_for_cuda(twice_forward(extremes_of), X, X[:1])
    compile_for_cuda(forward_over_reverse(lambda x: op(x, np.int32([1, 0, 1, 1]))), np.float16(X))


@wp.kernel
def widths(
    half: wp.array[wp.float16],
    brain: wp.array[wp.bfloat16],
    single: wp.array[wp.vec2],
    gain: wp.float64,
    wide: wp.array[wp.float64],
    narrow: wp.array[wp.float16],
):
    i = wp.tid()
    product = float(wp.sin(half[i])) * wp.float32(wp.exp(brain[i]) * brain[i])
    wide[i] = wp.length(wp.vec2d(single[i])) * gain * wp.float64(product)
    narrow[i] = wp.float16(gain) * wp.float16(single[i][0]) / half[i]


@pytest.mark.slow
def test_mixed_widths(x64):
    def twin(half, brain, single, gain):
        product = jnp.float32(jnp.sin(half)) * jnp.float32(jnp.exp(brain) * brain)
        wide = jnp.linalg.norm(jnp.float64(single), axis=1) * gain * product
        return wide, jnp.float16(gain) * jnp.float16(single[:, 0]) / half

    args = np.float16(X), jnp.bfloat16(X / 4), np.stack([X, -X[::-1]], axis=1), np.float64(0.7)
    check(wl.kernel_op(widths, outputs=("wide", "narrow")), twin, *args, tolerance=2e-2)


@wp.kernel
def singular(x: wp.array[float], zero: float, huge: float, out: wp.array2d[float]):
    """Each slope along `zero` or `huge` is infinite or NaN, but neither is differentiated."""
    i = wp.tid()
    y = x[i]
    out[i, 0] = y * y + wp.sqrt(zero) + wp.cbrt(zero) + wp.pow(zero, 0.5)
    out[i, 1] = wp.exp(wp.log(zero)) + y * y * wp.exp(-huge)
    out[i, 2] = wp.min(y * y, huge * 2.0) + y / huge + wp.atan(1.0 / zero)
    out[i, 3] = y**2.0 + y**3.0 + y**1.0
    out[i, 4] = wp.length(wp.vec2(zero)) * y + wp.atan2(zero, zero) + wp.asin(zero + 1.0) * y * y


@pytest.mark.slow
def test_constants_at_singular_points_give_no_nan():
    def twin(y):
        return jnp.stack([y * y, 0 * y, y * y, y**2 + y**3 + y, jnp.pi / 2 * y * y], axis=1) + offsets

    offsets = np.float32([0, 0, np.pi / 2, 0, 0])
    op = wl.kernel_op(singular, outputs={"out": (3, 5)})
    check(lambda x: op(x, 0.0, np.inf), twin, np.float32([-0.5, 0, 0.75]))


@wp.kernel
def guarded_root(x: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = wp.where(x[i] > 0.0, wp.sqrt(x[i]), x[i] * x[i])


def test_the_branch_not_taken_gives_no_nan():
    twin = lambda x: jnp.where(x > 0, jnp.sqrt(x), x * x)
    check(wl.kernel_op(guarded_root), twin, np.float32([-1, 0, 2]), derivatives=FORWARD)


@wp.kernel
def gather(x: wp.array[float], index: wp.array[int], out: wp.array[float]):
    i = wp.tid()
    out[i] = x[index[i]] * x[i]


def test_bounds_are_checked_over_duals():
    op = wl.kernel_op(gather)
    tangent = jax.jit(lambda x, index: along(lambda x: op(x, index))(x))
    assert_close(tangent(X, np.int32([3, -1, 0, 1])), along(lambda x: x[np.int32([3, -1, 0, 1])] * x)(jnp.asarray(X)))
    if jax.default_backend() == "cpu":
        with pytest.raises(Exception, match="index 4 is out of range for axis 0 of 'x'"):
            tangent(X, np.int32([3, 4, 0, 1])).block_until_ready()
