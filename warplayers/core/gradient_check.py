"""`check_gradients`: reverse mode against forward mode and against finite differences."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from warplayers.core.op import Op

_Function: TypeAlias = Callable[[Sequence[jax.Array]], list[jax.Array]]

_DIRECTIONS = 3
"""For each input. A wrong gradient is all but sure to show along one of them."""
_OCTAVES = np.arange(5, -15, -1)
"""The steps of the finite differences, as powers of two times the cube root of the precision."""
_SHARP = 0.1
"""Finite differences with a larger share of error do not vouch for a gradient."""


def check_gradients(fn: Callable[..., Any], *args: Any, tolerance: float | None = None, seed: int = 0) -> None:
    """Raises `AssertionError` if reverse mode disagrees with forward mode or with finite differences.

    Each floating-point array or Python float in `args` is moved along a few random directions, and the change in a
    random weighting of the results is found in all three ways. Forward mode is left out if `fn` has none. The error
    names each input that disagrees, and says by how much.

    Finite differences need `fn` to be smooth around `args`, so keep clear of kinks, ties and jumps. If they do not
    settle, forward mode alone decides, and without that there is a warning. They also disagree with a gradient that is
    not meant to be the derivative, as behind `jax.lax.stop_gradient`: close over such inputs. If `fn` is itself an op,
    its `static` and `nondiff` inputs are left alone.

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
    positions = [i for i, (path, x) in enumerate(paths_and_leaves) if _is_float(x) and not _has_no_gradient(fn, path)]
    name = getattr(fn, "__name__", type(fn).__name__)

    def results(values: Sequence[jax.Array]) -> list[jax.Array]:
        given = dict(zip(positions, values, strict=True))
        returned = fn(*jax.tree.unflatten(structure, [given.get(i, leaf) for i, leaf in enumerate(leaves)]))
        return [jnp.asarray(leaf) for leaf in jax.tree.leaves(returned) if _is_float(leaf)]

    point = [jnp.asarray(leaves[i]) for i in positions]
    values, pull_back = jax.vjp(results, point)
    if not any(x.size for x in point) or not any(y.size for y in values):
        raise ValueError(f"check_gradients: {name} must take and return floating-point values, or it has no gradient.")
    if not all(np.isfinite(_float64(y)).all() for y in values):
        raise ValueError(f"check_gradients: {name} is not finite at these arguments. Check it at others.")
    probe = _Probe(_jitted_if_possible(results, point), point, values, np.random.default_rng(seed), tolerance)
    (gradients,) = pull_back(probe.weights)
    findings = []
    for number, position in enumerate(positions):
        label = _label(fn, paths_and_leaves[position][0])
        with np.errstate(all="ignore"):
            found, is_tested = probe.disagreements(number, _float64(gradients[number]))
        findings += [f"  {label}: {finding}" for finding in found]
        if not is_tested:
            warnings.warn(
                f"check_gradients: the gradient of {name} is unchecked for {label}. There is no forward mode, and "
                "finite differences do not settle. Check it in float64, or at other arguments.",
                stacklevel=2,
            )
    if findings:
        raise AssertionError("\n".join([f"check_gradients: the gradient of {name} is wrong for", *findings]))


def _jitted_if_possible(function: _Function, point: Sequence[jax.Array]) -> _Function:
    """It is called hundreds of times, and a `lax.scan` outside `jit` compiles at each.

    It has already run without `jit`, so any error here only means that it needs concrete values.
    """
    jitted = jax.jit(function)
    try:
        jitted.trace(point)
    except Exception:
        return function
    return jitted


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or (hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jnp.floating))


def _has_no_gradient(fn: Callable[..., Any], path: Sequence[Any]) -> bool:
    """Whether it is an input, or a field of one, that an op declares to have no gradient."""
    if not isinstance(fn, Op) or path[0].idx >= len(fn.input_names):
        return False
    dotted = jax.tree_util.keystr(tuple(path[1:]), simple=True, separator=".")
    held = (*fn.static_names, *fn._roles.nondiff)
    return any(f"{fn.input_names[path[0].idx]}.{dotted}.".startswith(f"{name}.") for name in held)


def _float64(array: Any) -> np.ndarray:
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


class _Lines(NamedTuple):
    """Directions in which to move an input, reverse mode's slope along each, and the size that such slopes have."""

    directions: list[jax.Array]
    reverse: np.ndarray
    typical: float


class _Slopes(NamedTuple):
    """Along each direction. `error` is the method's own, and `noise` is the rounding in the function's results."""

    slopes: np.ndarray
    error: float
    noise: float

    def are_known_to(self, share: float) -> bool:
        """Whether the error is within that share of the slopes, or the function is flat."""
        return bool(self.error <= share * np.abs(self.slopes).max() or not self.slopes.any())


