"""Several devices give what one gives."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import warplayers as wl
from tests.core.cases import CASES, assert_close

pytestmark = pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")

CASE = CASES["inout"]
POSITION, (_, VELOCITY, DT) = CASE.arguments(8)[0], CASE.arguments(seed=1)
ARGS = POSITION, VELOCITY, DT


def mesh_of(kind, **sizes):
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), (kind,) * len(sizes), devices=jax.devices()[:4])


def loss(function, position, velocity, dt):
    """The velocity and the step are shared by all examples."""
    moved, speed = jax.vmap(function, (0, None, None))(position, velocity, dt)
    return jnp.mean(moved**2) + jnp.mean(jnp.sin(speed))


def gradient(function):
    return jax.value_and_grad(lambda *args: loss(function, *args), (0, 1, 2))


EXPECTED = gradient(CASE.twin)(*ARGS)


def test_pmap(lowering):
    def step(*args):
        value, (own, *shared) = gradient(CASE.op)(*args)
        return jax.lax.pmean(value, "data"), (own / 4, *jax.lax.pmean(shared, "data"))

    value, (own, *shared) = jax.pmap(step, "data", in_axes=(0, None, None))(POSITION.reshape(4, 2, 3, 2), VELOCITY, DT)
    assert_close((value[3], own.reshape(POSITION.shape), [array[3] for array in shared]), EXPECTED)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map(kind, check_vma, lowering):
    mesh = mesh_of(kind, data=4)
    mapped = jax.shard_map(
        lambda *args: jax.lax.psum(loss(CASE.op, *args), "data") / 4,
        mesh=mesh,
        in_specs=(P("data"), P(), P()),
        out_specs=P(),
        check_vma=check_vma,
    )
    position = jax.device_put(POSITION, NamedSharding(mesh, P("data")))
    with jax.set_mesh(mesh):
        assert_close(jax.jit(jax.value_and_grad(mapped, (0, 1, 2)))(position, VELOCITY, DT), EXPECTED)


def test_grad_and_scan_inside_shard_map_with_operands_that_vary_over_different_axes(lowering):
    mesh = mesh_of(AxisType.Auto, data=2, model=2)

    def run(function):
        def inner(position, velocity, dt):
            def total(position, velocity, dt):
                start = jax.lax.pcast(position, "model", to="varying")
                _, speeds = jax.lax.scan(lambda x, _: tuple(function(x, velocity, dt)), start, length=2)
                return jax.lax.psum(jnp.sum(function(position, velocity, dt)[0]) + speeds.sum(), ("data", "model"))

            return jax.value_and_grad(total, (0, 1, 2))(position, velocity, dt)

        specs = P("data"), P("model"), P()
        return jax.shard_map(inner, mesh=mesh, in_specs=specs, out_specs=(P(), specs))

    def twin(position, velocity, dt):
        moved, speed = CASE.twin(position, velocity, dt)
        return moved, jax.lax.pcast(speed, "data", to="varying")

    args = POSITION[:2].reshape(6, 2), POSITION[2:4].reshape(6, 2), DT
    expected = jax.jit(run(twin))(*args)
    assert_close(jax.jit(run(CASE.op))(*args), expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    ("sizes", "axes"), [({"data": 4}, "data"), ({"data": 2, "model": 2}, "data"), ({"a": 2, "b": 2}, ("a", "b"))]
)
def test_jit_keeps_a_sharded_batch_where_it_is(kind, sizes, axes, lowering):
    mesh = mesh_of(kind, **sizes)
    position = jax.device_put(POSITION, NamedSharding(mesh, P(axes)))
    with jax.set_mesh(mesh):
        compiled = jax.jit(gradient(CASE.op)).lower(position, VELOCITY, DT).compile()
        result = compiled(position, VELOCITY, DT)
    assert_close(result, EXPECTED)
    assert result[1][0].sharding.is_equivalent_to(position.sharding, 3)
    assert not re.search("all-gather|all-to-all", compiled.as_text())


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("spec", [P("data"), P("model", None, "data"), P(None, None, "data")])
def test_any_sharding_gives_the_same_values_with_or_without_jit(kind, spec):
    mesh = mesh_of(kind, data=2, model=2)
    position = jax.device_put(POSITION, NamedSharding(mesh, spec))
    batched = jax.vmap(CASE.op, (0, None, None))
    assert_close(batched(position, VELOCITY, DT), jax.vmap(CASE.twin, (0, None, None))(*ARGS))
    with jax.set_mesh(mesh):
        assert_close(jax.jit(gradient(CASE.op))(position, VELOCITY, DT), EXPECTED)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_one_example_that_is_spread_over_devices_is_gathered(kind):
    case, mesh = CASES["gather"], mesh_of(kind, data=2, model=2)
    x, gain = case.arguments()
    spread = jax.device_put(x, NamedSharding(mesh, P("data")))
    with jax.set_mesh(mesh):
        ours = jax.jit(jax.value_and_grad(lambda *args: case.op(*args).sum(), (0, 1)))(spread, gain)
    assert_close(ours, jax.value_and_grad(lambda *args: case.twin(*args).sum(), (0, 1))(x, gain))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("size", [0, 3])
def test_second_derivatives_and_empty_examples_on_a_mesh(kind, size):
    case, mesh = CASES["backward"], mesh_of(kind, data=4)
    x = jax.device_put(POSITION[:, :size, 0], NamedSharding(mesh, P("data")))

    def derivatives(function, x):
        total = lambda rate: jax.vmap(function, (0, None))(x, rate).sum()
        slope = lambda f: lambda rate: jax.jvp(f, (rate,), (1.0,))[1]
        return [f(0.5) for f in (total, jax.grad(total), slope(jax.grad(total)), slope(slope(total)))]

    with jax.set_mesh(mesh):
        assert_close(jax.jit(derivatives, static_argnums=0)(case.op, x), derivatives(case.twin, x))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch_lowers_for_cuda(kind):
    mesh = mesh_of(kind, data=4)
    position = jax.device_put(POSITION, NamedSharding(mesh, P("data")))
    traced = jax.jit(gradient(CASE.op)).trace(position, VELOCITY, DT)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("custom_call @warplayers_" if kind == AxisType.Explicit else "@CustomSPMDPartitioning") == 2


@wp.func_native(
    """
    int* arrived = reinterpret_cast<int*>(address);
    __atomic_fetch_add(arrived, 1, __ATOMIC_SEQ_CST);
    for (long long spin = 0; spin < 20000000000; ++spin)
        if (__atomic_load_n(arrived, __ATOMIC_SEQ_CST) == 2)
            return 1;
    return 0;
    """
)
def meet(address: wp.uint64) -> int: ...


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the devices meet in the host's memory")
@pytest.mark.parametrize("lowering", ["native"], indirect=True)
def test_devices_run_at_the_same_time(lowering, x64):
    @wl.kernel_op(dim=1)
    @wp.kernel(module="unique")
    def wait_for_another(address: wp.uint64, met: wp.array[int]):
        met[0] = meet(address)

    arrived = np.zeros(1, np.int32)
    assert jax.pmap(wait_for_another)(np.full(2, arrived.ctypes.data, np.uint64)).tolist() == [[1], [1]]
