"""The handler runs every transformation on XLA's stream, and says what has gone wrong."""

import ctypes
import re
import subprocess
from importlib import resources
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp
from jax import export
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import warplayers as wl
from benchmarks.cuda_report import lowered_for_cuda
from tests.core.cases import CASES, assert_close, gradient_of, loss_of
from tests.core.test_handles import POINTS, floor_at, height_above
from tests.cuda import launches_of
from tests.gpu.stand_in import EVENTS, WARPS_STREAMS, XLAS_STREAMS
from warplayers.core.emit.headers import header
from warplayers.core.lowering import driver

INOUT = CASES["inout"]


def cube():
    """A kernel that is never loaded with success, so that each test sees it loaded."""

    def cubed(x: wp.array[float], y: wp.array[float]):
        y[wp.tid()] = x[wp.tid()] ** 3.0

    return wp.kernel(cubed, module="unique")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_in_a_nested_batch_with_shared_operands(name):
    case = CASES[name]
    first, *rest = case.arguments(37, 2)
    # The first is each example's own. The others are shared along the outer level only.
    batched = lambda f: gradient_of(jax.vmap(jax.vmap(f), (0, *[None] * len(rest))))
    args = first, *(each[0] for each in rest)
    assert_close(jax.jit(batched(case.op))(*args), batched(case.twin)(*args), 3e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gather", "inout", "backward"])
def test_second_derivatives(name):
    case = CASES[name]
    both = lambda f: lambda *args: [jax.jacfwd(mode(loss_of(f)))(*args) for mode in (jax.jacfwd, jax.jacrev)]
    assert_close(jax.jit(both(case.op))(*case.arguments()), both(case.twin)(*case.arguments()), 1e-4)


def test_a_scan_updates_in_place_and_leaves_the_callers_array():
    position, velocity, dt = INOUT.arguments()
    scanned = lambda f: lambda x: jax.lax.scan(lambda x, _: tuple(f(0.5 * x, velocity, dt)), x, length=5)
    assert_close(jax.jit(scanned(INOUT.op))(position), scanned(INOUT.twin)(position))
    assert_close(position, INOUT.arguments()[0], 0)


def test_an_empty_array_beside_others():
    @wl.kernel_op(outputs={"y": None, "none": 0})
    @wp.kernel
    def beside(x: wp.array[float], empty: wp.array[float], none: wp.array[float], y: wp.array[float]):
        if not empty and not none:
            y[wp.tid()] = x[wp.tid()]

    assert beside(jnp.arange(3.0), jnp.zeros(0)).y.tolist() == [0, 1, 2]


def test_each_device_launches_on_its_own_stream(stand_in):
    args = INOUT.arguments(4)
    assert_close(jax.pmap(gradient_of(INOUT.op))(*args), jax.vmap(gradient_of(INOUT.twin))(*args))
    assert sorted(work.stream - XLAS_STREAMS for work in stand_in.launches()) == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_batch_on_a_mesh(kind, stand_in):
    mesh, (position, velocity, dt) = jax.make_mesh((4,), ("data",), (kind,)), INOUT.arguments(8)
    batched = lambda f: jax.value_and_grad(lambda *args: jax.vmap(f, (0, None, None))(*args)[0].sum(), (0, 1, 2))
    expected = batched(INOUT.twin)(position, velocity[0], dt[0])
    shared = np.asarray(velocity[0]), np.asarray(dt[0])
    with jax.set_mesh(mesh):
        found = jax.jit(batched(INOUT.op))(jax.device_put(position, NamedSharding(mesh, P("data"))), *shared)
    assert_close(found, expected)
    assert {work.stream - XLAS_STREAMS for work in stand_in.launches()} == {0, 1, 2, 3}


def targets_of(function, *args):
    return re.findall(r"custom_call @(warplayers_\w+)", lowered_for_cuda(function, *args)[0])


def test_an_exported_program():
    function, args = jax.jit(gradient_of(INOUT.op)), INOUT.arguments()
    checks = [export.DisabledSafetyCheck.custom_call(target) for target in targets_of(function, *args)]
    saved = export.export(function, disabled_checks=checks)(*args).serialize()
    assert_close(export.deserialize(saved).call(*args), gradient_of(INOUT.twin)(*args))


def test_xla_may_capture_all_but_a_launch_that_takes_a_warp_object(stand_in):
    (plain,), mesh = targets_of(INOUT.op, *INOUT.arguments()), floor_at(1.0)
    (with_mesh,) = targets_of(lambda x: height_above(mesh, x), POINTS)
    assert (stand_in.traits_of(plain), stand_in.traits_of(with_mesh)) == (1, 0)


def test_xlas_stream_waits_for_warps_before_it_uses_a_mesh(stand_in):
    assert_close(height_above(floor_at(1.0), POINTS), POINTS[:, 2] - 1)
    record, wait, *_ = stand_in.log
    assert (record.kind, record.stream, record.parameters) == ("record", WARPS_STREAMS, (EVENTS,))
    assert (wait.kind, wait.stream, wait.parameters) == ("wait", XLAS_STREAMS, (EVENTS,))


@pytest.mark.parametrize("call", ["cuStreamGetCtx", "cuCtxPushCurrent_v2", "cuMemsetD8Async", "cuLaunchKernel"])
def test_a_drivers_error_names_the_kernel_and_later_calls_work(call, stand_in):
    case = CASES["gather"]
    stand_in.faults[call] = lambda *_: 2
    text = f"gather: CUDA could not launch it. {call.removesuffix('_v2')} gave CUDA_ERROR_OUT_OF_MEMORY: out of memory."
    with pytest.raises(Exception, match=text):
        jax.block_until_ready(case.op(*case.arguments()))
    assert not stand_in.launches()
    stand_in.faults.clear()
    assert_close(case.op(*case.arguments()), case.twin(*case.arguments()))


def test_a_gpu_that_refuses_a_module_is_not_blamed_on_its_source(monkeypatch):
    (launch,) = launches_of(CASES["gather"].op, *CASES["gather"].arguments())
    module, device = launch.program.module(), mock.Mock(is_cuda=True, __str__=lambda _: "cuda:1")
    monkeypatch.setattr(module, "_built", lambda *_: (None, None))
    monkeypatch.setattr(module, "_get_compile_arch", lambda _: 90)
    monkeypatch.setattr(module, "load", mock.Mock(side_effect=Exception("Failed to load CUDA module")))
    with pytest.raises(RuntimeError, match=r"^gather: CUDA could not load it on cuda:1 .*out of memory"):
        launch.program.compiled(lambda: module.cuda_function("kernel", device, 256))


def test_an_error_that_the_driver_has_no_name_for(stand_in):
    stand_in.faults["cuLaunchKernel"] = lambda *_: 12345
    with pytest.raises(Exception, match="the derivative of advance: CUDA .* gave an unknown error"):
        jax.block_until_ready(jax.jit(jax.grad(lambda *args: INOUT.op(*args)[1].sum(), 1))(*INOUT.arguments()))


def test_a_gpu_on_which_the_kernel_was_never_loaded(stand_in):
    def another_context(stream, context):
        context[0] = 77
        return 0

    stand_in.faults["cuStreamGetCtx"] = another_context
    with pytest.raises(Exception, match="advance: it runs on a GPU that is not among"):
        jax.block_until_ready(INOUT.op(*INOUT.arguments()))
    with pytest.raises(Exception, match="the wp.Mesh in 'mesh' lives on cpu, but the op runs on another GPU"):
        jax.block_until_ready(height_above(floor_at(1.0), POINTS))


def test_an_error_in_loading_names_the_kernel(stand_in):
    stand_in.faults["cuFuncGetAttribute"] = lambda *_: 400
    with pytest.raises(RuntimeError, match="cubed: CUDA could not load it .* gave CUDA_ERROR_INVALID_HANDLE"):
        wl.kernel_op(cube())(jnp.ones(3))


def test_a_block_that_the_registers_cannot_hold_is_refused_early(stand_in):
    stand_in.registers = 168
    with pytest.raises(ValueError, match=r"(?s)cubed: a block has 1024 threads.* registers for 384.*block_dim"):
        wl.kernel_op(cube(), block_dim=1024)(jnp.ones(3))


def test_the_table_of_calls_is_as_cudas_header_has_it(tmp_path):
    """Handles are pointers and enumerations are ints, so each type is compared by its kind and size."""
    include = resources.files(pytest.importorskip("nvidia.cu13")) / "include"
    kinds = {ctypes.c_void_p: "void*", ctypes.c_int: "int", ctypes.c_uint: "unsigned", ctypes.c_ubyte: "unsigned char"}
    kinds |= {ctypes.c_uint64: "size_t"}
    in_python = {name: [kinds.get(kind, "void*") for kind in call._argtypes_] for name, call in driver.Calls._fields_}
    in_handler = re.findall(r"int \(\*(\w+)\)", header("cuda_driver.h"))
    assert in_handler == list(in_python)[: len(in_handler)]
    checks = [f"same(&{name}, (int (*)({', '.join(types)}))0)" for name, types in in_python.items()]
    checks += [f"same(&{name}, wl::Driver().{name})" for name in in_handler]
    checks += [
        f"CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK == {driver.MOST_THREADS}",
        f"CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES == {driver.STATIC_SHARED_BYTES}",
        f"CU_FUNC_ATTRIBUTE_NUM_REGS == {driver.REGISTERS}",
        f"CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES == {driver.MOST_DYNAMIC_SHARED_BYTES}",
    ]
    # A name that the header maps to a later version would find an old function in the library.
    renamed = "".join(f'static_assert(std::string_view(TEXT({name})) == "{name}");\n' for name in in_python)
    (tmp_path / "table.cpp").write_text(
        f"""
        #include <cuda.h>
        #include <string_view>
        #include <type_traits>
        #define QUOTED(name) #name
        #define TEXT(name) QUOTED(name)
        {header("cuda_driver.h")}
        template <typename A, typename B>
        constexpr bool alike = sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>;
        template <typename R, typename... A, typename... B> constexpr bool same(R (*)(A...), int (*)(B...))
        {{
            return alike<R, int> && (alike<A, B> && ...);
        }}
        {renamed}{"".join(f"static_assert({check});" for check in checks)}
        """
    )
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{include}", "table.cpp"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
