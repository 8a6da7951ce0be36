// The reverse rules in lanes that Warp has for each scalar type alone, or whose templates branch. Each does its sums in
// Warp's order, so that a gradient has the same bits with and without lanes.
#pragma once

namespace wp {

// Adds in some lanes only. Adding zero in the others would do, but for a share that is NaN there.
template <typename T> WL_LANES void add_where(mask which, T& total, const wl::exactly<T>& share)
{
    wl::assign(which, total, total + share);
}

WL_OF_ANY void adj_add(X, X, X& adj_a, X& adj_b, X adj_y) { adj_a += adj_y; adj_b += adj_y; }
WL_OF_ANY void adj_sub(X, X, X& adj_a, X& adj_b, X adj_y) { adj_a += adj_y; adj_b -= adj_y; }
WL_OF_ANY void adj_mul(X a, X b, X& adj_a, X& adj_b, X adj_y) { adj_a += b * adj_y; adj_b += a * adj_y; }

// `slope` is an expression in the argument `x`, or in the result `y`.
#define WL_SLOPE_BY_ARGUMENT(name, slope) \
    WL_OF_ANY void adj_##name(X x, X& adj_x, X adj_y) { adj_x += (slope) * adj_y; }
#define WL_SLOPE_BY_RESULT(name, slope) \
    WL_OF_ANY void adj_##name(X, X y, X& adj_x, X adj_y) { adj_x += (slope) * adj_y; }

WL_SLOPE_BY_ARGUMENT(sin, cos(x))
WL_SLOPE_BY_ARGUMENT(cos, -sin(x))
WL_SLOPE_BY_ARGUMENT(sinh, cosh(x))
WL_SLOPE_BY_ARGUMENT(cosh, sinh(x))
WL_SLOPE_BY_ARGUMENT(log, X(1) / x)
WL_SLOPE_BY_ARGUMENT(log2, X(1) / x * (X(1) / log(X(2))))
WL_SLOPE_BY_ARGUMENT(log10, X(1) / x * (X(1) / log(X(10))))
WL_SLOPE_BY_ARGUMENT(degrees, X(RAD_TO_DEG))
WL_SLOPE_BY_ARGUMENT(radians, X(DEG_TO_RAD))
WL_SLOPE_BY_RESULT(exp, y)
WL_SLOPE_BY_RESULT(tanh, X(1) - y * y)
WL_SLOPE_BY_RESULT(sqrt, X(0.5) * (X(1) / y))
WL_SLOPE_BY_RESULT(cbrt, X(1) / X(3) * (X(1) / (y * y)))

#undef WL_SLOPE_BY_ARGUMENT
#undef WL_SLOPE_BY_RESULT

WL_OF_PLAIN void adj_erf(lanes<T> x, lanes<T>& adj_x, lanes<T> adj_y) { adj_x += T(M_2_SQRT_PI) * exp(-x * x) * adj_y; }
WL_OF_PLAIN void adj_erfc(lanes<T> x, lanes<T>& adj_x, lanes<T> adj_y)
{
    adj_x -= T(M_2_SQRT_PI) * exp(-x * x) * adj_y;
}
WL_OF_ANY void adj_atan(X x, X& adj_x, X adj_y) { adj_x += adj_y / (x * x + X(1)); }

WL_OF_ANY void adj_tan(X x, X& adj_x, X adj_y)
{
    const X cosine = cos(x);
    add_where(cosine != X(0), adj_x, X(1) / (cosine * cosine) * adj_y);
}

WL_OF_ANY void adj_asin(X x, X& adj_x, X adj_y)
{
    const X cosine = sqrt(X(1) - x * x);
    add_where(cosine > X(0), adj_x, X(1) / cosine * adj_y);
}

WL_OF_ANY void adj_acos(X x, X& adj_x, X adj_y) { adj_asin(x, adj_x, -adj_y); }

WL_OF_ANY void adj_atan2(X y, X x, X& adj_y, X& adj_x, X adj_angle)
{
    const X radius_sq = x * x + y * y;
    add_where(radius_sq > X(0), adj_x, -(y / radius_sq * adj_angle));
    add_where(radius_sq > X(0), adj_y, x / radius_sq * adj_angle);
}

WL_OF_ANY void adj_abs(X x, X& adj_x, X adj_y) { adj_x += choose(x < X(0), -adj_y, adj_y); }

WL_OF_ANY void adj_copysign(X a, X b, X& adj_a, X&, X adj_y)
{
    adj_a += choose(copysign(X(1), a) == copysign(X(1), b), adj_y, -adj_y);
}

// A tie goes to `b`, and a NaN loses.
WL_OF_ANY void hand_to_winner(mask is_ahead, X a, X b, X& adj_a, X& adj_b, X adj_y)
{
    const mask wins = is_ahead || (a == a && b != b);
    add_where(wins, adj_a, adj_y);
    add_where(!wins, adj_b, adj_y);
}

WL_OF_ANY void adj_min(X a, X b, X& adj_a, X& adj_b, X adj_y) { hand_to_winner(a < b, a, b, adj_a, adj_b, adj_y); }
WL_OF_ANY void adj_max(X a, X b, X& adj_a, X& adj_b, X adj_y) { hand_to_winner(a > b, a, b, adj_a, adj_b, adj_y); }

WL_OF_ANY void adj_clamp(X x, X low, X high, X& adj_x, X& adj_low, X& adj_high, X adj_y)
{
    X adj_raised = X(0);
    adj_min(max(low, x), high, adj_raised, adj_high, adj_y);
    adj_max(low, x, adj_low, adj_x, adj_raised);
}

WL_OF_ANY void adj_lerp(X a, X b, X t, X& adj_a, X& adj_b, X& adj_t, X adj_y)
{
    adj_a += adj_y * (X(1) - t);
    adj_b += adj_y * t;
    adj_t += b * adj_y - a * adj_y;
}

WL_OF_ANY void adj_smoothstep(X low, X high, X x, X& adj_low, X& adj_high, X& adj_x, X adj_y)
{
    const X span = low - high, to_low = low - x, to_high = high - x, cube = span * span * span;
    const mask is_between = !(to_high / span >= X(0) || to_low / span <= X(0));
    add_where(is_between, adj_low, adj_y * (X(6) * to_low * to_high * to_high / (cube * span)));
    add_where(is_between, adj_high, adj_y * (X(6) * to_low * to_low * (x - high) / (cube * span)));
    add_where(is_between, adj_x, adj_y * (X(6) * to_low * to_high / cube));
}

}  // namespace wp

