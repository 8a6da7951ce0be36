"""Writes down a release: its public signatures, and pickles and checkpoints with what they compute.

With the release's own warplayers on the path, run `python -m tests.releases.record tests/releases/<version>`. What a
release has written never changes. Its pickles name this module, so add to it and keep what it has.
"""

import importlib
import inspect
import io
import json
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

import warplayers as wl
from tests.layers.frameworks import NAMES, dump, layers, random_source, split
from tests.layers.ops import WAVE, WEIGHT, X, wave
from tests.layers.test_released_checkpoints import RELEASED, ROBOT, SCENE, SYSTEM, class_name

PACKAGES = ("", ".core", ".dynamics", ".kinematics", ".particles", ".raycast", ".robot", ".geometry")
PACKAGES += (".collision", ".shapes", ".viewer")


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("warplayers")


def _parameters(function):
    parameters = inspect.signature(function).parameters.values()
    plain = (type(None), bool, int, float, str, tuple)
    default = lambda p: None if p.default is p.empty else repr(p.default) if type(p.default) in plain else "..."
    return [
        [p.name, p.kind.name, default(p)]
        for p in parameters
        if p.name not in ("self", "cls") and not p.name.startswith("_")
    ]


def _members(cls):
    for base in filter(_is_ours, reversed(cls.__mro__)):
        for name in (*vars(base), *vars(base).get("__annotations__", ())):
            if name == "__call__" or not name.startswith("_"):
                member = inspect.getattr_static(cls, name, None)
                function = getattr(member, "__func__", member)
                yield name, _parameters(function) if inspect.isfunction(function) else None


def signatures():
    """Each public name, with its parameters if it can be called. A named tuple's fields are its parameters."""
    found, described = {}, set()
    for package in (*PACKAGES, *(f".{name}" for name in NAMES)):
        module = importlib.import_module(f"warplayers{package}")
        own = [name for name, value in vars(module).items() if _is_ours(value) and not name.startswith("_")]
        for name in getattr(module, "__all__", own):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_new = callable(value) and value not in described
            found[path] = _parameters(value) if is_new and value is not wl.Op else None
            if is_new and inspect.isclass(value):
                found |= {f"{path}.{member}": parameters for member, parameters in _members(value)}
            described |= {value} if is_new else set()
    return found


def launches_wave(x: wp.array[float], weight: wp.array[float], y: wp.array[float]):
    wp.launch(wave, len(x), [x, weight, 2.0, 1, y])


Q = np.float32([0.3, -0.4])
RAYS = np.float32([[0.2, 0.3, 1.0]]), np.float32([[0, 0, -1]])
CALLS = {
    "ForwardKinematics": lambda: (Q,),
    "InverseKinematics": lambda: (wl.forward_kinematics(ROBOT, Q, "hand").position,),
    "RayCast": lambda: RAYS,
    "RigidBodyStep": lambda: (wl.RigidBodyState(Q, Q),),
    "ParticleStep": lambda: (SYSTEM.initial_state(),),
    "KernelLayer": lambda: (X,),
    "InverseKinematics in a scene": lambda: CALLS["InverseKinematics"](),
    "RayCast of a scene": lambda: RAYS,
    "ClosestPoint": lambda: (np.float32([[0.2, 0.3, 1.0], [1.0, 2.0, 3.5]]),),
    "CollisionDistance": lambda: (Q,),
    "RigidBodyStep in a world": lambda: (wl.RigidBodyState(Q, Q),),
}
KEYWORDS = {"RigidBodyStep in a world": {"control": np.float32([0.5, -0.2])}}

WORLD = """<mujoco>
  <option timestep="0.004" gravity="0 0 -3"/>
  <asset><mesh name="wedge" vertex="0 0 0  0.2 0 0  0 0.2 0  0 0 0.2"/></asset>
  <worldbody>
    <geom type="plane" size="1 1 1" friction="0.4"/>
    <geom type="box" size="0.1 0.1 0.1" pos="1 0 0.1" rgba="1 0 0 1"/>
    <body name="sled" pos="0 0 -0.001">
      <joint name="along" type="slide" axis="1 0 0" frictionloss="0.3"/><joint name="up" type="slide"/>
      <geom type="mesh" mesh="wedge"/>
      <body name="flap" pos="0 0 0.5"><joint name="flap" axis="0 1 0"/><geom size="0.05" pos="0.2 0 0"/></body>
    </body>
  </worldbody>
  <tendon><fixed name="belt" stiffness="20"><joint joint="along" coef="2"/></fixed></tendon>
  <equality><joint joint1="flap" joint2="along" polycoef="0 0.5 0 0 0"/></equality>
  <actuator><position joint="along" kp="40" kv="2"/></actuator>
  <keyframe><key name="home" qpos="0.1 0 0.05" qvel="0.3 -0.1 0" ctrl="0.4"/></keyframe>
</mujoco>"""


