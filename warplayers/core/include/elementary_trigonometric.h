// sin, cos, tan and their inverses.
#pragma once

#include "elementary_arithmetic.h"

namespace wl::elementary {

// From here on, the words of pi / 2 below are too few, or n is too far off. Such angles go to the C library.
template <typename V> constexpr double HUGE_ANGLE = Traits<V>::IS_SINGLE ? 0x1p17 : HAS_FMA ? 0x1p36 : 0x1p20;

// n pi / 2 + rest, where |rest| exceeds pi / 4 by no more than rounding. The low bits of `quarters` hold n.
template <typename V> struct Angle {
    Bits<V> quarters;
    V rest;
};

// The words of pi / 2 are all positive, which keeps the sign of a zero. Without FMA, they are short enough for their
// products to be exact.
WL_ELEMENTARY V minus_half_pi_times(V x, V n)
{
    using D = typename Traits<V>::Doubles;
    if constexpr (HAS_FMA && Traits<V>::IS_SINGLE) {
        x = multiply_add(n, -0x1.921fb4p0, x);
        return multiply_add(n, -0x1.846988p-48, multiply_add(n, -0x1.4442dp-24, x));
    } else if constexpr (HAS_FMA) {
        x = multiply_add(n, -0x1.921fb54442d18p0, x);
        return multiply_add(n, -0x1.c1cd129024e08p-107, multiply_add(n, -0x1.1a62633145c06p-54, x));
    } else if constexpr (Traits<V>::IS_SINGLE) {
        const D wide_x = __builtin_convertvector(x, D), wide_n = __builtin_convertvector(n, D);
        return __builtin_convertvector(wide_x - wide_n * 0x1.921fb544p0 - wide_n * 0x1.0b4611a626331p-34, V);
    } else {
        const Sum<V> rest = exact_sum(x - n * 0x1.921fb544p0, n * -0x1.0b4611a6p-34);
        return rest.high - (n * 0x1.3198a2ep-69 - rest.low) - n * 0x1.b839a252049c1p-104;
    }
}

WL_ELEMENTARY Angle<V> reduce_angle(V x)
{
    const Whole<V> n = round_product(x, 1 / HALF_PI, 0);
    return { n.bits, minus_half_pi_times(x, n.value) };
}

// The polynomials of sin, cos and tan hold for |r| <= 0.8 in `float`, and for |r| <= 0.7855 in `double`.

// sin(r + quarters pi / 2). The sine and the cosine of one angle differ only in the last two lines.
WL_ELEMENTARY V sine(Bits<V> quarters, V r)
{
    const V z = r * r;
    V odd, even;  // (sin(r) / r - 1) / z and (cos(r) - 1) / z
    if constexpr (Traits<V>::IS_SINGLE) {
        odd = polynomial(z, { -0.16666654, 0.008332071, -0.00019503068 });
        even = polynomial(z, { -0.49999872, 0.041654926, -0.0013580554 });
    } else {
        odd = polynomial(z, {
            -0.1666666666666663, 0.008333333333322104, -0.00019841269829578144, 2.7557313617269612e-06,
            -2.5050747094877255e-08, 1.5896190160899848e-10 });
        even = polynomial(z, {
            -0.4999999999999941, 0.04166666666648762, -0.0013888888870573174, 2.480157864278105e-05,
            -2.755524135789803e-07, 2.0630574203092913e-09 });
    }
    constexpr int TOP = 8 * sizeof(r[0]) - 1;
    const V sin_r = r * multiply_add(odd, z, 1), cos_r = multiply_add(even, z, 1);
    const Bits<V> chosen = Bits<V>(choose(Mask<V>(quarters << TOP) < 0, cos_r, sin_r));
    return V(chosen ^ ((quarters << (TOP - 1)) & Traits<V>::SIGN));
}

// tan(r + quarters pi / 2)
WL_ELEMENTARY V tangent(Bits<V> quarters, V r)
{
    const V z = r * r;
    V above, below;  // tan(r) = r (1 + z above) / (1 + z below)
    if constexpr (Traits<V>::IS_SINGLE) {
        above = -0.0958009;
        below = polynomial(z, { -0.4291348, 0.00971637 });
    } else {
        above = polynomial(z, { -0.12828249941083567, 0.002805810040192948, -7.4825861744652915e-06 });
        below = polynomial(z, { -0.461615832744167, 0.0233444209548565, -0.0002084325062453703 });
    }
    above = with_sign_of(r, multiply_add(r * z, above, r));  // The sum loses only the sign of a zero.
    below = multiply_add(below, z, 1);
    const Mask<V> is_odd = Mask<V>(quarters << (8 * sizeof(r[0]) - 1)) < 0;
    return choose(is_odd, -below, above) / choose(is_odd, above, below);
}

// The C library's results replace those of the lanes concerned afterwards, so that no branch precedes the arithmetic,
// and the optimiser shares it between the functions of one angle.
#define WL_OF_ANGLE(name, reduced)                                                                        \
    WL_ELEMENTARY_COLD V library_##name(V x, Mask<V> lanes, V others)                                     \
    {                                                                                                     \
        _Pragma("nounroll") for (int lane = 0; lane < Traits<V>::WIDTH; ++lane) {                         \
            if (lanes[lane])                                                                              \
                others[lane] = __builtin_##name(x[lane]);                                                 \
        }                                                                                                 \
        return others;                                                                                    \
    }                                                                                                     \
    WL_ELEMENTARY V name(V x)                                                                             \
    {                                                                                                     \
        const Angle<V> angle = reduce_angle(x);                                                           \
        const V result = reduced;                                                                         \
        const Mask<V> is_huge = is_finite_from(magnitude(x), HUGE_ANGLE<V>);                              \
        return any(is_huge) ? library_##name(x, is_huge, result) : result;                                \
    }
WL_OF_ANGLE(sin, sine(angle.quarters, angle.rest))
WL_OF_ANGLE(cos, sine(angle.quarters + 1, angle.rest))
WL_OF_ANGLE(tan, tangent(angle.quarters, angle.rest))
#undef WL_OF_ANGLE

// asin(a) for 0 <= a <= 1/2. Beyond, acos(a) / 2, which is asin(sqrt((1 - a) / 2)).
WL_ELEMENTARY V small_arcsine(V a)
{
    const V z = at_most(multiply_add(a, -0.5, 0.5), a * a), s = a > 0.5 ? __builtin_elementwise_sqrt(z) : a;
    V tail;  // (asin(s) / s - 1) / z for s <= 1/2
    if constexpr (Traits<V>::IS_SINGLE)
        tail = polynomial(z, { 0.16666752, 0.074952975, 0.04547036, 0.024179576, 0.042166214 });
    else
        tail = polynomial(z, {
            0.16666666666665408, 0.07500000000336964, 0.04464285682836238, 0.030381959135548166, 0.022371758087305085,
            0.01735970415339361, 0.013885242035555466, 0.012169165118890294, 0.006528189724715175, 0.019527646364993833,
            -0.01622323810052468, 0.03191154845800946 });
    return multiply_add(s * z, tail, s);
}

WL_ELEMENTARY V asin(V x)
{
    const V a = magnitude(x), angle = small_arcsine(a);
    return with_sign_of(x, a > 0.5 ? multiply_add(angle, -2, HALF_PI) : angle);
}

WL_ELEMENTARY V acos(V x)
{
    const V a = magnitude(x), angle = with_sign_of(x, small_arcsine(a));
    return a > 0.5 ? multiply_add(angle, 2, x < 0 ? V(2 * HALF_PI) : V(0)) : V(HALF_PI) - angle;
}

// atan(t), or atan(1 / t) in the lanes that are steep, for 0 <= t <= 1.
WL_ELEMENTARY V arctangent(V t, Mask<V> is_steep)
{
    const V z = t * t;
    V tail;  // (atan(t) / t - 1) / z
    if constexpr (Traits<V>::IS_SINGLE)
        tail = polynomial(z, {
            -0.33333153, 0.19993773, -0.14211056, 0.10666008, -0.075522244, 0.043212008, -0.01636803, 0.0029207203 });
    else
        tail = polynomial(z, {
            -0.3333333333333186, 0.19999999999755055, -0.14285714271335875, 0.11111110678768768, -0.09090901235639105,
            0.07692212932675134, -0.06665860376764264, 0.05877307837088608, -0.05239233246889566, 0.046739503191827125,
            -0.04092639829212736, 0.03406783931253321, -0.02582683591431967, 0.016978077457565948,
            -0.009184592537454963, 0.003855994299539957, -0.0011640794737007864, 0.00022302427222043006,
            -2.0258761904528012e-05 });
    const V angle = multiply_add(t * z, tail, t);
    return is_steep ? V(HALF_PI) - angle : angle;
}

WL_ELEMENTARY V atan(V x)
{
    const V a = magnitude(x);
    return with_sign_of(x, arctangent(at_most(a, 1) / at_least(a, 1), a > 1));
}

WL_ELEMENTARY V atan2(V y, V x)
{
    const V rise = magnitude(y), run = magnitude(x), lesser = at_most(rise, run), greater = at_least(run, rise);
    // Two zeros lie on the axis, and two infinities on the diagonal.
    const V t = lesser == greater ? (greater == 0 ? V(0) : V(1)) : lesser / greater;
    const V angle = arctangent(t, rise > run);
    return with_sign_of(y, Mask<V>(x) < 0 ? V(2 * HALF_PI) - angle : angle);
}

}  // namespace wl::elementary
