"""A `wp.array` of structs is a pytree whose leaves have a leading axis."""

import collections
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.core.cases import assert_close, gradient_of
from tests.cuda import compile_for_cuda
from tests.forward_mode.checks import check
from tests.reverse_mode.comparison import assert_same_gradient, numbers


@wp.struct
class Material:
    density: float
    kind: int


@wp.struct
class Ball:
    centre: wp.vec3
    radius: float
    material: Material


@wp.struct
class World:
    balls: wp.array[Ball]
    gravity: float


KINDS = np.int32([1, 0, 2, 1])


def balls_of(centre, radius, density):
    return {"centre": centre, "radius": radius, "material": {"density": density, "kind": KINDS}}


ARGS = numbers(4, 3), numbers(4, seed=1), numbers(4, seed=2)


def assert_equals_twin(ours, twin):
    assert_close(ours(*ARGS), jax.jit(twin)(*ARGS))
    assert_same_gradient(ours, twin, *ARGS)
    assert_close(*(gradient_of(jax.vmap(f, (None, 0, None)))(ARGS[0], numbers(2, 4), ARGS[2]) for f in (ours, twin)))


@wp.func
def mass(ball: Ball):
    return ball.material.density * ball.radius**3.0 * float(ball.material.kind)


@wp.func
def height(balls: wp.array[Ball], i: int):
    return balls[i].centre[2]


@wp.kernel
def energies(world: World, out: wp.array[float]):
    i = wp.tid()
    out[i] = world.gravity * mass(world.balls[i]) * height(world.balls[1:], i % (len(world.balls) - 1))


def energies_twin(centre, radius, density):
    return 9.8 * density * radius**3 * KINDS * centre[np.array([1, 2, 3, 1]), 2]


@pytest.mark.slow
def test_as_an_input_inside_a_struct(lowering):
    ours = lambda *args: wl.kernel_op(energies)({"balls": balls_of(*args), "gravity": 9.8})
    assert_equals_twin(ours, energies_twin)
    check(ours, energies_twin, *ARGS, tolerance=1e-3)
    compile_for_cuda(gradient_of(ours), *ARGS)


@wp.kernel
def grow(balls: wp.array[Ball], grown: wp.array[Ball]):
    i = wp.tid()
    ball = balls[i]
    ball.radius *= ball.centre[0]
    ball.material.kind += 1
    grown[i] = ball
    grown[i].centre[1] += mass(ball)


def grow_twin(centre, radius, density):
    radius = radius * centre[:, 0]
    grown = balls_of(jnp.asarray(centre).at[:, 1].add(density * radius**3 * (KINDS + 1)), radius, density)
    grown["material"]["kind"] = KINDS + 1
    return grown


@pytest.mark.slow
def test_as_an_output(lowering):
    ours = lambda *args: wl.kernel_op(grow)(balls_of(*args))
    assert jax.tree.structure(ours(*ARGS)) == jax.tree.structure(grow_twin(*ARGS))
    assert_close(ours(*ARGS), grow_twin(*ARGS))
    assert_same_gradient(ours, grow_twin, *ARGS)


def test_as_an_inout_that_keeps_its_pytree():
    @wl.kernel_op(inout="balls", dim=1)
    @wp.kernel
    def chain(balls: wp.array[Ball]):
        for j in range(1, len(balls)):
            balls[j].radius *= balls[j - 1].radius

    Balls = collections.namedtuple("Balls", "centre radius material")
    assert type(chain(Balls(**balls_of(*ARGS)))) is Balls
    assert_equals_twin(lambda *args: chain(balls_of(*args))["radius"], lambda _, radius, __: jnp.cumprod(radius))


@wp.func
def radius_of(ball: wp.ref[Ball]):
    return ball.radius


@wp.func
def double_and_add(first: wp.ref[Ball], second: wp.ref[Ball]):
    first.radius *= 2.0
    second.radius += radius_of(first)


def test_a_reference_to_an_element_is_the_element_itself():
    @wp.kernel
    def radii(balls: wp.array[Ball], out: wp.array[float]):
        out[wp.tid()] = radius_of(balls[wp.tid()])

    @wp.kernel
    def quadruple(balls: wp.array[Ball]):
        i = wp.tid()
        double_and_add(balls[i], balls[i])

    assert_equals_twin(lambda *args: wl.kernel_op(radii)(balls_of(*args)), lambda _, radius, __: radius)
    ours = lambda *args: wl.kernel_op(quadruple, inout="balls")(balls_of(*args))["radius"]
    assert_equals_twin(ours, lambda _, radius, __: 4 * radius)


def test_a_generic_kernel_with_an_overload_for_a_struct():
    @wp.kernel
    def reverse(x: wp.array[Any], y: wp.array[Any]):
        y[wp.tid()] = x[len(x) - 1 - wp.tid()]

    @wp.struct
    class Dense:
        density: float

    @wp.struct
    class Directed:
        density: wp.vec3

    for element in (Dense, Directed, Ball, Material, float):
        wp.overload(reverse, [wp.array[element]] * 2)
    op, balls = wl.kernel_op(reverse), balls_of(*ARGS)
    for value in (balls, balls["material"], balls["radius"], {"density": ARGS[0]}, {"density": ARGS[1]}):
        assert_close(op(value), jax.tree.map(lambda x: x[::-1], value))


def test_a_function_gets_warps_own_array_of_structs():
    @wp.kernel(module="unique")
    def masses(balls: wp.array[Ball], out: wp.array[float]):
        out[wp.tid()] = mass(balls[wp.tid()]) * balls[wp.tid()].centre[1]

    @wl.function_op
    def launches(balls: wp.array[Ball], out: wp.array[float]):
        wp.launch(masses, len(balls), [balls, out])

    twin = lambda centre, radius, density: density * radius**3 * KINDS * centre[:, 1]
    assert_equals_twin(lambda *args: launches(balls_of(*args)), twin)


def test_columns_of_different_lengths_and_missing_ones_are_named():
    op = wl.kernel_op(grow)
    with pytest.raises(ValueError, match=r"grow: .*'balls' is an array of structs.*'radius' has \(3,\)"):
        op(balls_of(ARGS[0], numbers(3), ARGS[2]))
    with pytest.raises(TypeError, match="grow: .*'material'"):
        op({"centre": ARGS[0], "radius": ARGS[1]})
