"""The rows of a step: actuators, tendons, equalities, dry friction and limits. `row_kernels.py` has their laws.

Each row acts along a measure. A term of it has the offset `base + by_length * length`, and the slope
`firmness + dt * stiffness`. So a spring k and a damper c act at the step's end with `by_length = -k`, `stiffness = k`
and `firmness = c`. A *stop* is the row for one end of a limited range.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from warplayers.dynamics import measures
from warplayers.dynamics.blocks import group_velocities
from warplayers.dynamics.inertia import moving_mass, typical_diagonal
from warplayers.dynamics.measures import Curved, Linear, Measure
from warplayers.dynamics.row_kernels import DRIVE, DRY, STOP
from warplayers.robot import Actuator, Joint, Robot, Tendon
from warplayers.robot.parts import SCALAR_JOINTS, UNLIMITED


class LimitLaw(NamedTuple):
    least_inertia: float  # A lighter joint gets the stiffness of one this heavy, so that no motor drives through it.
    width: float
    dissipation: float
    return_rate: float = 15.0  # From far past its stop, a joint returns at about this times the depth each second.


LIMIT_STIFFNESS_PER_INERTIA = 2e4
RETURN_PER_FREQUENCY = 0.067  # As in MuJoCo, for a limit of its default impedance that is critically damped.
TURNING_LIMIT, SLIDING_LIMIT = LimitLaw(1.0, 2e-3, 1.0), LimitLaw(10.0, 2e-4, 5.0)

# A rigid equality is a spring so stiff that it gives way by a micrometre under gravity, with a damper that has it
# close a gap in about this many seconds.
EQUALITY_STIFFNESS_PER_INERTIA = 1e7
EQUALITY_TIME = 0.005


class Choices(NamedTuple):
    """Which rows there are."""

    limits: bool
    actuators: bool
    saturate: bool
    rubbing: tuple[int, ...]  # The velocities that have dry friction.


class Term(NamedTuple):
    base: float = 0.0
    by_length: float = 0.0
    stiffness: float = 0.0
    firmness: float = 0.0
    bounds: Sequence[float] = UNLIMITED
    # A term that has one of the next three gets its numbers at run time.
    actuator: int = -1
    saturated: int = -1  # An index into v, as is the next.
    rubbing: int = -1
    gear: float = 1.0  # The actuator's length is this times the row's, plus the shift.
    shift: float = 0.0


class Row(NamedTuple):
    kind: int
    measure: Measure
    terms: list[Term]
    bounds: Sequence[float] = UNLIMITED
    law: LimitLaw = TURNING_LIMIT
    is_effort: bool = False  # Whether it counts in `Contacts.effort`.


class Rows(NamedTuple):
    """The linear rows come first. An *entry* is one block of one row's Jacobian."""

    table: dict[str, np.ndarray]  # An array of the kernels' `Row`.
    terms: Term  # Of arrays.
    term_rows: Int[np.ndarray, " terms"]
    entry_rows: Int[np.ndarray, " entries"]
    entry_blocks: Int[np.ndarray, " entries"]
    is_effort: Bool[np.ndarray, " rows"]
    jacobian: Float[np.ndarray, "linear_entries 3"]
    # A linear row's length is its constant, plus its weights times these coordinates of q.
    coordinates: Int[np.ndarray, "linear_rows K"]
    weights: Float[np.ndarray, "linear_rows K"]
    constants: Float[np.ndarray, " linear_rows"]
    curved: list[Curved]
    couplings: list[tuple[int, int]]  # Between blocks.


@functools.lru_cache(maxsize=256)
def build_rows(robot: Robot, choices: Choices) -> Rows:
    found = [*_driven_rows(robot, choices), *_equality_rows(robot)]
    found += [Row(DRY, measures.of_velocity(dof), [Term(rubbing=dof)]) for dof in choices.rubbing]
    found += [row for tendon in robot.tendons for row in _tendon_rows(robot, tendon, choices.limits)]
    if choices.limits:
        found += _joint_limit_rows(robot)
    return _tabulated(robot, sorted((row for row in found if row.measure.dofs), key=_is_curved))


def _is_curved(row: Row) -> bool:
    return isinstance(row.measure, Curved)


