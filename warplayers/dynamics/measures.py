"""Measures: the lengths and angles that actuators, tendons, limits and equalities act along.

A measure has a *length*, which depends on `q`, and a *rate*, which is its Jacobian times `v`. Most are linear, and
cost nothing but a sum. The others are worked out in JAX, from the poses of the nodes.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from warplayers._support.transforms import NO_ROTATION, ZERO, Vector
from warplayers.dynamics.aligned_tree import AlignedMount, align_tree
from warplayers.dynamics.inertia import matrix_product, summed_into
from warplayers.dynamics.motion_kernels import node_motion_op
from warplayers.geometry import quaternion_to_rotation_vector
from warplayers.robot import Actuator, Equality, Robot, Tendon
from warplayers.robot.tables import Motion, in_precision


class Frame(NamedTuple):
    position: Float[jax.Array, "3"]
    rotation: Float[jax.Array, "3 3"]


@dataclasses.dataclass
class Posture:
    """A robot at `q`. The poses are found when first needed."""

    robot: Robot
    q: Float[jax.Array, " nq"]
    known: dict[Callable, Any] = dataclasses.field(default_factory=dict)  # What several measures share.

    @functools.cached_property
    def _nodes(self) -> dict[str, jax.Array]:
        tree = in_precision(align_tree(self.robot).nodes, self.q.dtype)
        return node_motion_op(self.q.dtype)(tree, self.q, np.zeros(self.robot.nv, self.q.dtype))

    def constant(self, value: Any) -> np.ndarray:
        return np.asarray(value, self.q.dtype)

    def varying(self, value: Any) -> jax.Array:
        """`value`, batched as `q` is. Under a `vmap` along an Explicit mesh, JAX cannot join arrays that are not."""
        return value + 0 * self.q[0]

    def frame(self, mount: AlignedMount) -> Frame:
        axes = self._nodes["axes"][mount.node]
        position = self._nodes["position"][mount.node] + _applied(axes.T, self.constant(mount.position))
        return Frame(position, matrix_product(axes.T, self.constant(mount.rotation)))

    def efforts(
        self, path: Sequence[int], point: Float[jax.Array, "3"], force: Any, torque: Any
    ) -> Float[jax.Array, " nv"]:
        """Those of a force on a point and a torque, on the joints of the nodes in `path`."""
        jacobian = self.jacobian(path, point)
        wrench = jnp.concatenate([self.varying(force), self.varying(torque)])
        return _applied(jacobian, wrench)

    def jacobian(self, path: Sequence[int], point: Float[jax.Array, "3"]) -> Float[jax.Array, "nv 6"]:
        """The velocity of a point and then the spin, which the joints of the nodes in `path` give."""
        if not path:
            return jnp.zeros((self.robot.nv, 6), self.q.dtype)
        tree, nodes = align_tree(self.robot).nodes, np.array(path, np.int32)
        axes = self._nodes["axes"][nodes, 2] * self.constant(tree.multiplier[nodes, None])
        slides = (tree.motion[nodes] == Motion.PRISMATIC)[:, None]
        linear = jnp.where(slides, axes, jnp.cross(axes, point[None] - self._nodes["position"][nodes]))
        return summed_into(self.robot.nv, tree.v_index[nodes], jnp.concatenate([linear, axes * ~slides], axis=1))


class Linear(NamedTuple):
    weights: dict[int, float]  # Of entries of q, in the length.
    constant: float
    jacobian: dict[int, float]  # By the index into v.

    @property
    def dofs(self) -> set[int]:
        return set(self.jacobian)


class Curved(NamedTuple):
    """A measure that is not linear in `q`."""

    dofs: set[int]
    evaluate: Callable[[Posture], tuple[jax.Array, Any]]  # The length, and the Jacobian (nv,).


Measure = Linear | Curved


def evaluate(measure: Measure, posture: Posture) -> tuple[Any, Any]:
    if isinstance(measure, Curved):
        return measure.evaluate(posture)
    jacobian = np.zeros(posture.robot.nv, posture.q.dtype)
    jacobian[list(measure.jacobian)] = list(measure.jacobian.values())
    return sum((weight * posture.q[i] for i, weight in measure.weights.items()), measure.constant), jacobian


def combined(parts: Iterable[tuple[float, Linear]], constant: float = 0.0) -> Linear:
    """A sum of multiples."""
    weights: dict[int, float] = {}
    jacobian: dict[int, float] = {}
    for factor, part in parts:
        constant += factor * part.constant
        for total, own in ((weights, part.weights), (jacobian, part.jacobian)):
            for index, value in own.items():
                total[index] = total.get(index, 0.0) + factor * value
    return Linear(weights, constant, jacobian)


def negated(measure: Measure) -> Measure:
    if isinstance(measure, Linear):
        return combined([(-1.0, measure)])
    return Curved(measure.dofs, lambda posture: jax.tree.map(jnp.negative, measure.evaluate(posture)))


def of_velocity(dof: int) -> Linear:
    return Linear({}, 0.0, {dof: 1.0})


def of_joint(robot: Robot, joint: str) -> Linear:
    """For a joint with one coordinate, which may mimic another."""
    leader, multiplier, offset = robot._tables.drives[joint]
    return Linear({robot.q_slice(leader).start: multiplier}, offset, {robot.v_slice(leader).start: multiplier})


def of_tendon(robot: Robot, tendon: Tendon) -> Measure:
    if not tendon.sites:
        return combined((share, of_joint(robot, joint)) for joint, share in tendon.joints)
    mounts = [_mount(robot, site) for site in tendon.sites]
    paths = [align_tree(robot).path(mount.node) for mount in mounts]

    def stretched(posture: Posture) -> tuple[Any, Any]:
        points = [posture.frame(mount).position for mount in mounts]
        length: Any = 0.0
        jacobian: Any = 0.0
        for k in range(len(points) - 1):
            distance, direction = _length_and_direction(points[k + 1] - points[k])
            length += distance
            jacobian += posture.efforts(paths[k + 1], points[k + 1], direction, posture.constant(ZERO))
            jacobian -= posture.efforts(paths[k], points[k], direction, posture.constant(ZERO))
        return length, jacobian

    return Curved(_dofs(robot, *paths), stretched)


def of_ball_angle(robot: Robot, joint: str) -> Curved:
    dofs = range(robot.nv)[robot.v_slice(joint)]

    def angle(posture: Posture) -> tuple[jax.Array, jax.Array]:
        size, axis = _length_and_direction(quaternion_to_rotation_vector(posture.q[robot.q_slice(joint)]))
        return size, jnp.pad(axis, (dofs.start, robot.nv - dofs.stop))

    return Curved(set(dofs), angle)


def of_geared(robot: Robot, actuator: Actuator) -> Measure:
    """For an actuator on a site, a ball or a free joint, whose gear is a vector."""
    if actuator.site is not None:
        return _of_site(robot, actuator)
    assert actuator.joint is not None
    joint = robot._joints_by_name[actuator.joint]
    rate = Linear({}, 0.0, dict(zip(range(robot.nv)[robot.v_slice(joint.name)], actuator.gear, strict=False)))
    if joint.type != "spherical":
        return rate

    def turned(posture: Posture) -> tuple[jax.Array, np.ndarray]:
        turn = quaternion_to_rotation_vector(posture.q[robot.q_slice(joint.name)])
        return (turn * posture.constant(actuator.gear[:3])).sum(), evaluate(rate, posture)[1]

    return Curved(rate.dofs, turned)


def _of_site(robot: Robot, actuator: Actuator) -> Curved:
    """The gear is a force and a torque along the site's axes, or along those of its reference."""
    site, has_reference = _mount(robot, actuator.site), actuator.reference_site is not None
    reference = _mount(robot, actuator.reference_site) if has_reference else site
    tree = align_tree(robot)
    own_path = tree.path(site.node)
    other_path = tree.path(reference.node) if has_reference else []
    own_path, other_path = _without(own_path, other_path), _without(other_path, own_path)

    def pushed(posture: Posture) -> tuple[Any, jax.Array]:
        own, other, gear = posture.frame(site), posture.frame(reference), posture.constant(actuator.gear)
        force, torque = _applied(other.rotation, gear[:3]), _applied(other.rotation, gear[3:])
        jacobian = posture.efforts(own_path, own.position, force, torque)
        if not has_reference:
            return 0.0, jacobian
        length = ((own.position - other.position) * force + _turn_between(other, own) * torque).sum()
        return length, jacobian - posture.efforts(other_path, other.position, force, torque)

    return Curved(_dofs(robot, own_path, other_path), pushed)


