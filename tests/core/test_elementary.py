"""include/elementary.h against the C library's long double, at each width, with and without FMA."""

import ctypes
import ctypes.util
import functools
import itertools
import platform

import numpy as np
import pytest

from warplayers.core import warp_internals
from warplayers.core.emit.headers import header

pytestmark = [
    pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="the reference needs a wide long double"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def from_c_library(name):
    def reference(x):
        function = ctypes.CDLL(ctypes.util.find_library("m"))[name]
        function.argtypes, function.restype = [ctypes.c_longdouble], ctypes.c_longdouble
        return np.array([function(each) for each in x.astype(float).tolist()], np.longdouble)

    return reference


REFERENCES = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "cbrt")},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "fmod")},
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "pow": np.power,
    "erf": from_c_library("erfl"),
    "erfc": from_c_library("erfcl"),
}
BINARY = ("atan2", "pow", "fmod")
C_TYPES = {np.float32: "float", np.float64: "double"}

WARP = 0
"""In place of a width: Warp's own scalar function."""
BUILDS = {
    "native": ({}, (WARP, 1, 8, 16)),
    "no_fma": ({"cpu_compiler_flags": ""}, (WARP, 1, 8, 16)),
    "debug": ({"mode": "debug"}, (WARP,)),
    "fast_math": ({"fast_math": True}, (WARP,)),
}

each_function = pytest.mark.parametrize("name", REFERENCES)
each_type = pytest.mark.parametrize("dtype", C_TYPES)
each_target = pytest.mark.parametrize("build", ["native", "no_fma"])

# XLA's threads set these two bits: flush to zero, and denormals are zero.
FLUSH = """
extern "C" void set_flushing(bool on)
{
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x8040) | (on ? 0x8040 : 0));
#endif
}
"""


def loop(name, scalar, width):
    vector, call = f"{scalar}_{width}", f"wl::elementary::{name}"
    if width == WARP:
        vector, call = scalar, "wp::mod" if name == "fmod" else f"wp::{name}"
    return f"""
extern "C" void {name}_{scalar}_{width}({vector}* result, long count, const {vector}* x, const {vector}* y)
{{
    _Pragma("nounroll") for (long i = 0; i < count / {max(width, 1)}; ++i)
        result[i] = {call}({"x[i], y[i]" if name in BINARY else "x[i]"});
}}"""


@functools.cache
def module(build):
    options, widths = BUILDS[build]
    source = header("elementary_scalar.h") + FLUSH
    for scalar, width in itertools.product(C_TYPES.values(), widths):
        if width != WARP:
            source += f"\ntypedef {scalar} {scalar}_{width} __attribute__((ext_vector_type({width}), aligned(4)));"
        source += "".join(loop(name, scalar, width) for name in REFERENCES)
    return warp_internals.SourceModule.of_text(f"test_elementary_{build}", source, **options)


def run(name, dtype, *operands, build="native", width=8, flush=False):
    operands = np.broadcast_arrays(*(np.asarray(each, dtype) for each in operands))
    size = operands[0].size
    padded = [np.resize(each, size + -size % 16) for each in operands]
    result = np.empty_like(padded[0])
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
    function = signature(module(build).address(f"{name}_{C_TYPES[dtype]}_{width}"))
    set_flushing = ctypes.CFUNCTYPE(None, ctypes.c_bool)(module(build).address("set_flushing"))
    set_flushing(flush)
    try:
        function(result.ctypes.data, result.size, padded[0].ctypes.data, padded[-1].ctypes.data)
    finally:
        set_flushing(False)
    return result[:size]


def with_neighbours(values, dtype, reach=4):
    """Of both signs."""
    bits = np.abs(np.asarray(values)).astype(dtype).view(f"i{np.dtype(dtype).itemsize}")
    near = (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).ravel().view(dtype)
    return np.concatenate([near, -near])


def special_values(dtype):
    limits = np.finfo(dtype)
    whole = 2.0**limits.nmant
    values = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 1.5, 2, 3, 4, whole + 1, 2 * whole, limits.max, np.inf]
    values = np.array([*values, 1 - limits.epsneg, 1 + limits.eps, np.nan], dtype)
    return np.concatenate([values, -values])


