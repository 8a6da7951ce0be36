"""Makes a Flax NNX module of a spec."""

import dataclasses
from typing import Any, Generic, dataclass_transform

import jax
from flax import nnx

from warplayers._layers.spec import SpecT, check_params, config_names, configure
from warplayers._support.arguments import set_fields


def entries(params: nnx.Dict) -> dict[str, Any]:
    """`nnx.tabulate` makes `params.items()` fail, and keeps a number of its own among them."""
    return {name: params[name] for name in params if name != "_nnx_tabulate_id"}


@dataclass_transform(eq_default=False)
class SpecLayer(nnx.Module, Generic[SpecT]):
    """The base of the built-in layers. A subclass has its spec's fields and its `__call__` from a `Declaration`."""

    spec: SpecT
    params: nnx.Dict

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if SpecLayer in cls.__bases__:
            dataclasses.dataclass(cls, eq=False, repr=False)

    def __post_init__(self) -> None:
        self.spec = configure(self)
        self.params = nnx.Dict({name: nnx.Param(value) for name, value in self.spec.initial_params().items()})

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in config_names(type(self)):
            super().__setattr__(name, value)
        elif "spec" in vars(self):
            self.spec = configure(self, **{name: value})
        else:
            # NNX would take an array for state, but `configure` has yet to turn it into config.
            set_fields(self, **{name: value})

    def physical(self) -> dict[str, jax.Array]:
        """The current physical values: the nominal ones, with the learned corrections applied."""
        return self.spec.physical(self._checked_params())

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        return self.spec.apply(self._checked_params(), *args, **kwargs)

    def _checked_params(self) -> dict[str, jax.Array]:
        params = {name: param[...] for name, param in entries(self.params).items()}
        check_params(type(self).__name__, self.spec, params)
        return params
