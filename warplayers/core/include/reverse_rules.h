// The reverse rules that Warp lacks or gets wrong. Each takes the operands, the results, and the adjoints of both.
#pragma once

namespace wl {

template <typename T> WL_INLINE void adj_frac(const T&, const T&, T& adj_x, const T& adj_result) { adj_x += adj_result; }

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

// A draw is low + u * (high - low).
template <typename T>
WL_INLINE void adj_randf(
    wp::uint32, const T& low, const T& high, const T& drawn, wp::uint32&, T& adj_low, T& adj_high, const T& adj_drawn)
{
    const T share = low == high ? T(0.5f) : (drawn - low) / (high - low);
    adj_high += share * adj_drawn;
    adj_low += (T(1) - share) * adj_drawn;
}

#if WL_USES_TILES
template <typename T> struct ScalarOf { using type = T; };
template <unsigned N, typename T> struct ScalarOf<wp::vec_t<N, T>> : ScalarOf<T> { };
template <unsigned Rows, unsigned Columns, typename T> struct ScalarOf<wp::mat_t<Rows, Columns, T>> : ScalarOf<T> { };
template <typename T> struct ScalarOf<wp::quat_t<T>> : ScalarOf<T> { };
template <typename T> struct ScalarOf<wp::transform_t<T>> : ScalarOf<T> { };

// For a tile in shared memory, Warp's two rules take the values for the gradient.
template <typename T, typename Tile> WL_INLINE void adj_tile(const T& x, const Tile&, T& adj_x, Tile& adj_tile)
{
    auto shares = adj_tile.grad_to_register();
    wp::adj_tile(x, adj_x, shares);
}

template <typename Tile, typename T> WL_INLINE void adj_untile(const Tile&, const T&, Tile& adj_tile, T& adj_x)
{
    auto shares = adj_tile.grad_to_register();
    shares.zero();
    wp::adj_untile(shares, shares, adj_x);
    adj_tile.grad_add(shares);
}

// Warp's rule knows no wide sums, and weights that every block loads are just what needs them.
template <int Axes, typename T, typename Tile>
WL_INLINE void add_tile_to_gradient(wp::array_t<T>& array, wp::tile_coord_t<Axes> start, Tile& adj_tile)
{
    using Scalar = typename ScalarOf<T>::type;
    if constexpr (can_be_wide<Scalar>) {
        if (array.flags & WIDE) {
            auto&& shares = adj_tile.grad_to_register();
            const wp::tile_global_t<T, typename Tile::Layout::Shape> whole(array, start);
            shares.apply([&](int number, auto at) {
                wp::int64 index;
                if (whole.index(at, index))
                    add_at<Scalar>(array.flags, array.grad + index, shares.data[number]);
            });
            return;
        }
    }
    wp::array_t<T> none;
    wp::adj_tile_load(array, start, none, start, adj_tile);
}

#define WL_UNPACKED(...) __VA_ARGS__
#define WL_ADJ_TILE_LOAD(offsets, adjoints, ...) \
    template <typename T, typename Tile> \
    WL_INLINE void adj_tile_load( \
        wp::array_t<T>& array, WL_UNPACKED offsets, const Tile&, wp::array_t<T>&, WL_UNPACKED adjoints, Tile& adj_tile) \
    { \
        add_tile_to_gradient(array, wp::tile_coord(__VA_ARGS__), adj_tile); \
    }

WL_ADJ_TILE_LOAD((int i), (int), i)
WL_ADJ_TILE_LOAD((int i, int j), (int, int), i, j)
WL_ADJ_TILE_LOAD((int i, int j, int k), (int, int, int), i, j, k)
WL_ADJ_TILE_LOAD((int i, int j, int k, int l), (int, int, int, int), i, j, k, l)

#undef WL_ADJ_TILE_LOAD
#undef WL_UNPACKED
#endif

}  // namespace wl
