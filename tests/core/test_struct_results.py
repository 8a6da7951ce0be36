"""Structs of arrays as outputs and as scratch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.cuda import compile_for_cuda


@wp.struct
class Pair:
    sine: float
    cube: float


@wp.struct
class Totals:
    square: wp.array[float]


@wp.struct
class Found:
    direction: wp.array[wp.vec2]
    pairs: wp.array[Pair]
    totals: Totals


@wp.struct
class Sums:
    running: wp.array[float]
    total: wp.array[float]


@wp.kernel
def describe(x: wp.array[float], found: Found):
    i = wp.tid()
    found.direction[i] = wp.vec2(wp.cos(x[i]), wp.sin(x[i]))
    found.pairs[i] = Pair(wp.sin(x[i]), x[i] * x[i] * x[i])
    wp.atomic_add(found.totals.square, 0, x[i] * x[i])


def describe_twin(x):
    return {
        "direction": jnp.stack([jnp.cos(x), jnp.sin(x)], axis=1),
        "pairs": {"sine": jnp.sin(x), "cube": x**3},
        "totals": {"square": jnp.sum(x * x, keepdims=True)},
    }


@wp.func
def add_up(x: wp.array[float], sums: Sums):
    for i in range(x.shape[0]):
        sums.total[0] += x[i]
        sums.running[i] = sums.total[0]


@wp.kernel
def shares(x: wp.array[float], sums: Sums, out: wp.array[float]):
    add_up(x, sums)
    for i in range(x.shape[0]):
        out[i] = sums.running[i] / sums.total[0]


@wp.kernel
def shares_backward(x: wp.array[float], sums: Sums, back: Sums, adj_out: wp.array[float], adj_x: wp.array[float]):
    add_up(x, sums)
    add_up(adj_out, back)
    for i in range(x.shape[0]):
        by_total = float(0.0)
        for j in range(x.shape[0]):
            by_total += adj_out[j] * sums.running[j] / sums.total[0]
        adj_x[i] += (back.total[0] - back.running[i] + adj_out[i] - by_total) / sums.total[0]


def launch_describe(x: wp.array[float], found: Found):
    wp.launch(describe, x.shape, [x, found])


BATCH = jnp.asarray(np.random.default_rng(0).uniform(0.5, 1.5, (19, 5)), jnp.float32)


def loss(function):
    return lambda x: sum(jnp.sum(jnp.sin(leaf)) for leaf in jax.tree.leaves(function(x)))


def assert_like(op, twin, *, has_forward_mode=True):
    faces = [lambda f: f, lambda f: jax.grad(loss(f))] + ([jax.jacfwd] if has_forward_mode else [])
    for face in faces:
        got, expected = (jax.jit(jax.vmap(face(function)))(BATCH) for function in (op, twin))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True), got, expected)


@pytest.mark.slow
def test_a_struct_is_returned_as_a_dict(lowering):
    assert_like(wl.kernel_op(describe, outputs={"found.totals": 1}), describe_twin)


def test_a_function_returns_a_struct():
    op = wl.function_op(launch_describe, outputs={"found.totals.square": 1})
    assert_like(op, describe_twin, has_forward_mode=False)


def test_the_shape_of_a_field_comes_before_that_of_its_struct():
    op = wl.kernel_op(describe, outputs={"found.totals.square": 1, "found.pairs": 6, "found": 7}, dim=5)
    assert jax.tree.map(jnp.shape, jax.eval_shape(op, BATCH[0])) == {
        "direction": (7, 2),
        "pairs": {"sine": (6,), "cube": (6,)},
        "totals": {"square": (1,)},
    }


@pytest.mark.slow
@pytest.mark.parametrize("backward", [None, shares_backward])
def test_a_struct_is_scratch(backward, lowering):
    scratch = {"sums": lambda x: x.shape, "sums.total": 1}
    if backward:
        scratch |= {"back.running": lambda x: x.shape, "back.total": 1}
    op = wl.kernel_op(shares, dim=1, outputs={"out": lambda x: x.shape}, scratch=scratch, backward=backward)
    assert_like(op, lambda x: jnp.cumsum(x) / jnp.sum(x))
    compile_for_cuda(jax.vmap(jax.grad(loss(op))), BATCH)


@wp.struct
class Scaled:
    scale: float
    values: wp.array[float]


@wp.kernel
def scale(x: wp.array[float], scaled: Scaled):
    scaled.values[wp.tid()] = scaled.scale * x[wp.tid()]


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        (describe, {"outputs": {"found.total": 1}}, "'found.total' is given a shape.*Did you mean 'found.totals"),
        (describe, {"outputs": {"found.pairs.sine": 5}}, "is no array in a struct. Did you mean 'found.pairs'"),
        (describe, {"outputs": {"found.direction": (5, 2)}}, r"as outputs=\{'found.direction': \.\.\.\}"),
        (describe, {"outputs": "found.direction"}, "a struct has one role for all its fields"),
        (describe, {"outputs": {"found.pairs": 5}, "scratch": {"found.totals": 1}}, "'found' is in both"),
        (shares, {"outputs": {"out.size": 1}, "scratch": {"sums": 5}, "dim": 1}, "is no array in a struct"),
        (scale, {}, "'scaled' cannot be an output, as its field 'scale' is no array"),
    ],
)
def test_errors(kernel, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wl.kernel_op(kernel, **options)(BATCH[0])
