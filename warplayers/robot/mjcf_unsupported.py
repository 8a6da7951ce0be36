"""Phrases for all that changes how MuJoCo moves a model, and that the robot's description does not hold."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from warplayers._support.checks import listed
from warplayers.robot.mjcf_actuators import (
    FILTERS,
    control_range_of,
    force_range_of,
    gear_of,
    is_switched_off,
    types_of,
    why_unsupported,
)
from warplayers.robot.mjcf_contacts import Contacts
from warplayers.robot.mjcf_couplings import active_equalities, is_fixed, path_of, wraps
from warplayers.robot.mjcf_file import MjcfFile
from warplayers.robot.mjcf_scenery import lacks_its_file

# A phrase, and a kind of element with the ids of those that it applies to.
Finding = tuple[str, str, Iterable[int]]

# At this damping ratio a ball comes back with 0.3 of its speed, and so to 9% of its height.
_BOUNCES_BELOW = 0.5
_BOUNCE = "solref set to bounce"
_ONLY_DAMPS = "limits whose solref has no stiffness"
_NONLINEAR = "nonlinear springs or dampers"

ids_of = np.flatnonzero


def unsupported(file: MjcfFile, contacts: Contacts) -> Iterator[str]:
    model = file.model
    findings = [*_bodies(file), *_joints(file), *_tendons(file), *_actuators(file), *_geoms(file, contacts)]
    findings += _equalities(file)
    names_by_phrase: dict[str, list[str]] = defaultdict(list)
    for phrase, kind, ids in findings:
        names_by_phrase[phrase] += [file.name(kind, index) for index in ids]
    for phrase, names in names_by_phrase.items():
        if names:
            yield f"{phrase} ({listed(names, most=4)})"
    if (model.opt.density or model.opt.viscosity) and file.has_passive_forces:
        yield "fluid forces"
    if file.is_enabled("override") and contacts.solid:
        yield "the override of contact parameters"
    # The joints keep their limits, which inverse kinematics uses too.
    if file.is_disabled("limit") and (model.jnt_limited & ~_is_ball(file)).any():
        yield "the flag that disables joint limits"


def _bodies(file: MjcfFile) -> Iterator[Finding]:
    model = file.model
    yield "inertias from absent mesh files", "body", sorted(file.compiled.unweighed_bodies)
    yield "flexible bodies", "flex", range(model.nflex)
    yield "body plugins", "body", ids_of(model.body_plugin >= 0)
    if file.is_enabled("sleep"):
        starts_asleep = model.tree_sleep_policy == file.mujoco.mjtSleepPolicy.mjSLEEP_INIT.value
        yield "bodies that start asleep", "body", model.tree_bodyadr[starts_asleep]
    moves_others = _moves_others(file)
    posed = [body for body in _posed_by_keyframes(model) if moves_others[body]]
    yield "keyframes' poses of mocap bodies", "body", posed


def _posed_by_keyframes(model: Any) -> Iterator[int]:
    for body in ids_of(model.body_mocapid >= 0).tolist():
        mocap = model.body_mocapid[body]
        positions = model.key_mpos[:, 3 * mocap : 3 * mocap + 3]
        cosines = model.key_mquat[:, 4 * mocap : 4 * mocap + 4] @ model.body_quat[body]
        if not (np.allclose(positions, model.body_pos[body]) and np.allclose(abs(cosines), 1)):
            yield body


def _moves_others(file: MjcfFile) -> Bool[np.ndarray, " bodies"]:
    """For each child of the world, whether it is more than a marker: it carries, touches or pulls something."""
    model = file.model
    sites = [model.wrap_objid[model.wrap_type == file.mujoco.mjtWrap.mjWRAP_SITE.value]]
    sites += [model.actuator_trnid[i, 1:] for i, kind in enumerate(file.transmissions) if kind == "site"]
    bodies = [model.jnt_bodyid, ids_of(model.body_contype | model.body_conaffinity)]
    bodies += [model.geom_bodyid[model.pair_geom1], model.geom_bodyid[model.pair_geom2]]
    for equality, _, first, second in active_equalities(file):
        kind = file.enum_name("mjtObj", model.eq_objtype[equality])
        if kind == "site":
            sites.append(np.array([first, second]))
        elif kind == "body":
            bodies.append(np.array([first, second]))
    bodies += [model.site_bodyid[ids[ids >= 0]] for ids in sites]
    return np.isin(np.arange(model.nbody), model.body_rootid[np.concatenate(bodies)])


def _is_ball(file: MjcfFile) -> Bool[np.ndarray, " joints"]:
    return file.model.jnt_type == file.mujoco.mjtJoint.mjJNT_BALL.value


def _joints(file: MjcfFile) -> Iterator[Finding]:
    model = file.model
    if not file.is_disabled("spring"):
        yield _NONLINEAR, "joint", ids_of(model.jnt_stiffnesspoly.any(1))
        yield "springs that yield", "joint", ids_of(model.jnt_springyield)
    if not file.is_disabled("damper"):
        yield _NONLINEAR, "joint", ids_of(model.dof_dampingpoly[model.jnt_dofadr].any(1))
    yield "negative damping", "joint", ids_of(file.joint_damping < 0)
    if not file.is_disabled("limit"):
        yield _BOUNCE, "joint", ids_of(model.jnt_limited & _bounces(model.jnt_solref))
        yield _ONLY_DAMPS, "joint", ids_of(model.jnt_limited & (model.jnt_solref[:, 0] == 0))
    if file.is_disabled("actuation"):
        yield "actuatorgravcomp", "joint", ids_of(model.jnt_actgravcomp & _carries_compensation(file))
    elif (is_limited := model.jnt_actfrclimited).any():
        yield "asymmetric effort limits", "joint", ids_of(is_limited & (model.jnt_actfrcrange.sum(1) != 0))
        yield "actuatorgravcomp", "joint", ids_of(is_limited & model.jnt_actgravcomp & _carries_compensation(file))
        direct, indirect = _greatest_efforts(file)
        can_bind = (indirect > 0) & (direct + indirect > abs(model.jnt_actfrcrange).min(1))
        yield "effort limits of joints that tendons or sites drive", "joint", ids_of(is_limited & can_bind)


def _carries_compensation(file: MjcfFile) -> Bool[np.ndarray, " joints"]:
    """For each joint, whether it moves a body that has gravity compensation."""
    compensated = ids_of(file.model.body_gravcomp).tolist() if file.has_passive_forces else []
    return _joints_above(file.model, compensated)


def _joints_above(model: Any, bodies: Iterable[int]) -> Bool[np.ndarray, " joints"]:
    is_above = np.zeros(model.nbody, bool)
    for body in bodies:
        while body and not is_above[body]:
            is_above[body] = True
            body = model.body_parentid[body]
    return is_above[model.jnt_bodyid]


def _greatest_efforts(file: MjcfFile) -> tuple[Float[np.ndarray, " joints"], Float[np.ndarray, " joints"]]:
    """For each joint, bounds on the effort of its own actuators, and on that of those on tendons and sites."""
    model = file.model
    direct, indirect = np.zeros((2, model.njnt))
    for actuator, transmission in enumerate(file.transmissions):
        if is_switched_off(file, actuator) or why_unsupported(file, actuator):
            continue
        targets, gear = model.actuator_trnid[actuator], abs(gear_of(file, actuator)[0])
        effort = gear * _greatest_force(file, actuator) if gear else 0.0
        if transmission == "joint":
            direct[targets[0]] += effort
            continue
        sites = targets[targets >= 0]
        if transmission == "tendon":
            path = path_of(file, targets[0])
            if is_fixed(file, targets[0]):
                rows = [row for row in path if model.wrap_prm[row]]
                np.add.at(indirect, model.wrap_objid[rows], abs(model.wrap_prm[rows]) * effort)
                continue
            sites = model.wrap_objid[path]
        # A lever arm has no bound here. A joint that carries both ends of a pull feels none of it.
        carried = np.array([_joints_above(model, [body]) for body in model.site_bodyid[sites]])
        feels_it = carried[0] if len(sites) == 1 else carried.any(0) & ~carried.all(0)
        indirect[feels_it] = math.inf
    return direct, indirect


def _greatest_force(file: MjcfFile, actuator: int) -> float:
    model, control = file.model, file.model.actuator_ctrladr[actuator]
    bound, types = max(map(abs, force_range_of(file, actuator))), types_of(file, actuator)
    is_proportional = types.gain == "fixed" and types.bias == "none"
    if is_proportional and model.actuator_ctrllimited[control] and not file.is_disabled("clampctrl"):
        return min(bound, abs(model.actuator_gainprm[actuator, 0] * model.actuator_ctrlrange[control]).max())
    return bound


def _tendons(file: MjcfFile) -> Iterator[Finding]:
    model = file.model
    none = np.zeros(model.ntendon, bool)
    is_limited = none if file.is_disabled("limit") else model.tendon_limited
    has_nonlinear_spring = none if file.is_disabled("spring") else model.tendon_stiffnesspoly.any(1)
    has_nonlinear_damper = none if file.is_disabled("damper") else model.tendon_dampingpoly.any(1)
    armature = model.tendon_armature + file.reflected(model.actuator_armature, "tendon")
    is_wrapped = np.array([wraps(file, tendon) for tendon in range(model.ntendon)], bool)

    # One that wraps and does nothing is only drawn, or measured by a sensor.
    acts = is_limited | has_nonlinear_spring | has_nonlinear_damper
    acts |= np.any([model.tendon_stiffness, file.tendon_damping, model.tendon_frictionloss, armature], axis=0)
    for _, kind, first, second in active_equalities(file):
        if kind == "tendon":
            acts[[tendon for tendon in (first, second) if tendon >= 0]] = True
    yield "tendons that wrap round geoms or pulleys", "tendon", ids_of(is_wrapped & acts)

    is_spatial = model.tendon_type == file.mujoco.mjtTendon.mjTENDON_SPATIAL.value
    is_cable = is_spatial & (model.tendon_lengthspring[:, 0] == 0) & (model.tendon_lengthspring[:, 1] > 0)
    found = {
        _NONLINEAR: has_nonlinear_spring | has_nonlinear_damper,
        "springs that yield": none if file.is_disabled("spring") else model.tendon_springyield != 0,
        "negative damping": file.tendon_damping < 0,
        _BOUNCE: is_limited & _bounces(model.tendon_solref_lim),
        _ONLY_DAMPS: is_limited & (model.tendon_solref_lim[:, 0] == 0),
        "tendon armature": armature != 0,
        "capstan friction": none if file.is_disabled("frictionloss") else model.tendon_capnum > 0,
        "dampers of cables that go slack": is_cable & (file.tendon_damping != 0),
    }
    for phrase, applies in found.items():
        yield phrase, "tendon", ids_of(applies & ~is_wrapped)


def _equalities(file: MjcfFile) -> Iterator[Finding]:
    bounces = _bounces(file.model.eq_solref)
    yield _BOUNCE, "equality", [equality for equality, *_ in active_equalities(file) if bounces[equality]]


def _actuators(file: MjcfFile) -> Iterator[Finding]:
    model = file.model
    if not file.is_disabled("damper"):
        yield _NONLINEAR, "actuator", ids_of(model.actuator_dampingpoly.any(1))
    for actuator in range(model.nactuator):
        if is_switched_off(file, actuator):
            continue
        if phrase := why_unsupported(file, actuator):
            yield phrase, "actuator", [actuator]
            continue
        if types_of(file, actuator).dynamics in FILTERS:
            yield "the lag of actuators' activation filters", "actuator", [actuator]
        if model.actuator_delay[actuator]:
            yield "actuator delays", "actuator", [actuator]
        if _can_wind_round(file, actuator):
            yield "servo targets beyond half a turn, which MuJoCo wraps", "actuator", [actuator]


def _can_wind_round(file: MjcfFile, actuator: int) -> bool:
    """Whether it is a position servo on a length that is an angle on a circle, with controls that leave the circle."""
    model, (first, second) = file.model, file.model.actuator_trnid[actuator]
    gear, transmission = gear_of(file, actuator), file.transmissions[actuator]
    if transmission == "joint" and file.joint_type(first) == "spherical":
        axis = gear[:3]
    elif transmission == "site" and second >= 0 and not gear[:3].any():
        axis = gear[3:]
    else:
        return False
    is_servo = types_of(file, actuator).bias == "affine" and model.actuator_biasprm[actuator, 1] != 0
    reach = max(map(abs, control_range_of(file, actuator)))
    return bool(is_servo and reach > math.pi * np.linalg.norm(axis))


def _geoms(file: MjcfFile, contacts: Contacts) -> Iterator[Finding]:
    model = file.model
    if not contacts.solid or file.is_disabled("constraint"):
        return
    geoms = [geom for geom in contacts.solid if contacts.touches_another(geom)]
    scenery = contacts.touched_scenery()
    yield "scenery whose file is absent or unreadable", "geom", [geom for geom in scenery if lacks_its_file(file, geom)]
    yield "signed distance fields", "geom", [geom for geom in geoms if file.shape(geom) == "sdf"]
    yield "height fields on moving bodies", "geom", [geom for geom in contacts.grounds if geom not in contacts.scenery]
    yield "moving surfaces", "geom", [geom for geom in geoms if model.geom_surfacevel[geom].any()]

    # A pair has parameters of its own.
    has_mask = (model.geom_contype | model.geom_conaffinity) != 0
    is_used = has_mask & np.isin(np.arange(model.ngeom), geoms)
    yield "adhesive surfaces", "geom", ids_of(is_used & (model.geom_adhesion != 0))
    yield "adhesive surfaces", "pair", ids_of(model.pair_adhesion)
    yield _BOUNCE, "geom", ids_of(is_used & _bounces(model.geom_solref))
    yield _BOUNCE, "pair", ids_of(_bounces(model.pair_solref))
    yield "all but the last of several pairs of the same geoms", "pair", _repeated_pairs(model)
    friction, condim = model.pair_friction, model.pair_dim
    slides_unevenly = (condim > 1) & (friction[:, 0] != friction[:, 1])
    rolls_unevenly = (condim == 6) & (friction[:, 3] != friction[:, 4])
    yield "anisotropic friction", "pair", ids_of(slides_unevenly | rolls_unevenly)


def _repeated_pairs(model: Any) -> list[int]:
    """Those that a later one with another law overrules. In MuJoCo each makes a contact of its own."""
    geoms = np.sort(np.column_stack([model.pair_geom1, model.pair_geom2])).tolist()
    laws = np.column_stack([model.pair_dim, model.pair_friction, model.pair_margin]).tolist()
    last = {tuple(both): law for both, law in zip(geoms, laws, strict=True)}
    return [pair for pair, both in enumerate(geoms) if laws[pair] != last[tuple(both)]]


def _bounces(solref: Float[np.ndarray, "N 2"]) -> Bool[np.ndarray, " N"]:
    """Each row is a time constant and a damping ratio, or else minus a stiffness and minus a damping."""
    first, second = solref.T
    critical_damping = 2 * np.sqrt(abs(first))
    return np.where(first > 0, second < _BOUNCES_BELOW, -second < _BOUNCES_BELOW * critical_damping)
