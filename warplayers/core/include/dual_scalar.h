// Scalar built-ins over duals. At a kink, each takes the side that Warp's adjoint takes.
#pragma once

namespace wp {

// `slope` is an expression in the argument `x` and the result `y`.
#define WL_DUAL_SMOOTH(name, slope) \
    template <typename T> WL_DUAL dual<T> name(dual<T> a) \
    { \
        const T x = a.value, y = name(x); \
        return { y, chain(a.tangent, T(slope)) }; \
    }

#define WL_DUAL_STEPWISE(name) \
    template <typename T> WL_DUAL dual<T> name(dual<T> a) { return name(primal(a)); }

WL_DUAL_STEPWISE(round)
WL_DUAL_STEPWISE(rint)
WL_DUAL_STEPWISE(trunc)
WL_DUAL_STEPWISE(floor)
WL_DUAL_STEPWISE(ceil)

// Warp clamps the argument of asin and acos, so they are flat from 1 on.
template <typename T> WL_DUAL T asin_slope(T x)
{
    const T cosine_sq = T(1) - x * x;
    return choose(cosine_sq <= T(0), T(0), T(T(1) / sqrt(cosine_sq)));
}

template <typename T> WL_DUAL T erf_slope(T x) { return T(M_2_SQRT_PI) * exp(-x * x); }
template <typename T> WL_DUAL T erfinv_slope(T y) { return T(M_SQRT_PI_2) * exp(y * y); }

// The compiler merges the sine and cosine of one argument into a single call.
WL_DUAL_SMOOTH(sin, cos(x))
WL_DUAL_SMOOTH(cos, -sin(x))
WL_DUAL_SMOOTH(tan, T(1) + y * y)
WL_DUAL_SMOOTH(asin, asin_slope(x))
WL_DUAL_SMOOTH(acos, -asin_slope(x))
WL_DUAL_SMOOTH(atan, T(1) / (T(1) + x * x))
WL_DUAL_SMOOTH(sinh, cosh(x))
WL_DUAL_SMOOTH(cosh, sinh(x))
WL_DUAL_SMOOTH(tanh, T(1) - y * y)
WL_DUAL_SMOOTH(exp, y)
WL_DUAL_SMOOTH(log, T(1) / x)
WL_DUAL_SMOOTH(log2, T(1.4426950408889634074) / x)
WL_DUAL_SMOOTH(log10, T(0.43429448190325182765) / x)
WL_DUAL_SMOOTH(sqrt, T(0.5) / y)
WL_DUAL_SMOOTH(cbrt, T(1) / (T(3) * y * y))
WL_DUAL_SMOOTH(erf, erf_slope(x))
WL_DUAL_SMOOTH(erfc, -erf_slope(x))
WL_DUAL_SMOOTH(erfinv, erfinv_slope(y))
WL_DUAL_SMOOTH(erfcinv, -erfinv_slope(y))
WL_DUAL_SMOOTH(degrees, RAD_TO_DEG)
WL_DUAL_SMOOTH(radians, DEG_TO_RAD)
WL_DUAL_SMOOTH(approx_rcp, -y * y)

#undef WL_DUAL_SMOOTH
#undef WL_DUAL_STEPWISE

template <typename T> WL_DUAL dual<T> frac(dual<T> a) { return { frac(a.value), a.tangent }; }
template <typename T> WL_DUAL dual<T> abs(dual<T> a) { return { abs(a.value), choose(a < 0.0f, T(-a.tangent), a.tangent) }; }
template <typename T> WL_DUAL dual<T> floordiv(dual<T> a, dual<T> b) { return floordiv(primal(a), primal(b)); }
template <typename T> WL_DUAL dual<T> approx_div(dual<T> a, dual<T> b) { return a * approx_rcp(b); }
template <typename T> WL_DUAL dual<T> dot(dual<T> a, dual<T> b) { return a * b; }

template <typename T> WL_DUAL dual<T> mod(dual<T> a, dual<T> b)
{
    // Rounding the quotient of what was taken away agrees with fmod even where a / b rounds up to a whole number.
    const T remainder = mod(a.value, b.value);
    return { remainder, a.tangent - chain(b.tangent, round((a.value - remainder) / b.value)) };
}

template <typename T> WL_DUAL dual<T> copysign(dual<T> a, dual<T> b)
{
    return choose(copysign(T(1), a.value) != copysign(T(1), b.value), -a, a);
}

template <typename T> WL_DUAL dual<T> atan2(dual<T> y, dual<T> x)
{
    using Wide = typename range_safe_compute_type<T>::type;
    const Wide radius_sq = Wide(x.value) * Wide(x.value) + Wide(y.value) * Wide(y.value);
    const T turn = chain(y.tangent, T(Wide(x.value) / radius_sq)) - chain(x.tangent, T(Wide(y.value) / radius_sq));
    return { atan2(y.value, x.value), choose(radius_sq == Wide(0), T(0), turn) };
}

template <typename T> WL_DUAL dual<T> pow(dual<T> base, dual<T> exponent)
{
    const T x = base.value, n = exponent.value, y = pow(x, n);
    // x^0 is flat in x, and 0^n is flat in n, though the general formulas give 0 * inf there.
    T tangent = T(0);
    if (!all_of(is_zero(n)))
        tangent = choose(is_zero(n), T(0), chain(base.tangent, n * pow(x, n - T(1))));
    if (const auto is_flat = is_zero(exponent.tangent) || x == T(0); !all_of(is_flat))
        tangent = choose(is_flat, tangent, T(tangent + chain(exponent.tangent, y * log(x))));
    return { y, tangent };
}

// Warp's min, max and clamp are built on these two. A tie goes to `b`, and a NaN loses.
template <typename T> WL_DUAL dual<T> _wp_native_fmin(dual<T> a, dual<T> b) { return choose(a < b || (a == a && b != b), a, b); }
template <typename T> WL_DUAL dual<T> _wp_native_fmax(dual<T> a, dual<T> b) { return choose(a > b || (a == a && b != b), a, b); }

template <typename T> WL_DUAL auto isfinite(const dual<T>& a) { return isfinite(primal(a)); }
template <typename T> WL_DUAL auto isnan(const dual<T>& a) { return isnan(primal(a)); }
template <typename T> WL_DUAL auto isinf(const dual<T>& a) { return isinf(primal(a)); }

// Adjoints that Warp's macros below do not provide.

template <typename T> WL_DUAL void adj_erf(dual<T> x, dual<T>& adj_x, dual<T> adj_y) { adj_x += erf_slope(x) * adj_y; }
template <typename T> WL_DUAL void adj_erfc(dual<T> x, dual<T>& adj_x, dual<T> adj_y) { adj_x -= erf_slope(x) * adj_y; }

template <typename T> WL_DUAL void adj_erfinv(dual<T>, dual<T> y, dual<T>& adj_x, dual<T> adj_y)
{
    adj_x += erfinv_slope(y) * adj_y;
}

template <typename T> WL_DUAL void adj_erfcinv(dual<T>, dual<T> y, dual<T>& adj_x, dual<T> adj_y)
{
    adj_x -= erfinv_slope(y) * adj_y;
}

template <typename T>
WL_DUAL void adj_approx_div(dual<T> a, dual<T> b, dual<T> y, dual<T>& adj_a, dual<T>& adj_b, dual<T> adj_y)
{
    adj_div(a, b, y, adj_a, adj_b, adj_y);
}

template <typename T> WL_DUAL void adj_dot(dual<T> a, dual<T> b, dual<T>& adj_a, dual<T>& adj_b, dual<T> adj_y)
{
    adj_mul(a, b, adj_a, adj_b, adj_y);
}

}  // namespace wp

// Warp stamps out the rest for each float type, and its macros serve a dual as well. Each translation unit names the
// types that it uses, since every one costs compile time.
#define WL_DECLARE_DUAL(T) \
    namespace wp { \
    DECLARE_FLOAT_OPS(T) \
    DECLARE_ADJOINTS(T) \
    DECLARE_INTERP_FUNCS(T) \
    }
