"""Turns the arguments of `ParticleSystem` into private NumPy arrays, or says what is wrong with them."""

import jax
import numpy as np
from numpy.typing import ArrayLike


def _finite(name: str, value: ArrayLike) -> np.ndarray:
    try:
        array = np.array(value, dtype=np.float64)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(
            f"ParticleSystem: '{name}' is traced, but a system is static.\nBuild the system outside jax.jit and "
            "jax.grad, and give what varies to particle_step, or name it in a layer's 'learn'."
        ) from None
    except (TypeError, ValueError):
        raise TypeError(f"ParticleSystem: '{name}' must be an array of numbers, but got {value!r}.") from None
    if not np.isfinite(array).all():
        raise ValueError(f"ParticleSystem: '{name}' holds None, NaN or infinity, but must be finite.")
    return array


def _check_sign(name: str, array: np.ndarray, positive: bool) -> None:
    if np.any(array <= 0.0 if positive else array < 0.0):
        hint = "\nTo hold a particle still, name it in 'pinned'." if name == "mass" else ""
        rule = "be positive" if positive else "not be negative"
        raise ValueError(f"ParticleSystem: '{name}' must {rule}, but holds {array.min():g}.{hint}")


def number(name: str, value: ArrayLike) -> float:
    """One number that is not negative."""
    array = _finite(name, value)
    if array.shape != ():
        raise ValueError(f"ParticleSystem: '{name}' must be one number, but has the shape {array.shape}.")
    _check_sign(name, array, positive=False)
    return float(array)


def vector(name: str, value: ArrayLike) -> np.ndarray:
    array = _finite(name, value)
    if array.shape != (3,):
        raise ValueError(f"ParticleSystem: '{name}' needs the shape (3,), but has {array.shape}.")
    return array


def per_element(name: str, value: ArrayLike, count: int, element: str, *, positive: bool = False) -> np.ndarray:
    """`count` values that are not negative, from as many or from one."""
    array = _finite(name, value)
    if array.shape not in ((), (count,)):
        raise ValueError(
            f"ParticleSystem: '{name}' has the shape {array.shape}.\n"
            f"Give one number, or one for each {element}: ({count},)."
        )
    _check_sign(name, array, positive)
    return np.full(count, array)


def rows(name: str, value: ArrayLike, width: int) -> np.ndarray:
    array = _finite(name, value)
    if array.size == 0:
        return np.zeros((0, width))
    if array.ndim != 2 or array.shape[1] != width:
        hint = "\nPut a single row in a list." if array.shape == (width,) else ""
        raise ValueError(f"ParticleSystem: '{name}' needs the shape (count, {width}), but has {array.shape}.{hint}")
    return array


def indices(name: str, value: ArrayLike, width: int, count: int) -> np.ndarray:
    """Rows of particle indices. The kernels check no bounds, so this check is what keeps them safe."""
    array = rows(name, value, width)
    if (bad := np.argwhere((array < 0) | (array >= count) | (array != np.floor(array)))).size:
        raise ValueError(
            f"ParticleSystem: row {bad[0, 0]} of '{name}' holds {array[tuple(bad[0])]:g}, "
            f"but the particles are numbered from 0 to {count - 1}."
        )
    return array.astype(np.int32)
