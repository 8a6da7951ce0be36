"""The built-in layers' checkpoints. A released one opens for good, so add to this file and never alter it.

Each checkpoint is put together here from plain arrays, and what it means is worked out with NumPy and SciPy alone.
"""

import io

import jax
import numpy as np
import pytest
from flax import serialization
from scipy.spatial.transform import Rotation

import warplayers as wl
from tests.layers.frameworks import NAMES, dump, layers, load, split

# Neither the links nor the joints are listed in the order of the tree or of the alphabet.
URDF = """<robot name="pinned">
  <link name="lower">
    <inertial>
      <origin xyz="0.1 0 0"/><mass value="2"/>
      <inertia ixx="0.2" iyy="0.3" izz="0.4" ixy="0.01" ixz="0" iyz="0"/>
    </inertial>
    <collision><geometry><sphere radius="0.1"/></geometry></collision>
    <collision><geometry><box size="0.1 0.1 0.1"/></geometry></collision>
  </link>
  <link name="base"/>
  <link name="upper">
    <inertial>
      <origin xyz="0 0.2 0"/><mass value="3"/>
      <inertia ixx="0.5" iyy="0.6" izz="0.7" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision><geometry><sphere radius="0.1"/></geometry></collision>
  </link>
  <link name="hand"/>
  <joint name="wrist" type="fixed"><parent link="lower"/><child link="hand"/><origin xyz="0.3 0 0"/></joint>
  <joint name="elbow" type="continuous">
    <parent link="upper"/><child link="lower"/><origin xyz="0 0.4 0" rpy="0.5 0 0"/>
    <dynamics damping="0.1" armature="0.3"/>
  </joint>
  <joint name="shoulder" type="continuous">
    <parent link="base"/><child link="upper"/><origin xyz="0 0 1" rpy="0 0.7 0"/>
    <dynamics damping="0.2" armature="0.4"/>
  </joint>
</robot>"""
ROBOT = wl.Robot.from_urdf(io.StringIO(URDF))
INERTIA = np.array([np.diag(moments) for moments in ([0.2, 0.3, 0.4], [0, 0, 0], [0.5, 0.6, 0.7], [0, 0, 0])])
INERTIA[0, 0, 1] = INERTIA[0, 1, 0] = 0.01
TRIANGLE = np.array([(0.0, 0, 0), (1, 0, 0), (0, 2, 0)])
SYSTEM = wl.ParticleSystem(
    TRIANGLE, [(2, 0), (0, 1)], stiffness=[5, 7], damping=[0.1, 0.2], mass=[1, 2, 3], friction=[0.4, 0.5, 0.6]
)


def log_factor(*nominal):
    return (len(nominal),), lambda stored: np.array(nominal) * np.exp(stored)


def offset(nominal):
    return np.shape(nominal), lambda stored: np.array(nominal) + stored


def moved_origins(stored):
    """A shift along the parent's axes, and a rotation vector about the origin's own."""
    turned = Rotation.from_rotvec([(0, 0, 0), (0.5, 0, 0), (0, 0.7, 0)]) * Rotation.from_rotvec(stored[:, 3:])
    return np.hstack([np.array([(0.3, 0, 0), (0, 0.4, 0), (0, 0, 1)]) + stored[:, :3], turned.as_quat()])


def deformed_bodies(stored):
    """Every point of the body is moved by an upper triangular matrix: log-stretches x, y, z and shears xy, xz, yz."""
    result = []
    for inertia, (x, y, z, xy, xz, yz) in zip(INERTIA, stored, strict=True):
        deformation = np.array([[np.exp(x), xy, xz], [0, np.exp(y), yz], [0, 0, np.exp(z)]])
        spread = deformation @ (np.trace(inertia) / 2 * np.eye(3) - inertia) @ deformation.T
        result.append(np.trace(spread) * np.eye(3) - spread)
    return np.array(result)


