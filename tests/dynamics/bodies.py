"""Free bodies of one collider each, which the tests of resting and of terrain drop, throw and roll."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

import warplayers as wl

DT, GRAVITY = 0.002, 9.81
CUBE, CUBE_HULL = wl.Collider("box", (0.1, 0.1, 0.1)), wl.Collider("mesh", mesh=wl.Mesh.box(0.1))
BALL, CAPSULE = wl.Collider("sphere", (0.05,)), wl.Collider("capsule", (0.03, 0.2))
CYLINDER = wl.Collider("cylinder", (0.05, 0.1))
UPRIGHT, ALONG_X, ALONG_Y = (0, 0, 0), (0, np.pi / 2, 0), (np.pi / 2, 0, 0)
INERTIA = 0.002

FIRM = {"ground": wl.Ground(None, dissipation=100.0, smoothing=1e-4), "contact_stiffness": 1e5}
"""A law under which bodies sink by a tenth of a millimetre, and soon stop rocking."""


class Paths(NamedTuple):
    """`(T, B, 3)` each, along the world's axes."""

    position: np.ndarray
    turn: np.ndarray  # The rotation vector since the start.
    velocity: np.ndarray
    spin: np.ndarray


@functools.cache
def free_bodies(*colliders):
    """Each has a mass of 1 kg."""
    names = [f"body{index}" for index in range(len(colliders))]
    links = [
        wl.Link(name, mass=1.0, inertia=(INERTIA,) * 3, colliders=[collider])
        for name, collider in zip(names, colliders, strict=True)
    ]
    return wl.Robot(links, [wl.Joint(f"free_{name}", "floating", None, name) for name in names])


def dropped(bodies, seconds, *, velocity=(0, 0, 0), spin=(0, 0, 0), **options):
    """In float32. A body is a collider, a position and a rotation vector. All start with the same velocity."""
    colliders, positions, turns = zip(*bodies, strict=True)
    robot, start = free_bodies(*colliders), Rotation.from_rotvec(np.array(turns, float))
    q = np.column_stack([positions, start.as_quat()]).ravel()
    v = np.tile(np.concatenate([velocity, spin]), len(bodies))

    def step(state, _):
        state = wl.rigid_body_step(robot, state, dt=DT, **options)
        return state, state

    state = wl.RigidBodyState(jnp.asarray(q, np.float32), jnp.asarray(v, np.float32))
    _, (q, v) = jax.jit(lambda state: jax.lax.scan(step, state, length=round(seconds / DT)))(state)
    q, v = np.asarray(q, float).reshape(len(q), -1, 7), np.asarray(v, float).reshape(len(v), -1, 6)
    assert np.isfinite(q).all()
    turn = [(Rotation.from_quat(q[:, body, 3:]) * start[body].inv()).as_rotvec() for body in range(len(bodies))]
    return Paths(q[..., :3], np.stack(turn, axis=1), v[..., :3], v[..., 3:])


def assert_at_rest(paths, moved=5e-4, turned=0.005):
    """They have hardly moved, and in the last 0.2 s they do not even tremble."""
    assert np.abs(paths.position - paths.position[0]).max() < moved
    assert np.abs(paths.turn).max() < turned
    assert_still(paths)


def assert_still(paths):
    assert np.abs(paths.velocity[-100:]).max() < 2e-4
    assert np.abs(paths.spin[-100:]).max() < 4e-3
