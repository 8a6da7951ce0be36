// exp, sinh, cosh and tanh. Each writes its argument as n ln 2 + r, with a whole n and |r| <= ln 2 / 2.
#pragma once

#include "elementary_arithmetic.h"

namespace wl::elementary {

// The high part is short enough for its product with any exponent to be exact.
template <typename V> constexpr double LN_2_HIGH = Traits<V>::IS_SINGLE ? 0x1.62e4p-1 : 0x1.62e42fefa38p-1;
template <typename V> constexpr double LN_2_LOW = Traits<V>::IS_SINGLE ? 1.4286068e-06 : 5.497923018708371e-14;
// Beyond this, exp is infinite, and of the negative it is zero.
template <typename V> constexpr double EXP_LIMIT = Traits<V>::IS_SINGLE ? 104 : 746;

WL_ELEMENTARY V minus_ln_2_times(V x, V n)
{
    return multiply_add(n, -LN_2_LOW<V>, multiply_add(n, -LN_2_HIGH<V>, x));
}

// (exp(r) - 1 - r) / r^2 for |r| <= ln 2 / 2.
WL_ELEMENTARY V exp_tail(V r)
{
    if constexpr (Traits<V>::IS_SINGLE)
        return polynomial(r, { 0.49999997, 0.16666543, 0.0416672, 0.00836658, 0.0013882518 });
    else
        return polynomial(r, {
            0.5000000000000011, 0.1666666666666641, 0.0416666666665292, 0.008333333333495662, 0.0013888888943920253,
            0.0001984126950466889, 2.480149276536355e-05, 2.755758743954265e-06, 2.7630377681005545e-07,
            2.4999931472285646e-08 });
}

WL_ELEMENTARY V exp(V x)
{
    x = at_least(at_most(x, EXP_LIMIT<V>), -EXP_LIMIT<V>);
    const Whole<V> n = round_product(x, LOG2_E, 2 * Traits<V>::BIAS);
    const V r = minus_ln_2_times(x, n.value);
    V slope;  // (exp(r) - 1) / r
    if constexpr (Traits<V>::IS_SINGLE)
        slope = polynomial(r, { 0.9999997, 0.49999145, 0.1666764, 0.041898392, 0.008290238 });
    else
        slope = multiply_add(exp_tail(r), r, 1);
    return scale(multiply_add(slope, r, 1), n.bits);
}

// (exp(a) + sign exp(-a)) / 2 for a >= 0. With q = sign 4^-n, that is 2^(n - 1) ((1 + q) cosh r + (1 - q) sinh r).
WL_ELEMENTARY V hyperbolic(V a, Broadcast<V> sign)
{
    a = at_most(a, EXP_LIMIT<V>);
    const Whole<V> n = round_product(a, LOG2_E, 2 * Traits<V>::BIAS - 1);
    const V r = minus_ln_2_times(a, n.value), z = r * r;
    V odd, even;  // (sinh(r) / r - 1) / z and (cosh(r) - 1) / z
    if constexpr (Traits<V>::IS_SINGLE) {
        odd = polynomial(z, { 0.16666543, 0.008366595 });
        even = polynomial(z, { 0.5, 0.041666266, 0.0013946333 });
    } else {
        odd = polynomial(z, {
            0.16666666666666677, 0.008333333333321586, 0.00019841269886263567, 2.755724404766701e-06,
            2.5109101020746986e-08 });
        even = polynomial(z, {
            0.5000000000000013, 0.04166666666651319, 0.0013888888947576198, 2.4801489371970036e-05,
            2.7631482845009145e-07 });
    }
    const V q = sign * power_of_two<V>(round_product(at_most(n.value, 32), -2, Traits<V>::BIAS).bits);
    const V sinh_r = multiply_add(r * z, odd, r), weight = 1 + q;
    return scale(multiply_add(weight * z, even, multiply_add(1 - q, sinh_r, weight)), n.bits);
}

WL_ELEMENTARY V sinh(V x) { return with_sign_of(x, hyperbolic(magnitude(x), -1)); }
WL_ELEMENTARY V cosh(V x) { return hyperbolic(magnitude(x), 1); }

// Here x = n ln 2 / 2 + r. With p = 2^n, the tanh of the first term is (p - 1) / (p + 1), and the addition theorem does
// the rest. Once p + 1 rounds to p, the quotient is exactly 1. One word of ln 2 will do, as tanh flattens when n grows.
WL_ELEMENTARY V tanh(V x)
{
    x = at_least(at_most(x, 20), -20);
    const Whole<V> n = round_product(x, 2 * LOG2_E, Traits<V>::BIAS);
    const V r = multiply_add(n.value, -LN_2 / 2, x), z = r * r;
    V tail;  // (tanh(r) / r - 1) / z for |r| <= ln 2 / 4
    if constexpr (Traits<V>::IS_SINGLE)
        tail = polynomial(z, { -0.33331266, 0.13110234 });
    else
        tail = polynomial(z, {
            -0.33333333333332477, 0.13333333332778802, -0.05396825277350628, 0.021869370083688514, -0.00885728773330208,
            0.003444578999912 });
    // Subtracting 1 - p, rather than adding p - 1, keeps the sign of a zero.
    const V p = power_of_two<V>(n.bits), t = r * multiply_add(tail, z, 1), below = 1 - p, above = 1 + p;
    return multiply_add(above, t, -below) / multiply_add(-below, t, above);
}

}  // namespace wl::elementary