namespace wl {

// The emitter calls these by name, as it does `normalize`.

WL_OF_ANY void adj_pow_in_lanes(const X& x, const X& n, const X& y, X& adj_x, X& adj_n, const X& adj_y)
{
    add_where(n != X(0) || x != X(0), adj_x, n * pow(x, n - X(1)) * adj_y);
    add_where(x != X(0), adj_n, y * log(x) * adj_y);
}

WL_OF_ANY void adj_abs(X x, X& adj_x, X adj_y) { wp::adj_abs(x, adj_x, adj_y); }

template <unsigned N, typename X>
WL_LANES void adj_abs(const wp::vec_t<N, X>& v, wp::vec_t<N, X>& adj_v, const wp::vec_t<N, X>& adj_y)
{
    for (unsigned i = 0; i < N; ++i)
        wp::adj_abs(v[i], adj_v[i], adj_y[i]);
}

template <unsigned N, typename X>
WL_LANES void adj_length(const wp::vec_t<N, X>& v, X length, wp::vec_t<N, X>& adj_v, X adj_y)
{
    wp::add_where(length > X(kEps), adj_v, wp::div(v, length) * adj_y);
}

template <typename X> WL_LANES void adj_length(const wp::quat_t<X>& q, X length, wp::quat_t<X>& adj_q, X adj_y)
{
    wp::add_where(length > X(kEps), adj_q, q * (X(1) / length) * adj_y);
}

template <unsigned N, typename X>
WL_LANES void adj_normalize(
    const wp::vec_t<N, X>& v, const wp::vec_t<N, X>& unit, wp::vec_t<N, X>& adj_v, const wp::vec_t<N, X>& adj_unit)
{
    const X size = length(v), inverse = X(1) / size;
    wp::add_where(size > X(kEps), adj_v, adj_unit * inverse - unit * dot(unit, adj_unit) * inverse);
}

template <typename X>
WL_LANES void adj_normalize(const wp::quat_t<X>& q, wp::quat_t<X>& adj_q, const wp::quat_t<X>& adj_unit)
{
    const X size = sqrt(range_safe_length_sq(q)), inverse = X(1) / size;
    const X along = inverse * inverse * inverse * dot(q, adj_unit);
    wp::add_where(size > X(kEps), adj_q, adj_unit * inverse - q * along);
}

}  // namespace wl

#undef WL_OF_ANY
#undef WL_OF_PLAIN
