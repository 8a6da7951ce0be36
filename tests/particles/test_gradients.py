import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.particles import twin
from warplayers.particles import layout

SCENES = {"listed": twin.scene(banded=False), "banded": twin.scene(banded=True)}
each_scene = pytest.mark.parametrize("scene", SCENES)


def loss(step, system, inputs, substeps=2):
    x, v = step(system, **inputs, substeps=substeps)
    return jnp.sum(jnp.sin(7.0 * x)) + jnp.sum(jnp.cos(v))


def problem(scene, **options):
    """Our loss, the twin's, and their input."""
    system, inputs = SCENES[scene]
    losses = (functools.partial(loss, step, system, **options) for step in (wl.particle_step, twin.step))
    return *losses, jax.tree.map(lambda leaf: jnp.asarray(leaf.copy()), inputs)


def random_like(tree, seed):
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: np.asarray(leaf) * random.normal(size=leaf.shape), tree)


def dot(left, right):
    return sum(jax.tree.leaves(jax.tree.map(lambda a, b: (a * b).sum(), left, right)))


def assert_close(actual, expected, tolerance):
    for (path, left), right in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        scale = np.abs(right).max()
        assert scale > 0.0, f"the scene does not exercise {path}"
        np.testing.assert_allclose(left, right, rtol=0, atol=tolerance * scale, err_msg=str(path), strict=True)


@functools.cache
def twin_results(scene):
    with jax.enable_x64(True):
        _, expected, inputs = problem(scene)
        step = functools.partial(twin.step, SCENES[scene][0])
        results = jax.jit(lambda inputs: (step(**inputs), jax.value_and_grad(expected)(inputs)))(inputs)
        return jax.tree.map(np.asarray, results)


def check_against_the_twin(scene, dtype, tolerance):
    ours, _, inputs = problem(scene)
    results = wl.particle_step(SCENES[scene][0], **inputs), jax.jit(jax.value_and_grad(ours))(inputs)
    assert_close(results, jax.tree.map(lambda leaf: leaf.astype(dtype), twin_results(scene)), tolerance)


def test_the_scenes_take_both_layouts():
    assert [layout.spring_layout(system).is_banded for system, _ in SCENES.values()] == [False, True]
    assert layout.spring_layout(wl.ParticleSystem.cloth(9, 7)).spring.shape == (1, 6, 63)


@pytest.mark.slow
@each_scene
def test_values_and_gradients_equal_the_twin_in_float64(x64, scene):
    check_against_the_twin(scene, np.float64, 1e-11)


@pytest.mark.slow
@each_scene
def test_values_and_gradients_equal_the_twin_in_float32(lowering, scene):
    check_against_the_twin(scene, np.float32, 1e-4)


