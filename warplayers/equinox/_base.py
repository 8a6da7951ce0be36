"""Makes an Equinox module of a spec."""

import dataclasses
import inspect
from typing import Any, Generic

import equinox as eqx
import jax

from warplayers._layers.spec import SpecT, check_params, configure


class SpecLayer(eqx.Module, Generic[SpecT]):
    """The base of the built-in layers. Their fields become static, and each `__call__` takes a `key` to ignore."""

    # An argument of the constructor, so that `dataclasses.replace(layer, ...)` keeps what was learned.
    params: dict[str, jax.Array] = eqx.field(default=None, kw_only=True)
    spec: SpecT = eqx.field(static=True, init=False, repr=False)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if SpecLayer in cls.__bases__:
            for name in inspect.get_annotations(cls):
                given = vars(cls).get(name, dataclasses.MISSING)
                field = given if isinstance(given, dataclasses.Field) else dataclasses.field(default=given)
                setattr(cls, name, eqx.field(static=True, default=field.default, kw_only=field.kw_only))
            call = vars(cls)["__call__"]
            call.__doc__ = f"{inspect.getdoc(call)}\n\n`key`, which `eqx.nn.Sequential` passes, is ignored."

    def __post_init__(self) -> None:
        self.spec = configure(self)
        self.params = self.spec.initial_params() if self.params is None else dict(self.params)
        check_params(type(self).__name__, self.spec, self.params)

    def physical(self) -> dict[str, jax.Array]:
        """The current physical values: the nominal ones, with the learned corrections applied."""
        return self.spec.physical(self._checked_params())

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        return self.spec.apply(self._checked_params(), *args, **kwargs)

    def _checked_params(self) -> dict[str, jax.Array]:
        check_params(type(self).__name__, self.spec, self.params)
        return self.params
