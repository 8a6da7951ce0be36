"""`KernelLayer` and `KernelModule`: what holds in all three frameworks."""

import collections
import copy

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import warp as wp

import warplayers as wl
from tests.layers.frameworks import NAMES, layers, random_source, split
from tests.layers.ops import WAVE, WEIGHT, X, assert_close, twin, wave

pytestmark = pytest.mark.parametrize("framework", NAMES)


def as_layer(framework, op=WAVE):
    return lambda weight, gain, shift: layers(framework).KernelLayer(
        op, {"weight": weight, "gain": gain}, {"shift": shift}
    )


def as_layer_over_the_kernel(framework):
    return as_layer(framework, wave)


def as_subclass(framework):
    class Wave(layers(framework).KernelModule):
        op = WAVE
        weight: jax.Array
        gain: jax.Array
        shift: int = 1

    return Wave


def as_subclass_over_the_kernel(framework):
    class Wave(layers(framework).KernelModule):
        op = wave
        weight: jax.Array
        gain: jax.Array
        shift: int = eqx.field(static=True) if framework == "equinox" else 1

    return Wave


@pytest.fixture(params=[as_layer, as_layer_over_the_kernel, as_subclass, as_subclass_over_the_kernel])
def make(request, framework):
    return request.param(framework)


def test_values_and_gradients_equal_the_twin(make):
    layer = split(make(WEIGHT, jnp.asarray(2.0), 1), X)
    assert layer.named().keys() == {"weight", "gain"}
    assert_close(layer(layer.params, X), twin(X, WEIGHT, 2.0))
    assert_close(layer(layer.params, x=X), twin(X, WEIGHT, 2.0))
    gradient = jax.grad(lambda params: jnp.sum(layer(params, X) ** 2))(layer.params)
    assert_close(layer.named(gradient), jax.grad(lambda p: jnp.sum(twin(X, **p) ** 2))(layer.named()))


def test_only_a_changed_static_field_traces_again(make):
    traces = []

    @jax.jit(static_argnums=(0, 1))
    def run(call, static, params):
        traces.append(1)
        return call(static, params, "__call__", X)

    def check(shift, scale, count):
        layer = split(make(WEIGHT + 0.0, jnp.float32(2.0), shift), X)
        params = jax.tree.map(lambda leaf: leaf * jnp.float32(scale), layer.params) if scale else layer.params
        assert_close(run(layer.call, layer.static, params), twin(X, WEIGHT * (scale or 1), 2.0 * (scale or 1), shift))
        assert len(traces) == count

    check(shift=1, scale=None, count=1)
    check(shift=1, scale=None, count=1)
    check(shift=1, scale=0.5, count=1)
    check(shift=2, scale=None, count=2)
    check(shift=1, scale=3.0, count=2)


def test_a_static_field_is_a_static_argument(make):
    layer = split(make(WEIGHT, jnp.asarray(2.0), 1), X)
    (launch,) = [eqn for eqn in jax.make_jaxpr(layer)(layer.params, X).eqns if eqn.primitive.name == "warp_kernel"]
    assert [operand.aval.dtype for operand in launch.invars] == [jnp.float32] * 3


def test_both_lowerings(framework, lowering):
    layer = split(as_layer(framework)(WEIGHT, 2, 1), X)
    value, gradient = jax.jit(jax.value_and_grad(lambda params: jnp.sum(layer(params, X))))(layer.params)
    assert_close((value, layer.named(gradient)), jax.value_and_grad(lambda p: jnp.sum(twin(X, **p)))(layer.named()))


def test_initialisers_get_keys_of_their_own(framework):
    def drawn(seed, order):
        draw = {"weight": lambda key: jax.random.normal(key, (5,)), "x": lambda key: jax.random.normal(key, (5,))}
        params = {name: draw[name] for name in order}
        layer = layers(framework).KernelLayer(WAVE, params, {"shift": 1}, **random_source(framework, seed))
        return split(layer, 1.0, seed=seed).named()

    first = drawn(0, ("weight", "x"))
    assert_close(first, drawn(0, ("x", "weight")))
    assert not np.any(first["x"] == first["weight"])
    assert not np.any(first["x"] == drawn(1, ("weight", "x"))["x"])


