"""The MJCF reader, which turns MuJoCo's compiled model into a robot's parts."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from warplayers._support.checks import brief, listed
from warplayers._support.transforms import ZERO, from_wxyz, rotate_inertia
from warplayers.robot import xmlfile
from warplayers.robot.keyframes import Keyframe
from warplayers.robot.mjcf_actuators import read_actuators, read_motors
from warplayers.robot.mjcf_contacts import Contacts
from warplayers.robot.mjcf_couplings import read_equalities, read_tendons
from warplayers.robot.mjcf_file import HALF_SIZE_FACTORS, MjcfFile
from warplayers.robot.mjcf_scenery import read_scene
from warplayers.robot.mjcf_unsupported import unsupported
from warplayers.robot.mjcf_visuals import body_visuals, scenery_visuals
from warplayers.robot.parts import QUATERNION_JOINTS, WELD, Arguments, Collider, Joint, Link, Site


def read_mjcf(source: xmlfile.Source) -> Arguments:
    file = MjcfFile(source)
    model = file.model
    if model.nbody == 1:
        raise ValueError("The file has no bodies.")
    contacts = Contacts(file)
    tree = _Tree(file, contacts)
    parts = {
        "name": file.compiled.name or "robot",
        "links": [tree.link(body) for body in range(1, model.nbody)],
        "joints": [joint for body in range(1, model.nbody) for joint in tree.joints(body)],
        "sites": [tree.site(site) for site in range(model.nsite)],
        "motors": list(read_motors(file)),
        "actuators": list(read_actuators(file)),
        "tendons": list(read_tendons(file)),
        "equalities": list(read_equalities(file)),
        "keyframes": dict(_keyframes(file)),
        "scene": read_scene(file, contacts),
        "_scenery_visuals": scenery_visuals(file, contacts),
        "timestep": model.opt.timestep if model.opt.timestep > 0 else None,
        "gravity": ZERO if file.is_disabled("gravity") else model.opt.gravity,
        "excluded_pairs": [[file.name("body", body) for body in pair] for pair in contacts.excluded_bodies],
        "unsupported": list(unsupported(file, contacts)),
    }
    if unweighed := sorted(file.compiled.unweighed_bodies):
        warnings.warn(
            f"{xmlfile.label(source)}: the inertia of {listed(file.name('body', body) for body in unweighed)} comes "
            "from mesh files that are absent, so these links are left massless. Their poses are right.",
            stacklevel=3,
        )
    return parts


def _keyframes(file: MjcfFile) -> Iterator[tuple[str, Keyframe]]:
    model, order = file.model, np.arange(file.model.nq)
    for joint in range(model.njnt):
        if file.joint_type(joint) in QUATERNION_JOINTS:
            wxyz = _quaternion_entries(file, joint)
            order[wxyz] = np.roll(order[wxyz], -1)
    for key in range(model.nkey):
        yield file.name("key", key), Keyframe(model.key_qpos[key, order], model.key_qvel[key], model.key_ctrl[key])


def _quaternion_entries(file: MjcfFile, joint: int) -> slice:
    """Where a free or a ball joint's quaternion lies in `qpos`."""
    start = file.model.jnt_qposadr[joint]
    if file.joint_type(joint) == "floating":
        start += 3
    return slice(start, start + 4)