def moved_shapes(stored):
    """A shift and a rotation vector, both along the shape's own axes."""
    rotation = Rotation.from_quat([(0, 0, 0.6, 0.8), (0, 0, 0, 1)])
    turned = rotation * Rotation.from_rotvec(stored[:, 3:])
    return np.hstack([np.array([(1, 2, 3), (0, 0, 0)]) + rotation.apply(stored[:, :3]), turned.as_quat()])


SCENE = wl.Scene(
    [
        wl.Collider("capsule", (0.1, 0.4), position=(1, 2, 3), quaternion=(0, 0, 0.6, 0.8)),
        wl.Mesh(TRIANGLE, [(2, 0, 1)]),
    ]
)
SHAPES = {
    "poses": ((2, 6), moved_shapes),
    "sizes": ((2, 3), lambda stored: np.array([(0.1, 0.4, 0), (0, 0, 0)]) * np.exp(stored)),
    "vertices": offset(TRIANGLE),
}
COLLIDER_SIZES = np.array([(0.1, 0, 0), (0.1, 0.1, 0.1), (0.1, 0, 0)])
GEOMETRY = {"joint_offsets": offset([0.0, 0.0]), "joint_origins": ((3, 6), moved_origins)}
DRIVEN = wl.Robot(
    ROBOT.links,
    ROBOT.joints,
    actuators=[
        wl.Actuator("upper", joint="shoulder", gain=(7, 0, 0), bias=(0.1, -7, -0.2)),
        wl.Actuator("lower", joint="elbow", gain=(3, 0.4, 0.5), bias=(0, -3, 0)),
    ],
)

# For each layer: its arguments, and in the order of the file each parameter's shape and its physical value.
RELEASED = {
    "ForwardKinematics": ({"robot": ROBOT}, GEOMETRY),
    "InverseKinematics": ({"robot": ROBOT, "links": "hand"}, GEOMETRY),
    "InverseKinematics in a scene": (
        {"robot": ROBOT, "links": "hand", "scene": SCENE},
        {"collider_sizes": ((3, 3), lambda stored: COLLIDER_SIZES * np.exp(stored)), **GEOMETRY, **SHAPES},
    ),
    "RayCast": ({"mesh": wl.Mesh(TRIANGLE, [(2, 0, 1)])}, {"vertices": offset(TRIANGLE)}),
    "RayCast of a scene": ({"mesh": SCENE}, SHAPES),
    "ClosestPoint": ({"mesh_or_scene": SCENE}, SHAPES),
    "CollisionDistance": (
        {"robot": ROBOT, "scene": SCENE},
        {"collider_sizes": ((3, 3), lambda stored: COLLIDER_SIZES * np.exp(stored)), **SHAPES},
    ),
    "RigidBodyStep": (
        {"robot": ROBOT, "dt": 0.01, "ground": True},
        {
            "armature": log_factor(0.3, 0.4),
            "center_of_mass": offset([(0.1, 0, 0), (0, 0, 0), (0, 0.2, 0), (0, 0, 0)]),
            "contact_stiffness": log_factor(1e5, 1e5, 1e5),
            "damping": log_factor(0.1, 0.2),
            "friction": log_factor(1, 1, 1),
            "inertia": ((4, 6), deformed_bodies),
            "mass": log_factor(2, 0, 3, 0),
        },
    ),
    "RigidBodyStep in a world": (
        {"robot": DRIVEN, "dt": 0.01, "scene": SCENE, "joint_friction": [0.5, 0.6]},
        {
            "actuator_bias": ((2, 3), lambda stored: np.array([(0.1, -7, -0.2), (0, -3, 0)]) * np.exp(stored)),
            "actuator_gain": ((2, 3), lambda stored: np.array([(7, 0, 0), (3, 0.4, 0.5)]) * np.exp(stored)),
            "collider_sizes": ((3, 3), lambda stored: COLLIDER_SIZES * np.exp(stored)),
            "joint_friction": log_factor(0.5, 0.6),
            **SHAPES,
        },
    ),
    "ParticleStep": (
        {"system": SYSTEM, "dt": 0.01},
        {
            "damping": log_factor(0.1, 0.2),
            "friction": log_factor(0.4, 0.5, 0.6),
            "mass": log_factor(1, 2, 3),
            "rest_length": log_factor(2, 1),
            "stiffness": log_factor(5, 7),
        },
    ),
}


