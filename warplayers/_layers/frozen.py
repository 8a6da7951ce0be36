"""Values made fit for a static field: private copies that hash and compare by content."""

import ctypes
import functools
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np


def is_array(value: object) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


class Frozen:
    """An array, or a pytree such as a struct's value. JAX and optimisers see no leaves in it."""

    def __init__(self, value: Any) -> None:
        leaves, self._structure = jax.tree.flatten(value)
        self._leaves = tuple(map(_read_only_copy, leaves))

    @property
    def value(self) -> Any:
        return jax.tree.unflatten(self._structure, self._leaves)

    @functools.cached_property
    def _content(self) -> tuple:
        return self._structure, *map(_content, self._leaves)

    def __hash__(self) -> int:
        return hash(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self._content == other._content

    def __deepcopy__(self, memo: Any) -> "Frozen":
        return self

    def __repr__(self) -> str:
        return repr(jax.tree.map(lambda leaf: jax.typeof(leaf) if is_array(leaf) else leaf, self.value))


class FrozenMapping(Mapping[str, Any]):
    """Values by name. Unlike a tuple of them, it tells 1 from 1.0, which a generic kernel does too."""

    def __init__(self, owner: str, values: Mapping[str, Any]) -> None:
        self._values = {name: Frozen(thawed(frozen(owner, name, values[name]))) for name in sorted(values)}

    def __getitem__(self, name: str) -> Any:
        return self._values[name].value

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(tuple(self._values.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenMapping) and self._values == other._values

    def __repr__(self) -> str:
        return repr(self._values)


def frozen(owner: str, name: str, value: Any) -> Any:
    """Numbers stay as they are, lists and Warp's vectors become tuples, and arrays and structs become `Frozen`."""
    value = _tuples(value)
    leaves = jax.tree.leaves(value)
    for leaf in leaves:
        try:
            hash(None if is_array(leaf) else leaf)
        except TypeError:
            raise TypeError(
                f"{owner}: {name!r} is static, but a {type(leaf).__name__} is not hashable.\n"
                "Use a number, a tuple or an array, and for a struct a dict or a named tuple."
            ) from None
    return value if is_plain(value) else Frozen(value)


def thawed(value: Any) -> Any:
    return value.value if isinstance(value, Frozen) else value


def is_plain(value: Any) -> bool:
    """Whether it is one object other than an array, or a tuple of such."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return value is None or (jax.tree_util.all_leaves([value]) and not is_array(value))


def _tuples(value: Any) -> Any:
    if isinstance(value, ctypes.Array):  # wp.vec3, wp.mat33 and the like, which can be changed in place.
        value = np.array(value).reshape(getattr(value, "_shape_", -1)).tolist()
    if type(value) in (list, tuple):
        return tuple(map(_tuples, value))
    return {key: _tuples(item) for key, item in value.items()} if isinstance(value, Mapping) else value


def _is_opaque(array: Any) -> bool:
    """Whether NumPy cannot read it."""
    return isinstance(array, jax.core.Tracer) or jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _read_only_copy(leaf: Any) -> Any:
    if not is_array(leaf) or _is_opaque(leaf):
        return leaf
    copy = np.array(leaf)
    copy.flags.writeable = False
    return copy


def _content(leaf: Any) -> Any:
    if not is_array(leaf):
        return type(leaf), repr(leaf) if isinstance(leaf, float) else leaf
    if _is_opaque(leaf):
        return id(leaf)
    return leaf.shape, leaf.dtype, hashlib.blake2b(leaf.tobytes()).digest()
