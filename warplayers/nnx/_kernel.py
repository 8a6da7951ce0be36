"""The layers over a user's own op, as Flax NNX modules."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

import jax
import warp as wp
from flax import nnx

from warplayers._layers import kernel as logic
from warplayers._layers.frozen import frozen, is_array
from warplayers.core import Op
from warplayers.nnx._base import entries

__all__ = ["KernelLayer", "KernelModule"]


class KernelLayer(nnx.Module):
    """A layer that holds some of an op's inputs, and is called with the others.

    Args:
        op: From `wl.kernel_op` or `wl.function_op`. Or a bare Warp kernel, whose last argument is its output, and in
            which the numbers and tuples of `config` are static arguments.
        params: The inputs to train, by name: arrays of floats, or initialisers that make one from a random key.
        config: The inputs that stay fixed, by name: numbers, tuples, arrays or Warp objects. No optimiser sees them.
        rngs: For the initialisers, which draw from its "params" stream.
    """

    def __init__(
        self,
        op: Op | wp.Kernel,
        params: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
        *,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        params = {} if params is None else params
        self.op, self.config = op, logic.checked_config(op, params, {} if config is None else config)
        values = logic.first_values(params, None if rngs is None else lambda _: rngs.params(), "rngs=nnx.Rngs(0)")
        self.params = nnx.Dict({name: nnx.Param(value) for name, value in values.items()})

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "config" and "params" in vars(self):
            value = logic.checked_config(self.op, entries(self.params), value)
        super().__setattr__(name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The op's result for its remaining inputs."""
        return logic.run("KernelLayer", self.op, _value(entries(self.params)), self.config, args, kwargs)


@dataclass_transform(eq_default=False)
class KernelModule(nnx.Module):
    """The base of a layer whose fields are matched to an op's inputs by name. It is called with the other inputs.

    ```py
    class Blur(KernelModule):
        op = wl.kernel_op(blur, static="radius")
        gain: jax.Array
        radius: int = 2
    ```

    An array of floats becomes an `nnx.Param`, unless it is already a variable. A subclass may also assign its fields in
    an `__init__` of its own. Where `op` is a bare Warp kernel, the fields that hold numbers and tuples become its
    static arguments.
    """

    if TYPE_CHECKING:
        op: ClassVar[Op | wp.Kernel]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" not in vars(cls) and vars(cls).get("__annotations__"):
            dataclasses.dataclass(cls, eq=False, repr=False)

    def __setattr__(self, name: str, value: Any) -> None:
        owner, op = type(self).__name__, logic.op_of(self)
        if name in op.input_names and not _holds_variables(value):
            if logic.holds_floats(value):
                logic.check_trainable(owner, op, name)
                value = nnx.Param(logic.as_parameter(owner, name, value))
            elif not is_array(value):
                value = frozen(owner, name, value)
        super().__setattr__(name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The op's result for its remaining inputs."""
        inputs, names = logic.op_of(self).input_names, logic.own_names(self, KernelModule)
        held = {name: getattr(self, name) for name in inputs if name in names}
        traced = {name: _value(held.pop(name)) for name in list(held) if _holds_variables(held[name])}
        return logic.run(type(self).__name__, self.op, traced, held, args, kwargs, names - set(inputs))


def _is_variable(value: object) -> bool:
    return isinstance(value, nnx.Variable)


def _holds_variables(value: Any) -> bool:
    return any(map(_is_variable, jax.tree.leaves(value, is_leaf=_is_variable)))


def _value(field: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.get_value() if _is_variable(leaf) else leaf, field, is_leaf=_is_variable)