def _driven_rows(robot: Robot, choices: Choices) -> Iterator[Row]:
    """All that drives one joint or one tendon shares a row, so that the sum keeps to its limit."""
    on_dofs: dict[int, list[Term]] = defaultdict(list)
    on_tendons: dict[str, list[Term]] = defaultdict(list)
    of_dofs: dict[int, Linear] = {}
    if choices.saturate:
        for dof in np.flatnonzero(np.isfinite(robot.effort_limits)).tolist():
            on_dofs[dof].append(Term(saturated=dof))
    for index, actuator in enumerate(robot.actuators if choices.actuators else ()):
        if actuator.tendon is not None:
            on_tendons[actuator.tendon].append(_actuator_term(index, actuator, actuator.gear[0]))
        elif actuator.joint is not None and robot._joints_by_name[actuator.joint].type in SCALAR_JOINTS:
            leader, multiplier, offset = robot._tables.drives[actuator.joint]
            dof, gear = robot.v_slice(leader).start, actuator.gear[0]
            of_dofs[dof] = measures.of_joint(robot, leader)
            on_dofs[dof].append(_actuator_term(index, actuator, gear * multiplier)._replace(shift=gear * offset))
        elif actuator.joint is not None or actuator.site is not None:
            term = _actuator_term(index, actuator, 1.0)
            yield Row(DRIVE, measures.of_geared(robot, actuator), [term], is_effort=True)
    for dof, terms in on_dofs.items():
        most = robot.effort_limits[dof]
        yield Row(DRIVE, of_dofs.get(dof, measures.of_velocity(dof)), terms, (-most, most), is_effort=True)
    for tendon in robot.tendons:
        if terms := on_tendons[tendon.name]:
            yield Row(DRIVE, measures.of_tendon(robot, tendon), terms, tendon.effort_range, is_effort=True)


def _actuator_term(index: int, actuator: Actuator, gear: float) -> Term:
    bounds = sorted(gear * bound for bound in actuator.force_range) if gear else UNLIMITED
    return Term(bounds=bounds, actuator=index, gear=gear)


def _spring(stiffness: float, rest: float, damping: float = 0.0, bounds: Sequence[float] = UNLIMITED) -> Term:
    """One that pushes away acts at the step's start, or the step might have no solution."""
    return Term(stiffness * rest, -stiffness, max(stiffness, 0.0), damping, bounds)


@functools.lru_cache(maxsize=256)
def _inertias(robot: Robot) -> Float[np.ndarray, " nv"]:
    return typical_diagonal(robot) + robot._tables.velocities.armature


def _inertia_along(robot: Robot, measure: Measure) -> float:
    """Roughly."""
    if isinstance(measure, Curved):
        return max(moving_mass(robot), _inertias(robot)[list(measure.dofs)].max(initial=0.0))
    squares = sum(share * share for share in measure.jacobian.values())
    return _inertias(robot)[list(measure.dofs)].sum() / (squares or 1.0)


def _equality_rows(robot: Robot) -> Iterator[Row]:
    for equality in robot.equalities:
        moving, turning = (equality.stiffness, equality.damping), (equality.turning_stiffness, equality.turning_damping)
        own = 3 * [moving] + 3 * [turning]
        for measure, (stiffness, damping) in zip(measures.of_equality(robot, equality), own, strict=False):
            if stiffness > (most := EQUALITY_STIFFNESS_PER_INERTIA * _inertia_along(robot, measure)):
                stiffness, damping = most, most * EQUALITY_TIME
            yield Row(DRIVE, measure, [_spring(stiffness, 0.0, damping)])


def _tendon_rows(robot: Robot, tendon: Tendon, limits: bool) -> Iterator[Row]:
    measure, terms = measures.of_tendon(robot, tendon), []
    shortest, longest = tendon.spring_range
    if tendon.stiffness and shortest < longest:
        pulling, pushing = (-math.inf, 0.0), (0.0, math.inf)
        if tendon.stiffness < 0:
            pulling, pushing = pushing, pulling
        terms += [
            _spring(tendon.stiffness, longest, bounds=pulling),
            _spring(tendon.stiffness, shortest, bounds=pushing),
        ]
    elif tendon.stiffness:
        terms.append(_spring(tendon.stiffness, shortest))
    if tendon.damping:
        terms.append(Term(firmness=tendon.damping))
    if terms:
        yield Row(DRIVE, measure, terms)
    if tendon.friction:
        yield Row(DRY, measure, [Term(base=tendon.friction)])
    if limits:
        slides = tendon.sites or any(robot._joints_by_name[joint].type == "prismatic" for joint, _ in tendon.joints)
        law = SLIDING_LIMIT if slides else TURNING_LIMIT
        yield from _stops(measure, tendon.limits, tendon, _inertia_along(robot, measure), law)


