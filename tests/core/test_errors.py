"""A bad call fails while it is traced, with the kernel, the argument, the cause and the fix."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from warplayers.core import program, warp_internals


@wp.kernel
def blur(image: wp.array2d[float], tint: wp.array[wp.vec3], gain: float, radius: int, out: wp.array2d[float]):
    i, j = wp.tid()
    out[i, j] = gain * image[i, j] * tint[i][radius]


op = wl.kernel_op(blur, static="radius")
GOOD = {"image": np.ones((2, 4), np.float32), "tint": np.ones((2, 3), np.float32), "gain": 1.0, "radius": 1}


def trace(function, *args, **kwargs):
    return jax.eval_shape(lambda: function(*args, **kwargs))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"image": np.ones((8, 2, 4))}, ValueError, r"'image' has shape \(8, 2, 4\), but .* takes 2 axes.\n.*jax.vmap"),
        ({"image": np.ones(4)}, ValueError, r"'image' has shape \(4,\), but wp.array2d\[float\] .*Reshape"),
        ({"image": jnp.ones((2, 4), int)}, TypeError, r"'image' has dtype int32, .* takes float32.\nConvert"),
        ({"image": np.ones((2, 4), complex)}, TypeError, r"'image' has dtype complex128"),
        ({"image": [[1.0, 2.0], [3.0]]}, ValueError, r"'image' is ragged"),
        ({"image": None}, TypeError, r"'image' is a NoneType.*Pass a JAX or NumPy array"),
        ({"image": jax.random.key(0)}, TypeError, r"'image' is a random key"),
        ({"tint": np.ones((2, 4))}, ValueError, r"'tint' has shape \(2, 4\), .*wp.vec3.* must end in \(3,\)"),
        ({"tint": np.ones((1, 3))}, ValueError, r"'tint' has shape \(1,\), .*tint\[i\].*at least 2 long"),
        ({"gain": np.ones(2)}, ValueError, r"'gain' has shape \(2,\), but float takes one number"),
        ({"gian": 1.0}, TypeError, r"'gian' is no argument. Did you mean 'gain'\?"),
        ({"out": np.ones((2, 4))}, TypeError, r"'out' is an output.*inout="),
        ({"radius": [1]}, TypeError, r"'radius' is static, but a list is not hashable"),
        ({"radius": 1.5}, TypeError, r"the static 'radius' is 1.5, which is no int"),
        ({"radius": 2**31}, TypeError, r"the static 'radius' is 2147483648, which is no int"),
    ],
)
def test_bad_values(change, error, message):
    with pytest.raises(error, match=f"(?s)^blur: {message}"):
        trace(op, **GOOD | change)


@wp.kernel
def relax(u: wp.array[float], v: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    u[i] *= 0.5
    v[i] *= 0.25
    out[i] = u[i] + v[i]


def test_the_advice_about_written_inputs_works_when_followed():
    ones = jnp.ones(2)
    with pytest.raises(TypeError, match=r"start at zero, are 'out'. List an array that it updates in inout="):
        wl.kernel_op(relax)(ones, ones, ones)
    with pytest.raises(ValueError, match=r"Pass inout=\('u', 'v'\) to get them back, and list 'out' in outputs=\."):
        wl.kernel_op(relax)(ones, ones)
    with pytest.raises(ValueError, match=r"(?s)writes to 'v'.*Pass inout=\('u', 'v'\) to get them back\."):
        wl.kernel_op(relax, inout="u", outputs="out")(ones, ones)
    found = wl.kernel_op(relax, inout=("u", "v"), outputs="out")(ones, ones)
    np.testing.assert_array_equal(found, [[0.5, 0.5], [0.25, 0.25], [0.75, 0.75]])


def test_wrong_numbers_of_arguments():
    with pytest.raises(TypeError, match=r"blur: missing 'gain', 'radius'. Call it as blur\(image, tint, gain, radius"):
        op(GOOD["image"], GOOD["tint"])
    with pytest.raises(TypeError, match="blur: takes 4 inputs, but got 5.*outputs are returned"):
        op(*GOOD.values(), GOOD["image"])
    with pytest.raises(TypeError, match="blur: got 'image' both by position and by name"):
        op(GOOD["image"], **GOOD)


def test_a_traced_static_value():
    with pytest.raises(TypeError, match="blur: 'radius' is static, but got a traced value.*static_argnames"):
        jax.jit(op)(**GOOD)


def test_a_warp_array():
    with pytest.raises(TypeError, match=r"blur: 'image' is a wp.array.*wp.to_jax"):
        op(**GOOD | {"image": wp.array(GOOD["image"])})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"outputs": "oot"}, ValueError, r"outputs= names 'oot'.*Did you mean 'out'"),
        ({"outputs": ()}, ValueError, "nothing is returned"),
        ({"outputs": "gain"}, TypeError, "'gain' is a float passed by value, so the kernel cannot return it"),
        ({"outputs": {"out": 3}}, ValueError, r"'out' would have shape \(3,\), but is a wp.array2d"),
        ({"outputs": {"out": (1, 4)}}, ValueError, r"'out' has shape \(1, 4\), but the launch has shape \(2, 4\)"),
        ({"static": "out"}, ValueError, "'out' is in both static= and outputs="),
        ({"nondiff": "out"}, ValueError, "nondiff= is for inputs"),
        ({"dim": 3}, ValueError, r"wp.tid\(\) yields 2 indices.*dim= gives the shape \(3,\)"),
        ({"dim": (2, -1)}, ValueError, "the shape of the launch is .* none negative"),
        ({"dim": lambda imag: imag.shape}, ValueError, "the function for .* takes 'imag'.*Did you mean 'image'"),
        ({"dim": lambda gain: (2, gain)}, TypeError, "the shape of the launch must be an int.*not on traced values"),
        ({"dim": (2**16, 2**16)}, ValueError, r"the launch \(65536, 65536\) has over 2,147,483,647 threads"),
        ({"outputs": {"out": (2, 2**29)}}, ValueError, "'out' has shape .* bytes from one row to the next"),
        ({"block_dim": 0}, ValueError, "block_dim is 0"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=f"(?s)^blur: {message}"):
        op = wl.kernel_op(blur, **options)
        trace(op, **{name: GOOD.get(name, GOOD["image"]) for name in op.input_names})


def test_an_input_past_32_bits():
    huge = jax.ShapeDtypeStruct((2**31, 3), jnp.float32)
    with pytest.raises(ValueError, match="blur: 'tint' has shape .* at most 2,147,483,647 elements"):
        jax.eval_shape(lambda tint: op(**GOOD | {"tint": tint}), huge)


def test_an_integer_that_does_not_fit():
    with pytest.raises(ValueError, match="blur: 'radius' holds values from 4294967296"):
        trace(wl.kernel_op(blur), **GOOD | {"radius": 2**32})


def test_something_that_is_no_kernel():
    with pytest.raises(TypeError, match="must be a Warp kernel.*@wp.kernel"):
        wl.kernel_op(blur.func)


def test_float64_without_x64():
    @wp.kernel
    def precise(x: wp.array[wp.float64], out: wp.array[wp.float64]):
        out[wp.tid()] = x[wp.tid()]

    with pytest.raises(TypeError, match=r"(?s)precise: 'x' is a wp.array\[wp.float64\].*jax_enable_x64"):
        wl.kernel_op(precise)(np.ones(2))


@wp.func
def bump(row: wp.array[wp.vec2]):
    row[0][1] += 1.0


def test_a_write_to_an_input_through_a_view_and_a_function():
    @wp.kernel
    def sly(x: wp.array2d[wp.vec2], out: wp.array[float]):
        bump(x[wp.tid()])

    with pytest.raises(ValueError, match=r"(?s)sly writes to 'x'.*test_errors.py.*row\[0\]\[1\] \+= 1.0.*inout"):
        wl.kernel_op(sly)(np.ones((2, 2, 2)))


def test_a_kernel_that_does_not_compile_shows_its_own_line():
    @wp.kernel(module="unique")
    def broken(x: wp.array[float], out: wp.array[float]):
        out[0] = x[0] + wp.vec3()

    line = broken.func.__code__.co_firstlineno + 2
    with pytest.raises(ValueError, match=rf"(?s)broken: the kernel does not compile.*test_errors.py:{line}.*wp.vec3"):
        trace(wl.kernel_op(broken), np.ones(2))


def test_a_snippet_that_does_not_compile_is_named():
    @wp.func_native("return undeclared;")
    def snippet(x: float) -> float: ...

    @wp.kernel(module="unique")
    def caller(x: wp.array[float], out: wp.array[float]):
        out[0] = snippet(x[0])

    with pytest.raises(Exception, match=r"(?s)caller: the kernel does not compile.*test_errors.py.*def snippet"):
        jax.block_until_ready(wl.kernel_op(caller)(np.ones(2)))


@wp.kernel
def scaled(x: wp.array[float], gain: float, out: wp.array[float]):
    out[wp.tid()] = gain * x[wp.tid()]


def test_bad_backward_kernels():
    @wp.kernel
    def misnamed(adj_ot: wp.array[float]):
        pass

    @wp.kernel
    def mistyped(adj_out: wp.array[float], adj_gain: float):
        pass

    @wp.kernel
    def incomplete(gain: float, adj_out: wp.array[float], adj_x: wp.array[float]):
        adj_x[wp.tid()] += gain * adj_out[wp.tid()]

    @wp.kernel
    def writing(x: wp.array[float], adj_out: wp.array[float], adj_gain: wp.array[float]):
        x[0] = 0.0

    @wp.kernel
    def two_axes(adj_out: wp.array[float], adj_gain: wp.array[float]):
        i, j = wp.tid()
        adj_gain[j] += adj_out[i]

    for backward, error, message in [
        (two_axes, ValueError, r"2 indices in the backward kernel.*shape \(2,\)"),
        (misnamed, ValueError, "takes 'adj_ot'.*Did you mean 'adj_out'"),
        (mistyped, TypeError, r"'adj_gain' must be a wp.array\[float\]"),
        (incomplete, ValueError, "'gain' is differentiated.*Add 'adj_gain'.*nondiff"),
        (writing, ValueError, "writing writes to 'x'"),
    ]:
        with pytest.raises(error, match=f"scaled: .*{message}"):
            op = wl.kernel_op(scaled, backward=backward)
            trace(jax.grad(lambda gain, op=op: op(jnp.ones(2), gain).sum()), 1.0)


def test_an_unknown_backend(monkeypatch):
    monkeypatch.setenv("WARPLAYERS_BACKEND", "fast")
    with pytest.raises(ValueError, match="WARPLAYERS_BACKEND is 'fast'"):
        op(**GOOD)


def test_a_static_argument_that_wp_static_mistakes_for_an_outer_name():
    @wp.kernel(module="unique")
    def shadowed(x: wp.array[float], GOOD: int, out: wp.array[float]):
        out[0] = wp.static(float(bool(GOOD)))

    with pytest.raises(ValueError, match=r"(?s)shadowed: .*took 'GOOD' from outside the kernel.*Rename"):
        wl.kernel_op(shadowed, static="GOOD")(np.ones(1), 0)


def test_local_arrays_that_would_overflow_the_stack():
    @wp.kernel(module="unique")
    def greedy(x: wp.array[float], out: wp.array[float]):
        local = wp.zeros(2_000_000, dtype=wp.vec3)
        out[0] = local[int(x[0])][0]

    with pytest.raises(ValueError, match=r"(?s)greedy: its local arrays take 24,000,000 bytes.*scratch="):
        wl.kernel_op(greedy)(np.ones(1))


def test_a_struct_that_the_kernel_builds_keeps_its_arrays_apart():
    @wp.struct
    class Pair:
        source: wp.array[float]
        target: wp.array[float]

    @wp.struct
    class Outer:
        pair: Pair

    @wp.kernel
    def copy(x: wp.array[float], way: int, out: wp.array[float]):
        outer = Outer()
        outer.pair = Pair(x, out)
        if wp.static(way == 1):
            outer.pair = Pair(out, x)
        if wp.static(way == 2):
            outer.pair.target = x
        outer.pair.target[wp.tid()] = outer.pair.source[wp.tid()]

    op, x = wl.kernel_op(copy, static="way"), jnp.arange(3.0)
    value, gradient = jax.value_and_grad(lambda x: op(x, 0) @ x)(x)
    assert value == 5 and gradient.tolist() == [0, 2, 4]
    for way in (1, 2):
        with pytest.raises(ValueError, match="copy writes to 'x'"):
            op(x, way)


def test_a_shape_that_is_indexed_from_its_end():
    @wp.kernel
    def width(x: wp.array2d[float], out: wp.array[int]):
        out[0] = x.shape[-1]

    with pytest.raises(ValueError, match=r"(?s)width: a shape has no axis -1.*test_errors.py.*from the front"):
        trace(wl.kernel_op(width), np.ones((2, 3)))


def test_only_a_long_compilation_is_told_of(monkeypatch, caplog):
    @wp.kernel
    def scaled(x: wp.array[float], factor: float, out: wp.array[float]):
        out[wp.tid()] = factor * x[wp.tid()]

    op = wl.kernel_op(scaled, static="factor")
    monkeypatch.setattr(program, "_LONG_WAIT", 3600.0)
    op(jnp.ones(2), 2.0)
    assert not caplog.messages

    told, load = threading.Event(), warp_internals.SourceModule.load_quietly
    monkeypatch.setattr(program, "_LONG_WAIT", 0.0)
    monkeypatch.setattr(caplog.handler, "filters", [lambda _: told.set() or True])
    monkeypatch.setattr(warp_internals.SourceModule, "load_quietly", lambda *args: told.wait(60) and load(*args))
    assert op(jnp.ones(2), 3.0).tolist() == [3, 3]
    assert caplog.messages[0].startswith("scaled: compiling the kernel. ")
