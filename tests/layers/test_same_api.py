"""The three frameworks offer the same classes with the same arguments."""

import inspect

import equinox as eqx
import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

import warplayers as wl
from tests.layers.frameworks import layers
from tests.layers.ops import WAVE, WEIGHT, X
from tests.layers.test_released_checkpoints import ROBOT, SYSTEM

BASES = {"equinox": eqx.Module, "linen": nn.Module, "nnx": nnx.Module}
# What each framework adds in its own way: a source of randomness, a place in the tree, parameters to start from.
OWN_KEYWORDS = {"equinox": {"key", "params"}, "linen": {"parent", "name"}, "nnx": {"rngs"}}
REQUIRED_FIELDS = {
    "ClosestPoint": {"mesh_or_scene": wl.Mesh.box(1.0)},
    "CollisionDistance": {"robot": ROBOT},
    "ForwardKinematics": {"robot": ROBOT},
    "InverseKinematics": {"robot": ROBOT, "links": "hand"},
    "ParticleStep": {"system": SYSTEM, "dt": 0.01},
    "RayCast": {"mesh": wl.Mesh.box(1.0)},
    "RigidBodyStep": {"robot": ROBOT, "dt": 0.01},
}


def classes(framework):
    return {name: value for name, value in vars(layers(framework)).items() if not name.startswith("_")}


def arguments(framework, function):
    return [
        (p.name, p.kind, p.default, p.annotation)
        for p in inspect.signature(function).parameters.values()
        if p.name not in OWN_KEYWORDS[framework] or (p.name == "params" and p.kind != p.KEYWORD_ONLY)
    ]


def methods(framework, cls):
    names = {name for name in dir(cls) if not name.startswith("_") and not hasattr(BASES[framework], name)}
    return {name: getattr(cls, name) for name in {*names, "__call__"} if inspect.isfunction(getattr(cls, name))}


@pytest.mark.parametrize("framework", ["linen", "nnx"])
def test_the_same_classes(framework):
    assert classes(framework).keys() == classes("equinox").keys()


@pytest.mark.parametrize("name", classes("equinox"))
def test_the_same_arguments_methods_and_defaults(name):
    found = {}
    for framework, base in BASES.items():
        cls = classes(framework)[name]
        assert issubclass(cls, base) and cls.__doc__
        assert all(method.__doc__ for method in methods(framework, cls).values())
        found[framework] = {key: arguments(framework, method) for key, method in methods(framework, cls).items()}
        if name != "KernelModule":
            found[framework]["__init__"] = arguments(framework, cls.__init__)
    assert found["linen"] == found["equinox"]
    assert found["nnx"] == found["equinox"]


@pytest.mark.parametrize("name", sorted(classes("linen").keys() - {"KernelLayer", "KernelModule"}))
def test_linen_intercepts_every_method_of_a_declared_layer(name):
    """Linen does so only for a class's own methods, and not for those that it inherits from a plain class."""
    cls, called = classes("linen")[name], []
    layer = cls(**REQUIRED_FIELDS[name])
    names = sorted(methods("linen", cls))
    with nn.intercept_methods(lambda _, args, kwargs, context: called.append(context.method_name)):
        for method in names:
            getattr(layer, method)()
    assert called == names


@pytest.mark.parametrize("name", classes("equinox"))
def test_equinox_layers_take_the_key_that_sequential_passes(name):
    assert inspect.signature(classes("equinox")[name].__call__).parameters["key"].default is None


class Wave(wl.nnx.KernelModule):
    op = WAVE
    weight: jax.Array
    gain: float = 2.0
    shift: int = 1


TABULATED = {
    "built-in": lambda: (wl.nnx.ForwardKinematics(ROBOT, learn="joint_offsets"), np.zeros(2, np.float32)),
    "over a kernel": lambda: (wl.nnx.KernelLayer(WAVE, {"weight": WEIGHT}, {"gain": 2.0, "shift": 1}), X),
    "a subclass": lambda: (Wave(WEIGHT), X),
}


@pytest.mark.parametrize(("kind", "size"), [("built-in", 2), ("over a kernel", 5), ("a subclass", 5)])
def test_nnx_tabulates_a_layer(kind, size):
    layer, x = TABULATED[kind]()
    before = layer(x)
    assert f"Total Parameters: {size} " in nnx.tabulate(layer, x)
    assert eqx.tree_equal(layer(x), before)
