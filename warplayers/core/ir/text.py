"""Prints the IR for people. Nothing reads this text back."""

from collections.abc import Iterable, Iterator

from warplayers.core.ir.nodes import (
    Block,
    Branch,
    Field,
    FunctionName,
    Instruction,
    Jump,
    Label,
    Loop,
    Operand,
    Place,
    Variable,
)
from warplayers.core.ir.units import Function


def show(function: Function) -> str:
    return "\n".join(_Printer().function(function))


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Variable, str] = {}
        self.labels: dict[Label | None, str] = {}

    def function(self, function: Function) -> Iterator[str]:
        yield f"def {function.label}({self.typed(function.parameters)}):"
        yield from self.block(function.body, "    ")

    def name(self, variable: Variable) -> str:
        if variable.constant is not None:
            return str(variable.constant)
        if variable not in self.names:
            is_free = variable.name and variable.name not in self.names.values()
            self.names[variable] = variable.name if is_free else f"{variable.name or 'v'}{len(self.names)}"
        return self.names[variable]

    def typed(self, variables: Iterable[Variable]) -> str:
        """A variable shows its type when it first appears."""
        return ", ".join(self.name(v) if v in self.names else f"{self.name(v)}: {v.type}" for v in variables)

    def listed(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.operand, operands))

    def operand(self, operand: Operand) -> str:
        if isinstance(operand, Variable):
            return self.name(operand)
        if not isinstance(operand, Place):
            return operand.name if isinstance(operand, FunctionName) else operand
        text = self.name(operand.root) + (".grad" if operand.of_gradient else "")
        text += f"[{self.listed(operand.indices)}]" if operand.indices else ""
        for part in operand.parts:
            text += f".{part.name}" if isinstance(part, Field) else f"[{self.listed(part.indices)}]"
        return text

    def label(self, label: Label | None) -> str:
        return self.labels.setdefault(label, f"L{len(self.labels)}")

    def instruction(self, instruction: Instruction) -> str:
        text = f"{instruction.operation} {instruction.callee}".strip() + f"({self.listed(instruction.operands)})"
        if instruction.results:
            text = f"{self.typed(instruction.results)} = {text}"
        guards = [f"{guard.test}({self.listed(guard.operands)})" for guard in instruction.guards]
        return f"{text}  if {' and '.join(guards)}" if guards else text

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for node in block:
            if isinstance(node, Instruction):
                yield indent + self.instruction(node)
            elif isinstance(node, Jump):
                where_to = self.label(node.target) if node.target else self.listed(node.values)
                yield f"{indent}{node.keyword} {where_to}".rstrip()
            elif isinstance(node, Branch):
                if node.body:
                    yield f"{indent}if {self.name(node.condition)}:"
                    yield from self.block(node.body, indent + "    ")
                if node.otherwise:
                    yield f"{indent}else:" if node.body else f"{indent}if not {self.name(node.condition)}:"
                    yield from self.block(node.otherwise, indent + "    ")
            else:
                yield f"{indent}{'loop' if isinstance(node, Loop) else 'scope'} {self.label(node.label)}:"
                yield from self.block(node.body, indent + "    ")
