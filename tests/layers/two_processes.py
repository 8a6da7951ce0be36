"""One of two processes with two devices each. It fails unless what they compute together equals the twin's result."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

_, _, coordinator, _, process_id = sys.argv
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(coordinator, 2, int(process_id), cluster_detection_method="deactivate")

from tests.layers.ops import WAVE, WEIGHT, assert_close, twin  # noqa: E402  It makes arrays, which starts the back end.
from warplayers.equinox import KernelLayer  # noqa: E402

assert (jax.process_count(), jax.device_count()) == (2, 4)
batch = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
own = np.split(batch, 2)[jax.process_index()]
layer = jax.device_get(KernelLayer(WAVE, {"weight": WEIGHT, "gain": 2.0}, {"shift": 1}))
expected = jax.jit(jax.value_and_grad(lambda p: jnp.mean(jax.vmap(lambda x: twin(x, **p))(batch) ** 2)))(layer.params)


def loss(layer, batch):
    return jnp.mean(jax.vmap(layer)(batch) ** 2)


def check(value, gradient):
    found = jax.tree.map(lambda leaf: np.squeeze(leaf.addressable_data(0)), (value, gradient.params))
    assert_close(found, expected)


step = jax.pmap(lambda *args: jax.lax.pmean(jax.value_and_grad(loss)(*args), "data"), "data", in_axes=(None, 0))
check(*step(layer, own.reshape(2, 3, 5)))

for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    mesh = jax.make_mesh((4,), ("data",), (kind,))
    args = [
        jax.make_array_from_process_local_data(jax.NamedSharding(mesh, spec), value)
        for spec, value in ((jax.P(), layer), (jax.P("data"), own))
    ]
    by_hand = jax.shard_map(
        lambda *args: jax.lax.pmean(loss(*args), "data"),
        mesh=mesh,
        in_specs=(jax.P(), jax.P("data")),
        out_specs=jax.P(),
    )
    for function in (by_hand, loss):
        check(*jax.jit(jax.value_and_grad(function))(*args))

jax.distributed.shutdown()
print(f"process {process_id} agrees")
