"""The layers over a user's own op, as Flax Linen modules."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import flax.linen as nn
import warp as wp

from warplayers._layers import kernel as logic
from warplayers._layers.frozen import FrozenMapping, frozen, thawed
from warplayers._support.arguments import set_fields
from warplayers.core import Op

__all__ = ["KernelLayer", "KernelModule"]


class KernelLayer(nn.Module):
    """A layer that holds some of an op's inputs, and is called with the others.

    Args:
        op: From `wl.kernel_op` or `wl.function_op`. Or a bare Warp kernel, whose last argument is its output, and in
            which the numbers and tuples of `config` are static arguments.
        params: The inputs to train, by name: arrays of floats to start from, or initialisers that make one from a
            random key, which `init` draws from the "params" stream.
        config: The inputs that stay fixed, by name: numbers, tuples, arrays or Warp objects. No optimiser sees them.
    """

    op: Op | wp.Kernel
    params: Mapping[str, Any] | None = None
    config: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        params, config = ({} if values is None else values for values in (self.params, self.config))
        # A Linen module is often built inside the function that is traced, and ends with it.
        config = logic.checked_config(self.op, params, config, may_be_traced=True)
        params = params if isinstance(params, FrozenMapping) else FrozenMapping("KernelLayer", params)
        set_fields(self, params=params, config=config)
        super().__post_init__()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The op's result for its remaining inputs."""
        params = {name: _param(self, name, source) for name, source in (self.params or {}).items()}
        return logic.run("KernelLayer", self.op, params, self.config or {}, args, kwargs)


class KernelModule(nn.Module):
    """The base of a layer whose fields are matched to an op's inputs by name. It is called with the other inputs.

    ```py
    class Blur(KernelModule):
        op = wl.kernel_op(blur, static="radius")
        gain: jax.Array
        radius: int = 2
    ```

    A field that holds an array of floats, or an initialiser that makes one from a random key, starts a parameter of its
    name. What `setup` assigns is matched too. Where `op` is a bare Warp kernel, the fields that hold numbers and tuples
    become its static arguments.
    """

    if TYPE_CHECKING:
        op: ClassVar[Op | wp.Kernel]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if callable(vars(cls).get("op")):
            cls.op = staticmethod(cls.op)  # type: ignore[assignment]  # Or Linen would wrap it as a method.
        super().__init_subclass__(**kwargs)

    def __post_init__(self) -> None:
        owner, op = type(self).__name__, logic.op_of(self)
        for name in _matched_fields(self):
            set_fields(self, **{name: frozen(owner, name, getattr(self, name))})
            if _is_param(self, name):
                logic.check_trainable(owner, op, name)
        super().__post_init__()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The op's result for its remaining inputs."""
        inputs, names = logic.op_of(self).input_names, logic.own_names(self, KernelModule)
        held = {name: getattr(self, name) for name in inputs if name in names}
        params = {name: _param(self, name, held.pop(name)) for name in _matched_fields(self) if _is_param(self, name)}
        return logic.run(type(self).__name__, self.op, params, held, args, kwargs, names - set(inputs))


def _matched_fields(layer: KernelModule) -> list[str]:
    fields = {field.name for field in dataclasses.fields(layer)} - {"name", "parent"}
    return sorted(fields & set(logic.op_of(layer).input_names))


def _is_param(layer: KernelModule, field: str) -> bool:
    value = thawed(getattr(layer, field))
    return logic.holds_floats(value) or (logic.is_initializer(value) and field not in logic.op_of(layer).static_names)


def _param(layer: nn.Module, name: str, source: Any) -> Any:
    """Through the scope, so that a subclass keeps `setup` and `nn.compact` for itself, and may call the op twice."""
    scope = layer.scope
    if scope is None:
        raise TypeError(f"{type(layer).__name__} has parameters, so it runs as layer.apply(layer.init(key, x), x).")
    if scope.name_reserved(name, "params"):
        return nn.unbox(scope.get_variable("params", name))
    return scope.param(name, lambda key: logic.first_value(type(layer).__name__, name, source, lambda: key))
