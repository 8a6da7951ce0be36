"""One way to drive a layer of any framework, so that a test is written once."""

import dataclasses
import importlib
import io
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from flax import nnx, serialization

NAMES = ("equinox", "linen", "nnx")


def layers(framework):
    return importlib.import_module(f"warplayers.{framework}")


def random_source(framework, seed=0):
    """What a constructor needs to run initialisers."""
    return {"equinox": {"key": jax.random.key(seed)}, "linen": {}, "nnx": {"rngs": nnx.Rngs(seed)}}[framework]


@dataclasses.dataclass(eq=False)
class Split:
    """A layer as all that an optimiser or a checkpoint sees, and a hashable rest."""

    params: Any
    static: Any
    call: Callable
    """`call(static, params, method, *args)`"""

    def __call__(self, params, *args, method="__call__", **kwargs):
        return self.call(self.static, params, method, *args, **kwargs)

    def named(self, tree=None):
        """The leaves by the names of their parameters."""
        leaves = jax.tree.leaves_with_path(self.params if tree is None else tree)
        names = lambda path: jax.tree_util.keystr(path, simple=True, separator=".").removeprefix("params.")
        return {names(path).replace(".value", ""): leaf for path, leaf in leaves}

    def with_values(self, values):
        return jax.tree.structure(self.params).unflatten([values[name] for name in self.named()])


def _call_equinox(static, params, method, *args, **kwargs):
    return getattr(params, method)(*args, **kwargs)


def _call_linen(static, params, method, *args, **kwargs):
    return static.apply(params, *args, method=method, **kwargs)


def _call_nnx(static, params, method, *args, **kwargs):
    return getattr(nnx.merge(static, params), method)(*args, **kwargs)


def split(layer, *args, method="__call__", seed=0):
    """`args` are an example input, for Linen's `init`."""
    if isinstance(layer, eqx.Module):
        return Split(layer, None, _call_equinox)
    if isinstance(layer, nnx.Module):
        graph, state = nnx.split(layer)
        return Split(state, graph, _call_nnx)
    return Split(layer.init(jax.random.key(seed), *args, method=method), layer, _call_linen)


def dump(framework, params):
    """The bytes of a checkpoint in the framework's own format."""
    if framework == "equinox":
        eqx.tree_serialise_leaves(file := io.BytesIO(), params)
        return file.getvalue()
    return serialization.to_bytes(nnx.to_pure_dict(params) if framework == "nnx" else params)


def load(framework, data, like):
    if framework == "equinox":
        return eqx.tree_deserialise_leaves(io.BytesIO(data), like)
    if framework == "linen":
        return serialization.from_bytes(like, data)
    state = jax.tree.map(lambda leaf: leaf, like)
    nnx.replace_by_pure_dict(state, serialization.from_bytes(nnx.to_pure_dict(like), data))
    return state