def class_name(name):
    return name.split()[0]


def checkpoint(framework, values):
    if framework != "equinox":
        return serialization.msgpack_serialize({"params": dict(values)})
    file = io.BytesIO()
    for value in values.values():
        np.save(file, value)
    return file.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("framework", NAMES)
@pytest.mark.parametrize("name", RELEASED)
def test_a_released_checkpoint_opens_and_means_the_same(framework, name):
    arguments, layout = RELEASED[name]
    layer = split(getattr(layers(framework), class_name(name))(**arguments, learn=reversed(layout)), method="physical")
    assert [(key, leaf.shape, leaf.dtype, leaf.any()) for key, leaf in layer.named().items()] == [
        (key, shape, np.float32, False) for key, (shape, _) in layout.items()
    ]

    random = np.random.default_rng(0)
    stored = {key: random.uniform(-0.3, 0.3, shape).astype(np.float32) for key, (shape, _) in layout.items()}
    params = load(framework, checkpoint(framework, stored), layer.params)
    physical = jax.jit(lambda params: layer(params, method="physical"))(params)
    for key, (_, meaning) in layout.items():
        np.testing.assert_allclose(physical[key], meaning(stored[key]), rtol=1e-5, atol=1e-6, err_msg=key)

    written = dump(framework, params)
    if framework == "equinox":
        assert written == checkpoint(framework, stored)
    else:
        np.testing.assert_equal(serialization.msgpack_restore(written), {"params": stored})


@pytest.mark.parametrize("name", RELEASED)
def test_all_that_can_be_learned_is_pinned(name):
    arguments, _ = RELEASED[name]
    pinned = {key for other, (_, layout) in RELEASED.items() if class_name(other) == class_name(name) for key in layout}
    with pytest.raises(ValueError, match="'learn' takes any of") as caught:
        getattr(layers("equinox"), class_name(name))(**arguments, learn="?")
    assert set(str(caught.value).split("any of")[1].split("'")[1::2]) == pinned


def test_every_built_in_layer_is_pinned():
    offered = {name for name, value in vars(layers("equinox")).items() if isinstance(value, type)}
    assert offered == {*map(class_name, RELEASED), "KernelLayer", "KernelModule"}


def test_builders_keep_the_order_of_their_rows():
    cloth = wl.ParticleSystem.cloth(2, 3)
    neighbours = [[0, 1], [1, 2], [3, 4], [4, 5], [0, 3], [1, 4], [2, 5]]
    assert cloth.springs.tolist() == [*neighbours, [0, 4], [1, 5], [1, 3], [2, 4], [0, 2], [3, 5]]
    shell = wl.ParticleSystem.from_mesh(cloth.positions, [(4, 3, 0), (0, 1, 4)])
    assert shell.springs.tolist() == [[0, 1], [0, 3], [0, 4], [1, 4], [3, 4], [1, 3]]


def test_meshes_keep_the_order_of_their_vertices():
    assert wl.Mesh.box(2.0).vertices.tolist() == [[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]
    terrain = wl.Mesh.terrain([[1, 2, 3], [4, 5, 6]], spacing=2.0)
    assert terrain.vertices.tolist() == [[-1, -2, 1], [-1, 0, 2], [-1, 2, 3], [1, -2, 4], [1, 0, 5], [1, 2, 6]]

    # An icosahedron's corners. Each subdivision appends the edges' middles, in the order of the edges' ends.
    golden = (1 + 5**0.5) / 2
    points = np.array([np.roll([0, a, b * golden], turn) for turn in range(3) for a in (-1, 1) for b in (-1, 1)])
    for subdivisions in range(4):
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        np.testing.assert_allclose(wl.Mesh.sphere(1.0, subdivisions=subdivisions).vertices, points, atol=1e-6)
        distances = np.linalg.norm(points[:, None] - points, axis=-1)
        first, second = np.nonzero(np.triu(distances < 1.3 * distances[distances > 0].min(), 1))
        points = np.concatenate([points, points[first] + points[second]])
