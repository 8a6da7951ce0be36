"""What symbolic.py notes of each access to memory."""

import dataclasses
from typing import Literal, TypeAlias

from warplayers.core import ir
from warplayers.core.analysis.polynomials import Index, Polynomial, Symbol
from warplayers.core.analysis.storage import Memory

Kind: TypeAlias = Literal["read", "store", "add", "update", "opaque"]
"""`update` is any change that depends on what the element held, other than an `add`. An `opaque` access hands the
array to code that may do anything."""


@dataclasses.dataclass(frozen=True)
class Position:
    """Where in the kernel's run something happens."""

    order: int
    within: tuple[object, ...]
    """The labels of the loops and scopes around it and the sides of the branches, from the outside in."""
    loops: tuple[ir.Label, ...]
    is_certain: bool
    """Every thread gets here, once."""
    positive: frozenset[Symbol]
    """The lengths of the loops around it, since it would not be reached otherwise."""
    pinned: frozenset[tuple[Symbol, Polynomial]]
    """The thread indices that a test around it, such as `if i == 0`, leaves one value, each with that value."""


@dataclasses.dataclass(frozen=True, eq=False)
class Access:
    instruction: ir.Instruction
    site: ir.Instruction
    """The kernel's own instruction: the same one, or the call that leads to it."""
    memory: Memory
    """As the kernel names it."""
    kind: Kind
    index: Index
    is_element: bool
    """It touches one element or a part of one, and `index` has every axis."""
    position: Position
