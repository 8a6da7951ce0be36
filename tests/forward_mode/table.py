"""Expressions that between them use every built-in that carries derivatives, and the kernel that runs a table of them.

Compiling takes far longer than running, so one kernel holds a whole table, and thread k evaluates case k.
"""

import functools
import importlib.util
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import warplayers as wl

# Each name that a case may use, with its type and shape. `T` is the float type, and `vec3` and the like are over it.
OPERANDS = {
    **dict.fromkeys("abc", ("T", ())),
    **dict.fromkeys("uvwz", ("vec3", (3,))),
    **dict.fromkeys("pq", ("quat", (4,))),
    **dict.fromkeys("st", ("spatial_vector", (6,))),
    **dict.fromkeys("AB", ("mat33", (3, 3))),
    **dict.fromkeys("XY", ("transform", (7,))),
    "e": ("vec2", (2,)),
    "h": ("vec4", (4,)),
    "N": ("mat22", (2, 2)),
    "M": ("mat44", (4, 4)),
    # These two are zero at the point of the test.
    "o": ("vec3", (3,)),
    "Z": ("mat33", (3, 3)),
}


def _cases(text):
    return tuple(case for line in text.strip().splitlines() for case in line.strip().split(" | "))


SCALARS = _cases("""
    a + b | a - b | a * b | a / b | -a | +a | a + (a + T(2.0)) // b | (a + T(2.0)) % b
    a ** b | wp.pow(-a, T(3.0)) | wp.value(a)
    wp.min(a, b) | wp.max(a, b) | wp.clamp(a, -b, c + a) | wp.clamp(a, b + a, T(9.0)) | wp.clamp(a, T(-9.0), -c)
    wp.abs(-a) | wp.abs(a) | wp.sign(a) * b | wp.step(-a) * b | wp.nonzero(a) * b | wp.copysign(a, -b)
    wp.sin(a) | wp.cos(a) | wp.tan(a) | wp.asin(a) | wp.acos(a) | wp.atan(a) | wp.atan2(a, -b)
    wp.sinh(a) | wp.cosh(a) | wp.tanh(a) | wp.degrees(a) / T(60.0) | wp.radians(a) * T(60.0)
    wp.sqrt(a) | wp.cbrt(-a) | wp.exp(a) | wp.log(a) | wp.log2(a) | wp.log10(a)
    wp.erf(a) | wp.erfc(a) | wp.erfinv(a) | wp.erfcinv(a)
    wp.round(a + T(1.0)) * a | wp.rint(a + T(1.0)) * a | wp.trunc(a + T(1.0)) * a | wp.floor(-a) * a | wp.ceil(a) * a
    wp.frac(a + T(1.0)) | wp.lerp(a, b, c) | wp.smoothstep(-a, b + c, c) | wp.where(a > b, a * c, b)
    wp.where(wp.isfinite(a) and not wp.isnan(a) and not wp.isinf(a), a, b)
    T(int(a + T(2.0))) * b | T(wp.int64(a + T(2.0)) + wp.int64(wp.uint8(b))) * b
    T(int(wp.int8(a)) + int(wp.int16(a)) + wp.int32(a) + int(wp.uint16(a)) + int(wp.uint32(a)) + int(wp.uint64(a))) + b
    wp.div_approx(a, b) | y = wp.empty(2, dtype=T); y[0] = a; y[1] = b + a; y[wp.lower_bound(y, b)]
    T(wp.float64(a)) * b | y = a; y *= b; y += c; y /= a; y -= b; y
""")

VECTORS = _cases("""
    u + v | u - v | -u | +u | u * a | a * u | u / a | a / u | (u + vec3(T(2.0))) % v | wp.cw_mul(u, v) | wp.cw_div(u, v)
    wp.dot(u, v) | wp.cross(u, v) | wp.outer(u, v) | wp.skew(u) | wp.length(u) | wp.length_sq(u) | wp.normalize(u)
    wp.length(e) | wp.normalize(h) | wp.min(u, v) | wp.max(u, v) | wp.min(u) | wp.max(u) | wp.abs(u - v)
    wp.sign(u - v) * a | u[int(wp.argmin(v))] | u[int(wp.argmax(v))] | wp.lerp(u, v, a) | wp.where(a > b, u, v)
    vec3(a) | vec3(a, b, c) | vec3(u) | vec3(wp.vec3i(1, 2, 3)) * a | vec3(wp.vec3d(u)) | wp.vector(a, b)
    u.y * u[-1] | h[1:4] | u * T(len(u)) | wp.where(wp.isfinite(u) and not u == v, u, v)
    y = vec3(u); y[0] = a; y.y += b; y[2] -= c; y | y = vec4(h); y[1:3] = e; y | y = u + v; y += w; y *= a; y
    y = vec4(h); y[0:2] += e; y[2:4] -= e; y | wp.div_approx(u, b) | y = (a, u); y[1] * y[0]
    y = wp.zeros(2, dtype=vec3); y[1] = u; y[1][0] = a; y[1].y += b; y[1] * y[1].z
""")