def layer_of(framework, name):
    if name == "KernelLayer":
        config = {"gain": np.float32(2), "shift": 1}
        return layers(framework).KernelLayer(WAVE, {"weight": WEIGHT}, config, **random_source(framework))
    arguments, layout = RELEASED[name]
    return getattr(layers(framework), class_name(name))(**arguments, learn=tuple(layout))


def result_of(name, layer, params):
    """IK has many answers, so what counts of it is the model that it solves for."""
    if class_name(name) == "InverseKinematics":
        return layer(params, method="physical")
    return layer(params, *CALLS[name](), **KEYWORDS.get(name, {}))


def split_layer(name, module):
    return split(module, *CALLS[name]()) if name == "KernelLayer" else split(module, method="physical")


def step_from_home(robot):
    home = robot.keyframes["home"]
    return wl.rigid_body_step(robot, wl.RigidBodyState(home.q, home.v), control=home.control)


# Each model, and what is computed with it.
MODELS = {
    "robot": (lambda: ROBOT, lambda robot: wl.mass_matrix(robot, Q)),
    "mesh": (lambda: wl.Mesh.box(1.0), lambda mesh: wl.ray_cast(mesh, *RAYS).distance),
    "scene": (lambda: wl.Scene([wl.Mesh.box(1.0), wl.Mesh.box(1.5)]), lambda scene: wl.ray_cast(scene, *RAYS).distance),
    "system": (lambda: SYSTEM, lambda system: wl.particle_step(system, system.initial_state(), dt=0.01)),
    "rollout": (lambda: wl.rollout(lambda x: 2 * x, jnp.ones(2), length=3), tuple),
    "kernel op": (lambda: wl.kernel_op(wave, static="shift"), lambda op: jax.jacrev(op)(X, WEIGHT, 2.0, 1)),
    "function op": (lambda: wl.function_op(launches_wave), lambda op: jax.jacrev(op)(X, WEIGHT)),
    "mjcf robot": (lambda: wl.Robot.from_mjcf(io.StringIO(WORLD)), step_from_home),
    "scene of primitives": (lambda: SCENE, lambda scene: wl.closest_point(scene, *CALLS["ClosestPoint"]()).distance),
    "arrays of a scene": (SCENE.arrays, lambda arrays: wl.scene_distance(ROBOT, Q, arrays)),
}


def numbers(result):
    return [np.asarray(leaf, float).tolist() for leaf in jax.tree.leaves(result)]


def write(folder):
    folder.mkdir()
    lines = lambda table: "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in table.items()) + "\n}\n"
    (folder / "signatures.json").write_text(lines(signatures()))
    files, results = {}, {}
    for name, (make, use) in MODELS.items():
        files[f"{name}.pickle"], results[name] = pickle.dumps(make()), numbers(use(make()))
    for framework, name in ((framework, name) for framework in NAMES for name in CALLS):
        layer = split_layer(name, module := layer_of(framework, name))
        params = jax.tree.map(lambda x: x + 0.1 * jnp.sin(1.0 + jnp.arange(x.size)).reshape(x.shape), layer.params)
        files[f"{framework} {name}.checkpoint"] = dump(framework, params)
        files[f"{framework} {name}.pickle"] = pickle.dumps(params if framework == "equinox" else module)
        results[f"{framework} {name}"] = numbers(result_of(name, layer, params))
    (folder / "results.json").write_text(lines(results))
    np.savez_compressed(folder / "files.npz", **{name: np.frombuffer(data, np.uint8) for name, data in files.items()})


if __name__ == "__main__":
    importlib.import_module("tests.releases.record").write(Path(sys.argv[1]))
