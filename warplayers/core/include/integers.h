// Integer arithmetic with the results of jax.numpy and of a GPU, where C++ leaves them undefined.
#pragma once

namespace wl {

// The unsigned type in which a sum or product wraps. C++ would promote a narrower one to a signed int.
template <typename T> struct Unsigned { using type = wp::uint32; };
template <> struct Unsigned<wp::int64> { using type = wp::uint64; };
template <> struct Unsigned<wp::uint64> { using type = wp::uint64; };
template <unsigned N, typename T> struct Unsigned<wp::vec_t<N, T>> {
    using type = wp::vec_t<N, typename Unsigned<T>::type>;
};
template <unsigned Rows, unsigned Columns, typename T> struct Unsigned<wp::mat_t<Rows, Columns, T>> {
    using type = wp::mat_t<Rows, Columns, typename Unsigned<T>::type>;
};

template <typename T, typename Bits> WL_INLINE void set_bits(T& value, const Bits& bits) { value = static_cast<T>(bits); }

template <unsigned N, typename T, typename Bits>
WL_INLINE void set_bits(wp::vec_t<N, T>& value, const wp::vec_t<N, Bits>& bits)
{
    for (unsigned i = 0; i < N; ++i)
        value.c[i] = static_cast<T>(bits.c[i]);
}

template <unsigned Rows, unsigned Columns, typename T, typename Bits>
WL_INLINE void set_bits(wp::mat_t<Rows, Columns, T>& value, const wp::mat_t<Rows, Columns, Bits>& bits)
{
    for (unsigned i = 0; i < Rows * Columns; ++i)
        value.data[i / Columns][i % Columns] = static_cast<T>(bits.data[i / Columns][i % Columns]);
}

template <typename T> WL_INLINE typename Unsigned<T>::type as_unsigned(const T& value)
{
    typename Unsigned<T>::type bits;
    wl::set_bits(bits, value);
    return bits;
}

template <typename T> constexpr bool is_signed = static_cast<T>(-1) < static_cast<T>(0);
template <typename T> constexpr T lowest = is_signed<T> ? static_cast<T>(1ull << (8 * sizeof(T) - 1)) : T(0);
template <typename T> constexpr T highest = static_cast<T>(~lowest<T>);

template <typename T> WL_INLINE T wrapping_negative(T x) { return static_cast<T>(0 - as_unsigned(x)); }
template <typename T> WL_INLINE bool is_minus_one(T x) { return is_signed<T> && x == static_cast<T>(-1); }
template <typename T> WL_INLINE bool shifts_all_out(T by) { return static_cast<wp::uint64>(by) >= 8 * sizeof(T); }

template <typename T> WL_INLINE T abs(T x) { return x < T(0) ? wrapping_negative(x) : x; }
template <typename T> WL_INLINE T lshift(T x, T by) { return shifts_all_out(by) ? T(0) : static_cast<T>(as_unsigned(x) << by); }
template <typename T> WL_INLINE T rshift(T x, T by) { return shifts_all_out(by) ? T(x < T(0) ? -1 : 0) : T(x >> by); }

// The lowest integer over -1 overflows, and a CPU traps on it. For vectors and matrices a guard reports that.
#define WL_DIVISION(name, by_minus_one) \
    template <typename A, typename B> WL_INLINE auto name(const A& a, const B& b) \
    { \
        if constexpr (__is_class(A) || __is_class(B)) \
            return wp::name(a, b); \
        else \
            return is_minus_one(b) ? by_minus_one : wp::name(a, b); \
    }

WL_DIVISION(div, wrapping_negative(a))
WL_DIVISION(floordiv, wrapping_negative(a))
WL_DIVISION(mod, A(0))

#undef WL_DIVISION

template <unsigned N, typename T> WL_INLINE wp::vec_t<N, T> abs(wp::vec_t<N, T> x)
{
    for (unsigned i = 0; i < N; ++i)
        x.c[i] = wl::abs(x.c[i]);
    return x;
}

#define WL_SHIFT_EACH(name) \
    template <unsigned N, typename T> WL_INLINE wp::vec_t<N, T> name(wp::vec_t<N, T> x, wp::vec_t<N, T> by) \
    { \
        for (unsigned i = 0; i < N; ++i) \
            x.c[i] = wl::name(x.c[i], by.c[i]); \
        return x; \
    } \
    template <unsigned R, unsigned C, typename T> WL_INLINE wp::mat_t<R, C, T> name(wp::mat_t<R, C, T> x, wp::mat_t<R, C, T> by) \
    { \
        for (unsigned i = 0; i < R * C; ++i) \
            x.data[i / C][i % C] = wl::name(x.data[i / C][i % C], by.data[i / C][i % C]); \
        return x; \
    }

WL_SHIFT_EACH(lshift)
WL_SHIFT_EACH(rshift)

#undef WL_SHIFT_EACH

// A float as an integer: the nearest that the type has if it is too large, and zero for NaN.
template <typename T, typename Float> WL_INLINE T saturated(Float number)
{
    if constexpr (sizeof(Float) == 2) {
        return saturated<T>(static_cast<float>(number));
    } else {
        // Both limits are exact: zero, or a power of two.
        constexpr Float least = static_cast<Float>(lowest<T>), beyond = static_cast<Float>(highest<T> / 2 + 1) * 2;
        if (WL_LIKELY(number > least && number < beyond))
            return static_cast<T>(number);
        return number >= beyond ? highest<T> : number <= least ? lowest<T> : T(0);
    }
}

}  // namespace wl