def of_equality(robot: Robot, equality: Equality) -> list[Measure]:
    """Those that it holds at zero."""
    if equality.type in ("connect", "weld"):
        return _between_frames(robot, equality)
    tendons = {tendon.name: tendon for tendon in robot.tendons}

    def measure(name: str | None) -> Measure:
        if name is None:
            return combined([])
        return of_joint(robot, name) if equality.type == "joint" else of_tendon(robot, tendons[name])

    first, second = measure(equality.first), measure(equality.second)
    constant, factor = np.pad(equality.coefficients, (0, 2))[:2].tolist()
    if isinstance(first, Linear) and isinstance(second, Linear) and not any(equality.coefficients[2:]):
        return [combined([(1.0, first), (-factor, second)], -constant)]

    def mismatch(posture: Posture) -> tuple[Any, Any]:
        (own, own_jacobian), (other, other_jacobian) = evaluate(first, posture), evaluate(second, posture)
        value: Any = 0.0
        slope: Any = 0.0
        for coefficient in reversed(equality.coefficients):
            value, slope = value * other + coefficient, slope * other + value
        return own - value, own_jacobian - slope * other_jacobian

    return [Curved(first.dofs | second.dofs, mismatch)]


def _between_frames(robot: Robot, equality: Equality) -> list[Measure]:
    """The gap along each of the world's axes; and for a weld, then the turn about each."""
    first = _mount(robot, equality.first, equality.first_position, equality.first_quaternion)
    second = _mount(robot, equality.second, equality.second_position, equality.second_quaternion)
    paths = align_tree(robot).path(first.node), align_tree(robot).path(second.node)

    def mismatches(posture: Posture) -> tuple[jax.Array, jax.Array]:
        own, other = posture.frame(first), posture.frame(second)
        errors = own.position - other.position
        if equality.type == "weld":
            errors = jnp.concatenate([errors, _turn_between(other, own)])
        return errors, posture.jacobian(paths[0], own.position) - posture.jacobian(paths[1], other.position)

    def mismatch(axis: int, posture: Posture) -> tuple[jax.Array, jax.Array]:
        if mismatches not in posture.known:
            posture.known[mismatches] = mismatches(posture)
        errors, jacobian = posture.known[mismatches]
        return errors[axis], jacobian[:, axis]

    axes = range(6 if equality.type == "weld" else 3)
    return [Curved(_dofs(robot, *paths), functools.partial(mismatch, axis)) for axis in axes]