def test_gradients_equal_finite_differences(x64):
    ours, _, inputs = problem("banded")
    gradient, value = jax.device_get(jax.jit(jax.grad(ours))(inputs)), jax.jit(ours)
    for name, direction in random_like(inputs, 1).items():
        ahead, behind = (
            value(inputs | {name: jax.tree.map(lambda leaf, d, h=h: np.asarray(leaf) + h * d, inputs[name], direction)})
            for h in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(dot(gradient[name], direction), (ahead - behind) / 2e-6, rtol=1e-5, err_msg=name)


@pytest.mark.slow
@each_scene
def test_forward_mode_equals_the_twin(x64, scene):
    ours, _, inputs = problem(scene)
    direction, (_, (_, gradient)) = random_like(inputs, 4), twin_results(scene)
    assert_close(jax.jit(lambda p: jax.jvp(ours, (p,), (direction,))[1])(inputs), dot(gradient, direction), 1e-11)


@pytest.mark.slow
def test_second_derivatives_equal_the_twin(x64):
    ours, expected, inputs = problem("banded", substeps=1)
    u, w = random_like(inputs, 4), random_like(inputs, 5)

    def along(direction, function):
        return lambda point: jax.jvp(function, (point,), (direction,))[1]

    product = jax.jit(along(u, jax.grad(expected)))(inputs)
    assert_close(jax.jit(along(u, jax.grad(ours)))(inputs), product, 1e-11)
    assert_close(jax.jit(jax.grad(lambda point: dot(jax.grad(ours)(point), u)))(inputs), product, 1e-11)
    assert_close(jax.jit(along(w, along(u, ours)))(inputs), dot(product, w), 1e-11)


@pytest.mark.slow
def test_batches_in_both_orders_and_over_devices(x64):
    ours, _, shared = problem("banded")
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("batch",))
    forces = np.random.default_rng(2).normal(size=(2 * mesh.size, *shared.pop("force").shape))

    def one(shared, force):
        return ours(shared | {"force": force})

    def total(shared, forces):
        return jnp.sum(jax.vmap(one, (None, 0))(shared, forces))

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("batch")), out_specs=jax.P())
    def sharded(shared, forces):
        return jax.lax.psum(total(shared, forces), "batch")

    each = jax.jit(lambda shared: jax.lax.map(functools.partial(jax.grad(one), shared), forces))(shared)
    assert_close(jax.jit(jax.vmap(jax.grad(one), (None, 0)))(shared, forces), each, 1e-11)
    for summed in (total, sharded):
        assert_close(jax.jit(jax.grad(summed))(shared, forces), jax.tree.map(lambda leaf: leaf.sum(0), each), 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("banded", [False, True])
def test_a_system_large_enough_for_several_threads(banded):
    cloth = wl.ParticleSystem.cloth(185, 181, bend=0.0, damping=0.1)
    order = np.arange(185 * 181) if banded else np.random.default_rng(0).permutation(185 * 181)
    system = wl.ParticleSystem(cloth.positions[np.argsort(order)], order[cloth.springs[:-1]], damping=0.1)
    slots = layout.spring_layout(system).spring
    assert len(slots) == 4 and slots.min() == -1

    x = system.initial_state().x
    x = x + 1e-3 * np.random.default_rng(1).normal(size=x.shape).astype(np.float32)
    inputs = {"state": wl.ParticleState(x, jnp.sin(300.0 * x)), "stiffness": jnp.asarray(system.stiffness), "dt": 1e-3}
    results = (jax.grad(functools.partial(loss, step, system, substeps=1)) for step in (wl.particle_step, twin.step))
    ours, expected = (jax.jit(fn)(inputs) for fn in results)
    assert_close(*([found["state"], found["stiffness"]] for found in (ours, expected)), 1e-4)


def test_nan_stays_in_its_own_rope():
    system = wl.ParticleSystem(np.arange(12).reshape(4, 3), [(0, 1), (2, 3)], damping=0.1)
    assert layout.spring_layout(system).is_banded
    state = jax.tree.map(lambda leaf: leaf.at[1].set(jnp.nan), system.initial_state())
    after, pull_back = jax.vjp(lambda state: wl.particle_step(system, state, dt=1e-3), state)
    for leaf in jax.tree.leaves((after, pull_back(after))):
        np.testing.assert_array_equal(np.isnan(leaf).any(axis=1), [True, True, False, False])


@pytest.mark.parametrize("distance", [0.0, 1e-30, 1e-12, 2e-9])
def test_degenerate_states_have_finite_gradients(distance):
    """Two particles meet, one rests on the ground, and one sits at the centre of a sphere."""
    positions = jnp.array([(0, 0, 1), (distance, 0, 1), (1, 0, 0), (distance, 5, 5)])
    names = ("force", "actuation", "stiffness", "damping", "rest_length", "mass", "friction", "dt")
    values = dict(zip(names, (np.zeros(3), 0.0, 100.0, 0.1, 0.1, 0.01, 0.5, 0.01), strict=True))
    results = degenerate_gradient(values | {"state": wl.ParticleState(positions, jnp.zeros((4, 3)))})
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


@jax.jit
@jax.value_and_grad
def degenerate_gradient(values):
    system = wl.ParticleSystem(np.zeros((4, 3)), [(0, 1)], planes=[(0, 0, 1, 0)], spheres=[(0, 5, 5, 0.5)])
    return sum(jnp.sum(leaf**2) for leaf in wl.particle_step(system, **values, substeps=10))


def test_a_spring_of_zero_length_is_linear_where_its_ends_meet():
    system = wl.ParticleSystem(np.zeros((2, 3)), [(0, 1)], mass=1.0, stiffness=3.0)

    def velocity(x):
        return wl.particle_step(system, wl.ParticleState(x, jnp.zeros((2, 3))), dt=0.5).v[0]

    np.testing.assert_allclose(jax.jacrev(velocity)(jnp.zeros((2, 3)))[:, 1], 1.5 * np.eye(3))


@pytest.mark.slow
def test_every_kernel_compiles_for_cuda():
    ours, _, inputs = problem("banded")
    compile_for_cuda(jax.value_and_grad(ours), inputs)
    system, inputs = SCENES["listed"][0].replace(planes=(), spheres=()), problem("listed")[-1]
    compile_for_cuda(jax.value_and_grad(functools.partial(loss, wl.particle_step, system)), inputs)
