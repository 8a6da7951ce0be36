"""Users' layers under each framework's own transformations."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from tests.layers.frameworks import dump, layers, load, random_source, split
from tests.layers.ops import WAVE, WEIGHT, X, assert_close, twin
from warplayers import equinox, linen
from warplayers import nnx as wl_nnx


def normal(key):
    return jax.random.normal(key, (5,))


class EquinoxWave(equinox.KernelModule):
    op = WAVE
    weight: jax.Array
    gain: float = eqx.field(static=True)
    shift: int

    def __init__(self, *, key):
        self.weight, self.gain, self.shift = normal(key), 2.0, 1


class LinenWave(linen.KernelModule):
    op = WAVE
    weight: nn.initializers.Initializer = normal
    gain: float = 2.0
    shift: int = 1


class NNXWave(wl_nnx.KernelModule):
    op = WAVE

    def __init__(self, *, rngs):
        self.weight, self.gain, self.shift = nnx.Param(normal(rngs.params())), 2.0, 1


ARGUMENTS = WAVE, {"weight": normal}, {"gain": 2.0, "shift": 1}


def each_kind(subclass, layer):
    return pytest.mark.parametrize(("kind", "args"), [(subclass, ()), (layer, ARGUMENTS)], ids=["subclass", "layer"])


in_equinox = each_kind(EquinoxWave, equinox.KernelLayer)
in_linen = each_kind(LinenWave, linen.KernelLayer)
in_nnx = each_kind(NNXWave, wl_nnx.KernelLayer)


def side_by_side(weights):
    return jnp.stack([twin(X, weight, 2.0) for weight in weights])


def in_series(weights):
    x = X
    for weight in weights:
        x = twin(x, weight, 2.0)
    return x


def check(ours, params, expected, grad=jax.grad):
    """`params` hold three weights, which `expected` takes stacked."""
    weights = lambda tree: jnp.stack(jax.tree.leaves(tree)).reshape(3, 5)
    assert len(np.unique(weights(params))) == 15
    assert_close(ours(params), expected(weights(params)))
    gradient = grad(lambda params: jnp.sum(ours(params) ** 2))(params)
    assert_close(weights(gradient), jax.grad(lambda w: jnp.sum(expected(w) ** 2))(weights(params)))


@pytest.mark.slow
@in_equinox
def test_equinox_sequential(kind, args):
    stack = [kind(*args, key=jax.random.key(seed)) for seed in range(3)]
    model = eqx.nn.Sequential([*stack, eqx.nn.Identity()])
    check(eqx.filter_jit(lambda model: model(X)), model, in_series, eqx.filter_grad)
    assert_close(model(X, key=jax.random.key(0)), model(X))


@in_equinox
def test_equinox_ensemble(kind, args):
    ensemble = eqx.filter_vmap(lambda key: kind(*args, key=key))(jax.random.split(jax.random.key(0), 3))
    check(eqx.filter_vmap(lambda member: member(X)), ensemble, side_by_side, eqx.filter_grad)


@in_linen
def test_linen_vmap(kind, args):
    lifted = nn.vmap(kind, in_axes=None, axis_size=3, variable_axes={"params": 0}, split_rngs={"params": True})
    ensemble = nn.jit(lifted)(*args)
    check(lambda params: ensemble.apply(params, X), ensemble.init(jax.random.key(0), X), side_by_side)


@in_linen
def test_linen_scan(kind, args):
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            return nn.remat(kind)(*args)(x), None

    model = nn.scan(Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)()
    check(jax.jit(lambda params: model.apply(params, X, None)[0]), model.init(jax.random.key(0), X, None), in_series)


def test_linen_setup_and_arrays_made_while_tracing():
    class Wave(linen.KernelModule):
        op = WAVE
        shift: int

        def setup(self):
            self.weight = self.param("weight", nn.initializers.ones, (5,))

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            shared = linen.KernelLayer(WAVE, {"gain": 2 * jnp.ones(())}, {"weight": jnp.sin(WEIGHT), "shift": 1})
            return Wave(shift=2)(shared(shared(x)), 3.0)

    variables = jax.jit(Model().init)(jax.random.key(0), X)
    assert_close(variables, {"params": {"KernelLayer_0": {"gain": 2.0}, "Wave_0": {"weight": np.ones(5)}}})
    assert_close(jax.jit(Model().apply)(variables, X), twin(in_series([jnp.sin(WEIGHT)] * 2), 1.0, 3.0, 2))


def test_linen_explains_a_call_outside_apply():
    with pytest.raises(TypeError, match=r"layer\.apply"):
        LinenWave()(X)


def nnx_members(kind, args):
    return nnx.vmap(lambda key: kind(*args, rngs=nnx.Rngs(key)))(jax.random.split(jax.random.key(0), 3))


@in_nnx
def test_nnx_vmap(kind, args):
    check(nnx.vmap(lambda member: member(X)), nnx_members(kind, args), side_by_side, nnx.grad)


@in_nnx
def test_nnx_scan(kind, args):
    run = nnx.scan(lambda x, block: block(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
    check(nnx.jit(lambda blocks: run(X, blocks)), nnx_members(kind, args), in_series, nnx.grad)


@in_nnx
def test_nnx_jit_trains_in_place_and_traces_again_only_for_config(kind, args):
    layer, traces = kind(*args, rngs=nnx.Rngs(0)), []
    optimiser = nnx.Optimizer(layer, optax.sgd(0.01), wrt=nnx.Param)

    @nnx.jit
    def step(layer, optimiser):
        traces.append(1)
        loss, gradient = nnx.value_and_grad(lambda layer: jnp.sum(layer(X) ** 2))(layer)
        optimiser.update(layer, gradient)
        return loss

    losses = [step(layer, optimiser) for _ in range(3)]
    assert losses[0] > losses[1] > losses[2] and len(traces) == 1
    if args:
        layer.config = {"gain": 2.0, "shift": 3}
    else:
        layer.shift = 3
    (weight,) = jax.tree.leaves(layer)
    assert_close(step(layer, optimiser), jnp.sum(twin(X, weight, 2.0, 3) ** 2))
    assert len(traces) == 2


@pytest.mark.parametrize(("framework", "fix"), [("equinox", "key="), ("nnx", "rngs=")])
def test_a_lasting_layer_needs_a_key_and_config_that_is_not_traced(framework, fix):
    with pytest.raises(TypeError, match=f"'weight' is an initialiser.*\nPass {fix}"):
        layers(framework).KernelLayer(*ARGUMENTS)
    with pytest.raises(TypeError, match="'gain' in 'config' is traced"):
        jax.jit(lambda gain: layers(framework).KernelLayer(WAVE, config={"gain": gain}))(1.0)


@pytest.mark.parametrize("framework", ["equinox", "linen", "nnx"])
@pytest.mark.parametrize("store", ["own", "orbax"])
@pytest.mark.parametrize("is_subclass", [False, True])
def test_checkpoints(framework, store, is_subclass, tmp_path):
    subclass = {"equinox": EquinoxWave, "linen": LinenWave, "nnx": NNXWave}[framework]
    kind, args = (subclass, ()) if is_subclass else (layers(framework).KernelLayer, ARGUMENTS)
    saved, fresh = (split(kind(*args, **random_source(framework, seed)), X, seed=seed) for seed in (0, 1))
    assert saved.named().keys() == {"weight"}
    assert not np.any(saved.named()["weight"] == fresh.named()["weight"])

    if store == "own":
        restored = load(framework, dump(framework, saved.params), fresh.params)
    else:
        with pytest.importorskip("orbax.checkpoint").StandardCheckpointer() as checkpointer:
            checkpointer.save(tmp_path / "checkpoint", saved.params)
            checkpointer.wait_until_finished()
            restored = checkpointer.restore(tmp_path / "checkpoint", fresh.params)
    assert_close(fresh(restored, X), twin(X, saved.named()["weight"], 2.0))