def test_config_is_a_copy_out_of_the_optimisers_reach(framework):
    weight = np.array(WEIGHT)
    build = lambda: layers(framework).KernelLayer(WAVE, {"gain": 1.0}, {"weight": weight, "shift": 1})
    module = build()
    assert module.config == build().config == copy.deepcopy(module).config
    weight[0] = 9.0
    assert module.config != build().config

    layer, optimiser = split(module, X), optax.adamw(0.1, weight_decay=0.5)
    updates, _ = optimiser.update(layer.params, optimiser.init(layer.params), layer.params)
    params = optax.apply_updates(layer.params, updates)
    assert layer.named(params) == {"gain": pytest.approx(0.85, rel=1e-5)}
    assert_close(layer(params, X), twin(X, WEIGHT, 0.85))


def test_donating_the_parameters_leaves_the_callers_array(framework):
    weight = WEIGHT + 0.0
    split(as_layer(framework)(weight, 2.0, 1), X).named()["weight"].delete()
    assert_close(weight, WEIGHT)


@wp.struct
class Line:
    slope: float
    table: wp.array[float]


@wp.kernel
def lookup(index: wp.array[int], line: Line, corner: wp.vec2, y: wp.array[float], key: wp.uint32 = 0, scale: int = 1):
    i = wp.tid()
    y[i] = (line.slope * line.table[index[i]] + corner[1]) * float(scale) + wp.where(key == 0, 0.0, 100.0)


LOOKUP = wl.kernel_op(lookup, outputs="y", static="corner")


def test_structs_vectors_and_tables(framework):
    class Lookup(layers(framework).KernelModule):
        op = LOOKUP
        index: np.ndarray
        line: dict
        corner: list

    line = collections.namedtuple("Line", "slope table")(jnp.asarray(2.0), WEIGHT)
    index, corner, vector = np.array([4, 0, 4]), [0.0, 1.0], wp.vec2(0.0, 1.0)
    modules = [
        Lookup(index, line._asdict(), corner),
        layers(framework).KernelLayer(LOOKUP, {"line": line}, {"index": index, "corner": vector}),
    ]
    corner[1] = vector[1] = 5.0
    for module in modules:
        layer = split(module)
        assert_close(jax.jit(layer)(layer.params), [4.0, 2.0, 4.0])
        gradient = jax.grad(lambda params, layer=layer: jnp.sum(layer(params)), allow_int=True)(layer.params)
        assert_close(layer.named(gradient)["line.table"], [2.0, 0.0, 0.0, 0.0, 4.0])
        assert_close(layer(layer.params, key=jax.random.key(0)), [104.0, 102.0, 104.0])

    fixed = split(layers(framework).KernelLayer(LOOKUP, config={"line": line._asdict(), "corner": (0, 1)}), index)
    assert not fixed.named()
    assert_close(jax.jit(fixed)(fixed.params, index), [4.0, 2.0, 4.0])


@wp.kernel
def distance(points: wp.array[wp.vec3], mesh: wp.uint64, margin: float, out: wp.array[float]):
    i = wp.tid()
    query = wp.mesh_query_point_no_sign(mesh, points[i], 10.0)
    out[i] = wp.length(points[i] - wp.mesh_eval_position(mesh, query.face, query.u, query.v)) - margin


def test_a_warp_mesh_as_config(framework):
    corners = wp.array([(0, 0, 0), (1, 0, 0), (0, 1, 0)], wp.vec3)
    mesh = wp.Mesh(corners, wp.array([0, 1, 2], int))
    points = jnp.array([(0.2, 0.2, 3.0), (-2.0, 0.0, 0.0)])
    layer = split(layers(framework).KernelLayer(distance, {"margin": 0.5}, {"mesh": mesh}), points)
    del mesh, corners
    assert_close(jax.jit(layer)(layer.params, points), [2.5, 1.5])


@wl.function_op(outputs="y", static="pick")
def wave_of_choice(x: wp.array[float], weight: wp.array[float], pick, y: wp.array[float]):
    wp.launch(wave, x.shape, [x, weight, 2.0, pick(1, 3)], [y])


