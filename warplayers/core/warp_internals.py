"""All that warplayers takes from Warp beyond its public API. tests/core/test_warp_internals.py guards it.

Two things need it: listening to Warp's front end as it translates a kernel, and having Warp compile C++ of ours.
"""

import ast
import contextlib
import copy
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import warp as wp
from warp._src import codegen, context, types

from warplayers.core.compiler import folding, ir
from warplayers.core.compiler.parse import Line, components_of, is_control_flow, parse

# The most iterations that loops over static arguments unroll to, nested ones multiplied.
STATIC_UNROLL_LIMIT = 256

CAST_MACROS = codegen.codegen_cast_macros
SCALAR_TYPES = tuple(types.scalar_and_bool_types)
HANDLE_TYPES = (wp.Mesh, wp.Volume, wp.HashGrid, wp.Bvh)

_log_lock = threading.RLock()


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Keeps Warp from announcing itself and our modules. Someone who asked for debug output still gets it."""
    with _log_lock:
        if wp.config.log_level == wp.LOG_INFO:
            with wp.ScopedLogLevel(wp.LOG_WARNING):
                yield
        else:
            yield


def initialize() -> None:
    if context.runtime is None:
        with quiet():
            wp.init()


def parameter_types(kernel: wp.Kernel | Callable[..., None]) -> dict[str, Any]:
    if isinstance(kernel, wp.Kernel):
        annotations = kernel.adj.arg_types
    else:
        annotations = codegen.get_full_arg_spec(kernel).annotations
    return {name: _canonical(annotation) for name, annotation in annotations.items() if name != "return"}


def _canonical(annotation: Any) -> Any:
    return wp.uint64 if annotation is wp.handle else codegen.Var("", annotation).type


def is_generic(annotation: Any) -> bool:
    return bool(types.type_is_generic(annotation))


def matches(concrete: Any, annotation: Any) -> bool:
    return bool(types.type_matches_template(concrete, annotation))


def is_plain_array(annotation: Any) -> bool:
    return bool(types.matches_array_class(annotation, wp.array))


def array_type(element: Any, ndim: int) -> Any:
    return _canonical((wp.array, wp.array2d, wp.array3d, wp.array4d)[ndim - 1][element])


def struct_fields(annotation: Any) -> dict[str, Any] | None:
    if not isinstance(annotation, codegen.Struct):
        return None
    return {name: field.type for name, field in annotation.vars.items()}


def composite_form(annotation: Any) -> tuple[str, Any, tuple[int, ...]] | None:
    """The family (`vec_t`, `mat_t`, `quat_t`, `transform_t`), scalar type and shape of a composite type."""
    if not hasattr(annotation, "_wp_generic_type_str_"):
        return None
    return annotation._wp_generic_type_str_, annotation._wp_scalar_type_, tuple(annotation._shape_)


def overloads(kernel: wp.Kernel) -> list[dict[str, Any]]:
    return [parameter_types(overload) for overload in kernel.overloads.values()]


def describe(annotation: Any) -> ir.Type:
    is_pointer = codegen.is_reference(annotation)
    annotation = _canonical(codegen.strip_reference(annotation))
    try:
        code = codegen.Var.type_to_ctype(annotation)
    except AttributeError:
        code = ""  # A type that never reaches C++, such as that of a function passed as an argument.
    if types.is_array(annotation):
        element, is_local = describe(annotation.dtype), isinstance(annotation, types.fixedarray)
        return ir.Type(code, "array", element.scalar, (), annotation.ndim, element, (), is_pointer, is_local)
    if types.is_tile(annotation) or types.is_tile_stack(annotation):
        element = describe(annotation.dtype)
        return ir.Type(code, "tile", element.scalar, element=element)
    if (fields := struct_fields(annotation)) is not None:
        described = tuple((name, describe(field)) for name, field in fields.items())
        return ir.Type(code, "struct", fields=described, is_pointer=is_pointer)
    if types.is_tuple(annotation):
        return ir.Type(code, "other", fields=tuple((str(i), describe(item)) for i, item in enumerate(annotation.types)))
    if form := composite_form(annotation):
        return ir.Type(code, "composite", _canonical(form[1]).__name__, form[2], is_pointer=is_pointer)
    if annotation in types.scalar_and_bool_types:
        return ir.Type(code, "scalar", annotation.__name__, is_pointer=is_pointer)
    return ir.Type(code, "other", is_pointer=is_pointer)


class _Listener(codegen.Adjoint):
    """Warp's translator of one function, which also keeps each line that it emits in `lines`."""

    lines: list[Line]
    symbols: dict[str, Any]
    statics: Mapping[str, tuple[Any, Any]] = {}
    static_variables: tuple[codegen.Var, ...] = ()
    unrolled = 1

    @staticmethod
    def has_manual_ref_adjoint(func: wp.Function) -> Any:
        """Warp's own adjoint cannot pass a `wp.ref`. Ours can."""
        return True

    def where(self, line: int | None = None) -> ir.Location:
        line = (self.lineno or 0) if line is None else line
        return ir.Location(self.filename, self.fun_lineno + line, self.source_lines[line].strip())

    def emit_FunctionDef(self, node: ast.FunctionDef) -> None:
        self.lines = []
        for name, (annotation, value) in self.statics.items():
            self.symbols[name] = value if isinstance(value, wp.Function) else self.add_var(annotation, constant=value)
            if folding.is_assigned(name, node):
                self.symbols[name] = self.add_builtin_call("copy", [self.symbols[name]])
        self.static_variables = tuple(self.symbols[name] for name in self.statics)
        super().emit_FunctionDef(node)

    def add_forward(self, statement: str, replay: str | None = None, skip_replay: bool = False) -> None:
        if not statement.startswith("//"):
            replay = None if skip_replay or (replay or "").startswith("//") else replay or statement
            self.lines.append(Line(statement, self.where(), replay))

    def add_reverse(self, statement: str) -> None:
        if not statement.startswith("//") and not is_control_flow(statement):
            self.lines[-1].reverse.append(statement)

    def end_while(self) -> None:
        self.add_forward(f"end_{self.loop_blocks[-1].label}:;")
        super().end_while()

    def add_return(self, var: Sequence[codegen.Var] | None) -> None:
        self.lines.append(Line("", self.where(), operation="return", arguments=_names(var)))

    def add_call(self, *args: Any, return_resolved: bool = False, **kwargs: Any) -> Any:
        count = len(self.lines)
        output, function, bound = super().add_call(*args, **kwargs | {"return_resolved": True})
        if len(self.lines) > count and not (line := self.lines[-1]).operation and "(" in line.code:
            line.results = _names(output)
            line.operation, line.function = (
                (function.key, "") if function.is_builtin() else ("call", function.native_func)
            )
        return (output, function, bound) if return_resolved else output

    def add_grad_call(self, func: wp.Function, args: Any, kwargs: Any) -> Any:
        count = len(self.lines)
        output = super().add_grad_call(func, args, kwargs)
        for line in self.lines[count:]:
            line.mark_part_of_grad_call()
        return output

    def emit_Attribute(self, node: ast.Attribute, aggregate: Any = None, *, as_target: bool = False) -> Any:
        if aggregate is None and not hasattr(node, "is_adjoint"):
            aggregate = self.eval(node.value)
        count = len(self.lines)
        output = super().emit_Attribute(node, aggregate, as_target=as_target)
        if len(self.lines) > count and not (line := self.lines[-1]).operation and "&(" in line.code:
            line.operation, line.field = "field", node.attr
            line.arguments, line.results = _names(aggregate), _names(output)
            if codegen.is_reference(aggregate.type) and "index(" in line.code:
                # Warp spells the whole path out again, which would pass the bounds check by.
                line.replay = line.code = f"{output.emit()} = &({aggregate.emit()}->{node.attr});"
        return output

    def array_slot_reference(self, slot: Any, origin: Any) -> codegen.Var:
        reference = super().array_slot_reference(slot, origin)
        self._mark_part("part_address", slot, (), _names(reference))
        return reference

    def emit_array_slot(self, slot: Any, rhs: codegen.Var, operation: str | None = None) -> Any:
        if codegen.is_reference(rhs.type):
            rhs = self.add_builtin_call("copy", [rhs])
        super().emit_array_slot(slot, rhs, operation)
        kind = {None: "part_store", "add": "part_add", "sub": "part_add"}.get(operation, "part_atomic")
        self._mark_part(kind, slot, _names(rhs), ())
        return True

    def _mark_part(self, operation: str, slot: Any, value: tuple[str, ...], results: tuple[str, ...]) -> None:
        line = self.lines[-1]
        line.operation, line.results = operation, results
        line.arguments = _names([slot.root, *slot.indices]) + value
        line.components = components_of(describe(codegen.strip_reference(slot.root.type).dtype), slot.access)

    def eval_num(self, a: ast.expr) -> tuple[bool, Any]:
        value = folding.integer_value(a, self.symbols, self.static_variables)
        return super().eval_num(a) if value is None else (True, value)

    def get_unroll_range(self, loop: ast.For) -> Any:
        options = self.builder_options
        if folding.mentions(loop.iter, self.symbols, self.static_variables):
            self.builder_options = options | {"max_unroll": STATIC_UNROLL_LIMIT // self.unrolled}
        iterations = super().get_unroll_range(loop)
        self.builder_options = options
        if isinstance(iterations, range):
            self.unrolled *= max(len(iterations), 1)
        return iterations

    def emit_For(self, node: ast.For) -> None:
        outer = self.unrolled
        super().emit_For(node)
        self.unrolled = outer


# Warp dispatches on a table of plain functions, which would pass the overrides by.
_Listener.node_visitors = {
    kind: getattr(_Listener, visit.__name__) for kind, visit in codegen.Adjoint.node_visitors.items()
}


def _names(variables: Any) -> tuple[str, ...]:
    if variables is None:
        return ()
    return tuple(v.emit() for v in (variables if isinstance(variables, Sequence) else [variables]))


class _Builder(context.ModuleBuilder):
    def build_function(self, func: wp.Function) -> None:
        # Callers read the result types from the function's own translator, so a copy would not do.
        translator, original = func.adj, type(func.adj)
        translator.__class__ = _Listener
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
    initialize()
    folding.check_unshadowed(statics, kernel.adj.resolved_static_expressions)
    variant = copy.copy(kernel)
    variant.options = {"enable_backward": reverse}
    variant.adj = translator = copy.copy(kernel.adj)
    translator.__class__ = _Listener
    translator.statics = statics
    translator.deterministic = type(kernel.adj.deterministic)(translator)
    translator.arg_types = dict(parameters)
    translator.args = [codegen.Var(name, annotation) for name, annotation in parameters.items()]
    for argument in translator.args:
        argument.is_parameter = True
        if types.is_array(argument.type):
            argument.ref_origin = codegen._LValueOrigin.from_local(argument)

    options = kernel.module.resolve_options(wp.config, block_dim) | {
        "output_arch": cuda_arch,
        "enable_backward": reverse,
        "deterministic": wp.DeterministicMode.NOT_GUARANTEED,
        "enable_vector_component_overwrites": False,
        "verify_autograd_array_access": False,
        "lineinfo": False,
    }
    hasher = SimpleNamespace(unique_kernels={b"": variant}, get_unique_kernels=lambda: [variant])
    with codegen._codegen_lock:
        builder = _Builder(wp.Module("warplayers"), options, hasher, target="cuda" if cuda_arch else "cpu")
        return _unit(builder, translator, reverse)


def _unit(builder: _Builder, translator: _Listener, reverse: bool) -> ir.Unit:
    rules = {rule for f in builder.functions for rule in (f.custom_grad_func, f.custom_replay_func)}
    called = [function for function in builder.functions if function not in rules]
    # Warp numbers functions in the order of their definition, which must not reach a content hash.
    names = {f.native_func: f"{f.adj.fun_name}_f{number}" for number, f in enumerate(called)}
    pattern = re.compile(rf"\b(adj_|replay_)?({'|'.join(map(re.escape, names))})\b")

    def rename(code: str) -> str:
        return pattern.sub(lambda match: (match[1] or "") + names[match[2]], code) if names else code

    def convert(function: wp.Function | None, name: str) -> ir.Function | None:
        return None if function is None else _function(function.adj, name, rename, function)

    functions = {}
    for function in called:
        name = names[function.native_func]
        adjoint = convert(function.custom_grad_func, f"adj_{name}")
        replay = convert(function.custom_replay_func, f"replay_{name}")
        functions[name] = _function(function.adj, name, rename, function, adjoint, replay)

    tiled = builder._get_tile_helper_struct_hashes()
    structs = {s.hash: codegen.codegen_struct(s, include_tile_helpers=s.hash in tiled) for s in builder.structs}
    ltoirs, fatbins = builder.get_link_inputs()
    declarations = "".join(f'extern "C" {builder.ltoirs_decl[symbol]}\n' for symbol in sorted(builder.ltoirs_decl))
    shared = translator.get_total_required_shared_backward() if reverse else translator.get_total_required_shared()
    axes = max((len(line.results) for line in translator.lines if line.operation == "tid"), default=0)
    kernel = _function(translator, f"{translator.fun_name}_kernel", rename)
    link = ir.LinkInputs(declarations, tuple(ltoirs), tuple(fatbins), shared)
    return ir.Unit(kernel, functions, "".join(structs.values()), axes, link)


def _function(
    translator: Any,
    name: str,
    rename: Callable[[str], str],
    function: wp.Function | None = None,
    custom_adjoint: ir.Function | None = None,
    custom_replay: ir.Function | None = None,
) -> ir.Function:
    parameters = [p for p in translator.args if not types.is_warp_function_annotation(p.type)]
    variables = {p.emit(): ir.Variable(p.emit(), describe(p.type)) for p in parameters}
    variables |= {variable.emit(): _local(variable) for variable in translator.variables}
    hint = function and function.inline_hint
    return ir.Function(
        name=name,
        label=translator.fun_name,
        location=_Listener.where(translator, translator.fun_def_lineno - 1),
        parameters=_names(parameters),
        returns=tuple(describe(result.type) for result in translator.return_var or ()),
        variables=variables,
        body=parse(translator.lines, rename),
        attributes=codegen._INLINE_ATTRS.get(hint or "", ""),
        snippet=_snippet(function, name) if function and function.native_snippet is not None else None,
        custom_adjoint=custom_adjoint,
        custom_replay=custom_replay,
    )


def _local(variable: Any) -> ir.Variable:
    name, adjoint, kind, code = variable.emit(), variable.emit_adj(), variable.type, variable.ctype()
    declaration = replay = f"{code} {name};"
    adjoint_declaration = f"{variable.ctype(value_type=True)} {adjoint} = {{}};"
    if types.is_tile(kind):
        declaration, replay = (f"{code} {name} = {kind.cinit(requires_grad=grad)};" for grad in (False, True))
        # A shared tile holds its own adjoint.
        adjoint_declaration = f"{code}& {adjoint} = {name};" if kind.storage == "shared" else f"{code} {adjoint}{{}};"
    elif types.is_tile_stack(kind):
        declaration = replay = f"{code} {name} = {kind.cinit()};"
        adjoint_declaration = f"{code} {adjoint};"
    elif isinstance(kind, types.fixedarray):
        declaration = replay = f"{code} {name}{{wp::no_init_t{{}}}};"
    elif variable.constant is not None:
        declaration = replay = f"const {code} {name} = {codegen.constant_str(variable.constant)};"
    return ir.Variable(name, describe(kind), declaration, replay, adjoint_declaration, variable.constant)


def _snippet(function: Any, name: str) -> ir.Snippet:
    def definition(name: str, body: str, **which: bool) -> str:
        code = codegen.codegen_snippet(function.adj, name, body, function.adj_native_snippet, None, **which)
        return re.sub(r"^// .*:\d+\n", "", code, count=1, flags=re.MULTILINE)

    body, replay = function.native_snippet, function.replay_snippet
    return ir.Snippet(
        body=body,
        definition=definition(name, body, forward_only=True),
        replay_definition="" if replay is None else definition(f"replay_{name}", replay, forward_only=True),
        adjoint_definition=definition(name, body, reverse_only=True),
        has_adjoint=function.adj_native_snippet is not None,
    )


def native_function(signature: Callable[..., None], snippet: str, module: wp.Module) -> wp.Function:
    """Like `wp.func_native`, in a module of ours."""
    return wp.Function(func=signature, key=signature.__name__, namespace="", module=module, native_snippet=snippet)


class SourceModule(wp.Module):
    """A Warp module with C++ of ours ahead of its kernels. Warp compiles, caches and loads it like any other.

    `source` takes the CUDA architecture (None for the CPU) and the block size. `name` must identify what it returns.
    """

    def __init__(
        self, name: str, source: Callable[[int | None, int], tuple[str, ir.LinkInputs]], options: Mapping[str, Any]
    ) -> None:
        initialize()
        super().__init__(name)
        self.source = source
        self.options |= {"enable_backward": False, "deterministic": wp.DeterministicMode.NOT_GUARANTEED, **options}

    def _run_codegen(self, options: dict[str, Any], is_cpu: bool) -> tuple[str, str, dict[str, int], list, list]:
        source, link = self.source(options["output_arch"], options["block_dim"])
        key = "extra_cpu_preamble" if is_cpu else "extra_cuda_preamble"
        code, extension, meta, _, _ = super()._run_codegen(options | {key: options[key] + source}, is_cpu)
        if "bfloat16" in source:
            code = code.replace("#define WP_NO_BFLOAT16\n", "", 1)
        return code, extension, dict.fromkeys(meta, link.shared_bytes), list(link.ltoirs), list(link.fatbins)

    def load_quietly(self, device: wp.Device, block_dim: int) -> Any:
        if (loaded := self.execs.get((device.context, block_dim))) is None:
            # Compiling prints nothing and takes long, so it stays outside `quiet`.
            self.get_module_hash(block_dim)
            self._compile(device, options=self.resolved_options[block_dim])
            with quiet():
                loaded = self.load(device, block_dim)
        return loaded

    def compile_ptx(self, arch: int, block_dim: int, folder: str) -> None:
        self.get_module_hash(block_dim)
        self._compile(None, folder, output_arch=arch, use_ptx=True, options=self.resolved_options[block_dim])

    def address(self, symbol: str) -> int:
        """The address of an `extern "C"` symbol on the CPU, valid as long as this module lives."""
        handle = self.load_quietly(wp.get_device("cpu"), 1).handle
        assert context.runtime is not None
        return int(context.runtime.llvm.wp_lookup(handle.encode(), symbol.encode()))


def module_of_callbacks() -> str:
    """The name of a module with nothing to load. `wp.jax_callable` loads its function's module, and announces it."""
    name = "warplayers.callbacks"
    wp.get_module(name).load = lambda *args, **kwargs: True  # type: ignore[method-assign, assignment]
    return name


def call_without_counter(
    ffi_callable: Any, *operands: Any, output_dims: Mapping[str, tuple[int, ...]]
) -> Sequence[Any]:
    """Calls a `wp.jax_callable` that takes arrays only, keeping its call counter out of the program."""
    with _log_lock:
        ffi_callable.call_id = 0
        return list(ffi_callable(*operands, output_dims=dict(output_dims)))
