"""Local storage that changes in place: components, fields, local arrays and references."""

import jax
import jax.numpy as jnp
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.reverse_mode.comparison import assert_same_gradient, numbers

Floats = wp.array[float]


@wp.func
def flattened(v: wp.vec3):
    v[2] = v[0] * v[1]
    return wp.dot(v, v)


def components(x: Floats, y: Floats):
    v = wp.vec3(x[0], x[1], x[2])
    a = flattened(v) * v[2]
    m = wp.outer(v, v)
    v = v * x[3]
    for j in range(x.shape[0]):
        v[j % 3] = v[j % 3] * wp.length(v)
        m[j % 3, 1] *= x[j]
    m[0] = m * v
    y[0] = a + wp.ddot(m, m)


def components_twin(x):
    v = x[:3]
    a = jnp.sum(v.at[2].set(v[0] * v[1]) ** 2) * v[2]
    m, v = jnp.outer(v, v), v * x[3]
    for j in range(4):
        v = v.at[j % 3].multiply(jnp.linalg.norm(v), unique_indices=True)
        m = m.at[j % 3, 1].multiply(x[j], unique_indices=True)
    return a + jnp.sum(m.at[0].set(m @ v) ** 2)


@wp.struct
class Inner:
    v: wp.vec2
    count: int


@wp.struct
class Outer:
    a: float
    inner: Inner


@wp.func
def stepped(s: Outer, h: float):
    s.a = s.a * s.inner.v[0] + h
    return s


def fields(x: Floats, y: Floats):
    s = Outer()
    s.a = x[0]
    s.inner.v = wp.vec2(x[1], x[2])
    for j in range(x.shape[0]):
        s.inner.v[0] = s.inner.v[1] * s.a
        s.inner.v.y *= x[j]
        s.inner.count += 1
        s = stepped(s, x[j])
    y[0] = wp.log(s.a) * s.inner.v[1] * float(s.inner.count)


def fields_twin(x):
    a, v1 = x[0], x[2]
    for j in range(4):
        v0, v1 = v1 * a, v1 * x[j]
        a = a * v0 + x[j]
    return jnp.log(a) * v1 * 4


@wp.func
def square_from(values: Floats, start: int):
    for j in range(start, values.shape[0]):
        if j == 3:
            return values[0] * 2.0
        values[j] = values[j] * values[j]
    return 0.0


def local_arrays(x: Floats, y: Floats):
    t = wp.zeros(shape=(2, 4), dtype=float)
    for j in range(x.shape[0]):
        t[0, j] = x[j]
        t[1, j] += wp.sin(x[j])
    for j in range(1, x.shape[0]):
        t[0, j] = t[0, j - 1] * t[0, j] + t[1, j]
    s = square_from(t[0], 1)
    for j in range(x.shape[0]):
        fresh = wp.zeros(shape=2, dtype=float)
        fresh[j % 2] += t[0, j]
        fresh[0] += s
        s = fresh[0] * fresh[1] + x[j]
    y[0] = s


def local_arrays_twin(x):
    t = [x[0]]
    for j in range(1, 4):
        t.append(t[-1] * x[j] + jnp.sin(x[j]))
    t, s = [t[0], t[1] ** 2, t[2] ** 2, t[3]], 2 * t[0]
    for j in range(4):
        s = (s * t[j] if j % 2 else 0) + x[j]
    return s


def copied_array(x: Floats, y: Floats):
    a = wp.zeros(shape=2, dtype=wp.vec2)
    a[0] = wp.vec2(x[0], x[1])
    a[1].y = x[2]
    b = a
    b[0].x = b[0][1] * b[1][1]
    wp.atomic_max(b, 1, wp.vec2(x[3], 0.0))
    y[0] = wp.dot(b[0], b[1])


def copied_array_twin(x):
    return x[1] * x[2] * x[3] + x[1] * x[2]


@wp.func
def scale(value: wp.ref[float], factor: float):
    value = value * factor
    value += wp.sin(value)


@wp.func
def scale_through(value: wp.ref[float], factor: float):
    scale(value, factor)


def references(x: Floats, y: Floats):
    a = x[0]
    v = wp.vec2(x[1], x[2])
    s = Outer()
    s.a = x[3]
    for j in range(x.shape[0]):
        scale(a, x[j])
    scale_through(v[1], a)
    scale(s.a, v[1])
    y[0] = s.a * v[0]
    scale_through(y[0], a)


def references_twin(x):
    def scale(value, factor):
        return value * factor + jnp.sin(value * factor)

    a = x[0]
    for j in range(4):
        a = scale(a, x[j])
    return scale(scale(x[3], scale(x[2], a)) * x[1], a)


@wp.func
def pair(a: float, b: float):
    return a * b, a + b


def tuples(x: Floats, y: Floats):
    both = pair(x[0], x[1])
    first, second = both
    a, b = x[2], x[3]
    y[0] = first * a + both[1] * b * second


def tuples_twin(x):
    return x[0] * x[1] * x[2] + (x[0] + x[1]) ** 2 * x[3]


@pytest.mark.slow
@pytest.mark.parametrize("body", [components, fields, local_arrays, copied_array, references, tuples])
def test_gradient(body):
    op, twin = wl.kernel_op(wp.kernel(body), dim=1), globals()[f"{body.__name__}_twin"]
    assert_same_gradient(op, twin, numbers(4), tolerance=1e-4)
    if body in (local_arrays, references):
        compile_for_cuda(jax.grad(lambda x: op(x)[0]), numbers(4))