def _joint_limit_rows(robot: Robot) -> Iterator[Row]:
    for joint in robot.joints:
        if joint.type in ("revolute", "prismatic") and not joint.mimic:
            measure = measures.of_joint(robot, joint.name)
            law = SLIDING_LIMIT if joint.type == "prismatic" else TURNING_LIMIT
            yield from _stops(measure, joint.limits, joint, _inertia_along(robot, measure), law)
        elif joint.type == "spherical":
            angle = measures.of_ball_angle(robot, joint.name)
            inertia = _inertias(robot)[robot.v_slice(joint.name)].max()
            yield from _stops(angle, (-math.inf, joint.angle_limit), joint, inertia, TURNING_LIMIT)


def _stops(
    measure: Measure, limits: Sequence[float], part: Joint | Tendon, inertia: float, law: LimitLaw
) -> Iterator[Row]:
    stiffness = min(LIMIT_STIFFNESS_PER_INERTIA * max(inertia, law.least_inertia), part.limit_stiffness)
    if math.isfinite(part.limit_stiffness) and inertia > 0:
        law = law._replace(return_rate=RETURN_PER_FREQUENCY * math.sqrt(part.limit_stiffness / inertia))
    for rising, least in ((measure, limits[0]), (measures.negated(measure), -limits[1])):
        if math.isfinite(least):
            yield Row(STOP, rising, [Term(least + part.margin, by_length=-1.0, firmness=stiffness)], law=law)


def _tabulated(robot: Robot, rows: list[Row]) -> Rows:
    grouping = group_velocities(robot)
    blocks = [sorted({int(grouping.places[dof, 0]) for dof in row.measure.dofs}) for row in rows]
    entry_ends = np.cumsum([0, *map(len, blocks)], dtype=np.int32)
    term_ends = np.cumsum([0, *(len(row.terms) for row in rows)], dtype=np.int32)
    table = {
        "kind": np.array([row.kind for row in rows], np.int32),
        "start": entry_ends[:-1],
        "end": entry_ends[1:],
        "first_term": term_ends[:-1],
        "end_term": term_ends[1:],
        "bounds": np.reshape([row.bounds for row in rows], (-1, 2)).astype(float),
        "width": np.array([row.law.width for row in rows]),
        "dissipation": np.array([row.law.dissipation for row in rows]),
        "return_rate": np.array([row.law.return_rate for row in rows]),
    }
    terms = [term for row in rows for term in row.terms]
    columns: dict[str, Any] = {}
    for name, default in Term()._asdict().items():
        column = np.array([getattr(term, name) for term in terms], np.asarray(default).dtype)
        columns[name] = column.reshape(-1, *np.shape(default))
    linear = [row.measure for row in rows if isinstance(row.measure, Linear)]
    jacobian = [
        [measure.jacobian.get(dof, 0.0) for dof in grouping.dofs[block]]
        for measure, own in zip(linear, blocks, strict=False)
        for block in own
    ]
    width = max((len(measure.weights) for measure in linear), default=0)
    coordinates, weights = np.zeros((len(linear), width), np.int32), np.zeros((len(linear), width))
    for index, measure in enumerate(linear):
        coordinates[index, : len(measure.weights)] = list(measure.weights)
        weights[index, : len(measure.weights)] = list(measure.weights.values())
    return Rows(
        table=table,
        terms=Term(**columns),
        term_rows=np.repeat(np.arange(len(rows), dtype=np.int32), np.diff(term_ends)),
        entry_rows=np.repeat(np.arange(len(rows), dtype=np.int32), np.diff(entry_ends)),
        entry_blocks=np.array([block for own in blocks for block in own], np.int32),
        is_effort=np.array([row.is_effort for row in rows], bool),
        jacobian=np.reshape(jacobian, (-1, 3)),
        coordinates=coordinates,
        weights=weights,
        constants=np.array([measure.constant for measure in linear]),
        curved=[row.measure for row in rows if isinstance(row.measure, Curved)],
        couplings=[(block, own[-1]) for own in blocks for block in own[:-1]],
    )