def _mount(robot: Robot, frame: str | None, position: Vector = ZERO, quaternion: Vector = NO_ROTATION) -> AlignedMount:
    """None is the world."""
    mount = AlignedMount(0, np.eye(3), np.zeros(3)) if frame is None else align_tree(robot).mounts[robot._frame(frame)]
    return mount.moved(position, quaternion)


def _without(path: list[int], other: list[int]) -> list[int]:
    return [node for node in path if node not in other]


def _dofs(robot: Robot, *paths: list[int]) -> set[int]:
    return {int(align_tree(robot).nodes.v_index[node]) for path in paths for node in path}


# Not `@`, which a GPU rounds to TensorFloat-32 by default.
def _applied(matrix: jax.Array, vector: Any) -> jax.Array:
    return (matrix * vector[None]).sum(-1)


def _length_and_direction(vector: Float[jax.Array, "3"]) -> tuple[Float[jax.Array, ""], Float[jax.Array, "3"]]:
    """Both are zero for a zero vector, with finite derivatives."""
    square = (vector * vector).sum()
    direction = vector * jax.lax.rsqrt(jnp.where(square > 1e-20, square, jnp.inf))
    return (vector * direction).sum(), direction


def _turn_between(start: Frame, end: Frame) -> Float[jax.Array, "3"]:
    """The rotation vector, along the world's axes."""
    r = matrix_product(end.rotation, start.rotation.T)
    trace, identity = jnp.trace(r), np.eye(3, dtype=r.dtype)
    axial = jnp.stack([r[2, 1] - r[1, 2], r[0, 2] - r[2, 0], r[1, 0] - r[0, 1]])
    # Four times the quaternion's outer product with itself. Its row with the largest diagonal is the most exact.
    outer = jnp.block([[r + r.T + (1 - trace) * identity, axial[:, None]], [axial[None], (1 + trace)[None, None]]])
    is_best = jnp.argmax(jnp.diagonal(outer)) == np.arange(4, dtype=np.int32)
    return quaternion_to_rotation_vector((outer * is_best[:, None]).sum(0))
