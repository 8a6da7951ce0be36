"""Each layer gives on a GPU what it gives on the CPU, with its gradients."""

import jax
import numpy as np
import pytest

from benchmarks import cuda_report, shipped
from tests.cuda import launches_of
from warplayers.core.lowering import cuda, gpu

BATCH = 37
"""More than a warp, and no multiple of one."""


@pytest.mark.slow
@pytest.mark.parametrize("work", shipped.WORKS, ids=lambda work: work.__name__)
def test_values_and_gradients(work, on_cpu, x64):
    made = work(BATCH)
    args = made.shared, made.examples
    found, expected = jax.jit(made.with_gradients)(*args), on_cpu(made.with_gradients, *args)
    for (path, ours), theirs in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True):
        scale = np.abs(theirs[np.isfinite(theirs)]).max()
        np.testing.assert_allclose(ours, theirs, 0, 1e-8 * max(scale, 1), equal_nan=False, err_msg=str(path))
    assert all(np.any(leaf) for leaf in jax.tree.leaves(expected[1]))


@pytest.mark.slow
@pytest.mark.parametrize("work", [shipped.kinematics, shipped.rigid_body_step], ids=lambda work: work.__name__)
def test_a_usual_batch_fills_the_chip_and_has_all_its_scratch_interleaved(work):
    made = work(4096)
    launches = launches_of(made.with_gradients, made.shared, made.examples)
    for launch in launches:
        assert 4096 * gpu.threads_per_example(launch) // cuda.block_size(launch, 168, 132) >= 128
    scratch = [buffer for launch in launches for buffer in launch.buffers if buffer.slot.use == "scratch"]
    assert {buffer.interleaved for buffer in scratch if buffer.bytes} == {32}


@pytest.mark.slow
@pytest.mark.parametrize("work", [shipped.ray_cast, shipped.ray_cast_in_a_scene], ids=lambda work: work.__name__)
def test_the_ray_search_is_lean(work):
    pytest.importorskip("nvidia.cu13")
    made = work(2)
    launches = launches_of(made.values, made.shared, made.examples)
    (search,) = (launch.program for launch in launches if "search" in launch.program.symbol)
    needs = cuda_report.needs_of(search)
    assert 16 < needs.registers <= 96 and 0 < needs.stack_bytes <= 256 and needs.spilled_bytes == 0


@pytest.mark.slow
def test_the_report_has_a_row_for_a_kernel_and_for_its_adjoint():
    pytest.importorskip("nvidia.cu13")
    rows = {row[1]: row for row in cuda_report.rows(shipped.cloth)}
    assert {"wl_integrate_kernel", "wl_integrate_backward_kernel"} <= set(rows)
    _, _, blocks, memsets, *_ = rows["wl_integrate_kernel"]
    assert memsets == 0 and blocks in ("1,024 of 256", "2,048 of 128")
