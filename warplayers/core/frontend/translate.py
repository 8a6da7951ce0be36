"""Runs Warp's front end on a kernel and all that it calls, and gathers the functions into a unit."""

import copy
import dataclasses
import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import warp as wp

from warplayers.core import ir, warp_internals
from warplayers.core.frontend import folding, types
from warplayers.core.frontend.listener import Listener
from warplayers.core.frontend.reader import Reader
from warplayers.core.warp_internals import codegen, context

_INLINE: dict[str | None, Any] = {None: "", "forceinline": "always", "noinline": "never"}


class Builder(context.ModuleBuilder):
    def build_function(self, func: wp.Function) -> None:
        # Callers read the result types from the function's own translator, so a copy would not do.
        translator, original = func.adj, type(func.adj)
        translator.__class__ = Listener
        try:
            super().build_function(func)
        finally:
            translator.__class__ = original


def translate(
    kernel: wp.Kernel,
    parameters: Mapping[str, Any],
    statics: Mapping[str, tuple[Any, Any]],
    *,
    cuda_arch: int | None = None,
    block_dim: int = 1,
    reverse: bool = False,
) -> ir.Unit:
    """Translates `kernel` for the given parameter types, with `statics` (type and value by name) as constants.

    The keyword arguments matter to tile operations alone.
    """
    warp_internals.initialize()
    folding.check_unshadowed(statics, kernel.adj.resolved_static_expressions)
    variant = copy.copy(kernel)
    variant.options = {"enable_backward": reverse}
    variant.adj = translator = copy.copy(kernel.adj)
    translator.__class__ = Listener
    translator.statics = statics
    translator.deterministic = type(kernel.adj.deterministic)(translator)
    translator.arg_types = dict(parameters)
    translator.args = [codegen.Var(name, annotation) for name, annotation in parameters.items()]
    for argument in translator.args:
        argument.is_parameter = True
        if types.describe(argument.type).kind == "array":
            argument.ref_origin = codegen._LValueOrigin.from_local(argument)

    # These four change only how Warp writes its own adjoint and launch, which we do not use.
    options = kernel.module.resolve_options(wp.config, block_dim) | {
        "deterministic": wp.DeterministicMode.NOT_GUARANTEED,
        "enable_vector_component_overwrites": False,
        "verify_autograd_array_access": False,
        "lineinfo": False,
    }
    options |= {"output_arch": cuda_arch, "enable_backward": reverse}
    hasher = SimpleNamespace(unique_kernels={b"": variant}, get_unique_kernels=lambda: [variant])
    with codegen._codegen_lock:
        builder = Builder(wp.Module("warplayers"), options, hasher, target="cuda" if cuda_arch else "cpu")
        return _Gatherer(builder).unit(translator, reverse)


class _Gatherer:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.functions: dict[str, ir.Function] = {}
        self.names: dict[wp.Function, str] = {}

    def unit(self, translator: Listener, reverse: bool) -> ir.Unit:
        builder, kernel = self.builder, self.read(translator, "kernel")
        tiled = builder._get_tile_helper_struct_hashes()
        structs = {
            struct.native_name: codegen.codegen_struct(struct, include_tile_helpers=True)
            for struct in builder.structs
            if struct.hash in tiled
        }
        ltoirs, fatbins = builder.get_link_inputs()
        declarations = "".join(f'extern "C" {builder.ltoirs_decl[symbol]}\n' for symbol in sorted(builder.ltoirs_decl))
        shared = translator.get_total_required_shared_backward() if reverse else translator.get_total_required_shared()
        axes = max((len(step.results) for step in kernel.instructions if step.operation == "tid"), default=0)
        link = ir.LinkInputs(declarations, tuple(ltoirs), tuple(fatbins), shared)
        return ir.Unit(kernel, self.functions, axes, link, structs)

    def name_of(self, function: wp.Function) -> str:
        """Reads the function when it is first called. Warp gives all instances of a generic function one name."""
        if function not in self.names:
            label = re.sub(r"\W", "", function.adj.fun_name, flags=re.ASCII)
            name = self.names[function] = f"f{len(self.names)}_{label}"
            own = self.read(function.adj, name)
            rules = self.snippet(function, own) if function.native_snippet is not None else {}
            if function.custom_grad_func is not None:
                rules["adjoint_rule"] = self.add(self.read_rule(function.custom_grad_func.adj, own))
            if function.custom_replay_func is not None:
                # What runs in a function's place has that function's derivative.
                replay = self.read(function.custom_replay_func.adj, f"{name}_replay_rule")
                rules["replay_rule"] = self.add(dataclasses.replace(replay, adjoint_rule=rules.get("adjoint_rule", "")))
            self.add(dataclasses.replace(own, inline=_INLINE[function.inline_hint], **rules))
        return self.names[function]

    def add(self, function: ir.Function) -> str:
        self.functions[function.name] = function
        return function.name

    def read(self, translator: Any, name: str, reader: Reader | None = None) -> ir.Function:
        reader = reader or Reader(_listened(translator), self.name_of, is_rule=False)
        declared = types.value_parameters(translator)
        parameters = reader.operands.values(declared)
        # One function serves tiles in registers and in shared memory, and a local array is never copied for a call.
        references = frozenset(
            parameter
            for parameter, var in zip(parameters, declared, strict=True)
            if codegen.is_reference(var.type) or parameter.type.kind == "tile" or parameter.type.is_local_array
        )
        returns = tuple(types.describe(result.type) for result in translator.return_var or ())
        location = _listened(translator).definition
        return ir.Function(name, translator.fun_name, location, parameters, returns, reader.body(), references)

    def read_rule(self, translator: Any, function: ir.Function) -> ir.Function:
        """A `wp.func_grad` is declared without the adjoints of the parameters. It reaches them as `wp.adjoint[x]`."""
        reader, count = Reader(_listened(translator), self.name_of, is_rule=True), len(function.parameters)
        rule = self.read(translator, f"{function.name}_adjoint_rule", reader)
        primals, of_results = rule.parameters[:count], rule.parameters[count:]
        adjoints = tuple(reader.operands.variable(f"adj_{primal.name}") for primal in primals)
        return dataclasses.replace(
            rule,
            parameters=(*primals, *adjoints, *of_results),
            references=rule.references | {*adjoints, *of_results},
            body=(*_gradients_in_structs(primals, adjoints, rule.location), *rule.body),
        )

    def snippet(self, function: Any, own: ir.Function) -> dict[str, Any]:
        def native(name: str, code: str, like: ir.Function) -> ir.Function:
            parameters = tuple(ir.Variable(parameter.type, parameter.name) for parameter in like.parameters)
            pairs = zip(parameters, like.parameters, strict=True)
            references = frozenset(new for new, old in pairs if old in like.references)
            snippet = _snippet(code, parameters)
            return dataclasses.replace(like, name=name, parameters=parameters, references=references, snippet=snippet)

        found: dict[str, Any] = {"snippet": _snippet(function.native_snippet, own.parameters)}
        if function.replay_snippet is not None:
            found["replay_rule"] = self.add(native(f"{own.name}_replay_rule", function.replay_snippet, own))
        if function.adj_native_snippet is not None:
            inner = native(f"{own.name}_adjoint_snippet", function.adj_native_snippet, _adjoint_signature(own))
            found["adjoint_rule"] = self.add(_with_gradients(own, self.add(inner)))
        return found


