"""Records the launches that a library makes, and replays each as an op."""

import collections
import contextlib
import ctypes
import dataclasses
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

import warplayers as wl
from warplayers.core import frontend
from warplayers.core.analysis.aliases import Aliases
from warplayers.core.analysis.indices import Indices
from warplayers.core.frontend import types


@dataclasses.dataclass
class Launch:
    kernel: wp.Kernel
    dim: tuple
    block_dim: int | None
    before: dict
    after: dict
    addresses: dict
    """Of the arguments that are arrays."""
    owner: object
    """It keeps alive the grids and meshes whose ids are among the arguments."""

    @property
    def changes(self):
        pairs = zip(jax.tree.leaves(self.before), jax.tree.leaves(self.after), strict=True)
        return sum(int(np.sum(a != b)) for a, b in pairs)


def _columns(array, annotation):
    if (fields := types.struct_fields(annotation)) is None:
        return np.array(array)
    return {name: _columns(array[name], field) for name, field in fields.items()}


def _snapshot(value, annotation):
    """A copy of an argument, as an op takes it."""
    if (fields := types.struct_fields(annotation)) is not None:
        return {name: _snapshot(getattr(value, name), field) for name, field in fields.items()}
    if types.is_plain_array(annotation):
        array = wp.zeros((0,) * annotation.ndim, annotation.dtype, "cpu") if value is None else value
        return _columns(array.numpy(), annotation.dtype)
    kind = types.describe(annotation)
    value = np.array(value) if isinstance(value, ctypes.Array) else getattr(value, "value", value)
    return np.array(value).astype(kind.scalar).reshape(kind.shape)


@contextlib.contextmanager
def recording(owner):
    """Yields a dict that gets one launch of each kernel: the one that changes the most."""
    launches = {}

    def recorder(launch):
        def record(kernel, dim, inputs=(), outputs=(), **options):
            values = [*inputs, *outputs]
            concrete = kernel.add_overload(kernel.infer_argument_types(values)) if kernel.is_generic else kernel
            annotations = types.parameter_types(concrete)
            named = dict(zip(annotations, values, strict=True))
            before = {name: _snapshot(named[name], kind) for name, kind in annotations.items()}
            result = launch(kernel, dim=dim, inputs=inputs, outputs=outputs, **options)
            after = {name: _snapshot(named[name], kind) for name, kind in annotations.items()}
            addresses = {name: value.ptr for name, value in named.items() if isinstance(value, wp.array) and value.size}
            shape = tuple(map(int, np.atleast_1d(dim)))
            found = Launch(concrete, shape, options.get("block_dim"), before, after, addresses, owner)
            if all(shape) and found.changes >= launches.get(concrete, found).changes:
                launches[concrete] = found
            return result

        return record

    patches = {"launch": recorder(wp.launch), "launch_tiled": recorder(wp.launch_tiled)}
    with mock.patch.multiple(wp, **patches), wp.ScopedDevice("cpu"):
        yield launches


def as_function(launch):
    """The launch as a function of its arguments, which returns the arrays that it writes. And those arguments."""
    annotations = types.parameter_types(launch.kernel)
    indices = Indices(Aliases(frontend.translate(launch.kernel, annotations, {}, block_dim=launch.block_dim or 1)))
    written = {path[0] for path in indices.aliases.arguments if indices.kinds(path) - {"read"}}
    names_at = collections.defaultdict(list)
    for name, address in launch.addresses.items():
        names_at[address].append(name)
    alias = dict(names for names in names_at.values() if len(names) == 2 and written.intersection(names))
    inout = [name for name in annotations if name in written - {*alias, *alias.values()}]
    op = wl.kernel_op(launch.kernel, inout=inout, alias=alias, dim=launch.dim, block_dim=launch.block_dim)

    def function(arguments):
        results = op(**arguments)
        return dict(zip(op.output_names, results if len(op.output_names) > 1 else [results], strict=True))

    return function, {name: launch.before[name] for name in op.input_names}


def _is_float(array):
    return array.dtype.kind == "f" and array.size > 0


def check_values(launch):
    function, arguments = as_function(launch)
    for name, found in function(arguments).items():
        for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(launch.after[name]), strict=True):
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if _is_float(theirs) else 0
            np.testing.assert_allclose(ours, theirs, 1e-5 * _is_float(theirs), 1e-5 * scale, err_msg=name, strict=True)


def on_floats(launch):
    """The launch as a function from its float arrays to those that it writes. And the point at which it was made."""
    function, arguments = as_function(launch)
    leaves, structure = jax.tree.flatten(arguments)

    def of_floats(floats):
        rest = iter(floats)
        results = function(structure.unflatten(next(rest) if _is_float(leaf) else leaf for leaf in leaves))
        return [result for result in jax.tree.leaves(results) if _is_float(result)]

    return of_floats, [jnp.asarray(leaf) for leaf in leaves if _is_float(leaf)]


def _differences(function, point, direction):
    step = 2e-3
    moved = lambda sign: [x + sign * step * dx for x, dx in zip(point, direction, strict=True)]
    return [(np.float64(a) - b) / (2 * step) for a, b in zip(function(moved(1)), function(moved(-1)), strict=True)]


def check_derivatives(launch):
    """Compares reverse mode with forward mode, along each input in turn. False if no float leads to another."""
    function, point = on_floats(launch)
    if not point or not jax.eval_shape(function, point):
        return False
    random = np.random.default_rng(0)
    results, pull_back = jax.vjp(jax.jit(function), point)
    weights = [random.normal(size=result.shape).astype(result.dtype) for result in results]
    (gradients,) = pull_back(weights)
    push_forward = jax.jit(lambda direction: jax.jvp(function, (point,), (direction,))[1])
    for number, gradient in enumerate(gradients):
        direction = [jnp.zeros_like(x) for x in point]
        direction[number] = random.normal(size=gradient.shape).astype(gradient.dtype)
        try:
            tangents, tolerance = push_forward(direction), 2e-4
        except NotImplementedError:
            # Forward mode covers neither tiles nor meshes.
            direction[number] *= np.abs(np.nan_to_num(point[number], posinf=0, neginf=0)) + np.float32(1e-3)
            tangents, tolerance = _differences(jax.jit(function), point, direction), 2e-2
        forward = np.concatenate([np.ravel(np.float64(t) * w) for t, w in zip(tangents, weights, strict=True)])
        reverse = np.ravel(np.float64(gradient) * np.float64(direction[number]))
        scale = np.linalg.norm(forward) + np.linalg.norm(reverse)
        assert abs(forward.sum() - reverse.sum()) <= tolerance * scale + 1e-6, (number, forward.sum(), reverse.sum())
    return True
