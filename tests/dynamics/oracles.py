"""Pinocchio and MuJoCo as references, in this project's coordinates, and finite differences."""

import xml.etree.ElementTree as ET

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import approx_fprime, brentq

from warplayers.dynamics.inertia import typical_diagonal


def directional_derivative(function, point, direction, step):
    """Central differences of order eight, over pytrees of NumPy arrays."""
    total = 0.0
    for k, weight in enumerate((4 / 5, -1 / 5, 4 / 105, -1 / 280), 1):
        for sign in (1, -1):
            moved = jax.tree.map(lambda x, dx, t=sign * k * step: np.asarray(x) + t * dx, point, direction)
            total = total + sign * weight * np.asarray(function(*moved))
    return total / step


def assert_close(actual, expected, tolerance, name=""):
    """Within `tolerance` times the largest expected entry."""
    assert np.isfinite(expected).all()
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), err_msg=name)


def random_like(generator, tree):
    return jax.tree.map(lambda x: generator.standard_normal(np.shape(x)), tree)


def check_first_derivatives(function, points, step, tolerance):
    """Compares both modes of a scalar function with finite differences, at named points and for each array on its own.

    Each array moves in proportion to its size. Returns the slopes, so that the caller can see that they are not zero.
    """
    function, generator = jax.jit(function), np.random.default_rng(0)
    reverse = jax.jit(jax.grad(lambda point: function(*point)))
    forward = jax.jit(lambda point, direction: jax.jvp(function, point, direction)[1])
    slopes = {where: {} for where in points}
    for where, point in points.items():
        (leaves, tree), gradient = jax.tree.flatten_with_path(point), jax.tree.leaves(reverse(point))
        rounding = 1e-14 * (1 + abs(function(*point))) / step
        for i, (path, leaf) in enumerate(leaves):
            parts = [np.zeros(np.shape(other)) for _, other in leaves]
            parts[i] = np.asarray(generator.standard_normal(np.shape(leaf)) * (np.abs(leaf).mean() or 1.0))
            direction, name = tree.unflatten(parts), jax.tree_util.keystr(path, simple=True, separator=".")
            slopes[where][name] = expected = directional_derivative(function, point, direction, step)
            found = np.vdot(gradient[i], parts[i]), forward(point, direction)
            np.testing.assert_allclose(found, expected, tolerance, rounding, err_msg=f"{name}, {where}")
    return slopes


def check_second_derivatives(function, points, step, tolerance):
    """Compares three ways to the second derivative of a scalar function with finite differences of its gradient."""
    generator = np.random.default_rng(0)
    first, second = (random_like(generator, next(iter(points.values()))) for _ in range(2))

    def along(direction, gradient):
        return sum(map(jnp.vdot, jax.tree.leaves(direction), jax.tree.leaves(gradient)))

    @jax.jit
    def reverse(*point):
        return along(first, jax.grad(lambda point: function(*point))(point))

    def forward(*point):
        return jax.jvp(function, point, first)[1]

    ways = {
        "forward over reverse": jax.jit(lambda *point: jax.jvp(reverse, point, second)[1]),
        "reverse over reverse": jax.jit(lambda *point: along(second, jax.grad(lambda point: reverse(*point))(point))),
        "forward over forward": jax.jit(lambda *point: jax.jvp(forward, point, second)[1]),
    }
    for where, point in points.items():
        expected = directional_derivative(reverse, point, second, step)
        assert abs(expected) > 1e-6
        for name, way in ways.items():
            np.testing.assert_allclose(way(*point), expected, tolerance, err_msg=f"{name}, {where}")


def coriolis_rule(robot, bias, solve, v, dt, turns):
    """The stages for the Coriolis forces `bias(v)`, of a robot that is no lone body: the last one's efforts and brakes.

    A third result says whether more than two stages were needed. `solve` gives the velocity at the step's end for
    efforts and brakes. `turns` marks the velocities that do not slide.
    """
    turns, ahead = np.array(turns, bool), lambda guess: (v + guess / dt / 2) / (1 + 10 * turns * guess**2)
    brakes = lambda share: turns * share * typical_diagonal(robot) / dt
    misses = [dt * (solve(bias(v), 0.0) - v)]
    share = 0.5 * misses[0] ** 2
    while len(misses) < 4:
        gap = dt * (solve(bias(ahead(sum(misses))), brakes(share)) - v) - sum(misses)
        misses.append(np.sign(gap) * np.maximum(np.abs(gap) - 3e-4, 0))
    return bias(ahead(sum(misses))), brakes(share + 10 * misses[1] ** 2 + 1e3 * misses[3] ** 2), misses[1].any()


