// What the elementary functions are made of: bits, fused arithmetic, polynomials and sums in twice the precision.
#pragma once

// A vector wider than the target's changes the ABI, which matters to no call within one module.
#pragma clang diagnostic ignored "-Wpsabi"

#define WL_ELEMENTARY template <typename V> inline __attribute__((always_inline, nodebug))
// Being `const`, such a function leaves the arithmetic around its call free to be shared, hoisted or dropped.
#define WL_ELEMENTARY_COLD template <typename V> __attribute__((noinline, cold, const, nothrow))

namespace wl::elementary {

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
constexpr bool HAS_FMA = true;
#else
constexpr bool HAS_FMA = false;
#endif

constexpr double INFINITE = __builtin_inf();
constexpr double LN_2 = 0.6931471805599453, LOG2_E = 1.4426950408889634, HALF_PI = 1.5707963267948966;

template <typename Real> struct Format;
template <> struct Format<float> {
    using Word = unsigned;
    static constexpr int MANTISSA_BITS = 23, BIAS = 127;
    static constexpr float LEAST_NORMAL = 0x1p-126f;
    static constexpr Word SIGN = 0x80000000, EXPONENT = 0x7f800000, MANTISSA = 0x007fffff;
};
template <> struct Format<double> {
    using Word = unsigned long long;
    static constexpr int MANTISSA_BITS = 52, BIAS = 1023;
    static constexpr double LEAST_NORMAL = 0x1p-1022;
    static constexpr Word SIGN = 0x8000000000000000, EXPONENT = 0x7ff0000000000000, MANTISSA = 0x000fffffffffffff;
};

template <typename V> struct Traits;
template <typename T, int W> struct Traits<T __attribute__((ext_vector_type(W)))> : Format<T> {
    using Real = T;
    using Vector = T __attribute__((ext_vector_type(W)));
    using Doubles = double __attribute__((ext_vector_type(W)));
    using Bits = typename Format<T>::Word __attribute__((ext_vector_type(W)));
    using Mask = decltype(Vector() < Vector());
    static constexpr int WIDTH = W;
    static constexpr bool IS_SINGLE = sizeof(T) == 4;
    // The least number whose ulp is 1.
    static constexpr T WHOLE = 1ull << Format<T>::MANTISSA_BITS;
};

template <typename V> using Bits = typename Traits<V>::Bits;
template <typename V> using Mask = typename Traits<V>::Mask;
// A parameter of this type takes a scalar too.
template <typename V> using Broadcast = typename Traits<V>::Vector;

// Between vectors, a cast such as Bits<V>(x) or V(bits) keeps the bits. Of a scalar, V(2) fills the lanes.

// Whether any lane has its top bit set.
WL_ELEMENTARY bool any(V mask)
{
    constexpr int WIDTH = sizeof(mask) / sizeof(mask[0]);
    if constexpr (WIDTH == 1) {
        return mask[0] < 0;
    } else {
        using Flags = bool __attribute__((ext_vector_type(WIDTH)));
        return __builtin_bit_cast(unsigned _BitInt(WIDTH), __builtin_convertvector(mask < 0, Flags)) != 0;
    }
}

// `mask ? a : b` for a mask that follows no pattern. With one lane, the compiler would branch on it.
WL_ELEMENTARY V choose(Mask<V> mask, V a, V b)
{
    if constexpr (Traits<V>::WIDTH == 1) {
        const auto first = Bits<V>(a)[0], second = Bits<V>(b)[0];
        return V(Bits<V>(__builtin_unpredictable(mask[0] < 0) ? first : second));
    } else {
        return mask ? a : b;
    }
}

WL_ELEMENTARY V magnitude(V x) { return __builtin_elementwise_abs(x); }
WL_ELEMENTARY V with_sign_of(V x, V positive) { return V(Bits<V>(positive) | (Bits<V>(x) & Traits<V>::SIGN)); }

// These keep a NaN, and are one instruction on x86.
WL_ELEMENTARY V at_most(V x, Broadcast<V> most) { return most < x ? most : x; }
WL_ELEMENTARY V at_least(V x, Broadcast<V> least) { return least > x ? least : x; }

// Whether x is finite and no less than `least`, which is positive. One comparison of the bits tells.
WL_ELEMENTARY Mask<V> is_finite_from(V x, Broadcast<V> least)
{
    return Mask<V>(Bits<V>(x) - Bits<V>(least) < Traits<V>::EXPONENT - Bits<V>(least));
}

WL_ELEMENTARY V multiply_add(V a, Broadcast<V> b, Broadcast<V> c)
{
    if constexpr (HAS_FMA)
        return __builtin_elementwise_fma(a, b, c);
    else
        return a * b + c;
}

// The coefficients start with the constant. All those in these headers are minimax fits by Remez's algorithm, weighted
// for the relative error of the function that they serve.
template <typename V, int N> inline __attribute__((always_inline, nodebug)) V polynomial(V x, const double (&c)[N])
{
    // A long one runs as two chains, of its odd and even terms, which halves the wait.
    constexpr int CHAINS = N < 8 ? 1 : 2;
    const V step = CHAINS == 1 ? x : x * x;
    V sums[2] = {};
#pragma unroll
    for (int i = N - 1; i > 0; --i) {
        V& sum = sums[(i - 1) % CHAINS];
        sum = i + CHAINS >= N ? V(c[i]) : multiply_add(sum, step, c[i]);
    }
    return multiply_add(CHAINS == 1 ? sums[0] : multiply_add(sums[1], x, sums[0]), x, c[0]);
}

// A whole number, both as itself and in the low bits of `bits`, where an offset is added to it.
template <typename V> struct Whole {
    V value;
    Bits<V> bits;
};

// Adding a large number rounds the fraction away, with no conversion to an integer.
WL_ELEMENTARY Whole<V> round_product(V x, Broadcast<V> factor, int offset)
{
    const V large = 1.5 * Traits<V>::WHOLE + offset, sum = multiply_add(x, factor, large);
    return { sum - large, Bits<V>(sum) };
}

// Takes the bits of a `Whole` whose offset is the exponent's bias.
WL_ELEMENTARY V power_of_two(Bits<V> biased) { return V(biased << Traits<V>::MANTISSA_BITS); }

// x 2^n, for a `Whole` whose offset is twice the bias. In two factors, it overflows and underflows as it should.
WL_ELEMENTARY V scale(V x, Bits<V> twice_biased)
{
    const Bits<V> half = twice_biased >> 1;
    return x * power_of_two<V>(half) * power_of_two<V>(twice_biased - half);
}

// A number in twice the precision.
template <typename V> struct Sum {
    V high, low;
};

// `larger` may also be zero.
WL_ELEMENTARY Sum<V> exact_sum(V larger, V smaller)
{
    const V high = larger + smaller;
    return { high, (larger - high) + smaller };
}

// Products of two such numbers are exact.
WL_ELEMENTARY V leading_half(V x)
{
    constexpr int DROPPED = Traits<V>::MANTISSA_BITS / 2 + 1;
    return V((Bits<V>(x) >> DROPPED) << DROPPED);
}

WL_ELEMENTARY Sum<V> exact_product(V a, Broadcast<V> b)
{
    const V high = a * b;
    if constexpr (HAS_FMA) {
        return { high, multiply_add(a, b, -high) };
    } else {
        const V a_high = leading_half(a), a_low = a - a_high, b_high = leading_half(b), b_low = b - b_high;
        return { high, a_high * b_high - high + a_high * b_low + a_low * b_high + a_low * b_low };
    }
}

}  // namespace wl::elementary
