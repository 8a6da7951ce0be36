"""Finds which kind of Warp object each id among a kernel's arguments is taken for."""

import collections
from collections.abc import Iterator

from warplayers.core import ir
from warplayers.core.analysis.points_to import PointsTo
from warplayers.core.analysis.storage import Memory

_TYPES = {"mesh_": "Mesh", "volume_": "Volume", "hash_grid_": "HashGrid", "bvh_": "Bvh"}


class _Ids(PointsTo):
    """Follows an id as `PointsTo` follows an array: its memory is the object that it stands for."""

    def holds_memory(self, kind: ir.Type) -> bool:
        return any(_is_id(leaf) for _, leaf in kind.leaves())

    def parameter_memories(self, function: ir.Function) -> Iterator[Memory]:
        for parameter in function.parameters:
            yield from (Memory(parameter, fields) for fields, kind in parameter.type.leaves() if _is_id(kind))


def _is_id(kind: ir.Type) -> bool:
    return kind.kind == "scalar" and kind.scalar == "uint64"


def queried_type(operation: str) -> str | None:
    name = operation.removeprefix("tile_")
    return next((kind for prefix, kind in _TYPES.items() if name.startswith(prefix)), None)


def by_argument(unit: ir.Unit) -> dict[ir.Path, dict[str, ir.Location]]:
    """For each id, the names of Warp's classes that it may be taken for, each with a query that would."""
    ids = _Ids(unit)
    found: dict[ir.Path, dict[str, ir.Location]] = collections.defaultdict(dict)
    for step in unit.instructions:
        # What a tile operation applies may get any of its operands.
        names = (operand for operand in step.operands if isinstance(operand, ir.FunctionName) and not operand.builtin)
        applied = unit.reached_from(unit.functions[function.name] for function in names)
        held = ids.of(*(step.inputs if applied else step.inputs[:1]))
        for query in (step, *(inner for function in applied for inner in function.instructions)):
            if (kind := queried_type(query.operation)) and _is_id(query.inputs[0].type):
                for origin in ids.all_origins(held):
                    found[origin.path][kind] = query.location
    return found