def random_values(random, dtype, count=4000):
    limits = np.finfo(dtype)
    kinds = [
        np.frombuffer(random.bytes(count * limits.bits // 8), dtype),
        random.choice([-1, 1], count) * np.exp(random.uniform(-20, 28, count)),
        random.uniform(-1.1, 1.1, count) * np.log(limits.max),
        *(random.uniform(-reach, reach, count) for reach in (1.2, 6, 30)),
    ]
    values = np.concatenate([kind.astype(dtype) for kind in kinds])
    # The C library treats signalling NaNs in its own way.
    return random.permutation(np.where(np.isnan(values), dtype(np.nan), values))


def hard_values(random, dtype):
    limits = np.finfo(dtype)
    # 29 and 204,551 quarter turns lie closest to a double.
    quarters = np.concatenate([np.arange(1, 200), [204551], np.round(2 ** random.uniform(8, 38, 300))])
    edges = np.log(np.array([limits.max, limits.tiny, limits.smallest_subnormal], np.longdouble))
    seams = [0.5, 1, 0.5**0.5, 2**0.5, 3.95, 6, 10.1, 20, 27.3, 2**17, 2**20, 2**36, *np.arange(1, 12) * np.log(2) / 4]
    near_one = 1 + np.outer([-1, 1], 2.0 ** -np.arange(1, limits.nmant)).ravel()
    points = [quarters * np.arccos(np.longdouble(0)), edges, edges + np.log(2), edges - np.log(2), seams, near_one]
    return with_neighbours(np.concatenate(points), dtype)


@functools.cache
def arguments(name, dtype):
    random, special = np.random.default_rng(0), special_values(dtype)
    x = random_values(random, dtype)
    if name not in BINARY:
        return (np.concatenate([x, special, hard_values(random, dtype)]),)
    pairs = [(x, random_values(random, dtype)), (np.repeat(special, special.size), np.tile(special, special.size))]
    if name == "pow":
        # Results over the whole range magnify the logarithm's error most.
        base = np.concatenate([random.uniform(0.5, 2, 4000), 1 + random.normal(0, 1e-4, 4000)]).astype(dtype)
        exponent = random.uniform(-1.2, 1.1, base.size) * np.log(np.finfo(dtype).max) / np.log(base)
        pairs += [(base, exponent), (-base, np.round(exponent))]
    else:
        multiples = (x * np.round(2 ** random.uniform(0, 56, x.size))).astype(dtype)
        pairs += [(multiples, x), (np.nextafter(multiples, dtype(0)), x)]
    return tuple(np.concatenate(side).astype(dtype) for side in zip(*pairs, strict=True))


@functools.cache
def expected(name, dtype):
    return REFERENCES[name](*(each.astype(np.longdouble) for each in arguments(name, dtype)))


def ulps(found, exact):
    """Infinite for a wrong sign, a wrong NaN or a wrong infinity."""
    limits = np.finfo(found.dtype)
    ulp = np.ldexp(np.longdouble(1), np.frexp(np.maximum(np.abs(exact), limits.tiny))[1] - 1 - limits.nmant)
    error = np.where(np.isinf(found) & (found == exact.astype(found.dtype)), 0, np.abs(found - exact) / ulp)
    error = np.where(np.isnan(error) | (np.signbit(found) != np.signbit(exact)), np.inf, error)
    return np.where(np.isnan(found) & np.isnan(exact), 0, error)


def assert_same_bits(found, wanted):
    wanted = np.broadcast_to(np.asarray(wanted, found.dtype), found.shape)
    np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(np.signbit(found[~np.isnan(found)]), np.signbit(wanted[~np.isnan(found)]))


def within_domain_of_warp(name, operands):
    """Warp clamps the argument of these two."""
    return [np.clip(np.nan_to_num(operands[0]), -1, 1)] if name in ("asin", "acos") else operands


@pytest.mark.slow
@each_target
@each_type
@each_function
def test_is_within_four_ulp(name, dtype, build):
    operands = arguments(name, dtype)
    error = ulps(run(name, dtype, *operands, build=build), expected(name, dtype))
    assert error.max() <= (0 if name == "fmod" else 4), [each[error.argmax()] for each in operands]


@each_target
@each_type
@each_function
def test_a_lane_depends_on_neither_the_width_nor_its_neighbours(name, dtype, build):
    operands = arguments(name, dtype)
    wanted = run(name, dtype, *operands, build=build, width=1)
    for order, width in itertools.product([np.arange(wanted.size), np.argsort(operands[0])], [8, 16]):
        found = run(name, dtype, *(each[order] for each in operands), build=build, width=width)
        assert_same_bits(found, wanted[order])


@pytest.mark.slow
@pytest.mark.parametrize("build", BUILDS)
@each_type
def test_warps_scalar_functions_give_the_same_bits(dtype, build):
    for name in REFERENCES:
        operands = within_domain_of_warp(name, arguments(name, dtype))
        wanted = run(name, dtype, *operands, build="no_fma" if build == "no_fma" else "native")
        assert_same_bits(run(name, dtype, *operands, build=build, width=WARP), wanted)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets the flags of x86")
@each_target
@each_type
def test_flushing_changes_only_what_is_denormal_or_nearly(dtype, build):
    tiny = np.finfo(dtype).tiny
    for name in REFERENCES:
        operands, exact = arguments(name, dtype), expected(name, dtype)
        found = run(name, dtype, *operands, build=build, flush=True)
        is_right = (ulps(found, exact) <= 4) | (np.abs(found - exact) <= 4 * tiny)
        as_zeros = [np.where(np.abs(each) < tiny, np.copysign(0, each), each) for each in operands]
        of_zeros = run(name, dtype, *as_zeros, build=build)
        is_denormal = np.any([(np.abs(each) < tiny) & (each != 0) for each in operands], axis=0)
        is_right |= is_denormal & np.isclose(found, of_zeros, rtol=0, atol=tiny, equal_nan=True)
        assert is_right.all(), (name, [each[~is_right][:4] for each in operands])


@each_target
@each_type
def test_special_values_give_exact_results(dtype, build):
    for name in REFERENCES:
        operands, exact = arguments(name, dtype), expected(name, dtype)
        special = np.any([(each == 0) | ~np.isfinite(each) for each in operands], axis=0)
        assert_same_bits(run(name, dtype, *operands, build=build)[special], exact[special])


@each_target
@each_type
def test_is_exact_where_users_expect_it(dtype, build):
    limits, x = np.finfo(dtype), arguments("sin", dtype)[0]
    of = lambda name, *operands: run(name, dtype, *operands, build=build)

    small, large = x[np.abs(x) < limits.eps], x[np.abs(x) > 20]
    for name in ("sin", "tan", "asin", "atan", "sinh", "tanh"):
        assert_same_bits(of(name, small), small)
    for name in ("tanh", "erf"):
        assert_same_bits(of(name, large), np.sign(large))
    for name in ("sin", "cos", "tanh", "erf"):
        assert np.nanmax(np.abs(of(name, x))) <= 1
    for name in ("log", "log2", "log10", "acos"):
        assert_same_bits(of(name, 1), 0)

    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    assert_same_bits(of("log2", np.ldexp(1.0, exponents)), exponents)
    assert_same_bits(of("pow", 2, exponents), np.ldexp(1.0, exponents))
    assert_same_bits(of("log10", [float(10**n) for n in range(23)]), np.arange(23))
    assert_same_bits(of("cbrt", np.arange(-255, 256) ** 3), np.arange(-255, 256))

    assert_same_bits(of("pow", x, 1), x)
    assert_same_bits(of("pow", x, 2), x * x)
    assert_same_bits(of("pow", np.arange(4096) ** 2, 0.5), np.arange(4096))
    pairs = [(b, n) for b in range(-1000, 1000) for n in range(54) if abs(b**n) <= 2 ** (limits.nmant + 1)]
    assert_same_bits(of("pow", *np.transpose(pairs)), [b**n for b, n in pairs])
