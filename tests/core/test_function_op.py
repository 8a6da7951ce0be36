from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp
from jax.sharding import PartitionSpec as P

import warplayers as wl
from tests.core.cases import assert_close, gradient_of


@wp.kernel
def stretch(x: wp.array[wp.vec3], weight: wp.array[float], gain: float, out: wp.array[float]):
    i = wp.tid()
    out[i] = gain * weight[0] * wp.length(x[i])


@wp.kernel
def sum_of_squares(x: wp.array[float], total: wp.array[float]):
    i = wp.tid()
    wp.atomic_add(total, 0, x[i] * x[i])


@wp.kernel
def product(x: wp.array[float], out: wp.array[float]):
    result = float(1.0)
    for j in range(x.shape[0]):
        result *= x[j]
    out[0] = result


def two_launches(x: wp.array[wp.vec3], weight: wp.array[float], gain: float, taped, total: wp.array[float]):
    lengths = wp.zeros(len(x), requires_grad=taped)
    wp.launch(stretch, len(x), [x, weight, gain], [lengths])
    wp.launch(sum_of_squares, len(x), [lengths], [total])


energy = wl.function_op(two_launches, outputs={"total": 1}, static="taped")
ARM = Path(wl.__file__).parent / "robot" / "samples" / "arm.urdf"
X, WEIGHT = jax.random.normal(jax.random.key(0), (2, 3, 5, 3)), jnp.array([0.7])


def ours(x, weight):
    return energy(x, weight, 1.5, True)


def twin(x, weight):
    return jnp.sum((1.5 * x) ** 2) * weight**2


@pytest.mark.slow
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda x, w: f(x[0, 0], w),
        lambda f: jax.jit(lambda x, w: jax.jacrev(f, (0, 1))(x[0, 0], w)),
        lambda f: gradient_of(jax.vmap(jax.vmap(f, (0, None)), (1, None))),
        lambda f: jax.vmap(gradient_of(jax.vmap(f, (0, None))), (0, None)),
        lambda f: lambda x, w: jax.vmap(lambda w: jax.vmap(f, (0, None))(x[0], w))(jnp.stack([w, 2 * w])),
        lambda f: lambda x, w: jax.pmap(gradient_of(f), in_axes=(0, None))(x[0, : jax.device_count()], w),
    ],
    ids=["eager", "jacrev", "grad of vmap", "vmap of grad", "crossed vmap", "pmap"],
)
def test_equals_the_twin(transform):
    assert_close(transform(ours)(X, WEIGHT), transform(twin)(X, WEIGHT))


@pytest.mark.slow
def test_shard_map_sums_the_gradient_of_a_replicated_operand():
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (jax.sharding.AxisType.Auto,))
    x = jnp.tile(X[0, 0], (mesh.size, 1))
    mapped = jax.shard_map(
        lambda *a: jax.lax.psum(ours(*a), "data"), mesh=mesh, in_specs=(P("data"), P()), out_specs=P()
    )
    assert_close(jax.jit(gradient_of(mapped))(x, WEIGHT), gradient_of(twin)(x, WEIGHT))


def test_lowers_for_cuda():
    text = jax.jit(gradient_of(ours)).trace(X[0, 0], WEIGHT).lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("custom_call @warplayers_two_launches") == 2


def test_a_number_is_traced_but_cannot_be_differentiated():
    totals = jax.vmap(lambda gain: energy(X[0, 0], WEIGHT, gain, True))(jnp.array([1.5, 3.0]))
    assert_close(totals, twin(X[0, 0], WEIGHT) * jnp.array([[1.0], [4.0]]))
    with pytest.raises(ValueError, match=r"two_launches: 'gain' is differentiated.*nondiff"):
        jax.grad(lambda gain: energy(X[0, 0], WEIGHT, gain, True)[0])(1.0)


@wp.struct
class Settings:
    weight: wp.array[float]
    gain: float


