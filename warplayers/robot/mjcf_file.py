"""A compiled MJCF file, with the names and flags that every part of the reader needs.

Bodies, joints, geoms and the like are given by MuJoCo's ids. A *mobility* is an inverse inertia, MuJoCo's `invweight0`.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from warplayers._support.extras import require
from warplayers._support.transforms import IDENTITY, Transform, Vector, compose, from_wxyz, inverse
from warplayers.robot import xmlfile
from warplayers.robot.mjcf_compile import compile_mjcf
from warplayers.robot.mjcf_meshes import centring, height_field, mesh_source
from warplayers.robot.parts import SCALAR_JOINTS, UNLIMITED

# By the value of mujoco.mjtJoint.
_JOINT_TYPES = ("floating", "spherical", "prismatic", "revolute")
# They turn MuJoCo's sizes, which are radii and half lengths, into a `Collider`'s.
HALF_SIZE_FACTORS = {"sphere": (1,), "capsule": (1, 2), "cylinder": (1, 2), "box": (2, 2, 2), "ellipsoid": (2, 2, 2)}
GROUND_SHAPES = ("plane", "hfield")
_KINDS_OF_CONSTRAINT = ("equality", "frictionloss", "limit")


class Spring(NamedTuple):
    stiffness: float
    damping: float


class MjcfFile:
    def __init__(self, source: xmlfile.Source) -> None:
        self.mujoco = require("mujoco", extra="mjcf", needed_by="Robot.from_mjcf")
        self.compiled = compile_mjcf(self.mujoco, source)
        self.model = self.compiled.model
        self.link_names = {self.name("body", body) for body in range(1, self.model.nbody)}
        self.mesh_source = functools.cache(functools.partial(mesh_source, self.compiled))
        self.height_field = functools.cache(functools.partial(height_field, self.model))

    def name(self, kind: str, index: int) -> str:
        name = self.mujoco.mj_id2name(self.model, getattr(self.mujoco.mjtObj, f"mjOBJ_{kind.upper()}"), index)
        return name or f"#{kind}{index}"

    def link_name(self, body: int) -> str | None:
        return self.name("body", body) if body else None

    def site_name(self, site: int) -> str:
        name = self.name("site", site)
        return f"site:{name}" if name in self.link_names else name

    def enum_name(self, enum: str, value: int) -> str:
        """A value of one of MuJoCo's enums by its short name: "filter" for mjDYN_FILTER."""
        return getattr(self.mujoco, enum)(int(value)).name.partition("_")[2].lower()

    def joint_type(self, joint: int) -> str:
        return _JOINT_TYPES[self.model.jnt_type[joint]]

    def is_disabled(self, flag: str) -> bool:
        if flag in _KINDS_OF_CONSTRAINT and self.is_disabled("constraint"):
            return True
        return bool(self.model.opt.disableflags & getattr(self.mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}").value)

    def is_enabled(self, flag: str) -> bool:
        return bool(self.model.opt.enableflags & getattr(self.mujoco.mjtEnableBit, f"mjENBL_{flag.upper()}").value)

    def unless_disabled(self, flag: str, value: float) -> float:
        return 0.0 if self.is_disabled(flag) else value

    def spring_of(self, solref: Float[np.ndarray, "2"], solimp: Float[np.ndarray, "5"], mobility: float) -> Spring:
        """MuJoCo's soft constraint near rest, at its full impedance."""
        softness = (1 - np.clip(solimp[1], 1e-4, 1 - 1e-4)) * mobility
        time, ratio = solref
        # Stand-ins for absent meshes give a wrong inertia.
        if softness <= 0 or (time > 0 and ratio <= 0) or self.compiled.unweighed_bodies:
            return Spring(math.inf, 0.0)
        if time <= 0:  # Then they are minus the stiffness and minus the damping, for a unit of inertia.
            return Spring(abs(time) / softness, abs(ratio) / softness)
        if not self.is_disabled("refsafe"):
            time = max(time, 2 * self.model.opt.timestep)
        return Spring(1 / (softness * (time * ratio) ** 2), 2 / (softness * time))

    def limit_stiffness(self, solref: Float[np.ndarray, "2"], solimp: Float[np.ndarray, "5"], mobility: float) -> float:
        """A limit that only damps would be none at all in the step, so it stays a firm one."""
        return self.spring_of(solref, solimp, mobility).stiffness or math.inf

    @property
    def has_passive_forces(self) -> bool:
        """With neither springs nor dampers, MuJoCo also leaves out gravity compensation and fluids."""
        return not (self.is_disabled("spring") and self.is_disabled("damper"))

    def is_static(self, body: int) -> bool:
        return self.model.body_treeid[body] < 0

    def static_pose(self, body: int) -> Transform:
        """The pose in the world of a body that no joint moves."""
        pose = IDENTITY
        while body:
            pose = compose((tuple(self.model.body_pos[body].tolist()), from_wxyz(self.model.body_quat[body])), pose)
            body = self.model.body_parentid[body]
        return pose

    def site_pose(self, site: int) -> Transform:
        return tuple(self.model.site_pos[site].tolist()), from_wxyz(self.model.site_quat[site])

    def geom_pose(self, geom: int) -> Transform:
        return tuple(self.model.geom_pos[geom].tolist()), from_wxyz(self.model.geom_quat[geom])

    def geoms_of(self, body: int) -> range:
        first = int(self.model.body_geomadr[body])
        return range(first, first + int(self.model.body_geomnum[body]))

    def shape(self, geom: int) -> str:
        return "mesh" if geom in self.compiled.unshaped_geoms else self.enum_name("mjtGeom", self.model.geom_type[geom])

    def geometry(self, geom: int) -> dict[str, Any]:
        """The arguments of a `Collider` or a `Visual`, for a primitive or a geom that has a mesh."""
        model, shape = self.model, self.shape(geom)
        position, quaternion = self.geom_pose(geom)
        if shape in HALF_SIZE_FACTORS:
            factors = HALF_SIZE_FACTORS[shape]
            size = (model.geom_size[geom, : len(factors)] * factors).tolist()
            return {"shape": shape, "size": size, "position": position, "quaternion": quaternion}
        mesh = self.compiled.unshaped_geoms.get(geom, int(model.geom_dataid[geom]))
        position, quaternion = compose((position, quaternion), inverse(centring(model, mesh)))
        return {"shape": "mesh", "_source": self.mesh_source(mesh), "position": position, "quaternion": quaternion}

    @functools.cached_property
    def transmissions(self) -> list[str]:
        """For each actuator, what it acts on. The two kinds of "joint" differ only for a ball or a free one."""
        kinds = [self.enum_name("mjtTrn", value) for value in self.model.actuator_trntype]
        for actuator, kind in enumerate(kinds):
            joint = self.model.actuator_trnid[actuator, 0]
            if kind == "jointinparent" and self.joint_type(joint) in SCALAR_JOINTS:
                kinds[actuator] = "joint"
        return kinds

    def reflected(self, values: Float[np.ndarray, " actuators"], kind: str) -> Float[np.ndarray, " targets"]:
        """For each joint or tendon, its actuators' damping or armature. These act whatever else an actuator does."""
        model = self.model
        total = np.zeros(model.njnt if kind == "joint" else model.ntendon)
        acting = np.flatnonzero([each.removesuffix("inparent") == kind for each in self.transmissions])
        gears = model.actuator_gear[model.actuator_outadr[acting], 0]
        np.add.at(total, model.actuator_trnid[acting, 0], gears**2 * values[acting])
        return total

    @functools.cached_property
    def joint_damping(self) -> Float[np.ndarray, " joints"]:
        """With that of their actuators. It may be negative."""
        model = self.model
        total = model.dof_damping[model.jnt_dofadr] + self.reflected(model.actuator_damping, "joint")
        return np.zeros_like(total) if self.is_disabled("damper") else total

    @functools.cached_property
    def tendon_damping(self) -> Float[np.ndarray, " tendons"]:
        """Likewise."""
        total = self.model.tendon_damping + self.reflected(self.model.actuator_damping, "tendon")
        return np.zeros_like(total) if self.is_disabled("damper") else total


def range_if(is_limited: bool, bounds: Float[np.ndarray, "2"]) -> Vector:
    return tuple(bounds.tolist()) if is_limited else UNLIMITED
