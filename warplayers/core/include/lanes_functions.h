// The built-ins in lanes that Warp has for each scalar type alone, or whose templates branch. `X` may also be a dual.
#pragma once

namespace wp {

#define WL_OF_ANY template <typename X, wl::if_in_lanes<X> = 0> WL_LANES
#define WL_OF_PLAIN template <typename T> WL_LANES

WL_OF_ANY X add(X a, X b) { return a + b; }
WL_OF_ANY X sub(X a, X b) { return a - b; }
WL_OF_ANY X mul(X a, X b) { return a * b; }
WL_OF_ANY X div(X a, X b) { return a / b; }
WL_OF_ANY X min(X a, X b) { return _wp_native_fmin(a, b); }
WL_OF_ANY X max(X a, X b) { return _wp_native_fmax(a, b); }
WL_OF_ANY X clamp(X x, X low, X high) { return min(max(low, x), high); }
WL_OF_ANY X sign(X x) { return choose(x < X(0), X(-1), X(1)); }
WL_OF_ANY X step(X x) { return choose(x < X(0), X(1), X(0)); }
WL_OF_ANY X nonzero(X x) { return choose(x == X(0), X(0), X(1)); }
WL_OF_ANY X lerp(X a, X b, X t) { return a * (X(1) - t) + b * t; }

WL_OF_ANY X smoothstep(X low, X high, X x)
{
    const X t = clamp((x - low) / (high - low), X(0), X(1));
    return t * t * (X(3) - X(2) * t);
}

// A NaN loses.
WL_OF_PLAIN lanes<T> _wp_native_fmin(lanes<T> a, lanes<T> b) { return choose(a <= b || b != b, a, b); }
WL_OF_PLAIN lanes<T> _wp_native_fmax(lanes<T> a, lanes<T> b) { return choose(a >= b || b != b, a, b); }

// The one place where Warp fuses a product with a sum is the product of matrices.
template <> WL_LANES lanes<float> muladd(lanes<float> a, lanes<float> b, lanes<float> c)
{
    return lanes<float>::of(__builtin_elementwise_fma(a.v, b.v, c.v));
}

template <> WL_LANES lanes<double> muladd(lanes<double> a, lanes<double> b, lanes<double> c)
{
    return lanes<double>::of(__builtin_elementwise_fma(a.v, b.v, c.v));
}

// Floats.

#define WL_EACH_LANE(name, function) \
    WL_OF_PLAIN lanes<T> name(lanes<T> x) { return lanes<T>::of(function(x.v)); }

WL_EACH_LANE(sqrt, __builtin_elementwise_sqrt)
WL_EACH_LANE(floor, __builtin_elementwise_floor)
WL_EACH_LANE(ceil, __builtin_elementwise_ceil)
WL_EACH_LANE(trunc, __builtin_elementwise_trunc)
WL_EACH_LANE(round, __builtin_elementwise_round)
WL_EACH_LANE(rint, __builtin_elementwise_rint)
WL_EACH_LANE(sin, wl::elementary::sin)
WL_EACH_LANE(cos, wl::elementary::cos)
WL_EACH_LANE(tan, wl::elementary::tan)
WL_EACH_LANE(atan, wl::elementary::atan)
WL_EACH_LANE(sinh, wl::elementary::sinh)
WL_EACH_LANE(cosh, wl::elementary::cosh)
WL_EACH_LANE(tanh, wl::elementary::tanh)
WL_EACH_LANE(exp, wl::elementary::exp)
WL_EACH_LANE(log, wl::elementary::log)
WL_EACH_LANE(log2, wl::elementary::log2)
WL_EACH_LANE(log10, wl::elementary::log10)
WL_EACH_LANE(cbrt, wl::elementary::cbrt)
WL_EACH_LANE(erf, wl::elementary::erf)
WL_EACH_LANE(erfc, wl::elementary::erfc)

#undef WL_EACH_LANE

WL_OF_PLAIN lanes<T> within_one(lanes<T> x) { return min(max(x, lanes<T>(-1)), lanes<T>(1)); }
WL_OF_PLAIN lanes<T> asin(lanes<T> x) { return lanes<T>::of(wl::elementary::asin(within_one(x).v)); }
WL_OF_PLAIN lanes<T> acos(lanes<T> x) { return lanes<T>::of(wl::elementary::acos(within_one(x).v)); }
WL_OF_PLAIN lanes<T> atan2(lanes<T> y, lanes<T> x) { return lanes<T>::of(wl::elementary::atan2(y.v, x.v)); }
WL_OF_PLAIN lanes<T> pow(lanes<T> x, lanes<T> n) { return lanes<T>::of(wl::elementary::pow(x.v, n.v)); }
WL_OF_PLAIN lanes<T> copysign(lanes<T> a, lanes<T> b) { return lanes<T>::of(__builtin_elementwise_copysign(a.v, b.v)); }
WL_OF_PLAIN lanes<T> frac(lanes<T> x) { return x - trunc(x); }
WL_OF_PLAIN lanes<T> degrees(lanes<T> x) { return lanes<T>(lanes<double>(x) * RAD_TO_DEG); }
WL_OF_PLAIN lanes<T> radians(lanes<T> x) { return lanes<T>(lanes<double>(x) * DEG_TO_RAD); }
WL_OF_PLAIN mask isnan(lanes<T> x) { return x != x; }
WL_OF_PLAIN mask isinf(lanes<T> x) { return abs(x) == T(INFINITY); }
WL_OF_PLAIN mask isfinite(const lanes<T>& x) { return abs(x) < T(INFINITY); }

// Floats and integers.

WL_OF_PLAIN lanes<T> abs(lanes<T> x)
{
    if constexpr (__is_integral(T))
        return choose(x < T(0), -x, x);
    else
        return lanes<T>::of(__builtin_elementwise_abs(x.v));
}

WL_OF_PLAIN lanes<T> mod(lanes<T> a, lanes<T> b)
{
    if constexpr (__is_integral(T)) {
        // An index that wraps around seldom does.
        if (!__builtin_constant_p(b.v[0]) && all_of(a >= T(0) && a < b))
            return a;
        return a - a / b * b;
    } else {
        return lanes<T>::of(wl::elementary::fmod(a.v, b.v));
    }
}

WL_OF_PLAIN lanes<T> floordiv(lanes<T> a, lanes<T> b)
{
    if constexpr (__is_integral(T)) {
        const lanes<T> truncated = a / b;
        return choose(truncated * b != a && (a < T(0)) != (b < T(0)), truncated - 1, truncated);
    } else {
        return floor(a / b);
    }
}

// Integers. integers.h says what a shift by too much gives.

WL_OF_PLAIN lanes<T> bit_and(lanes<T> a, lanes<T> b) { return a & b; }
WL_OF_PLAIN lanes<T> bit_or(lanes<T> a, lanes<T> b) { return a | b; }
WL_OF_PLAIN lanes<T> bit_xor(lanes<T> a, lanes<T> b) { return a ^ b; }
WL_OF_PLAIN lanes<T> invert(lanes<T> x) { return ~x; }

WL_OF_PLAIN mask shifts_all_out(lanes<T> by) { return by < T(0) || by >= T(8 * sizeof(T)); }

WL_OF_PLAIN lanes<T> lshift(lanes<T> x, lanes<T> by)
{
    return choose(shifts_all_out(by), lanes<T>(0), lanes<T>::of(x.wrapping() << (by & (8 * sizeof(T) - 1)).wrapping()));
}

WL_OF_PLAIN lanes<T> rshift(lanes<T> x, lanes<T> by)
{
    const lanes<T> sign = choose(x < T(0), lanes<T>(-1), 0);
    return choose(shifts_all_out(by), sign, lanes<T>::of(x.v >> (by & (8 * sizeof(T) - 1)).v));
}

// Random numbers: the PCG hash of Jarzynski and Olano, which is Warp's.

WL_LANES lanes<uint32> rand_pcg(lanes<uint32> state)
{
    const auto stepped = state.v * 747796405u + 2891336453u;
    const auto mixed = (stepped ^ (stepped >> ((stepped >> 28) + 4))) * 277803737u;
    return lanes<uint32>::of(mixed ^ (mixed >> 22));
}

WL_LANES lanes<uint32> rand_init(lanes<int> seed) { return rand_pcg(lanes<uint32>(seed)); }
WL_LANES lanes<uint32> rand_init(lanes<int> seed, lanes<int> offset)
{
    return rand_pcg(lanes<uint32>(seed) + rand_init(offset));
}

WL_LANES lanes<float> randf(lanes<uint32>& state)
{
    state = rand_pcg(state);
    return lanes<float>(lanes<int>::of(state.v >> 8)) * 0x1p-24f;
}

WL_OF_ANY X randf(lanes<uint32>& state, X low, X high) { return (high - low) * X(randf(state)) + low; }

WL_LANES lanes<float> randn(lanes<uint32>& state)
{
    const lanes<float> radius = sqrt(-2.0f * log(randf(state) + RANDN_EPSILON));
    return radius * cos(2.0f * M_PI_F * randf(state));
}

}  // namespace wp