class _Probe:
    """Measures the slope of a weighted sum of the results, along one input at a time."""

    def __init__(
        self,
        results: _Function,
        point: list[jax.Array],
        values: list[jax.Array],
        random: np.random.Generator,
        tolerance: float | None,
    ) -> None:
        self.results, self.point, self.random = results, point, random
        self.weights = [jnp.asarray(random.standard_normal(y.shape), y.dtype) for y in values]
        self.precision = max(float(jnp.finfo(array.dtype).eps) for array in (*point, *values))
        self.tolerance = self.precision ** (1 / 3) if tolerance is None else tolerance
        terms = [_float64(weight) * _float64(y) for weight, y in zip(self.weights, values, strict=True)]
        self.rounding = self.precision * float(np.sqrt(sum(np.sum(term**2) for term in terms)))

    def weighted(self, arrays: Sequence[jax.Array]) -> float:
        return float(sum(np.sum(_float64(w) * _float64(y)) for w, y in zip(self.weights, arrays, strict=True)))

    def along(self, number: int, x: jax.Array) -> list[jax.Array]:
        return self.results([*self.point[:number], x, *self.point[number + 1 :]])

    def forward_mode(self, number: int, direction: jax.Array) -> float | None:
        try:
            return self.weighted(jax.jvp(lambda x: self.along(number, x), (self.point[number],), (direction,))[1])
        except NotImplementedError:
            return None
        except TypeError as error:
            if "custom_vjp" not in str(error):
                raise
            return None

    def slope(self, number: int, direction: jax.Array, step: float) -> float:
        x = self.point[number]
        ahead, behind = (self.weighted(self.along(number, x + sign * step * direction)) for sign in (1, -1))
        return (ahead - behind) / (2 * step)

    def differences(self, number: int, lines: _Lines) -> _Slopes:
        """From the first step that bears out reverse mode, or else from the one at which the slopes settle best.

        No one step suits every function: cancellation needs a long one, and a kink or a pole nearby a short one.
        """
        steps = self.precision ** (1 / 3) * 2.0**_OCTAVES
        slopes = np.empty((len(steps), _DIRECTIONS))
        for row in np.argsort(np.abs(_OCTAVES), kind="stable"):
            slopes[row] = [self.slope(number, direction, float(steps[row])) for direction in lines.directions]
            if (np.abs(slopes[row] - lines.reverse) <= self.tolerance * lines.typical).all():
                return _Slopes(slopes[row], 0.0, self.rounding)
        jitter = np.nan_to_num(steps[1:] * np.abs(np.diff(slopes, axis=0)).max(axis=1), nan=np.inf, posinf=np.inf)
        # Whatever disturbs the results over a short step does so over a longer one too.
        errors = 4 * (np.maximum.accumulate(jitter[::-1])[::-1] + self.rounding) / steps[1:]
        sizes = np.abs(slopes[1:]).max(axis=1)
        # The shortest steps have too few below them to show their error.
        best = np.nan_to_num(errors / sizes, nan=np.inf, posinf=np.inf)[:-2].argmin()
        noise = min(jitter[(jitter > 0) & np.isfinite(jitter)], default=0.0)
        return _Slopes(slopes[1:][best], float(errors[best]), max(self.rounding, noise))

    def lines(self, number: int, gradient: np.ndarray, scale: np.ndarray | float) -> _Lines:
        x = self.point[number]
        directions = [jnp.asarray(self.random.standard_normal(x.shape) * scale, x.dtype) for _ in range(_DIRECTIONS)]
        reverse = np.array([np.sum(gradient * _float64(direction)) for direction in directions])
        return _Lines(directions, reverse, float(np.linalg.norm(gradient * scale)))

    def disagreement(self, method: str, lines: _Lines, found: _Slopes) -> Iterator[str]:
        typical = max(lines.typical, np.abs(found.slopes).max())
        excess = np.abs(lines.reverse - found.slopes) - found.error - self.tolerance * typical - 16 * found.noise
        if not (excess <= 0).all():
            worst = np.nan_to_num(excess, nan=np.inf).argmax()
            got, expected = lines.reverse[worst], found.slopes[worst]
            share = abs(got - expected) / max(abs(got), abs(expected))
            slopes = f"reverse mode gives {got:.6g} and {method} {expected:.6g}"
            yield f"along a random direction, {slopes} ({share:.2%} off)"

    def disagreements(self, number: int, gradient: np.ndarray) -> tuple[list[str], bool]:
        """What is wrong with an input's gradient, and whether it could be put to the test."""
        if not np.isfinite(gradient).all():
            return [f"reverse mode gives {np.sum(~np.isfinite(gradient))} entries that are not finite"], True
        sizes = np.nan_to_num(np.abs(_float64(self.point[number])), posinf=0.0)
        size = float(np.sqrt(np.mean(sizes**2))) if sizes.any() else 1.0
        lines = self.lines(number, gradient, size)
        differences = self.differences(number, lines)
        findings: list[str] = []
        forward = [self.forward_mode(number, direction) for direction in lines.directions]
        if None not in forward:
            findings += self.disagreement("forward mode", lines, _Slopes(np.array(forward), 0.0, differences.noise))
        if not differences.are_known_to(_SHARP):
            # Small entries among large ones may have left the function's domain. Move each by a share of itself.
            lines = self.lines(number, gradient, np.where(sizes > 0, sizes, size))
            differences = self.differences(number, lines)
        if differences.are_known_to(1.0):
            findings += self.disagreement("finite differences", lines, differences)
        return findings, bool(findings) or None not in forward or differences.are_known_to(_SHARP)
