"""Lanes: runs 8, 16 or 32 threads at once in vector registers, as ISPC does.

The lanes are neighbours along one axis of the launch, or the examples of a `vmap`. In the order of their work:

- flatten, webs, arrays: make one function, in which each variable is one number or array and each guard an instruction.
- sweeps: let the lanes share the candidates of a hash grid.
- effects, divergence: find the values that are the same in every lane, and where lanes part ways.
- forms: choose for each instruction between scalars, vectors, and one lane after another.

emit/lanes writes the C++, and lowering/lanes.py decides whether a launch may use lanes, and whether it should.
"""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from warplayers.core import ir
from warplayers.core.passes.lanes import arrays, flatten, sweeps, webs
from warplayers.core.passes.lanes.cost import bulk, frame_bytes, gathers, lane_by_lane, speedup, uneven_loops
from warplayers.core.passes.lanes.divergence import Divergence, Kind
from warplayers.core.passes.lanes.forms import Form, Forms, fits_lanes
from warplayers.core.passes.reverse import undo_log

__all__ = [
    "Argument",
    "BufferName",
    "Form",
    "Kind",
    "Layout",
    "Vectorised",
    "frame_bytes",
    "gathers",
    "lane_by_lane",
    "speedup",
    "uneven_loops",
    "vectorised",
]


class BufferName(NamedTuple):
    path: ir.Path
    is_gradient: bool
    """That of a generated adjoint."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the lanes are."""

    axis: int | None
    """Of the launch. With None they are examples."""
    own: frozenset[BufferName] = frozenset()
    """The buffers in which the examples differ."""
    apart: frozenset[BufferName] = frozenset()
    """Those of them that must not be interleaved."""
    own_rows: frozenset[BufferName] = frozenset()
    """Those in which a thread writes only to the row of its own first index."""
    sums: frozenset[BufferName] = frozenset()
    """The sums of floats in which a thread may also add zero to the neighbours of its element."""
    grids: frozenset[ir.Path] = frozenset()
    """The ids that stand for one of our grids, the same in every lane."""


@dataclasses.dataclass(frozen=True)
class Argument:
    """What a parameter of the flattened kernel is bound to. An array that is not direct brings its `gradient` along."""

    path: ir.Path
    holds: Literal["value", "gradient", "both"]

    @property
    def buffers(self) -> list[BufferName]:
        kinds = {"value": [False], "gradient": [True], "both": [False, True]}[self.holds]
        return [BufferName(self.path, is_gradient) for is_gradient in kinds]


@dataclasses.dataclass(frozen=True)
class Vectorised:
    unit: ir.Unit
    """Its kernel calls nothing but snippets."""
    layout: Layout
    arguments: Mapping[ir.Variable, Argument]
    divergence: Divergence
    forms: Forms

    @functools.cached_property
    def bulk(self) -> int:
        return bulk(self.unit.kernel, self.forms)


def vectorised(unit: ir.Unit, layout: Layout, gradients: Collection[ir.Path], *, is_adjoint: bool) -> Vectorised:
    """`gradients` are the arguments for which an adjoint has a buffer."""
    body, arguments = _taking_leaves(unit, gradients, is_adjoint)
    log = [parameter for parameter in unit.kernel.parameters if parameter.type == undo_log.TYPE]
    body = flatten.with_plain_transfers(flatten.without_structs(flatten.with_checks(body)))
    results = [p for p, argument in arguments.items() if argument.holds == "gradient"]
    kernel = dataclasses.replace(unit.kernel, parameters=(*arguments, *log), body=body)
    # The lanes that share an undo log must take their trips together.
    if layout.grids and not log:
        grids = [parameter for parameter, argument in arguments.items() if argument.path in layout.grids]
        kernel = dataclasses.replace(kernel, body=sweeps.shared(kernel, grids, results))
    body = webs.split(kernel, results)
    body = arrays.without_views(body, [parameter for parameter in arguments if parameter.type.kind == "array"])
    indirect, gradient_of = arrays.indirect(body), dict[ir.Variable, ir.Variable | None]()
    for parameter, argument in list(arguments.items()):
        if parameter.type.kind != "array":
            continue
        if parameter in indirect:
            arguments[parameter] = Argument(argument.path, "both")
        elif argument.path in gradients:
            gradient_of[parameter] = gradient = ir.Variable(parameter.type, f"adj_{parameter.name}")
            arguments[gradient] = Argument(argument.path, "gradient")
        else:
            gradient_of[parameter] = None
    body = arrays.with_gradients_apart(body, gradient_of)

    parameters, references = (*arguments, *log), frozenset((*results, *log))
    kernel = dataclasses.replace(unit.kernel, parameters=parameters, references=references, body=body)
    own = [parameter for parameter, argument in arguments.items() if not layout.own.isdisjoint(argument.buffers)]
    movable = [p for p in own if layout.apart.isdisjoint(arguments[p].buffers)]
    movable += [variable for variable in kernel.variables if variable.type.is_local_array]
    interleaved = {array for array in movable if array not in indirect and _can_interleave(array.type)}
    known = dict.fromkeys(arguments, Kind.UNIFORM) | dict.fromkeys((*own, *results), Kind.VARYING)
    divergence = Divergence(kernel, known, results, interleaved, layout.axis)
    forms = Forms(kernel, divergence)
    return Vectorised(dataclasses.replace(unit, kernel=kernel), layout, arguments, divergence, forms)


def _can_interleave(kind: ir.Type) -> bool:
    return kind.kind == "array" and kind.element is not None and fits_lanes(kind.element) and kind.scalar != "bool"


def _taking_leaves(
    unit: ir.Unit, gradients: Collection[ir.Path], is_adjoint: bool
) -> tuple[ir.Block, dict[ir.Variable, Argument]]:
    """The inlined body, which starts by filling its old parameters from a new one for each leaf."""
    parameters, where = [p for p in unit.kernel.parameters if p.type != undo_log.TYPE], unit.kernel.location
    count = len(parameters) // 2 if is_adjoint else len(parameters)
    arguments: dict[ir.Variable, Argument] = {}
    before, after = list[ir.Node](), list[ir.Node]()
    for position, parameter in enumerate(parameters[:count]):
        for fields, kind in parameter.type.leaves():
            path = (parameter.name, *fields)
            leaf = ir.Variable(kind, "_".join(path))
            arguments[leaf] = Argument(path, "value")
            before.append(ir.Instruction("store", (ir.Place(parameter).fields(fields), leaf), (), where))
            if path in gradients and kind.kind != "array":
                result = ir.Variable(kind, f"adj_{leaf.name}")
                arguments[result] = Argument(path, "gradient")
                adjoint = ir.Place(parameters[count + position]).fields(fields)
                after.append(ir.Instruction("load", (adjoint,), (result,), where))
    return (*before, *flatten.inlined(unit), *after), arguments