// Composites. The emitter calls these by name, since an overload would tie with Warp's template or with that for duals.
namespace wl {

template <unsigned N, typename X> WL_LANES wp::vec_t<N, X> normalize(const wp::vec_t<N, X>& v)
{
    const X length = sqrt(range_safe_length_sq(v));
    return chosen(length > X(kEps), wp::div(v, length), wp::vec_t<N, X>());
}

template <typename X> WL_LANES wp::quat_t<X> normalize(const wp::quat_t<X>& q)
{
    const X length = sqrt(range_safe_length_sq(q));
    return chosen(length > X(kEps), q * (X(1) / length), wp::quat_t<X>(X(0), X(0), X(0), X(1)));
}

// A singular matrix gives zero.
template <typename X> WL_LANES wp::mat_t<2, 2, X> inverse(const wp::mat_t<2, 2, X>& m)
{
    const X size = determinant(m);
    const wp::mat_t<2, 2, X> adjugate(m.data[1][1], -m.data[0][1], -m.data[1][0], m.data[0][0]);
    return chosen(size > X(kEps) || size < -X(kEps), adjugate * (X(1) / size), wp::mat_t<2, 2, X>());
}

template <typename X> WL_LANES wp::mat_t<3, 3, X> inverse(const wp::mat_t<3, 3, X>& m)
{
    const X size = determinant(m);
    const auto across = [&](int row) { return cross(m.get_row((row + 1) % 3), m.get_row((row + 2) % 3)); };
    const auto adjugate = wp::matrix_from_cols<X>(across(0), across(1), across(2));
    return chosen(size != X(0), adjugate * (X(1) / size), wp::mat_t<3, 3, X>());
}

// The IR's own operations.

WL_LANES mask in_range(lanes<int> counter, lanes<int> stop, lanes<int> step)
{
    return (step > 0 && counter < stop) || (step < 0 && counter > stop);
}

template <typename T, typename Float> WL_LANES lanes<T> saturated(lanes<Float> number)
{
    constexpr Float least = static_cast<Float>(lowest<T>), beyond = static_cast<Float>(highest<T> / 2 + 1) * 2;
    const lanes<T> inside(wp::choose(number > least && number < beyond, number, 0));
    return wp::choose(number >= beyond, lanes<T>(highest<T>), wp::choose(number <= least, lanes<T>(lowest<T>), inside));
}

}  // namespace wl
