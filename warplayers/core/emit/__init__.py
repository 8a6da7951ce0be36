"""The emitter: writes a unit as C++, which Warp's Clang compiles for the CPU and NVRTC for CUDA."""

import re
from collections.abc import Mapping, Sequence

from warplayers.core import builtins, ir, warp_internals
from warplayers.core.emit import functions
from warplayers.core.emit.entry import Binding, Entry, example
from warplayers.core.emit.headers import header
from warplayers.core.emit.lanes import control
from warplayers.core.emit.lanes import entry as lanes_entry
from warplayers.core.emit.types import Numbers
from warplayers.core.passes.lanes import Vectorised

__all__ = ["Binding", "Entry", "Numbers", "source"]


def source(code: ir.Unit | Vectorised, entry: Entry, numbers: Numbers, macros: Mapping[str, int | str]) -> str:
    """All the C++ of one launch, with the headers that it needs."""
    unit = code.unit if isinstance(code, Vectorised) else code
    roots = [unit.kernel, *([unit.functions[entry.rehearsal]] if entry.rehearsal else [])]
    needed = unit.reached_from(roots)
    kinds = dict.fromkeys(kind for f in needed for kind in (*(variable.type for variable in f.variables), *f.returns))
    macros = {
        "WL_SLOTS": len(entry.bindings),
        "WL_STATUS_SLOT": next((number for number, _ in entry.numbered("status")), -1),
        "WL_HAS_WIDE_SUMS": any(binding.is_wide for binding in entry.bindings),
        "WL_HAS_CROWDED_SUMS": any(binding.is_crowded for binding in entry.bindings),
        **macros,
    }
    # Scalars take the same elementary functions as lanes, so that both give the same bits.
    scalar_functions = ["elementary_scalar.h"] if macros["WL_FOR_CPU_HANDLER"] and _calls_the_library(needed) else []
    grids = ["hash_grid.h"] if entry.numbered("grid") or "grid_points" in unit.operations else []
    headers = ["kernel.h", *scalar_functions, *_dual_headers(needed, numbers), *grids]
    if isinstance(code, Vectorised):
        kernel = control.Kernel(code, numbers)
        definitions = [*functions.definitions(needed[:-1], (), numbers), kernel.text()]
        headers += ["lanes.h", "lanes_hash_grid.h"] if "sweep" in unit.operations else ["lanes.h"]
        start = lanes_entry.example(kernel, entry)
    else:
        definitions = functions.definitions(needed, [root.name for root in roots], numbers)
        start = example(unit, entry, numbers)
    parts = [
        *(f"#define {name} {value if isinstance(value, str) else int(value)}" for name, value in macros.items()),
        header(*headers),
        *_dual_declarations(needed, list(kinds), numbers),
        warp_internals.CAST_MACROS,
        unit.link.declarations,
        *numbers.structs(unit, kinds),
        *definitions,
        _messages((*unit.messages, *entry.messages)),
        start,
        header("entry.h"),
    ]
    return "\n".join(parts)


def _builtin_of(instruction: ir.Instruction) -> str:
    """For a built-in's reverse rule, that built-in."""
    return instruction.callee if instruction.native and instruction.callee else instruction.operation


def _calls_the_library(needed: Sequence[ir.Function]) -> bool:
    """Whether it may call a function such as `sin`. Other kernels are spared the header's compile time."""
    steps = (instruction for function in needed for instruction in function.instructions)
    names = {_builtin_of(step) for step in steps}
    return "mod" in names or any((builtins.named(name).cost or 0) >= builtins.LIBRARY_CALL for name in names)


def _rule_headers(needed: Sequence[ir.Function], numbers: Numbers) -> list[str]:
    """Over plain numbers, only our own reverse rules need one: some are the transposes of the rules for duals."""
    found = set()
    for step in (instruction for function in needed for instruction in function.instructions):
        applied = (operand.builtin for operand in step.operands if isinstance(operand, ir.FunctionName))
        for name in (_builtin_of(step), *applied):
            row = builtins.named(name)
            is_ours = name in ("axis_and_angle", "without_tiny_angle")
            if numbers.depth or is_ours or (step.operation == "adjoint" and row.adjoint.startswith("wp::")):
                found.add(row.header)
    return sorted(found - {""})


def _dual_headers(needed: Sequence[ir.Function], numbers: Numbers) -> list[str]:
    extras = _rule_headers(needed, numbers)
    return ["dual.h", *extras] if numbers.depth or extras else []


def _dual_declarations(needed: Sequence[ir.Function], kinds: Sequence[ir.Type], numbers: Numbers) -> list[str]:
    """Each dual type costs compile time, so only those in use are declared."""
    scalars = {leaf.scalar for kind in kinds for _, leaf in kind.leaves() if "float" in leaf.scalar}
    # Warp computes some functions of half floats in float32, and `pull_back` takes one more level of duals.
    if scalars & {"float16", "bfloat16"}:
        scalars.add("float32")
    deepest = numbers.depth + 1 if _rule_headers(needed, numbers) else numbers.depth
    depths = range(1, deepest + 1)
    return [
        f"WL_DECLARE_DUAL({Numbers(depth).scalar(ir.scalar(name))})" for depth in depths for name in sorted(scalars)
    ]


def _messages(texts: Sequence[str]) -> str:
    cases = "".join(f"    if (number == {n}) return {_literal(text)};\n" for n, text in enumerate(texts, 1))
    return f"WL_INLINE const char* wl_message(int number)\n{{\n{cases}    return nullptr;\n}}\n"


def _literal(text: str) -> str:
    """The text as a C++ string."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda match: rb"\%03o" % ord(match[0]), text.encode(errors="replace"))
    return f'"{escaped.decode()}"'
