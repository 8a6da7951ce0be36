"""The logic of a layer over the user's own op, free of any framework."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

from warplayers._layers.frozen import FrozenMapping, is_array, is_plain, thawed
from warplayers._support.arguments import suggestion
from warplayers._support.arrays import is_traced
from warplayers.core import Op, kernel_op


def as_op(owner: str, op: Any, config: Mapping[str, Any] | None = None) -> Op:
    """An op stays as it is. A bare kernel becomes one, in which the plain values of `config` are static."""
    if isinstance(op, Op):
        return op
    if isinstance(op, wp.Kernel):
        return _default_op(op, tuple(sorted(name for name, value in (config or {}).items() if is_plain(value))))
    if op is None:
        raise TypeError(f"{owner} names no op.\nIn the class, write op = wl.kernel_op(my_kernel), or op = my_kernel.")
    raise TypeError(f"{owner}: 'op' must be a Warp kernel, or come from wl.kernel_op or wl.function_op, but is {op!r}.")


@functools.lru_cache(maxsize=256)
def _default_op(kernel: wp.Kernel, static: tuple[str, ...]) -> Op:
    return kernel_op(kernel, static=static)


def checked_config(op: Any, params: Any, config: Any, *, may_be_traced: bool = False) -> FrozenMapping:
    """Checks the arguments of a `KernelLayer`, and returns its config, frozen."""
    owner, op = "KernelLayer", as_op("KernelLayer", op)
    for field, values in (("params", params), ("config", config)):
        if not isinstance(values, Mapping):
            raise TypeError(f"{owner}: '{field}' must map names of arguments to values, but is {values!r}.")
        for name in values:
            if name not in op.input_names:
                raise ValueError(
                    f"{owner}: '{field}' names {name!r}, which is no input of {op.name}."
                    f"{suggestion(name, op.input_names)}\nIts inputs are {op.input_names}."
                )
    for name in params:
        if name in config:
            raise ValueError(f"{owner}: {name!r} is in both 'params' and 'config'.\nKeep it in 'params' to train it.")
        check_trainable(owner, op, name)
    for name, value in config.items():
        if not may_be_traced and is_traced(value):
            raise TypeError(
                f"{owner}: {name!r} in 'config' is traced, but config is static.\n"
                "Make it with NumPy, put it in 'params', or pass it when calling the layer."
            )
    return config if isinstance(config, FrozenMapping) else FrozenMapping(owner, config)


def check_trainable(owner: str, op: Op, name: str) -> None:
    if name in op.static_names:
        raise ValueError(
            f"{owner}: {name!r} is a static argument of {op.name}, so it cannot be a parameter.\n"
            "Make it config, as a number or a tuple, or take it out of static=."
        )


def is_initializer(value: object) -> bool:
    return callable(value) and not isinstance(value, wp.Function)


def holds_floats(value: Any) -> bool:
    """Whether a field's value is one to train: an array of floats, or a struct with one."""
    return any(is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(value))


def first_value(owner: str, name: str, source: Any, new_key: Callable[[], jax.Array]) -> Any:
    """A parameter, from its value or its initialiser."""
    if not is_initializer(source):
        return as_parameter(owner, name, thawed(source))
    try:
        inspect.signature(source).bind(None)
    except TypeError:
        raise TypeError(
            f"{owner}: the initialiser of {name!r} must take a random key alone.\n"
            "Give it its shape, as in lambda key: initializer(key, (3, 4))."
        ) from None
    return as_parameter(owner, name, source(new_key()))


def as_parameter(owner: str, name: str, value: Any) -> Any:
    """An array of floats, or a struct of them. It is a copy, so donating it leaves the caller's array alone."""

    def as_floats(leaf: Any) -> jax.Array:
        array = leaf
        if not hasattr(leaf, "dtype"):  # Python's integers count as floats, but an array of integers does not.
            array = jnp.array(leaf) if holds_floats(leaf) else np.array(leaf)
            if array.dtype.kind in "iu":
                array = array.astype(float)
        if not jnp.issubdtype(array.dtype, jnp.floating):
            raise TypeError(
                f"{owner}: the parameter {name!r} holds {array.dtype}, but only floats can be trained.\n"
                "Convert it, or keep it apart as config."
            )
        # With its dtype named: a weak type would turn strong at the first update, and trace again.
        return jnp.array(array, jax.dtypes.canonicalize_dtype(array.dtype))

    return jax.tree.map(as_floats, value, is_leaf=lambda node: node is None or type(node) in (list, tuple))


def first_values(params: Mapping[str, Any], key_at: Callable[[int], jax.Array] | None, fix: str) -> dict[str, Any]:
    """The parameters of a `KernelLayer`. Keys go by the sorted names, whatever the order of `params`."""

    def new_key(index: int, name: str) -> jax.Array:
        if key_at is None:
            raise TypeError(f"KernelLayer: {name!r} is an initialiser, which needs a random key.\nPass {fix}.")
        return key_at(index)

    return {
        name: first_value("KernelLayer", name, params[name], functools.partial(new_key, index, name))
        for index, name in enumerate(sorted(params))
    }


def op_of(layer: object) -> Op:
    """The op of a `KernelModule`, as far as it is known without the values of the fields."""
    return as_op(type(layer).__name__, getattr(type(layer), "op", None))


def own_names(layer: object, base: type) -> set[str]:
    """The fields, properties and class attributes that a subclass of `base` adds to it."""
    names = {name for name in vars(layer) if not hasattr(base, name)}
    for cls in set(type(layer).__mro__) - set(base.__mro__):
        names |= {
            name for name, value in vars(cls).items() if not inspect.isfunction(value) and not hasattr(base, name)
        }
        # A field may have the name of a method, such as NNX's `train`. Linen adds "name" and "parent" to every class.
        names |= inspect.get_annotations(cls).keys() - {"name", "parent"}
    return names - {"op"}


def run(
    owner: str,
    op: Any,
    traced: Mapping[str, Any],
    config: Mapping[str, Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    other_fields: Collection[str] = (),
) -> Any:
    """Calls the op with the layer's own values. `args` fill the remaining inputs in order."""
    config = {name: thawed(value) for name, value in config.items()}
    op, own = as_op(owner, op, config), {**traced, **config}
    remaining = [name for name in op.input_names if name not in own]
    usage = f"Call it as layer({', '.join(remaining)})"
    if len(args) > len(remaining):
        raise TypeError(
            f"{owner}: got {len(args)} inputs, but its fields leave {len(remaining)} of {op.name}'s.\n{usage}."
        )
    given = dict(zip(remaining, args, strict=False))
    for name in kwargs:
        if name in own or name in given:
            raise TypeError(
                f"{owner}: got {name!r} by name, and also {'holds it' if name in own else 'by position'}.\n{usage}."
            )
    # An argument with a default would hide a misspelt field.
    for name in set(remaining) - given.keys() - kwargs.keys():
        if near := difflib.get_close_matches(name, other_fields, n=1, cutoff=0.75):
            raise TypeError(
                f"{owner}: nothing gives {name!r}, and the field {near[0]!r} matches no argument of {op.name}.\n"
                f"Rename the field, or pass {name!r} in the call."
            )
    return op(**own, **given, **kwargs)