def test_takes_structs_and_inout_and_changes_no_array_of_the_callers():
    @wl.function_op(inout="total", nondiff="settings.gain")
    def accumulate(x: wp.array[wp.vec3], settings: Settings, total: wp.array[float]):
        two_launches(x, settings.weight, settings.gain, True, total)

    def call(x, weight, total):
        return accumulate(x, {"weight": weight, "gain": 1.5}, total)

    args = X[0, 0], WEIGHT, jnp.array([2.0])
    assert_close(gradient_of(call)(*args), gradient_of(lambda x, weight, total: total + twin(x, weight))(*args))
    assert args[2] == 2

    @wl.function_op
    def vandal(x: wp.array[float], out: wp.array[float]):
        wp.copy(out, x)
        x.zero_()

    x = jnp.ones(3)
    with pytest.warns(UserWarning, match=r"vandal: the function writes to 'x'.*inout=\('x',\)"):
        assert vandal(x).tolist() == x.tolist() == [1, 1, 1]
    assert vandal(jnp.ones(0)).shape == (0,)


def test_an_exception_surfaces_with_its_message_and_later_calls_work():
    @wl.function_op
    def picky(x: wp.array[float], out: wp.array[float]):
        if x.numpy()[0] < 0:
            raise KeyError("the first value is negative")
        wp.copy(out, x)

    for call in (picky, jax.grad(lambda x: picky(x)[0])):
        with pytest.raises(Exception, match="the first value is negative"):
            jax.block_until_ready(jax.jit(call)(-jnp.ones(2)))
    assert jax.grad(lambda x: picky(x)[0])(jnp.ones(2)).tolist() == [1, 0]


def test_a_gradient_that_the_tape_loses_is_refused():
    for _ in range(6):
        with pytest.raises(Exception, match=r"(?s)two_launches: wp.Tape's gradient for 'x' is wrong.*requires_grad"):
            jax.block_until_ready(jax.grad(lambda x: energy(x, WEIGHT, 1.0, False)[0])(X[0, 0]))


def test_a_wrong_generated_adjoint_is_refused_unless_trusted():
    def multiply(x: wp.array[float], out: wp.array[float]):
        wp.launch(product, 1, [x], [out])

    def gradient(**options):
        return jax.grad(lambda x: wl.function_op(multiply, dim=1, **options)(x)[0])(jnp.array([2.0, 4, 3])).tolist()

    with pytest.raises(Exception, match=r"(?s)multiply: wp.Tape's gradient.*dynamic length.*trust_adjoint"):
        gradient()
    assert gradient(trust_adjoint=True) == [288, 36, 3]


@pytest.mark.parametrize("scale", [0.0, 1e-6, 1e6])
def test_a_right_gradient_is_accepted_at_kinks_and_at_any_scale(scale):
    op, x = wl.function_op(two_launches, dim=1, static="taped"), scale * jax.random.normal(jax.random.key(1), (9999, 3))
    np.testing.assert_allclose(jax.grad(lambda x: op(x, jnp.ones(1), 1.0, True)[0])(x), 2 * x, rtol=1e-5)


@pytest.mark.parametrize("transform", [jax.jacfwd, jax.hessian, lambda f: jax.jacrev(jax.jacrev(f))])
def test_forward_mode_and_second_order_are_refused(transform):
    with pytest.raises(NotImplementedError, match=r"two_launches: a function_op has first derivatives in reverse"):
        transform(lambda weight: ours(X[0, 0], weight))(WEIGHT)


def test_bad_functions_are_refused():
    with pytest.raises(TypeError, match="'taped' needs a concrete Warp type"):
        wl.function_op(two_launches)
    with pytest.raises(TypeError, match="use kernel_op"):
        wl.function_op(stretch)

    @wl.function_op
    def returning(x: wp.array[float], out: wp.array[float]):
        return x

    with pytest.raises(Exception, match="returning: the function returns a value"):
        jax.block_until_ready(returning(jnp.ones(1)))


