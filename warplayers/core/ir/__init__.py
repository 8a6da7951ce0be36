"""The intermediate representation (IR): a kernel as a tree of operations on typed variables.

The front end builds it, analyses read it, passes rewrite it, and the emitter writes it as C++. docs/architecture.md
follows one kernel through all of them.
"""

from warplayers.core.ir.nodes import (
    Block,
    Branch,
    Component,
    Field,
    FunctionName,
    Guard,
    Instruction,
    Jump,
    Label,
    Location,
    Loop,
    Native,
    Node,
    Operand,
    Place,
    Scope,
    Variable,
    constant,
)
from warplayers.core.ir.text import show
from warplayers.core.ir.types import BOOL, INT, Type, opaque, scalar
from warplayers.core.ir.units import Function, LinkInputs, Path, Snippet, Unit
from warplayers.core.ir.walk import children, instructions, jumps_out, nodes, renamed, rewritten, transformed, variables

__all__ = [
    "BOOL",
    "INT",
    "Block",
    "Branch",
    "Component",
    "Field",
    "Function",
    "FunctionName",
    "Guard",
    "Instruction",
    "Jump",
    "Label",
    "LinkInputs",
    "Location",
    "Loop",
    "Native",
    "Node",
    "Operand",
    "Path",
    "Place",
    "Scope",
    "Snippet",
    "Type",
    "Unit",
    "Variable",
    "children",
    "constant",
    "instructions",
    "jumps_out",
    "nodes",
    "opaque",
    "renamed",
    "rewritten",
    "scalar",
    "show",
    "transformed",
    "variables",
]
