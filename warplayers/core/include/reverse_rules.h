// The reverse rules that Warp lacks or gets wrong. Each takes the operands, the results, and the adjoints of both.
#pragma once

namespace wl {

template <typename T> WL_INLINE void adj_frac(const T&, const T&, T& adj_x, const T& adj_result) { adj_x += adj_result; }

// Warp's rule divides twice, and a division takes as long as several other operations.
template <typename T> WL_INLINE void adj_div(const T&, const T& b, const T& y, T& adj_a, T& adj_b, const T& adj_y)
{
    const T share = adj_y / b;
    adj_a += share;
    adj_b -= share * y;
}

// a % b is a - n * b, for a whole n.
template <typename T>
WL_INLINE void adj_mod(const T& a, const T& b, const T& remainder, T& adj_a, T& adj_b, const T& adj_result)
{
    using wp::round;
    adj_a += adj_result;
    adj_b = adj_b - round((a - remainder) / b) * adj_result;
}

template <unsigned N, typename T>
WL_INLINE void adj_mod(
    const wp::vec_t<N, T>& a, const wp::vec_t<N, T>& b, const wp::vec_t<N, T>& remainder,
    wp::vec_t<N, T>& adj_a, wp::vec_t<N, T>& adj_b, const wp::vec_t<N, T>& adj_result)
{
    for (unsigned i = 0; i < N; ++i)
        wl::adj_mod(a.c[i], b.c[i], remainder.c[i], adj_a.c[i], adj_b.c[i], adj_result.c[i]);
}

// x^0 is flat in x, and 0^n is flat in n, though the general formulas give 0 * inf there.
template <typename T> WL_INLINE void adj_pow(const T& x, const T& n, const T& y, T& adj_x, T& adj_n, const T& adj_y)
{
    using wp::log;
    using wp::pow;
    if (n != T(0) || x != T(0))
        adj_x += n * pow(x, n - T(1)) * adj_y;
    if (x != T(0))
        adj_n += y * log(x) * adj_y;
}

// A draw is low + share * (high - low), and the share is the top 24 bits of the state that it leaves.
template <typename T>
WL_INLINE void adj_randf(
    wp::uint32 state, const T&, const T&, const T&, wp::uint32&, T& adj_low, T& adj_high, const T& adj_drawn)
{
    const T share = T((state >> 8) * 0x1p-24f);
    adj_high += share * adj_drawn;
    adj_low += (T(1) - share) * adj_drawn;
}

}  // namespace wl