@pytest.mark.slow
def test_drives_newtons_kinematics_and_matches_its_tape():
    newton = pytest.importorskip("newton")
    builder = newton.ModelBuilder()
    builder.add_urdf(str(ARM), floating=False)
    model = builder.finalize(device=wp.device_from_jax(jax.devices()[0]), requires_grad=True)

    @wl.function_op(outputs={"poses": lambda model: model.body_count}, static="model")
    def kinematics(model, q: wp.array[float], poses: wp.array[wp.transform]):
        state = model.state(requires_grad=True)
        state.body_q = poses
        newton.eval_fk(model, q, model.joint_qd, state)

    q = jax.random.uniform(jax.random.key(0), (2, model.joint_coord_count), minval=-1)
    weights = jax.random.normal(jax.random.key(1), (model.body_count, 7))
    loss = jax.value_and_grad(lambda q: jnp.sum(kinematics(model, q) * weights))
    values, gradients = jax.block_until_ready(jax.jit(jax.vmap(loss))(q))
    assert_close(jax.pmap(loss)(q[:1]), (values[:1], gradients[:1]))

    for example in range(2):
        angles, state = wp.array(np.array(q[example]), requires_grad=True), model.state(requires_grad=True)
        with wp.Tape() as tape:
            newton.eval_fk(model, angles, model.joint_qd, state)
        tape.backward(grads={state.body_q: wp.array(np.array(weights), wp.transform)})
        assert np.abs(angles.grad.numpy()).min() > 0
        assert_close(
            (values[example], gradients[example]), (np.sum(state.body_q.numpy() * weights), angles.grad.numpy())
        )


@wp.kernel
def crowding(x: wp.array[float], y: wp.array[float]):
    i = wp.tid()
    total = float(0.0)
    for j in range(x.shape[0]):
        total += wp.exp(-(x[i] - x[j]) * (x[i] - x[j]))
    y[i] = total * total + total


@pytest.mark.parametrize("origin", [0, 100, 3000])
def test_a_wrong_tape_is_refused_however_far_from_the_origin(origin):
    @wl.function_op
    def launches(x: wp.array[float], y: wp.array[float]):
        wp.launch(crowding, x.shape, [x, y])

    with pytest.raises(Exception, match="launches: wp.Tape's gradient for 'x' is wrong"):
        jax.block_until_ready(jax.grad(lambda x: launches(x).sum())(origin + jnp.array([0.1, 0.5, 1.2])))


def test_a_check_that_cannot_tell_warns():
    @wp.kernel
    def ripple(x: wp.array[float], y: wp.array[float]):
        y[wp.tid()] = wp.sin(1e9 * x[wp.tid()])

    @wl.function_op
    def launches(x: wp.array[float], y: wp.array[float]):
        wp.launch(ripple, x.shape, [x, y])

    with pytest.warns(UserWarning, match="launches: wp.Tape's gradient for 'x' could not be checked.*trust_adjoint"):
        jax.block_until_ready(jax.grad(lambda x: launches(x).sum())(jnp.array([0.1, 0.5, 1.2])))


@wp.kernel
def scale_rows(x: wp.array2d[float], weight: wp.array2d[float], out: wp.array2d[float]):
    example, i = wp.tid()
    out[example, i] = weight[example, 0] * wp.sin(x[example, i])


def test_a_batched_function_is_called_once_for_all_examples():
    shapes = []

    @wl.function_op(batched=True, trust_adjoint=True)
    def scaled(x: wp.array2d[float], weight: wp.array2d[float], out: wp.array2d[float]):
        shapes.append(x.shape)
        wp.launch(scale_rows, x.shape, [x, weight, out])

    x, twin = X[..., 0], lambda x, weight: weight * jnp.sin(x)
    assert_close(scaled(x[0, 0], WEIGHT), twin(x[0, 0], WEIGHT))
    assert_close(*(gradient_of(jax.vmap(jax.vmap(f, (0, None)), (0, None)))(x, WEIGHT) for f in (scaled, twin)))
    assert shapes == [(1, 5), (6, 5), (6, 5)]


def test_a_backward_function_takes_the_place_of_the_tape():
    def backward(x: wp.array[float], out: wp.array[float], adj_out: wp.array[float], adj_x: wp.array[float], adj_gain):
        adj_x.assign(adj_out.numpy() * out.numpy() / x.numpy())
        adj_gain.assign(adj_out.numpy() * x.numpy().prod())

    @wl.function_op(outputs={"out": 1}, backward=backward)
    def multiply(x: wp.array[float], gain: float, out: wp.array[float]):
        out.fill_(gain * float(x.numpy().prod()))

    ours, twin = (jax.vmap(f, (0, None)) for f in (multiply, lambda x, gain: gain * x.prod(keepdims=True)))
    assert_close(*(gradient_of(f)(X[0, 0], np.float32(0.5)) for f in (ours, twin)))