def test_a_function_op_with_a_function_as_config(framework):
    class Choice(layers(framework).KernelModule):
        op = wave_of_choice
        weight: jax.Array
        pick: object

    layer = split(Choice(WEIGHT, max), X)
    gradient = jax.grad(lambda params: jnp.sum(layer(params, X)))(layer.params)
    assert_close(layer.named(gradient), jax.grad(lambda p: jnp.sum(twin(X, **p, gain=2.0, shift=3)))(layer.named()))


def test_a_field_may_have_the_name_of_a_method(framework):
    @wl.function_op(outputs="y", static=("train", "copy"))
    def masked(x: wp.array[float], y: wp.array[float], train=False, copy=False):
        y.fill_(float(train + copy))

    class Masked(layers(framework).KernelModule):
        op = masked
        train: bool = False
        copy: bool = False

    layer = split(Masked(True, True), X)
    assert_close(layer(layer.params, X), np.full(5, 2.0))


def test_config_tells_types_apart(framework):
    configs = [layers(framework).KernelLayer(WAVE, config={"gain": gain}).config for gain in (0, 0.0, -0.0, False)]
    assert len(set(configs)) == 4


def test_a_subclass_may_add_properties_constants_and_a_call(framework):
    class Twice(layers(framework).KernelModule):
        op = WAVE
        shift = 1
        weight: jax.Array
        half_gain: float

        @property
        def gain(self):
            return 2.0 * self.half_gain

        def __call__(self, x):
            return super().__call__(super().__call__(x))

    layer = split(Twice(WEIGHT, 1.5), X)
    assert_close(jax.jit(layer)(layer.params, X), twin(twin(X, WEIGHT, 3.0), WEIGHT, 3.0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((jnp.sin,), "'op' must be a Warp kernel"),
        ((WAVE, ["gain"]), "'params' must map names"),
        ((WAVE, {"wieght": WEIGHT}), "no input of wave. Did you mean 'weight'"),
        ((WAVE, {}, {"y": X}), "'config' names 'y', which is no input"),
        ((WAVE, {"gain": 1.0}, {"gain": 1.0}), "in both"),
        ((WAVE, {"shift": 1.0}), "'shift' is a static argument of wave, so it cannot be a parameter"),
        ((WAVE, {"weight": np.arange(5)}), "holds int.*only floats"),
        ((WAVE, {"weight": jax.nn.initializers.normal()}), "must take a random key alone"),
        ((WAVE, {}, {"shift": {1}}), "'shift' is static, but a set is not hashable"),
    ],
)
def test_bad_layers(framework, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        split(layers(framework).KernelLayer(*arguments, **random_source(framework)), X)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X, X), {}, r"got 2 inputs.*leave 1.*\nCall it as layer\(x\)"),
        ((X,), {"gain": 1.0}, "'gain' by name, and also holds it"),
        ((X,), {"x": X}, "also by position"),
        ((), {}, "missing 'x'"),
        ((X[None],), {}, "jax.vmap"),
    ],
)
def test_bad_calls(framework, args, kwargs, message):
    layer = split(as_layer(framework)(WEIGHT, 2.0, 1), X)
    with pytest.raises((TypeError, ValueError), match=message):
        layer(layer.params, *args, **kwargs)


@pytest.mark.filterwarnings("ignore:A JAX array is being set as static")
def test_bad_subclasses(framework):
    class Nameless(layers(framework).KernelModule):
        gain: float

    class Misspelt(layers(framework).KernelModule):
        op = LOOKUP
        sclae: int

    with pytest.raises(TypeError, match="Nameless names no op"):
        Nameless(1.0)
    args = np.array([0]), {"slope": 1.0, "table": X}, (0, 1)
    with pytest.raises(TypeError, match="nothing gives 'scale', and the field 'sclae'"):
        Misspelt(2)(*args)
    with pytest.raises(ValueError, match="'shift' is a static argument"):
        as_subclass(framework)(WEIGHT, WEIGHT[0], WEIGHT[0])
