"""The logic of a layer, free of any framework.

A *spec* holds a layer's config and does its work. `_declarations` has what a user sees of the layer, and `SpecLayer`,
in each framework's `_base.py`, makes a module of the two.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, get_args

import jax
import jax.numpy as jnp

from warplayers._support.arguments import set_fields, suggestion

Params = Mapping[str, jax.Array]


class LayerSpec(Protocol):
    """A frozen dataclass that hashes and compares by value.

    Its constructor takes the layer's fields by name, validates them, and stores them normalised under the same names.
    Linen runs it at every `apply`, so it must be cheap and must accept its own normalised values.
    """

    def initial_params(self) -> dict[str, jax.Array]:
        """The corrections, all zero, by their `learn` names."""

    def physical(self, params: Params) -> dict[str, jax.Array]:
        """The physical values that the corrections `params` stand for."""

    def apply(self, params: Params, *args: Any, **kwargs: Any) -> Any:
        """The layer's result."""


SpecT = TypeVar("SpecT", bound=LayerSpec)


def normalise_learn(owner: str, learn: str | Iterable[str], choices: Sequence[str]) -> tuple[str, ...]:
    """The names in `learn`, in the order of `choices`, so that equal sets of names make equal layers."""
    if not isinstance(learn, Iterable) or isinstance(learn, Mapping):
        raise TypeError(
            f"{owner}: 'learn' takes a name or a sequence of names, but got {learn!r}.\nChoose from {tuple(choices)}."
        )
    names = [learn] if isinstance(learn, str) else list(learn)
    for name in names:
        if name not in choices:
            raise ValueError(
                f"{owner}: cannot learn {name!r}.{suggestion(name, choices)}\n'learn' takes any of {tuple(choices)}."
            )
    return tuple(choice for choice in choices if choice in names)


def config_names(layer_type: type) -> tuple[str, ...]:
    """The fields that a `SpecLayer[SomeSpec]` class hands to its spec."""
    return tuple(field.name for field in dataclasses.fields(_spec_type(layer_type)) if field.init)


def configure(layer: object, /, **changes: object) -> Any:
    """Builds the spec from a layer's fields, and replaces the fields with their normalised values."""
    names = config_names(type(layer))
    spec = _spec_type(type(layer))(**({name: getattr(layer, name) for name in names} | changes))
    set_fields(layer, **{name: getattr(spec, name) for name in names})
    return spec


def check_params(owner: str, spec: LayerSpec, params: Params) -> None:
    """Refuses parameters that belong to another config, which would otherwise be ignored or broadcast."""
    expected = {name: value.shape for name, value in spec.initial_params().items()}
    given = {name: jnp.shape(value) for name, value in params.items()}
    if given != expected:
        raise ValueError(
            f"{owner}: the parameters have the shapes {given}, but this layer's config needs {expected}.\n"
            "To change what is learned, build a new layer. To run an ensemble, map over the parameters' first axis."
        )


def _spec_type(layer_type: type) -> type:
    for cls in layer_type.__mro__:
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and dataclasses.is_dataclass(argument):
                    return argument
    raise TypeError(f"{layer_type.__name__} names no spec. Derive it from SpecLayer[SomeSpec].")
