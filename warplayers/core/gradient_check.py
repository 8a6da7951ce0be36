"""`check_gradients`: reverse mode against forward mode and against finite differences."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from warplayers.core.op import Op

_DIRECTIONS = 3
"""For each input. A wrong gradient is all but sure to show along one of them."""


def check_gradients(fn: Callable[..., Any], *args: Any, tolerance: float | None = None, seed: int = 0) -> None:
    """Raises `AssertionError` if reverse mode disagrees with forward mode or with finite differences.

    Each floating-point array or Python float in `args` is moved along a few random directions, and the change in a
    random weighting of the results is found in all three ways. Forward mode is left out if `fn` has none. The error
    names each input that disagrees, and says by how much.

    Finite differences need `fn` to be smooth around `args`, so keep clear of kinks, ties and jumps. They also disagree
    with a gradient that is not meant to be the derivative, such as that of a `nondiff` input: close over such inputs.

    Args:
        fn: A JAX function, such as an op. It may take and return pytrees.
        *args: The point at which to check. Whatever is not floating-point is passed on as it is.
        tolerance: The largest difference, as a share of a typical change along such a direction. By default the cube
            root of the precision: 0.5% in float32 and 6e-6 in float64. Finite differences get their own estimated
            error on top of it.
        seed: For the directions and the weights.
    """
    paths_and_leaves, structure = jax.tree.flatten_with_path(args)
    leaves = [leaf for _, leaf in paths_and_leaves]
    places = [i for i, leaf in enumerate(leaves) if _is_float(leaf)]
    name = getattr(fn, "__name__", type(fn).__name__)

    def results(values: Sequence[jax.Array]) -> list[jax.Array]:
        given = dict(zip(places, values, strict=True))
        returned = fn(*jax.tree.unflatten(structure, [given.get(i, leaf) for i, leaf in enumerate(leaves)]))
        return [jnp.asarray(leaf) for leaf in jax.tree.leaves(returned) if _is_float(leaf)]

    point = [jnp.asarray(leaves[i]) for i in places]
    values, pull_back = jax.vjp(results, point)
    if not any(x.size for x in point) or not any(y.size for y in values):
        raise ValueError(f"check_gradients: {name} must take and return floating-point values, or it has no gradient.")
    if not all(np.isfinite(_wide(y)).all() for y in values):
        raise ValueError(f"check_gradients: {name} is not finite at these arguments. Check it at others.")
    probe = _Probe(results, point, values, np.random.default_rng(seed), tolerance)
    (gradients,) = pull_back(probe.weights)
    findings = [
        f"  {_label(fn, paths_and_leaves[place][0])}: {finding}"
        for number, place in enumerate(places)
        for finding in probe.disagreements(number, _wide(gradients[number]))
    ]
    if findings:
        raise AssertionError("\n".join([f"check_gradients: the gradient of {name} is wrong for", *findings]))


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or (hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jnp.floating))


def _wide(array: Any) -> np.ndarray:
    return np.asarray(array).astype(np.float64)


def _label(fn: Callable[..., Any], path: Sequence[Any]) -> str:
    names: Sequence[str] = fn.input_names if isinstance(fn, Op) else _positional_names(fn)
    position = path[0].idx
    name = names[position] if position < len(names) else f"args[{position}]"
    return name + jax.tree_util.keystr(tuple(path[1:]))


def _positional_names(fn: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class _Probe:
    """Measures the slope of a weighted sum of the results, along one input at a time."""

    def __init__(
        self,
        results: Callable[[Sequence[jax.Array]], list[jax.Array]],
        point: list[jax.Array],
        values: list[jax.Array],
        random: np.random.Generator,
        tolerance: float | None,
    ) -> None:
        self.results, self.point, self.random = results, point, random
        self.weights = [jnp.asarray(random.standard_normal(y.shape), y.dtype) for y in values]
        self.precision = max(float(jnp.finfo(array.dtype).eps) for array in (*point, *values))
        self.tolerance = self.precision ** (1 / 3) if tolerance is None else tolerance
        terms = [_wide(weight) * _wide(y) for weight, y in zip(self.weights, values, strict=True)]
        self.rounding = self.precision * float(np.sqrt(sum(np.sum(term**2) for term in terms)))

    def weighted(self, arrays: Sequence[jax.Array]) -> float:
        return float(sum(np.sum(_wide(w) * _wide(y)) for w, y in zip(self.weights, arrays, strict=True)))

    def along(self, number: int, x: jax.Array) -> list[jax.Array]:
        return self.results([*self.point[:number], x, *self.point[number + 1 :]])

    def forward_mode(self, number: int, direction: jax.Array) -> tuple[float, float] | None:
        try:
            return self.weighted(jax.jvp(lambda x: self.along(number, x), (self.point[number],), (direction,))[1]), 0.0
        except NotImplementedError:
            return None
        except TypeError as error:
            if "custom_vjp" not in str(error):
                raise
            return None

    def differences(self, number: int, direction: jax.Array) -> tuple[float, float]:
        """The slope and its likely error, from the step at which halving it changes the least."""
        x = self.point[number]
        steps = self.precision ** (1 / 3) * 2.0 ** np.arange(1, -7, -1)

        def slope(step: float) -> float:
            ahead, behind = (self.weighted(self.along(number, x + sign * step * direction)) for sign in (1, -1))
            return (ahead - behind) / (2 * step)

        slopes = np.array([slope(float(step)) for step in steps])
        errors = np.nan_to_num(4 * np.abs(np.diff(slopes)) + 4 * self.rounding / steps[1:], nan=np.inf)
        return float(slopes[1:][errors.argmin()]), float(errors.min())

    def disagreements(self, number: int, gradient: np.ndarray) -> Iterator[str]:
        x = self.point[number]
        if not np.isfinite(gradient).all():
            yield f"reverse mode gives {np.sum(~np.isfinite(gradient))} entries that are not finite"
            return
        size = float(np.sqrt(np.mean(_wide(x) ** 2))) if x.size else 0.0
        directions = [
            jnp.asarray(self.random.standard_normal(x.shape) * (size or 1), x.dtype) for _ in range(_DIRECTIONS)
        ]
        reverse = np.array([np.sum(gradient * _wide(direction)) for direction in directions])
        for method, measure in (("forward mode", self.forward_mode), ("finite differences", self.differences)):
            measured = [measure(number, direction) for direction in directions]
            if None in measured:
                continue
            slopes, errors = np.array(measured).T
            typical = max(np.linalg.norm(gradient) * (size or 1), np.abs(slopes).max())
            excess = np.abs(reverse - slopes) - errors - self.tolerance * typical - 16 * self.rounding
            if not (excess <= 0).all():
                worst = np.nan_to_num(excess, nan=np.inf).argmax()
                got, expected = reverse[worst], slopes[worst]
                share = abs(got - expected) / max(abs(got), abs(expected))
                slopes_found = f"reverse mode gives {got:.6g} and {method} {expected:.6g}"
                yield f"along a random direction, {slopes_found} ({share:.2%} off)"
