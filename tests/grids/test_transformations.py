"""A grid that is built under each of JAX's transformations, against sums over all pairs."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import warplayers as wl
from tests.core.cases import assert_close, gradient_of
from tests.cuda import compile_for_cuda
from tests.forward_mode import checks
from tests.grids.kernels import POINTS, RADIUS, density, density_op, twin

X = POINTS[0]
needs_devices = pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")


@pytest.mark.slow
def test_reverse_mode_with_a_traced_cell_size(lowering):
    assert_close(jax.jit(gradient_of(density))(X, RADIUS), gradient_of(twin)(X, RADIUS))


@pytest.mark.slow
def test_forward_mode_and_second_derivatives():
    checks.check(density, twin, X, jnp.float32(RADIUS), tolerance=5e-4)


@pytest.mark.slow
def test_a_batch_of_grids_and_a_shared_one(lowering):
    radii = RADIUS * jnp.array([0.5, 1, 1.5, 3])
    assert_close(jax.vmap(gradient_of(density))(POINTS, radii), jax.vmap(gradient_of(twin))(POINTS, radii))
    shared = lambda x, radii: jax.vmap(density_op, (None, None, 0))(wl.hash_grid(x, RADIUS), x, radii)
    assert_close(gradient_of(shared)(X, radii), gradient_of(jax.vmap(twin, (None, 0)))(X, radii), 5e-5)


@pytest.mark.slow
def test_as_the_carry_of_a_scan_under_checkpoint():
    @jax.checkpoint
    def step(carry, _):
        x, grid = carry
        x = x * (1 + 0.02 * density_op(grid, x, RADIUS)[:, None])
        return (x, wl.hash_grid(x, RADIUS)), None

    ours = lambda x: jax.lax.scan(step, (x, wl.hash_grid(x, RADIUS)), length=5)[0][0]
    theirs = lambda x: jax.lax.fori_loop(0, 5, lambda _, x: x * (1 + 0.02 * twin(x)[:, None]), x)
    assert_close(jax.jit(gradient_of(ours))(X), gradient_of(theirs)(X))


@needs_devices
def test_pmap():
    assert_close(jax.pmap(gradient_of(density))(POINTS), jax.vmap(gradient_of(twin))(POINTS))


@pytest.mark.slow
@needs_devices
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharding(kind):
    batched, whole = gradient_of(jax.vmap(twin))(POINTS), gradient_of(twin)(X)
    with jax.set_mesh(jax.make_mesh((4,), ("data",), (kind,), devices=jax.devices()[:4])):
        batch, rows = jax.device_put((POINTS, X), P("data"))
        assert_close(jax.jit(gradient_of(jax.vmap(density)))(batch), batched)
        assert_close(jax.jit(gradient_of(density))(rows), whole)
        mapped = jax.shard_map(jax.vmap(density), in_specs=P("data"), out_specs=P("data"))
        assert_close(jax.jit(gradient_of(mapped))(batch), batched)


@pytest.mark.slow
def test_on_cuda_nothing_is_left_to_one_thread():
    names = " ".join(compile_for_cuda(checks.forward_over_reverse(density), X))
    assert "histogram" in names and "density_kernel_adjoint_dual" in names and "counting_sort" not in names
