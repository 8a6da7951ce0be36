import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl


def pendulum(state, torque=0.0):
    speed = state["speed"] + 0.05 * (torque - jnp.sin(state["angle"]))
    return {"angle": state["angle"] + 0.05 * speed, "speed": speed}


def start(size=2):
    return {"angle": jnp.linspace(0.5, 1.0, size), "speed": jnp.zeros(size)}


def assert_trees_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-12, strict=True), actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("length", "checkpoint"), [(0, True), (1, True), (12, True), (23, True), (12, False)])
def test_values_and_gradients_equal_one_scan(x64, length, checkpoint):
    controls = jnp.asarray(np.random.default_rng(0).normal(size=(length, 2)))

    def ours(state, controls):
        return tuple(wl.rollout(pendulum, state, controls, checkpoint=checkpoint))

    def plain(state, controls):
        return jax.lax.scan(lambda state, torque: (pendulum(state, torque),) * 2, state, controls)

    def results(run):
        def loss(*args):
            return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(run(*args)))

        return jax.jit(lambda *args: (run(*args), jax.grad(loss, (0, 1))(*args)))(start(), controls)

    assert_trees_close(results(ours), results(plain))


def test_a_policy_sees_the_state_before_the_step_and_record_the_state_after(x64):
    targets = np.linspace(0.0, 1.0, 11)

    def policy(state, target):
        return 3.0 * (target - state["angle"])

    final, (angles, torques) = wl.rollout(
        pendulum, start(), targets, policy=policy, record=lambda state, torque: (state["angle"], torque)
    )
    state = start()
    for time, target in enumerate(targets):
        torque = policy(state, target)
        state = pendulum(state, torque)
        assert_trees_close((angles[time], torques[time]), (state["angle"], torque))
    assert_trees_close(final, state)


def test_a_policy_alone_and_no_control_at_all():
    assert wl.rollout(jnp.add, 1.0, policy=lambda state: state, length=5).final == 32.0
    np.testing.assert_array_equal(wl.rollout(lambda state: state + 1, 0, length=5).trajectory, [1, 2, 3, 4, 5])


def test_random_keys_as_controls():
    keys = jax.random.split(jax.random.key(0), 7)
    walk = wl.rollout(jnp.add, 0.0, keys, policy=lambda _, key: jax.random.normal(key))
    np.testing.assert_allclose(walk.trajectory, jnp.cumsum(jax.vmap(jax.random.normal)(keys)), atol=1e-6)


def test_devices_may_share_the_first_state(x64):
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("batch",))
    controls = np.random.default_rng(0).normal(size=(mesh.size, 7, 2))

    def loss(state, controls):
        return jnp.sum(jax.vmap(lambda controls: wl.rollout(pendulum, state, controls).final["angle"])(controls))

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("batch")), out_specs=jax.P())
    def sharded(state, controls):
        return jax.lax.psum(loss(state, controls), "batch")

    assert_trees_close(*(jax.jit(jax.value_and_grad(fn))(start(), controls) for fn in (sharded, loss)))


def gradient_memory(length, **options):
    def loss(gain):
        result = wl.rollout(pendulum, start(256), policy=lambda state: gain * state["speed"], length=length, **options)
        return jnp.sum(result.final["angle"])

    return jax.jit(jax.grad(loss)).lower(0.1).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.slow
def test_gradient_memory_grows_with_the_square_root_of_the_length():
    short, long, prime = gradient_memory(100), gradient_memory(10_000), gradient_memory(10_007)
    assert long < 11 * short
    assert prime < 2 * long
    assert gradient_memory(10_000, checkpoint=False) > 25 * long


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "Give 'controls' or 'length'"),
        ({"controls": jnp.sin}, TypeError, "policy=..."),
        ({"controls": [0.1, 0.2]}, ValueError, "jnp.asarray"),
        ({"controls": np.zeros((3, 2)), "length": 4}, ValueError, r"\(3, 2\).*'length' is 4"),
        ({"controls": (np.zeros(3), np.zeros(4))}, ValueError, "ambiguous"),
        ({"length": 2.0}, TypeError, "Python integer"),
        ({"length": -1}, ValueError, "negative"),
    ],
)
def test_bad_calls(options, error, message):
    with pytest.raises(error, match=message):
        wl.rollout(pendulum, start(), **options)


def test_a_first_state_may_hold_lists_and_integers():
    step = lambda state: (jnp.asarray(state[0]) + 0.5, state[1] + 0.25, state[2] + 1)
    final = wl.rollout(step, ([0, 1], np.array(2), 0), length=4).final
    assert [leaf.tolist() for leaf in final] == [[2.0, 3.0], 3.0, 4]
    assert final[2].dtype == np.int32