def _listened(translator: Any) -> Listener:
    """A function's translator is Warp's own again by now, but still holds what was recorded."""
    listened = copy.copy(translator)
    listened.__class__ = Listener
    return listened


def _snippet(code: str, parameters: tuple[ir.Variable, ...]) -> ir.Snippet:
    def is_assigned(name: str) -> bool:
        element = rf"\b{name}(\.\w+)*\s*\[[^;=]*\]|\bindex\(\s*{name}\b[^;=]*\)"
        return bool(re.search(rf"({element})\s*[-+*/|&^]?=(?!=)|(atomic_\w+|array_store)\(\s*{name}\b", code))

    assigned = frozenset(parameter.name for parameter in parameters if is_assigned(parameter.name))
    is_long = bool(re.search(r"\b(for|while)\b|::\w+\(", code))
    in_cuda = "threadIdx|blockIdx|blockDim|gridDim|__shared__|__syncthreads|cooperative_groups|WP_TILE_BLOCK_DIM"
    in_ptx = r"%n?(tid|ctaid)\b|\bbar(rier)?\.\w|\.shared\b"
    knows_cuda_block = bool(re.search(f"{in_cuda}|{in_ptx}", code))
    return ir.Snippet(code, assigned, is_long, uses_block="WP_TILE_" in code, knows_cuda_block=knows_cuda_block)


def _adjoint_signature(function: ir.Function) -> ir.Function:
    primals = tuple(ir.Variable(parameter.type, parameter.name) for parameter in function.parameters)
    adjoints = tuple(ir.Variable(primal.type, f"adj_{primal.name}") for primal in primals)
    adjoints += tuple(ir.Variable(kind, "adj_ret") for kind in function.returns)
    references = {new for new, old in zip(primals, function.parameters, strict=True) if old in function.references}
    parameters = primals + adjoints
    return dataclasses.replace(
        function, parameters=parameters, returns=(), references=frozenset({*references, *adjoints})
    )


def _with_gradients(function: ir.Function, snippet: str) -> ir.Function:
    """The adjoint of a snippet. It shows the `adj_snippet` each array's gradient as an array of its own."""
    rule, count, where = _adjoint_signature(function), len(function.parameters), function.location
    primals, adjoints = rule.parameters[:count], list(rule.parameters[count:])
    body = _gradients_in_structs(primals, adjoints, where)
    for number, primal in enumerate(primals):
        if primal.type.kind == "array" and not primal.type.is_local_array:
            adjoints[number] = ir.Variable(primal.type)
            body.append(ir.Instruction("gradient_of", (primal,), (adjoints[number],), where))
    body.append(ir.Instruction("call", (*primals, *adjoints), (), where, callee=snippet))
    return dataclasses.replace(rule, name=f"{function.name}_adjoint_rule", body=tuple(body))


def _gradients_in_structs(
    primals: Sequence[ir.Variable], adjoints: Sequence[ir.Variable], where: ir.Location
) -> list[ir.Node]:
    """Puts the gradient of each array in a struct into the same field of the struct's adjoint."""
    body: list[ir.Node] = []
    for primal, adjoint in zip(primals, adjoints, strict=False):
        for fields, kind in primal.type.leaves():
            if fields and kind.kind == "array" and kind.holds_floats and not kind.is_local_array:
                array, gradient = ir.Variable(kind), ir.Variable(kind)
                body.append(ir.Instruction("load", (ir.Place(primal).fields(fields),), (array,), where))
                body.append(ir.Instruction("gradient_of", (array,), (gradient,), where))
                body.append(ir.Instruction("store", (ir.Place(adjoint).fields(fields), gradient), (), where))
    return body
