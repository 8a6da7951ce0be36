// pow, cbrt and fmod.
#pragma once

#include "elementary_exponential.h"
#include "elementary_logarithm.h"

namespace wl::elementary {

// a^y is exp(y log a), which magnifies the logarithm's error by up to EXP_LIMIT. So both of the following work in more
// than their own precision, and are off by less than half an ulp before they round: a result that fits is exact.

WL_ELEMENTARY V single_power(V a, V y)
{
    using D = typename Traits<V>::Doubles;
    const Factors<V> factors = factor(a);
    const D f = __builtin_convertvector(factors.fraction, D), s = f / (2 + f);
    // 2 atanh(s) / (s ln 2) for |s| <= 3 - sqrt(8)
    const D slope = polynomial(s * s, { 2.88539007978, 0.961798854371, 0.576713760638, 0.431750313328 });
    const D log2_a = multiply_add(s, slope, __builtin_convertvector(factors.exponent, D));
    const D w = at_least(at_most(log2_a * __builtin_convertvector(y, D), 160), -160);
    const Whole<D> n = round_product(w, 1, Traits<D>::BIAS);
    const D r = w - n.value;
    // (2^r - 1) / r for |r| <= 1/2
    const D rise = polynomial(r, {
        0.693147202855, 0.240226479139, 0.0555033247121, 0.00961843733479, 0.00133988743262, 0.000153533647447 });
    return __builtin_convertvector(multiply_add(rise, r, 1) * power_of_two<D>(n.bits), V);
}

// log(2^e (1 + f)) to about 2^-64, as e ln 2 + 2 s + 2/3 s^3 + ... with s = f / (2 + f).
WL_ELEMENTARY Sum<V> long_log(V e, V f)
{
    const V s = f / (2 + f);
    const Sum<V> s_f = exact_product(s, f), square = exact_product(s, s), cube = exact_product(square.high, s);
    const Sum<V> third_order = exact_product(cube.high, 2.0 / 3);
    const V z = square.high;
    // What the division left over, times the derivative of 2 atanh(s) over 2 + f, which is 1 / (1 + s).
    const V correction = (f - 2 * s - s_f.high - s_f.low) * (1 - s) * multiply_add(z, 1 + z, 1);
    // (2 atanh(s) - 2 s - 2/3 s^3) / s^5 for |s| <= 3 - sqrt(8)
    const V tail = polynomial(z, {
        0.40000000000002256, 0.2857142857009927, 0.22222222519974688, 0.18181784362808245, 0.15386757521113809,
        0.13256813505223497, 0.13196366623157807 });
    constexpr double TWO_THIRDS_LOW = 0x1p-53 / 3;
    V low = multiply_add(multiply_add(square.low, s, cube.low), 2.0 / 3, third_order.low + correction);
    low = multiply_add(cube.high, multiply_add(tail, z, TWO_THIRDS_LOW), multiply_add(e, LN_2_LOW<V>, low));
    const Sum<V> series = exact_sum(2 * s, third_order.high), total = exact_sum(e * LN_2_HIGH<V>, series.high);
    return exact_sum(total.high, total.low + series.low + low);
}

WL_ELEMENTARY V double_power(V a, V y)
{
    const Factors<V> factors = factor(a);
    const V e = factors.exponent;
    const Sum<V> log_a = long_log(e, factors.fraction);
    const Sum<V> w = exact_product(magnitude(e) < INFINITE ? log_a.high : e, y);
    const V w_high = at_least(at_most(w.high, EXP_LIMIT<V>), -EXP_LIMIT<V>);
    const V w_low = w_high == w.high ? multiply_add(log_a.low, y, w.low) : V(0);
    const Whole<V> n = round_product(w_high, LOG2_E, 2 * Traits<V>::BIAS);
    const V r_high = multiply_add(n.value, -LN_2_HIGH<V>, w_high), r_low = multiply_add(n.value, -LN_2_LOW<V>, w_low);
    const V r = r_high + r_low;
    const Sum<V> linear = exact_sum(V(1), r_high);
    return scale(linear.high + multiply_add(r * r, exp_tail(r), linear.low + r_low), n.bits);
}

WL_ELEMENTARY V pow(V x, V y)
{
    const V a = magnitude(x);
    V result;
    if constexpr (Traits<V>::IS_SINGLE)
        result = single_power(a, y);
    else
        result = double_power(a, y);
    result = ((a == 1) | (y == 0)) ? V(1) : result;
    if (any(Mask<V>(x))) {
        const Mask<V> is_whole = __builtin_elementwise_trunc(y) == y;
        const Mask<V> is_odd = is_whole & (__builtin_elementwise_trunc(y * 0.5) != y * 0.5);
        result = is_odd ? with_sign_of(x, result) : result;
        result = (~is_whole & (x < 0) & (a < V(INFINITE))) ? V(__builtin_nan("")) : result;
    }
    // For a constant y of 1 or 2, this is all that the optimiser leaves.
    return y == 2 ? x * x : y == 1 ? x : result;
}

// With |x| = 2^(3 n + k) (1 + f) and k in {-1, 0, 1}, a guess at the root of 2^k (1 + f) takes one step of Halley's.
WL_ELEMENTARY V cbrt(V x)
{
    const Factors<V> factors = factor(magnitude(x));
    const Whole<V> n = round_product(factors.exponent, 1.0 / 3, Traits<V>::BIAS);
    const V k = multiply_add(n.value, -3, factors.exponent), f = factors.fraction;
    V guess;  // cbrt(1 + f) between sqrt(1/2) and sqrt(2)
    if constexpr (Traits<V>::IS_SINGLE)
        guess = polynomial(f, { 0.99989077, 0.33870814, -0.10747721 });
    else
        guess = polynomial(f, {
            0.99999988, 0.33333568, -0.11108613, 0.061562293, -0.041816482, 0.033460395, -0.020381782 });
    // The parabolas go through 2^(k / 3) and 2^k. A short guess has an exact square.
    guess = leading_half(guess * polynomial(k, { 1, 0.233110262, 0.0268107879 }));
    const V cube = (1 + f) * polynomial(k, { 1, 0.75, 0.25 });
    const Sum<V> reached = exact_product(guess * guess, guess);
    const V step = (cube - reached.high - reached.low) / multiply_add(reached.high, 2, cube);
    const V root = with_sign_of(x, multiply_add(guess, step, guess) * power_of_two<V>(n.bits));
    return magnitude(factors.exponent) < V(INFINITE) ? root : x;
}

WL_ELEMENTARY_COLD V library_fmod(V x, V y, Mask<V> lanes, V others)
{
#pragma nounroll
    for (int lane = 0; lane < Traits<V>::WIDTH; ++lane) {
        if (lanes[lane])
            others[lane] = Traits<V>::IS_SINGLE ? __builtin_fmodf(x[lane], y[lane]) : __builtin_fmod(x[lane], y[lane]);
    }
    return others;
}

// Rounding makes the quotient at most one too large, and either way the remainder is exact if its product is.
WL_ELEMENTARY V fmod(V x, V y)
{
    const V a = magnitude(x), b = magnitude(y), quotient = __builtin_elementwise_trunc(a / b);
    const V rest = multiply_add(-quotient, b, a);
    const V result = with_sign_of(x, a < b ? a : rest < 0 ? rest + b : rest);
    // Below this divisor, a negative rest may be denormal, and XLA's threads would flush it.
    const V least = Traits<V>::LEAST_NORMAL * Traits<V>::WHOLE;
    const Mask<V> is_inexact = (quotient >= (HAS_FMA ? Traits<V>::WHOLE : 2)) | (b < least);
    const Mask<V> is_hard = is_inexact & (a < V(INFINITE)) & (b > 0);
    return any(is_hard) ? library_fmod(x, y, is_hard, result) : result;
}

}  // namespace wl::elementary
