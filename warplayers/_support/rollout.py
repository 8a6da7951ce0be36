"""Many steps of a simulation, with gradients in little memory."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from warplayers._support.sharding import on_common_mesh, setting_mesh_of


class Rollout(NamedTuple):
    """What `rollout` returns."""

    final: Any
    """The state after the last step."""
    trajectory: Any
    """The state after each step, or what `record` made of it, stacked along a new first axis."""


def rollout(
    step: Callable[..., Any],
    state: Any,
    controls: Any = None,
    *,
    policy: Callable[..., Any] | None = None,
    length: int | None = None,
    record: Callable[[Any, Any], Any] | None = None,
    checkpoint: bool = True,
    has_aux: bool = False,
) -> Any:
    """Applies `step` again and again, over given controls or under a policy.

    Like `lax.scan`, it compiles at every call unless it is inside `jax.jit`.

    Args:
        step: A layer or a function, `step(state, control) -> state`. With neither `controls` nor `policy` it is
            called as `step(state)`.
        state: The first state, a pytree of arrays.
        controls: A pytree of arrays of shape `(T, ...)`, with one control for each step.
        policy: Computes each control, as `policy(state)`. If `controls` is given too, the call is
            `policy(state, controls[t])`: the way to hand it a reference, the time or a random key.
        length: The number of steps `T`. Needed where there are no `controls`.
        record: `record(state, control)` gives what to keep of each step, such as a cost, from the state after the step
            and the control that led to it. By default the state is kept.
        checkpoint: Keep about `sqrt(T)` states for the gradient and compute the others again, at the cost of one more
            forward pass. `False` keeps all `T`.
        has_aux: Whether `step` returns `(state, aux)`, as `rigid_body_step` does `with_contacts`.

    Returns:
        A `Rollout`: `final`, the last state, and `trajectory`, with a first axis of `T` that leaves out the first
        state. Under `jax.jit`, a trajectory that is not used takes no memory. With `has_aux`, a pair of that and the
        `aux` of every step, which has a first axis of `T` too.
    """
    length = _length(controls, length)

    def advance(state: Any, given: Any) -> tuple[Any, Any]:
        control = given
        if policy is not None:
            control = policy(state) if controls is None else policy(state, given)
        state = step(state) if policy is None and controls is None else step(state, control)
        state, aux = _state_and_aux(state) if has_aux else (state, None)
        return state, (state if record is None else record(state, control), aux)

    def first_step(state: Any) -> Any:
        return advance(state, jax.tree.map(lambda leaf: leaf[0], controls))[0]

    if length:
        state = _widen_like_result(first_step, state)
    state = on_common_mesh(state, controls)
    if jax.sharding.get_abstract_mesh().manual_axes and length:
        state = _vary_like_result(first_step, state)

    with setting_mesh_of(state):
        if checkpoint and _segment_length(length) > 1:
            state, (trajectory, aux) = _scan_in_segments(advance, state, controls, length)
        else:
            state, (trajectory, aux) = lax.scan(advance, state, controls, length)
    return (Rollout(state, trajectory), aux) if has_aux else Rollout(state, trajectory)


def _state_and_aux(result: Any) -> tuple[Any, Any]:
    """A state is often a named tuple of two, which must not pass for the pair."""
    if type(result) not in (tuple, list) or len(result) != 2:
        raise TypeError(
            f"rollout: with has_aux=True, 'step' must return a pair (state, aux), but gave a {type(result).__name__}.\n"
            "For a rigid body's contacts, pass with_contacts=True to its step."
        )
    return result[0], result[1]


def _scan_in_segments(advance: Callable[[Any, Any], tuple[Any, Any]], state: Any, controls: Any, length: int) -> Any:
    segment = _segment_length(length)

    def advance_segment(state: Any, given: Any) -> tuple[Any, Any]:
        return lax.scan(advance, state, given, segment)

    count, left_over = divmod(length, segment)
    split = count * segment
    grouped = jax.tree.map(lambda leaf: jnp.asarray(leaf)[:split].reshape(count, segment, *leaf.shape[1:]), controls)
    state, trajectory = lax.scan(jax.checkpoint(advance_segment, prevent_cse=False), state, grouped, count)
    trajectory = jax.tree.map(lambda leaf: leaf.reshape(split, *leaf.shape[2:]), trajectory)
    if left_over:
        state, tail = lax.scan(advance, state, jax.tree.map(lambda leaf: leaf[split:], controls), left_over)
        trajectory = jax.tree.map(lambda *parts: jnp.concatenate(parts), trajectory, tail)
    return state, trajectory


def _widen_like_result(step: Callable[[Any], Any], state: Any) -> Any:
    """A step takes lists, integers and mixed precisions, but a loop must start with the types that it goes on with."""
    dtypes = {getattr(leaf, "dtype", None) for leaf in jax.tree.leaves(state)}
    if len(dtypes) == 1 and all(dtype is not None and jnp.issubdtype(dtype, jnp.floating) for dtype in dtypes):
        return state

    def widened(result: Any, given: Any) -> Any:
        if not jnp.issubdtype(result.dtype, jnp.floating):
            return given
        given = jnp.asarray(given)
        return given.astype(jnp.result_type(given, result.dtype))

    results = jax.eval_shape(step, state)
    try:
        return jax.tree.map(widened, results, state)
    except (TypeError, ValueError):
        return state  # The scan explains a mismatch better.


def _vary_like_result(step: Callable[[Any], Any], state: Any) -> Any:
    """Under `shard_map`, a first state that all devices share must be marked as varying wherever a later one is."""
    leaves, structure = jax.tree.flatten(state)
    while True:
        results = jax.make_jaxpr(step)(jax.tree.unflatten(structure, leaves)).out_avals
        missing = [
            tuple(result.manual_axis_type.varying - jax.typeof(leaf).manual_axis_type.varying)
            for leaf, result in zip(leaves, results, strict=False)  # The scan explains a mismatch better.
        ]
        if not any(missing) or len(results) != len(leaves):
            return jax.tree.unflatten(structure, leaves)
        leaves = [lax.pcast(leaf, axes, to="varying") for leaf, axes in zip(leaves, missing, strict=True)]


def _segment_length(length: int) -> int:
    """About `sqrt(length)`. A divisor is preferred, because left-over steps compile the step a second time."""
    root = math.isqrt(length)
    return next((size for size in range(root, root // 2, -1) if length % size == 0), root)


def _length(controls: Any, length: int | None) -> int:
    if callable(controls):
        raise TypeError(
            "rollout: 'controls' takes arrays, but got a function.\n"
            "To run a policy, call rollout(step, state, policy=..., length=...)."
        )
    shapes: list[tuple[int, ...]] = [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(controls)]
    if () in shapes:
        raise ValueError(
            "rollout: 'controls' holds a single number, but every leaf must be an array of shape (steps, ...).\n"
            "Convert lists with jnp.asarray, and repeat a constant control with jnp.broadcast_to."
        )
    lengths = {shape[0] for shape in shapes}
    if length is not None:
        try:
            lengths.add(operator.index(length))
        except TypeError:
            raise TypeError(
                f"rollout: 'length' must be a Python integer, but got {length!r}.\nUnder jax.jit, make it static."
            ) from None
        if length < 0:
            raise ValueError(f"rollout: 'length' must not be negative, but is {length}.")
    if not lengths:
        raise ValueError("rollout: the number of steps is unknown.\nGive 'controls' or 'length'.")
    if len(lengths) > 1:
        also = "" if length is None else f" and 'length' is {length}"
        raise ValueError(
            f"rollout: the number of steps is ambiguous: 'controls' has the shapes {shapes}{also}.\n"
            "The first axis of every control counts the steps. To run a batch, use jax.vmap."
        )
    return lengths.pop()