def convex_root(gradient, start):
    """Where the gradient of a convex function is zero, by Newton's method with exact line searches."""
    x = start
    for _ in range(200):
        update = -np.linalg.solve(approx_fprime(x, gradient, 1e-8), gradient(x))
        slope = lambda length, x=x, update=update: update @ gradient(x + length * update)
        if np.abs(update).max() < 1e-11:
            return x + update
        x = x + update * (1.0 if slope(1.0) <= 0 else brentq(slope, 0.0, 1.0))
    raise AssertionError("The oracle found no root.")


def _unit(quaternion):
    return quaternion / np.linalg.norm(quaternion)


class Pinocchio:
    """Loads every joint as independent, and ties the mimic joints here."""

    def __init__(self, robot, text, floating_base=False):
        self.pin = pytest.importorskip("pinocchio")
        root = (self.pin.JointModelFreeFlyer(),) if floating_base else ()
        self.robot, self.model = robot, self.pin.buildModelFromXML(text, *root)
        self.data = self.model.createData()
        self.mimics = {
            joint.get("name"): mimic.attrib
            for joint in ET.fromstring(text).findall("joint")
            for mimic in joint.findall("mimic")
        }

    def _convert(self, q, v):
        """Pinocchio's configuration, the map to its velocities, and the acceleration that this map's change adds."""
        model, robot = self.model, self.robot
        theirs, basis, drift = np.zeros(model.nq), np.zeros((model.nv, robot.nv)), np.zeros(model.nv)
        for name, joint in list(zip(model.names, model.joints, strict=True))[1:]:
            name, gain, offset = "floating_base" if name == "root_joint" else name, 1.0, 0.0
            while mimic := self.mimics.get(name):
                offset += gain * float(mimic.get("offset", 0))
                name, gain = mimic["joint"], gain * float(mimic.get("multiplier", 1))
            value, ours = gain * q[robot.q_slice(name)] + offset, robot.v_slice(name)
            block = gain * np.eye(joint.nv)
            if joint.nq == 2:
                value = np.concatenate([np.cos(value), np.sin(value)])
            elif joint.nq == 7:
                value[3:] = _unit(value[3:])
                block[:3, :3] = self.pin.Quaternion(value[3:]).matrix().T
                drift[joint.idx_v : joint.idx_v + 3] = np.cross(block[:3, :3] @ v[ours][:3], v[ours][3:])
            theirs[joint.idx_q : joint.idx_q + joint.nq] = value
            basis[joint.idx_v : joint.idx_v + joint.nv, ours] = block
        return theirs, basis, drift

    def torque(self, q, v, a):
        q, basis, drift = self._convert(q, v)
        return basis.T @ self.pin.rnea(self.model, self.data, q, basis @ v, basis @ a + drift)

    def mass_matrix(self, q):
        q, basis, _ = self._convert(q, np.zeros(self.robot.nv))
        upper = np.triu(self.pin.crba(self.model, self.data, q))
        return basis.T @ (upper + np.triu(upper, 1).T) @ basis


class MuJoCo:
    """Loads MJCF or URDF without its meshes. The joints must be in the robot's order."""

    def __init__(self, robot, text):
        self.mujoco = pytest.importorskip("mujoco")
        root = ET.fromstring(text.rstrip("\0\r\n"))
        for parent in list(root.iter()):
            for child in list(parent):
                is_mesh = child.tag == "mesh" or (child.tag == "geom" and "mesh" in (*child.attrib, child.get("type")))
                if is_mesh or child.tag in ("collision", "texture", "material", "contact"):
                    parent.remove(child)
                child.attrib.pop("material", None)
        self.model = self.mujoco.MjModel.from_xml_string(ET.tostring(root, encoding="unicode"))
        self.data = self.mujoco.MjData(self.model)
        kinds, starts = self.model.jnt_type, self.model.jnt_qposadr
        self.quaternions = [*(starts[kinds == 0] + 3), *starts[kinds == 1]]
        names = [self.model.joint(i).name or f"#joint{i}" for i in range(self.model.njnt)]
        self.robot = robot.reorder_joints(names)

    def set_state(self, q, v):
        self.data.qpos, self.data.qvel = q, v
        for start in self.quaternions:
            self.data.qpos[start : start + 4] = np.roll(_unit(q[start : start + 4]), 1)

    def configuration(self):
        q = self.data.qpos.copy()
        for start in self.quaternions:
            q[start : start + 4] = np.roll(q[start : start + 4], -1)
        return q

    def torque(self, q, v, a):
        self.set_state(q, v)
        self.data.qacc = a
        for stage in (self.mujoco.mj_kinematics, self.mujoco.mj_comPos, self.mujoco.mj_comVel):
            stage(self.model, self.data)
        torque = np.zeros(self.model.nv)
        self.mujoco.mj_rne(self.model, self.data, 1, torque)
        return torque

    def mass_matrix(self, q):
        rest = np.zeros(self.model.nv)
        return np.array([self.torque(q, rest, unit) for unit in np.eye(self.model.nv)]) - self.torque(q, rest, rest)