MATRICES = _cases("""
    A + B | A - B | -A | A * a | a * A | A / a | a / A | A * B | A @ B | A * u | u * A | wp.cw_mul(A, B)
    wp.cw_div(A, B) | wp.ddot(A, B) | wp.transpose(A) | wp.trace(A) | wp.diag(u) | wp.get_diag(A) | wp.lerp(A, B, a)
    wp.determinant(N) | wp.determinant(A) | wp.determinant(M) | wp.inverse(N) | wp.inverse(A) | wp.inverse(M)
    wp.where(A == B, A, B)
    wp.inverse_approx(N) | wp.inverse_approx(A) | wp.inverse_approx(M) | wp.identity(3, dtype=T) * a
    mat33(a) | mat22(a, b, c, a) | wp.matrix_from_cols(u, v, w) | wp.matrix_from_rows(u, v, w) | mat33(wp.mat33d(A))
    A[1] | A[1, 2] * A[-1][0] | M[1:, :3] | A[:, 1] | A[1, 1:]
    y = mat33(A); y[0] = u; y[1, 1] = a; y[2, 0] += b; y[2] -= v; y | y = mat44(M); y[1:3, 2:4] = N; y
    U, S, V = wp.svd2(N); S | U, S, V = wp.svd2(N); U | U, S, V = wp.svd2(N); V
    U, S, V = wp.svd3(A); S | U, S, V = wp.svd3(A); U | U, S, V = wp.svd3(A); V
    Q, R = wp.qr3(A); Q | Q, R = wp.qr3(A); R
    Q, D = wp.eig3(A); D | Q, D = wp.eig3(A); Q
    Q, D = wp.eig3(A + wp.transpose(A)); D | Q, D = wp.eig3(A + wp.transpose(A)); Q
""")

ROTATIONS = _cases("""
    p + q | p - q | -p | p * q | p * a | a * p | p / a | a / p | wp.dot(p, q) | wp.length(p) | wp.length_sq(p)
    wp.normalize(p) | wp.lerp(p, q, a) | quat(a, b, c, a) | quat(u, a) | quat(wp.quatd(p)) | p.w * p[0] | p[0:3]
    wp.quat_identity(dtype=T) * a | wp.quat_inverse(p) | wp.quat_rotate(p, u) | wp.quat_rotate_inv(p, u)
    wp.quat_from_axis_angle(u, a) | wp.quat_rpy(a, b, c) | wp.quat_to_matrix(p)
    wp.quat_from_matrix(A) | wp.quat_from_matrix(M) | wp.quat_from_matrix(wp.diag(vec3(a, -b - a, -c - a)) + B * T(0.1))
    wp.quat_slerp(wp.normalize(p), wp.normalize(q), a) | wp.quat_slerp(wp.normalize(p), -wp.normalize(q), a)
    wp.quat_slerp(p, q, a) | axis, angle = wp.quat_to_axis_angle(p); axis * angle
    axis, angle = wp.quat_to_axis_angle(wp.normalize(p)); axis * angle
    axis, angle = wp.quat_to_axis_angle(-wp.normalize(p)); axis * angle
    y = quat(p); y[0] = a; y.y += b; y[2] -= c; y
    X + Y | X - Y | X * a | a * X | X * Y | wp.transform_multiply(X, Y) | wp.transform_inverse(X) | wp.lerp(X, Y, a)
    transform(u, p) | transform(a, b, c, a, b, c, a) | wp.transform_identity(dtype=T) * a | X[4] * X[0] | X.p | X.q
    wp.transform_get_translation(X) | wp.transform_get_rotation(X)
    wp.transform_point(X, u) | wp.transform_vector(X, u) | wp.transform_point(M, u) | wp.transform_vector(M, u)
    y = X * a; wp.transform_set_translation(y, u); y | y = X * a; wp.transform_set_rotation(y, p); y
    y = X * a; y.p = u; y | y = X * a; y.q = p; y | y = X * a; y.p += u; y | y = X * a; y.p -= u; y
    y = X * a; y[1] = b; y[5] += c; y | y = X * a; y.p[0] = b; y.q[1] += c; y
    spatial_vector(u, v) | spatial_vector(a, b, c, a, b, c) | wp.spatial_top(s) | wp.spatial_bottom(s)
    wp.spatial_dot(s, t) | wp.spatial_cross(s, t) | wp.spatial_cross_dual(s, t) | wp.spatial_adjoint(A, B)
    wp.transform_compose(u, p, v) | wp.transform_to_matrix(X) | wp.transform_from_matrix(M)
""")

