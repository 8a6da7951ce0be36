"""The layers over a user's own op, as Equinox modules."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import warp as wp

from warplayers._layers import kernel as logic
from warplayers._layers.frozen import frozen
from warplayers._support.arguments import set_fields
from warplayers.core import Op

__all__ = ["KernelLayer", "KernelModule"]


class KernelLayer(eqx.Module):
    """A layer that holds some of an op's inputs, and is called with the others.

    Args:
        op: From `wl.kernel_op` or `wl.function_op`. Or a bare Warp kernel, whose last argument is its output, and in
            which the numbers and tuples of `config` are static arguments.
        params: The inputs to train, by name: arrays of floats, or initialisers that make one from a random key.
        config: The inputs that stay fixed, by name: numbers, tuples, arrays or Warp objects. No optimiser sees them.
        key: For the initialisers.
    """

    op: Op | wp.Kernel = eqx.field(static=True)
    params: dict[str, Any]
    config: Mapping[str, Any] = eqx.field(static=True)

    def __init__(
        self,
        op: Op | wp.Kernel,
        params: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
        *,
        key: jax.Array | None = None,
    ) -> None:
        params = {} if params is None else params
        self.op, self.config = op, logic.checked_config(op, params, {} if config is None else config)
        key_at = None if key is None else lambda index: jax.random.fold_in(key, index)
        self.params = logic.first_values(params, key_at, "key=jax.random.key(0)")

    def __call__(self, /, *args: Any, key: jax.Array | None = None, **kwargs: Any) -> Any:
        """The op's result for its remaining inputs. `key` is ignored, unless one of them has that name."""
        kwargs |= _key_if_taken(logic.as_op("KernelLayer", self.op), {*self.params, *self.config}, key)
        return logic.run("KernelLayer", self.op, self.params, self.config, args, kwargs)


class KernelModule(eqx.Module):
    """The base of a layer whose fields are matched to an op's inputs by name. It is called with the other inputs.

    ```py
    class Blur(KernelModule):
        op = wl.kernel_op(blur, static="radius")
        gain: jax.Array
        radius: int = 2
    ```

    Arrays are parameters. A field is static if the op's argument is, or if it is declared with
    `eqx.field(static=True)`. Where `op` is a bare Warp kernel, the static fields become its static arguments.
    """

    if TYPE_CHECKING:
        op: ClassVar[Op | wp.Kernel]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        op = getattr(cls, "op", None)
        for name in set(inspect.get_annotations(cls)) & set(op.static_names if isinstance(op, Op) else ()):
            declared = vars(cls).get(name, dataclasses.MISSING)
            if not isinstance(declared, dataclasses.Field) and "ClassVar" not in str(cls.__annotations__[name]):
                setattr(cls, name, eqx.field(static=True, default=declared))

    def __check_init__(self) -> None:
        owner, op = type(self).__name__, logic.op_of(self)
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name in op.input_names and field.metadata.get("static"):
                if field.name in op.static_names and logic.holds_floats(value):
                    logic.check_trainable(owner, op, field.name)
                set_fields(self, **{field.name: frozen(owner, field.name, value)})

    def __call__(self, /, *args: Any, key: jax.Array | None = None, **kwargs: Any) -> Any:
        """The op's result for its remaining inputs. `key` is ignored, unless one of them has that name."""
        op, names = logic.op_of(self), logic.own_names(self, KernelModule)
        leaves = {field.name for field in dataclasses.fields(self) if not field.metadata.get("static")}
        held = {name: getattr(self, name) for name in op.input_names if name in names}
        traced = {name: held.pop(name) for name in leaves & held.keys()}
        kwargs |= _key_if_taken(op, names, key)
        return logic.run(type(self).__name__, self.op, traced, held, args, kwargs, names - set(op.input_names))


def _key_if_taken(op: Op, held: set[str], key: jax.Array | None) -> dict[str, jax.Array]:
    return {"key": key} if key is not None and "key" in op.input_names and "key" not in held else {}