class _Tree:
    """Reads the links, joints and sites."""

    def __init__(self, file: MjcfFile, contacts: Contacts) -> None:
        self.file, self.model, self.contacts = file, file.model, contacts
        self.reflected_armature = file.reflected(file.model.actuator_armature, "joint")

    def link(self, body: int) -> Link:
        file, model, name = self.file, self.model, self.file.name("body", body)
        with xmlfile.prefixed(f"body {brief(name)}"):
            colliders = [collider for geom in file.geoms_of(body) if (collider := self._collider(geom))]
            options: dict[str, Any] = {"colliders": colliders, "visuals": body_visuals(file, self.contacts, body)}
        options["gravity_compensation"] = model.body_gravcomp[body] if file.has_passive_forces else 0.0
        if body in file.compiled.unweighed_bodies:
            return Link(name, **options)
        inertia = rotate_inertia(from_wxyz(model.body_iquat[body]), np.diag(model.body_inertia[body]))
        return Link(name, mass=model.body_mass[body], center_of_mass=model.body_ipos[body], inertia=inertia, **options)

    def _collider(self, geom: int) -> Collider | None:
        """None for a geom that is a ground itself, or that passes through the file's ground and all else."""
        if geom not in self.contacts.solid or geom in self.contacts.grounds:
            return None
        contact, shape = self.contacts.collider_arguments(geom), self.file.shape(geom)
        if not contact["_filter"].meets_ground and not self.contacts.touches_another(geom):
            return None
        if shape != "mesh" and shape not in HALF_SIZE_FACTORS:
            return Collider("other", **contact)
        return Collider(**self.file.geometry(geom), **contact)

    def joints(self, body: int) -> Iterator[Joint]:
        file, model = self.file, self.model
        ends = file.link_name(model.body_parentid[body]), file.name("body", body)
        origin: dict[str, Any] = {"position": model.body_pos[body], "quaternion": from_wxyz(model.body_quat[body])}
        if not model.body_jntnum[body]:
            yield Joint(f"{WELD}{body}", "fixed", *ends, **origin, _is_from_mjcf=True)
        for joint in range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body]):
            kind, options = file.joint_type(joint), self._joint_dynamics(joint)
            start = model.jnt_qposadr[joint]
            if kind in QUATERNION_JOINTS:
                wxyz = _quaternion_entries(file, joint)
                for field, qpos in (("neutral", model.qpos0), ("spring_reference", model.qpos_spring)):
                    options[field] = (*qpos[start : wxyz.start], *from_wxyz(qpos[wxyz]))
                if kind == "spherical" and model.jnt_limited[joint] and not file.is_disabled("limit"):
                    options["angle_limit"] = model.jnt_range[joint].max()
            else:
                options |= {"reference": model.qpos0[start], "spring_reference": model.qpos_spring[start]}
                options["axis"] = model.jnt_axis[joint]
                if model.jnt_limited[joint]:
                    options["limits"] = model.jnt_range[joint]
                elif kind == "revolute":
                    kind = "continuous"
            # A free joint's coordinates are the body's whole pose in the world, so it has no origin of its own.
            if kind != "floating":
                options |= origin | {"anchor": model.jnt_pos[joint]}
            yield Joint(file.name("joint", joint), kind, *ends, **options, _is_from_mjcf=True)
            origin = {}  # Of joints in series, only the first starts from the parent.

    def _joint_dynamics(self, joint: int) -> dict[str, Any]:
        file, model, dof = self.file, self.model, self.model.jnt_dofadr[joint]
        mobility = model.dof_invweight0[dof] if model.jnt_limited[joint] else 0.0
        return {
            "armature": model.dof_armature[dof] + self.reflected_armature[joint],
            "damping": max(file.joint_damping[joint], 0.0),
            "friction": file.unless_disabled("frictionloss", model.dof_frictionloss[dof]),
            "stiffness": file.unless_disabled("spring", model.jnt_stiffness[joint]),
            "margin": model.jnt_margin[joint],
            "limit_stiffness": file.limit_stiffness(model.jnt_solref[joint], model.jnt_solimp[joint], mobility),
            "effort_limit": abs(model.jnt_actfrcrange[joint]).max() if model.jnt_actfrclimited[joint] else math.inf,
        }

    def site(self, site: int) -> Site:
        position, quaternion = self.file.site_pose(site)
        link = self.file.link_name(self.model.site_bodyid[site])
        return Site(self.file.site_name(site), link, position=position, quaternion=quaternion)
