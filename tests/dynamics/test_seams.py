"""Shapes that are flush with each other make one floor, but a step or a wall stops what slides over that."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.dynamics.bodies import (
    ALONG_X,
    BALL,
    CAPSULE,
    CUBE,
    CUBE_HULL,
    CYLINDER,
    DT,
    GRAVITY,
    UPRIGHT,
    dropped,
    free_bodies,
)

SPEED, FRICTION, SECONDS = 1.0, 0.1, 0.6
SLID = SPEED * SECONDS - FRICTION * GRAVITY * SECONDS**2 / 2
FOR_ONE = {"contact_stiffness": 2e4}
"""The default for one body alone, under which a cube sinks by half a millimetre."""
SLIDERS = [
    (CUBE, (0, 0.0, 0.0495), UPRIGHT),
    (CUBE_HULL, (0, 0.3, 0.0495), (0, 0, 0.5)),
    (CYLINDER, (0, 0.6, 0.0495), UPRIGHT),
    (CAPSULE, (0, 0.9, 0.0293), ALONG_X),
    (BALL, (0, 1.2, 0.049), UPRIGHT),
]


def block(size, x, y=0.6, top=0.0, is_mesh=False):
    position = (x, y, top - size[2] / 2)
    if is_mesh:
        return wl.Collider("mesh", mesh=wl.Mesh.box(size), position=position)
    return wl.Collider("box", size, position=position)


def tiles(size=0.2, is_mesh=lambda i, j: False):
    """Their tops are at 0."""
    return [
        block((size, size, 0.1), 0.2 * i, 0.2 * j, is_mesh=is_mesh(i, j)) for i in range(-1, 4) for j in range(-1, 8)
    ]


def slid(shapes, bodies=SLIDERS):
    scene = wl.Scene(shapes)
    return dropped(bodies, SECONDS, velocity=(SPEED, 0, 0), scene=scene, friction=FRICTION, **FOR_ONE)


def merged(blocks):
    vertices = np.concatenate([each.mesh.vertices + each.position for each in blocks])
    faces = np.concatenate([each.mesh.faces + index * len(each.mesh.vertices) for index, each in enumerate(blocks)])
    return wl.Collider("mesh", mesh=wl.Mesh(vertices, faces))


FLOORS = {
    "boxes": tiles(),
    "boxes with gaps of a millimetre": tiles(0.199),
    "boxes that overlap": tiles(0.25),
    "meshes": tiles(is_mesh=lambda i, j: True),
    "boxes in one mesh": [merged(tiles(is_mesh=lambda i, j: True))],
    "boxes and meshes": tiles(is_mesh=lambda i, j: (i + j) % 2),
    "a mat and a disc in a plane": [
        wl.Collider("plane"),
        block((0.1, 2, 0.1), 0.15),
        wl.Collider("cylinder", (0.5, 0.1), position=(0.75, 0.45, -0.05)),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FLOORS)
def test_bodies_slide_over_seams_as_over_one_plane(name):
    paths, on_plane = slid(FLOORS[name]), slid([wl.Collider("plane")])
    np.testing.assert_allclose(paths.position[-1, :4, 0], SLID, atol=2e-3)
    np.testing.assert_allclose(paths.position, on_plane.position, atol=1e-5)
    np.testing.assert_allclose(paths.velocity, on_plane.velocity, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("is_mesh", [False, True])
@pytest.mark.parametrize("is_first", [False, True])
def test_the_colliders_of_a_fixed_link_make_a_floor_too(is_first, is_mesh):
    blocks = [block((0.2, 0.2, 0.1), 0.2 * i, 0.2 * j + 0.1, is_mesh=is_mesh) for i in range(4) for j in (-1, 0)]
    links = [wl.Link("cube", mass=1.0, inertia=(0.002,) * 3, colliders=[CUBE]), wl.Link("table", colliders=blocks)]
    joints = [wl.Joint("free", "floating", None, "cube"), wl.Joint("weld", "fixed", None, "table")]
    order = -1 if is_first else 1
    robot = wl.Robot(links[::order], joints[::order])
    step = lambda state: wl.rigid_body_step(robot, state, dt=DT, ground=False, friction=FRICTION)
    start = wl.RigidBodyState(jnp.array([0, 0, 0.0495, 0, 0, 0, 1]), jnp.zeros(6).at[0].set(SPEED))
    end = wl.rollout(step, start, length=round(SECONDS / DT)).final
    np.testing.assert_allclose(end.q, (SLID, 0, 0.0495, 0, 0, 0, 1), atol=1e-3)


def test_a_floor_may_face_any_way():
    turn = Rotation.from_rotvec((0.9, -1.7, 0.4))
    shapes = [
        wl.Collider("box", each.size, position=turn.apply(each.position), quaternion=turn.as_quat()) for each in tiles()
    ]
    start = (CUBE, turn.apply(SLIDERS[0][1]), turn.as_rotvec())
    options = {"scene": wl.Scene(shapes), "friction": FRICTION, "gravity": turn.apply((0, 0, -GRAVITY))}
    paths = dropped([start], SECONDS, velocity=turn.apply((SPEED, 0, 0)), **options)
    np.testing.assert_allclose(turn.inv().apply(paths.position[-1, 0]), (SLID, 0, 0.0495), atol=2e-3)
    assert np.abs(paths.turn).max() < 2e-3


ROUGH_FLOORS = {
    "a gap of a centimetre": lambda **kind: [block((0.4, 2, 0.1), 0, **kind), block((0.6, 2, 0.1), 0.51, **kind)],
    "a step down by less than it sinks": lambda **kind: [
        block((0.4, 2, 0.1), 0, **kind),
        block((0.6, 2, 0.1), 0.5, top=-3e-4, **kind),
    ],
    "a step up by a tenth of a millimetre": lambda **kind: [
        block((0.4, 2, 0.1), 0, **kind),
        block((0.6, 2, 0.1), 0.5, top=1e-4, **kind),
    ],
    "beams that it hangs over": lambda **kind: [block((0.2, 0.06, 0.1), 0.2 * i, 0, **kind) for i in range(4)],
    "an edge that it hangs over": lambda **kind: [block((0.2, 0.2, 0.1), 0.2 * i, 0.07, **kind) for i in range(4)],
}


@pytest.mark.slow
@pytest.mark.parametrize("is_mesh", [False, True])
@pytest.mark.parametrize("name", ROUGH_FLOORS)
def test_a_cube_does_not_catch_on(name, is_mesh):
    paths = slid(ROUGH_FLOORS[name](is_mesh=is_mesh), SLIDERS[:1])
    np.testing.assert_allclose(paths.position[-1, 0, 0], SLID, atol=5e-3)
    assert paths.position[:, 0, 2].max() < 0.0502


@pytest.mark.slow
@pytest.mark.parametrize("is_mesh", [False, True])
@pytest.mark.parametrize("height", [1e-3, 3e-3, 0.3])
def test_a_step_or_a_wall_of_several_blocks_stops_a_slow_body(height, is_mesh):
    step = [block((0.2, 0.2, 0.4), 0.2, 0.2 * j + 0.1, top=height, is_mesh=is_mesh) for j in range(-1, 4)]
    floor = [each for each in tiles() if each.position[0] < 0.1]
    paths = dropped(SLIDERS[:3], 0.6, velocity=(0.25, 0, 0), scene=wl.Scene(floor + step), friction=0.01, **FOR_ONE)
    # The turned cube comes corner first, and may swing round until its face is there.
    np.testing.assert_allclose(paths.position[:, [0, 2], 0].max(axis=0), 0.05, atol=2e-3)
    assert 0.03 < paths.position[:, 1, 0].max() < 0.052
    np.testing.assert_allclose(paths.position[-1, :, 2], 0.0495, atol=2e-4)


def test_a_ball_lodges_in_a_gap_between_two_tables():
    scene = wl.Scene([block((0.4, 2, 0.1), -0.23), block((0.4, 2, 0.1), 0.23)])
    paths = dropped([(BALL, (0, 0, 0.05), UPRIGHT)], 0.6, scene=scene, friction=0.0)
    np.testing.assert_allclose(paths.position[-1, 0], (0, 0, np.sqrt(0.049**2 - 0.03**2)), atol=3e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("is_mesh", [False, True])
def test_the_gradient_across_a_seam_matches_finite_differences(is_mesh):
    robot = free_bodies(CUBE)
    scene = wl.Scene([block((0.2, 2, 0.1), 0), block((0.4, 2, 0.1), 0.3, is_mesh=is_mesh)])

    @jax.jit
    def end(numbers):
        """From the speed and the two tops."""
        poses = wl.Pose(jnp.asarray(scene.poses.position).at[:, 2].add(numbers[1:]), scene.poses.quaternion)
        step = lambda state: wl.rigid_body_step(robot, state, dt=DT, scene=scene, poses=poses, friction=FRICTION)
        start = wl.RigidBodyState(jnp.array([0, 0, 0.0495, 0, 0, 0, 1]), jnp.zeros(6).at[0].set(numbers[0]))
        return wl.rollout(step, start, length=50).final.q

    numbers = np.array([SPEED, 0.0, 0.0])
    expected = np.stack([(end(numbers + step) - end(numbers - step)) / 2e-8 for step in 1e-8 * np.eye(3)], axis=1)
    assert expected[2, 1:].min() > 0.2  # The cube ends on both.
    np.testing.assert_allclose(jax.jacrev(end)(numbers), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("is_mesh", [False, True])
def test_each_example_has_its_own_poses_and_sizes_on_an_explicit_mesh(is_mesh):
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    robot = free_bodies(CUBE)
    scene = wl.Scene([block((0.2, 2, 0.1), 0), block((0.4, 2, 0.1), 0.3, is_mesh=is_mesh)])

    def rising(poses, sizes):
        state = wl.RigidBodyState(jnp.array([0.1, 0, 0.0495, 0, 0, 0, 1]), jnp.zeros(6))
        options = {"scene": scene, "poses": poses, "sizes": sizes, "ground": wl.Ground(-1.0)}
        return wl.rigid_body_step(robot, state, dt=DT, **options).v[2]

    batched = jax.jit(jax.vmap(jax.value_and_grad(rising, (0, 1))))
    inputs = jax.tree.map(lambda array: np.stack([array, array]).astype(np.float32), (scene.poses, scene.sizes))
    inputs[0].position[1, :, 2] += 1e-3
    mesh = jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        found = batched(*jax.device_put(inputs, jax.NamedSharding(mesh, jax.P("batch"))))
    expected = batched(*inputs)
    assert expected[0][1] > expected[0][0] + 0.01
    jax.tree.map(lambda left, right: np.testing.assert_allclose(left, right, rtol=1e-4, atol=1e-6), found, expected)
