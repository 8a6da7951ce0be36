// log, log2 and log10.
#pragma once

#include "elementary_arithmetic.h"

namespace wl::elementary {

// 2^exponent (1 + fraction), where 1 + fraction lies between sqrt(1/2) and sqrt(2).
template <typename V> struct Factors {
    V exponent, fraction;
};

WL_ELEMENTARY Factors<V> factor_normal(V x)
{
    using F = Traits<V>;
    const Bits<V> lowest = Bits<V>(V(0.7071067811865476)), bits = Bits<V>(x) + (Bits<V>(V(1)) - lowest);
    const V exponent = V((bits >> F::MANTISSA_BITS) | Bits<V>(V(F::WHOLE))) - (F::WHOLE + F::BIAS);
    return { exponent, V((bits & F::MANTISSA) + lowest) - 1 };
}

// Where the logarithm is infinite or NaN, so is the exponent. The fraction is always in its range.
WL_ELEMENTARY Factors<V> factor(V x)
{
    using F = Traits<V>;
    if (__builtin_expect(!any(~is_finite_from(x, F::LEAST_NORMAL)), true))
        return factor_normal(x);
    const Mask<V> is_small = x < F::LEAST_NORMAL;
    x = is_small ? x * F::WHOLE : x;  // Where denormals count as zero, this makes them so.
    const Factors<V> found = factor_normal(x);
    const V exponent = is_small ? found.exponent - F::MANTISSA_BITS : found.exponent;
    const V special = x == 0 ? V(-INFINITE) : x < 0 ? V(__builtin_nan("")) : x;
    return { is_finite_from(x, F::LEAST_NORMAL) ? exponent : special, found.fraction };
}

// log(1 + f) is 2 atanh(s) for s = f / (2 + f). As 2 s = f - s f, the rounding of s touches only a correction to f.
WL_ELEMENTARY V log_of_fraction(V f)
{
    const V s = f / (2 + f), z = s * s;
    V tail;  // (2 atanh(s) / s - 2) / z for |s| <= 3 - sqrt(8)
    if constexpr (Traits<V>::IS_SINGLE)
        tail = polynomial(z, { 0.66666776, 0.3997754, 0.2987185 });
    else
        tail = polynomial(z, {
            0.6666666666666734, 0.3999999999941435, 0.28571428742468485, 0.22222198564130613, 0.1818356483392639,
            0.15314036653952118, 0.14796097405318848 });
    return multiply_add(s, multiply_add(z, tail, -f), f);
}

WL_ELEMENTARY V log(V x)
{
    const Factors<V> factors = factor(x);
    return multiply_add(factors.exponent, LN_2, log_of_fraction(factors.fraction));
}

WL_ELEMENTARY V log2(V x)
{
    const Factors<V> factors = factor(x);
    return multiply_add(log_of_fraction(factors.fraction), LOG2_E, factors.exponent);
}

// log10(2) is in two positive parts, the first short, so that powers of ten give whole numbers.
WL_ELEMENTARY V log10(V x)
{
    const Factors<V> factors = factor(x);
    const V e = factors.exponent, of_fraction = log_of_fraction(factors.fraction) * 0.4342944819032518;
    return multiply_add(e, 0x1.344p-2, multiply_add(e, 4.605038981195214e-06, of_fraction));
}

}  // namespace wl::elementary