# Points where the function is smooth, but where its usual formula divides by zero or takes a short cut.
SPECIAL = _cases("""
    (o[0] + T(1.0)) * o[0] ** T(2.0) + o[1] ** T(1.0) | wp.quat_from_matrix(wp.identity(3, dtype=T) + Z)
    wp.quat_slerp(wp.normalize(p), wp.normalize(p + quat(o, T(0.0))), a)
    wp.quat_slerp(wp.normalize(p), -wp.normalize(p + quat(o, T(0.0))), a)
    U, S, V = wp.svd3(wp.diag(vec3(T(3.0), T(2.0), T(1.0))) + Z); U * wp.diag(wp.cw_mul(S, S)) * wp.transpose(V)
    Q, D = wp.eig3(wp.diag(u) + Z + wp.transpose(Z)); Q * wp.diag(wp.cw_mul(D, D)) * wp.transpose(Q)
    axis, angle = wp.quat_to_axis_angle(quat(o, a)); axis * angle | (o[0] + a) ** (o[1] + T(2.0)) + o[2] ** T(0.0)
    axis, angle = wp.quat_to_axis_angle(quat(o, -a)); axis * angle | Q, R = wp.qr3(wp.matrix_from_cols(u, v, o)); R
    Q, R = wp.qr3(wp.diag(u) + Z); Q | U, S, V = wp.svd3(A * T(1e-4)); U | U, S, V = wp.svd2(N * T(1e-4)); V
""")

EVERY_WIDTH = SCALARS + VECTORS + MATRICES + ROTATIONS

# Warp has these in float32 alone.
SINGLE = _cases("""
    wp.where(bool(a), b, c)
    float(a) * float(3) | float(wp.float64(a) * wp.float64(b)) | float(wp.float16(3) * wp.float16(2.0)) * a
    wp.noise(wp.rand_init(1), a) | wp.noise(wp.rand_init(1), e) | wp.noise(wp.rand_init(1), -u)
    wp.noise(wp.rand_init(1), h) | wp.pnoise(wp.rand_init(1), a + 3.0, 2) | wp.pnoise(wp.rand_init(1), -e, 2, 3)
    wp.pnoise(wp.rand_init(1), u + vec3(1.0), 2, 3, 2) | wp.pnoise(wp.rand_init(1), h, 2, 3, 2, 1)
    wp.curlnoise(wp.rand_init(1), e) * 0.3 | wp.curlnoise(wp.rand_init(1), u, wp.uint32(2), 0.7, 0.6) * 0.3
    wp.curlnoise(wp.rand_init(1), h) * 0.3
    state = wp.rand_init(1); wp.randf(state, a, b) | state = wp.rand_init(1); wp.randf(state) * a + wp.randn(state) * b
    state = wp.rand_init(1); wp.randf(state, a, a + o[0]) * wp.randf(state, b, c)
    state = wp.rand_init(1); wp.sample_unit_sphere(state) * a
    state = wp.rand_init(1); y = wp.zeros(2, dtype=T); y[0] = a; y[1] = b + c; y[wp.sample_cdf(state, y)]
    d = vec3(3.0, 0.0, 0.0); n = vec3(0.0, 3.0, 0.5); wp.closest_point_edge_edge(u - d, v + d, w - n, n + n, 1e-6)
    d = vec3(3.0, 0.0, 0.0); n = vec3(0.0, 3.0, 0.5); wp.closest_point_edge_edge(u - d, v + d, w + n, z + n + n, 1e-6)
    d = vec3(3.0, 0.0, 0.0); n = vec3(0.0, 3.0, 0.5); wp.closest_point_edge_edge(u + d, v + d + d, w - n, z + n, 1e-6)
    wp.norm_l1(u) | wp.norm_l2(u) | wp.norm_huber(u, a) | wp.norm_pseudo_huber(u, a) | wp.smooth_normalize(u, a)
    wp.velocity_at_point(s, u) | wp.transform_twist(X, s) | wp.transform_wrench(X, s) | wp.quat_twist(u, p)
    wp.quat_from_euler(u, 0, 1, 2) | wp.quat_to_euler(wp.normalize(p), 0, 1, 2)
""")

