"""Finds which kind of Warp object each id among a kernel's arguments is taken for."""

import collections
from typing import TypeAlias

from warplayers.core import ir

Uses: TypeAlias = dict[str, ir.Location]
"""The names of Warp's classes, each with a query that needs an object of it."""
_Id: TypeAlias = tuple[ir.Variable, tuple[str, ...]]
"""A variable, and the fields that lead to an id in it."""

_TYPES = {"mesh_": "Mesh", "volume_": "Volume", "hash_grid_": "HashGrid", "bvh_": "Bvh"}


def queried_type(operation: str) -> str | None:
    name = operation.removeprefix("tile_")
    return next((kind for prefix, kind in _TYPES.items() if name.startswith(prefix)), None)


def by_argument(unit: ir.Unit) -> dict[ir.Path, Uses]:
    """It follows an id through calls, fields and variables that are assigned once."""
    found: dict[str, dict[_Id, Uses]] = {}
    for function in unit.reached_from([unit.kernel]):
        found[function.name] = _by_parameter(unit, function, found)
    return {(root.name, *fields): uses for (root, fields), uses in found[unit.kernel.name].items()}


def _by_parameter(unit: ir.Unit, function: ir.Function, callees: dict[str, dict[_Id, Uses]]) -> dict[_Id, Uses]:
    assignments = collections.Counter(result for step in function.instructions for result in step.results)
    assignments.update(step.place.root for step in function.instructions if step.operation == "store")
    origins: dict[ir.Variable, _Id] = {p: (p, ()) for p in function.parameters if not assignments[p]}
    found: dict[_Id, Uses] = {}

    def origin_of(operand: ir.Operand, fields: tuple[str, ...] = ()) -> _Id | None:
        place = ir.Place(operand) if isinstance(operand, ir.Variable) else operand
        if not isinstance(place, ir.Place) or place.selectors or place.root not in origins:
            return None
        root, outer = origins[place.root]
        return root, (*outer, *(part.name for part in place.parts if isinstance(part, ir.Field)), *fields)

    for step in function.instructions:
        if step.operation in ("copy", "load"):
            if assignments[step.results[0]] == 1 and (origin := origin_of(step.operands[0])):
                origins[step.results[0]] = origin
        elif callee := unit.callee(step):
            for (parameter, fields), uses in callees[callee.name].items():
                if origin := origin_of(step.operands[callee.parameters.index(parameter)], fields):
                    found.setdefault(origin, {}).update(uses)
        elif (kind := queried_type(step.operation)) and (origin := origin_of(step.operands[0])):
            found.setdefault(origin, {})[kind] = step.location
    return found
