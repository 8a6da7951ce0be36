"""The shapes and types in the annotations of results are those that the functions return."""

import jax.numpy as jnp
import jaxtyping
import pytest

import warplayers as wl

ARM, BOX, POINTS = wl.Robot.sample("arm"), wl.Mesh.box(), jnp.ones((5, 2, 3))
Q, LINKS = jnp.zeros(ARM.nq), ["link4", "tool"]
RESULTS = {
    "ray_cast": lambda: wl.ray_cast(BOX, POINTS, -POINTS),
    "closest_point": lambda: wl.closest_point(BOX, POINTS),
    "nearest_neighbors": lambda: wl.nearest_neighbors(POINTS[:, 0], POINTS, k=4),
    "link_velocity": lambda: wl.link_velocity(ARM, Q, Q, LINKS),
    "self_distance": lambda: wl.self_distance(ARM, Q, with_witnesses=True),
    "reaching": lambda: wl.inverse_kinematics(ARM, LINKS, POINTS[0], restarts=0),
    "best fit": lambda: wl.inverse_kinematics(ARM, "tool", POINTS[0, 0], rest=Q, restarts=0),
    "particles": lambda: wl.ParticleSystem.cloth(2, 4).initial_state(),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_a_result_fits_its_annotations(name):
    result = RESULTS[name]()
    with jaxtyping.jaxtyped("context"):  # In it, an axis's name stands for one length.
        fits = {field: isinstance(getattr(result, field), kind) for field, kind in type(result).__annotations__.items()}
    assert fits == dict.fromkeys(result._fields, True)
