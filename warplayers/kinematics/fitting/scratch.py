"""The shapes of the fitting kernels' working arrays and results, as functions of their inputs.

`room` has the shape `(contacts, responses, 0)`, with one response or none.
"""

from collections.abc import Callable
from typing import Any

Rule = Callable[..., Any] | int


def _like_given(field: str) -> Rule:
    return lambda given: getattr(given, field).shape


def _nq(given: Any) -> int:
    return given.initial.shape[0]


def _nodes(given: Any) -> int:
    return given.nodes.shape[0]


def _links(given: Any) -> int:
    return given.position.shape[0]


def _blocks(given: Any) -> int:
    return given.weights.shape[0]


def _axes(layout: Any) -> int:
    return layout.axes.shape[0]


def _columns(layout: Any) -> int:
    return layout.columns.shape[0]


def _constraints(layout: Any, room: Any) -> int:
    return _columns(layout) + room.shape[0]


def _balls(world: Any) -> int:
    return world.colliders.kinds.shape[0] + world.bodies.starts.shape[0]


def _of_response(*axes: str) -> Rule:
    """Empty, unless there is room for a response."""

    def shape(layout: Any, given: Any, room: Any) -> tuple[int, ...]:
        lengths = {"columns": _columns(layout), "blocks": _blocks(given), "contacts": room.shape[0]}
        has_response = room.shape[1] > 0
        return tuple(lengths[axis] if has_response else 0 for axis in axes)

    return shape


_PROBLEM_FIELDS = (
    "nodes", "origins", "mass_shares", "mass_centers", "offsets", "lower", "upper", "initial", "rest", "rest_weights",
    "position", "quaternion", "center_of_mass", "mass_axes", "weights",
)  # fmt: skip

SOLVER_WORK: dict[str, Rule] = {
    "work": _columns,  # For every array that is not listed.
    "work.q": _nq,
    "work.trial": _nq,
    "work.best": _nq,
    **{f"work.problem.{field}": _like_given(field) for field in _PROBLEM_FIELDS},
    "work.posture.poses.position": _nodes,
    "work.posture.poses.quaternion": _nodes,
    "work.posture.errors": _blocks,
    "work.slopes.center": 1,
    "work.slopes.twists": _axes,
    "work.slopes.levers": _links,
    "work.slopes.forces": _blocks,
    "work.slopes.wrenches": _axes,
    "work.curvature.errors": _blocks,
    "work.curvature.expected": _blocks,
    "work.curvature.motions": _axes,
    "work.curvature.loads": _axes,
    "work.curvature.bends": _axes,
    "work.program.hessian": lambda layout: (_columns(layout), _columns(layout)),
    "work.program.rows": lambda layout, room: (_constraints(layout, room), _columns(layout)),
    "work.program.gaps": _constraints,
    "work.program.pairs": _constraints,
    "work.program.pushes": _constraints,
    "work.active.counts": 2,
    "work.active.factor": lambda layout: (_columns(layout), _columns(layout)),
    "work.active.holds": _constraints,
    "work.active.held_gaps": _constraints,
    "work.active.constraints": _constraints,
    "work.active.responses": lambda layout, room: (_constraints(layout, room), _columns(layout)),
    "work.active.coupling": lambda layout, room: (_constraints(layout, room), _constraints(layout, room)),
    "work.active.wanted": _constraints,
    "work.contacts.own_balls": _balls,
    "work.contacts.balls": _balls,
    "work.contacts.counts": 2,
    "work.contacts.seen": lambda room: room.shape[0],
    "work.contacts.listed": lambda room: 2 * room.shape[0],
}

SOLVER_OUTPUTS: dict[str, Rule] = {
    "found": 1,
    "found.q": _nq,
    "response": _of_response("contacts"),
    "response.forces": _of_response("blocks"),
    "response.pulls": _of_response("columns"),
    "response.to_efforts": _of_response("columns", "columns"),
    "response.to_forces": _of_response("columns", "blocks"),
    "response.to_contact_forces": _of_response("columns", "contacts"),
    "response.to_contact_torques": _of_response("columns", "contacts"),
    "response.to_gaps": _of_response("columns", "contacts"),
}
