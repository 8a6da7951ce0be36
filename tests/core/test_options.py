"""The options of a kernel and of its module are honoured, and tell programs apart, or are refused by name."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from benchmarks import cuda_report
from tests.cuda import programs_of
from warplayers.core import build_options

Floats = wp.array[float]
X = np.float32([1, 2, 3])
on_the_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="it is about the CPU's code")


def made(body, module_options=None, **options):
    return wp.kernel(body, module="unique", module_options=module_options or {}, **options)


def cube(x: Floats, y: Floats):
    i = wp.tid()
    assert x[i] >= 0.0
    y[i] = x[i] * x[i] * x[i]


def total(x: Floats, y: Floats):
    y[0] += x[wp.tid()]


def ptx_of(function, *args):
    (program,) = programs_of(function, *args)
    return cuda_report.ptx_of(program)


def test_every_option_of_warps_is_sorted():
    of_kernels = set(inspect.signature(wp.kernel).parameters) - {"f", "name", "module", "module_options"}
    assert (set(wp.Module("options").options) | of_kernels) - build_options._KNOWN == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"fast_math": True}, {"fuse_fp": False}, {"optimization_level": 1}, {"mode": "debug"}, {"lineinfo": True}],
    ids=str,
)
def test_a_modules_option_gives_another_program_with_the_same_results(options):
    plain, other = wl.kernel_op(made(cube)), wl.kernel_op(made(cube, options))
    first, second = (programs_of(op, X)[0] for op in (plain, other))
    assert first.key != second.key and second.module().options.items() >= options.items()
    assert jax.grad(lambda x: other(x).sum())(X).tolist() == [3, 12, 27]


@on_the_cpu
def test_without_fused_arithmetic_a_product_is_rounded(lowering):
    def residue(x: Floats, y: Floats):
        y[0] = x[0] * x[0] - x[1]

    x = np.float32([1.1, np.float32(1.1) * np.float32(1.1)])
    assert wl.kernel_op(made(residue, {"fuse_fp": False}), dim=1)(x) == 0


@on_the_cpu
def test_in_debug_mode_an_assertion_is_an_error(lowering):
    assert wl.kernel_op(made(cube))(-X).tolist() == [-1, -8, -27]
    with pytest.raises(Exception, match=r"(?s)cube: an assertion failed.*assert x\[i\] >= 0.0"):
        jax.block_until_ready(wl.kernel_op(made(cube, {"mode": "debug"}))(-X))


def test_an_option_that_is_set_after_the_first_call():
    kernel = made(cube)
    op = wl.kernel_op(kernel)
    before = programs_of(op, X)[0].key
    kernel.module.options["fast_math"] = True
    assert programs_of(op, X)[0].key != before


def test_launch_bounds_reach_cuda_and_limit_the_block(lowering):
    kernel = made(cube, launch_bounds=(64, 2))
    assert programs_of(wl.kernel_op(kernel), X)[0].variant.block_dim == 64
    assert ".maxntid 64" in ptx_of(wl.kernel_op(kernel), X) and ".maxntid" not in ptx_of(wl.kernel_op(made(cube)), X)
    with pytest.raises(ValueError, match="cube: a block has 128 threads, but the kernel's launch_bounds allow 64"):
        wl.kernel_op(kernel, block_dim=128)(X)


def test_the_options_for_registers_reach_cuda(lowering):
    limited = ptx_of(wl.kernel_op(made(cube, cuda_max_registers=24, enable_cuda_smem_spilling=True)), X)
    for directive in (".maxnreg 24", "enable_smem_spilling"):
        assert directive in limited and directive not in ptx_of(wl.kernel_op(made(cube)), X)


def test_determinism_holds_on_the_cpu_and_is_refused_on_cuda_where_threads_meet():
    options = {"deterministic": wp.DeterministicMode.RUN_TO_RUN}
    op, x = wl.kernel_op(made(total, options), outputs={"y": 1}), jnp.sin(jnp.arange(1e6))
    assert programs_of(jax.value_and_grad(lambda x: wl.kernel_op(made(cube, options))(x).sum()), X)
    with pytest.raises(NotImplementedError, match="total: the option deterministic=RUN_TO_RUN .* may meet in 'y'"):
        programs_of(op, x)
    if jax.default_backend() == "cpu":
        assert len({op(x).tobytes() for _ in range(5)}) == 1


def test_an_option_that_an_op_cannot_honour_is_named():
    with pytest.raises(NotImplementedError, match="cube: the option cluster_dim=2"):
        wl.kernel_op(made(cube, cluster_dim=2))(X)


@pytest.mark.slow
def test_a_header_that_the_kernel_depends_on_is_found_and_watched(tmp_path, lowering):
    header = tmp_path / "gain.h"

    @wp.func_native("return GAIN;")
    def gain() -> float: ...

    def scaled(x: Floats, y: Floats):
        y[wp.tid()] = gain() * x[wp.tid()]

    include = '#include "gain.h"'
    extras = wp.ModuleBuildOptions(
        extra_cpu_include_dirs=[tmp_path],
        extra_cuda_include_dirs=[tmp_path],
        extra_cpu_preamble=include,
        extra_cuda_preamble=include,
        extra_build_dependencies=[header],
    )
    for value in (2, 3):
        header.write_text(f"#define GAIN {value}.0f\n")
        assert wl.kernel_op(made(scaled, {"extra_build_options": extras}))(X).tolist() == (value * X).tolist()