_RESULTS = dict(OPERANDS.values()) | {"spatial_matrix": (6, 6)}
_FAMILIES = {"quat": "quaternion(T)", "transform": "transformation(T)"}


def _source(cases, width, at_many_points):
    # Without optimisation, a table compiles several times sooner. But it gets no lanes.
    level, index, array = (2, "k, i", "array2d") if at_many_points else (0, "k", "array")
    lines = ["import warp as wp", f"wp.set_module_options({{'optimization_level': {level}}})", f"T = wp.{width}"]
    for kind, shape in _RESULTS.items():
        if shape:
            family = f"vector({shape[0]}, T)" if len(shape) == 1 else f"matrix({shape}, T)"
            lines.append(f"{kind} = wp.types.{_FAMILIES.get(kind, family)}")
        # A weighted sum, so that a case has one result whatever its type.
        parts = [f"y{list(at) if shape else ''}" for at in np.ndindex(shape)]
        total = " + ".join(f"{part} * T({np.cos(n) / len(parts) ** 0.5:.3f})" for n, part in enumerate(parts))
        lines += ["@wp.func", f"def fold(y: {kind}):", f"    return {total}"]
    calls = []
    for k, case in enumerate(cases):
        *steps, result = case.split("; ")
        names = [name for name in OPERANDS if re.search(rf"(?<![\w.]){name}\b", case)]
        lines += ["@wp.func", f"def case_{k}({', '.join(f'{name}: {OPERANDS[name][0]}' for name in names)}):"]
        lines += [f"    {line}" for line in (*steps, f"return fold({result})")]
        taken = ", ".join(f"{name}[{index}]" for name in names)
        calls += [f"    if k == {k}:", f"        out[{index}] = case_{k}({taken})"]
    arrays = "".join(f"{name}: wp.{array}[{kind}], " for name, (kind, _) in OPERANDS.items())
    head = ["@wp.kernel", f"def table({arrays}out: wp.{array}[T]):", f"    {index} = wp.tid()"]
    return "\n".join([*lines, *head, *calls, ""])


_folder = tempfile.TemporaryDirectory()


@functools.cache
def kernel_of(cases, width, at_many_points=False):
    """With `at_many_points`, the operands have a second axis. Warp reads a kernel's source from its file."""
    name = f"table_{width}_{len(list(Path(_folder.name).glob('*.py')))}"
    path = Path(_folder.name) / f"{name}.py"
    path.write_text(_source(cases, width, at_many_points))
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.table


def op_of(cases, width):
    """Takes the operands by name, each with a row for each case."""
    return wl.kernel_op(kernel_of(cases, width), check_bounds=False)


def for_each_case(values, count, width):
    return {name: np.broadcast_to(x, (count, *np.shape(x))).astype(width) for name, x in values.items()}


def point(count, width):
    """Within every domain, away from every kink, and with well-conditioned matrices."""
    random = np.random.default_rng(4)
    values = {name: random.uniform(0.2, 0.8, shape) for name, (_, shape) in OPERANDS.items()}
    values |= {"a": 0.37, "b": 0.71, "c": 0.56, "o": np.zeros(3), "Z": np.zeros((3, 3))}
    for name in "ABNM":
        values[name] += np.diag(np.arange(len(values[name])) * 0.5 + 1)
    return for_each_case(values, count, width)


def direction(count, width, seed):
    random = np.random.default_rng(seed)
    values = {name: random.uniform(-1, 1, shape) for name, (_, shape) in OPERANDS.items()}
    return for_each_case(values, count, width)
