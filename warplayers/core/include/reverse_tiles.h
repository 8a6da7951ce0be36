// The reverse rules of tile operations that Warp lacks or gets wrong. A tile in shared memory holds its own gradient.
#pragma once

#if WL_USES_TILES
namespace wl {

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
        if (array.flags & WIDE_GRADIENT) {
            auto&& shares = adj_tile.grad_to_register();
            const wp::tile_global_t<T, typename Tile::Layout::Shape> whole(array, start);
            shares.apply([&](int number, auto at) {
                wp::int64 index;
                if (whole.index(at, index))
                    add_at<Scalar>(WIDE, array.grad + index, shares.data[number]);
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

// Where indices repeat, the element that was stored last gets the gradient. Warp's rule gives it to the first.
template <typename T, typename Indices, typename Start, typename Tile>
WL_INLINE void undo_indexed_store(wp::array_t<T>& array, Indices& indices, int axis, Start start, Tile& adj_tile)
{
    if (!array.grad)
        return;
    auto shares = wp::tile_register_like<Tile>();
    wp::int64 positions[decltype(shares)::Layout::NumRegs];
    int count = 0;
    shares.apply([&](int number, auto at) {
        if (!wp::compute_index(array, indices, axis, start, at, positions[number]))
            positions[number] = -1;
        count = number + 1;
    });
    const auto take_shares = [&] {
        while (count--)
            shares.data[count] = positions[count] < 0 ? T {} : exchange_for_zero(array.grad + positions[count]);
    };
#if defined(__CUDA_ARCH__)
    take_shares();
#else
    for (int turn = WP_TILE_BLOCK_DIM - 1; turn >= 0; --turn) {
        if (turn == WP_TILE_THREAD_IDX)
            take_shares();
        WP_TILE_SYNC();
    }
#endif
    adj_tile.grad_add(shares);
}

#define WL_ADJ_TILE_STORE_INDEXED(offsets, adjoints, ...) \
    template <typename T, typename Indices, typename Tile> \
    WL_INLINE void adj_tile_store_indexed(wp::array_t<T>& array, Indices& indices, int axis, WL_UNPACKED offsets, \
        const Tile&, wp::array_t<T>&, const Indices&, int, WL_UNPACKED adjoints, Tile& adj_tile) \
    { \
        undo_indexed_store(array, indices, axis, wp::tile_coord(__VA_ARGS__), adj_tile); \
    }

WL_ADJ_TILE_STORE_INDEXED((int i), (int), i)
WL_ADJ_TILE_STORE_INDEXED((int i, int j), (int, int), i, j)
WL_ADJ_TILE_STORE_INDEXED((int i, int j, int k), (int, int, int), i, j, k)
WL_ADJ_TILE_STORE_INDEXED((int i, int j, int k, int l), (int, int, int, int), i, j, k, l)

#undef WL_ADJ_TILE_LOAD
#undef WL_ADJ_TILE_STORE_INDEXED
#undef WL_UNPACKED

// Threads may read a tile's elements on branches of their own, so the undoing must not wait for the block, as Warp's
// does. Instead, that of every other operation on a shared tile starts by waiting.
template <typename Tile> struct WithoutWaiting {
    Tile& tile;
    template <typename At, typename T> CUDA_CALLABLE void adj_extract(const At& at, const T& share)
    {
        wp::tile_adj_atomic_add_value(&tile.grad(at), share);
    }
};

template <typename T> WL_INLINE T without_waiting(T& value) { return value; }
template <typename T, typename Layout, bool Owner> WL_INLINE auto without_waiting(wp::tile_shared_t<T, Layout, Owner>& tile)
{
    return WithoutWaiting<wp::tile_shared_t<T, Layout, Owner>> { tile };
}

template <typename Tile, typename... Rest> WL_INLINE void adj_tile_extract(Tile& tile, Rest&... rest)
{
    [&](auto... passed) { wp::adj_tile_extract(tile, passed...); }(without_waiting(rest)...);
}

template <typename T, unsigned... Shape, typename Tile> WL_INLINE void adj_tile_full(const T&, T& adj_value, Tile& adj_tile)
{
    auto shares = adj_tile.grad_to_register();
    shares.apply([&](int number, auto) { adj_value += shares.data[number]; });
}

template <typename T, unsigned... Shape, typename Tile>
WL_INLINE void adj_tile_from_thread(const T&, int thread, T& adj_value, int&, Tile& adj_tile)
{
    auto shares = adj_tile.grad_to_register();
    const T total = wp::tile_from_thread<T, 1>(wp::tile_sum(shares).data[0], 0);
    if (WP_TILE_THREAD_IDX == thread)
        adj_value += total;
}

template <typename Matrix, typename Diagonal, typename Result, typename... Adjoints>
WL_INLINE void adj_tile_diag_add(Matrix& matrix, Diagonal& diagonal, Result& result, Adjoints&...)
{
    for (int i = WP_TILE_THREAD_IDX; i < Diagonal::Layout::Size; i += WP_TILE_BLOCK_DIM)
        wp::tile_adj_atomic_add_value(&diagonal.grad(i), result.grad(wp::tile_coord(i, i)));
    WP_TILE_SYNC();
    matrix.grad_add(result.grad_to_register());
}

// Factorisations and solves.

// A lower triangular matrix L, in a tile that holds it or, if `Upper`, its transpose.
template <bool Upper, typename Tile> struct Triangle {
    using T = typename Tile::Type;
    static constexpr int size = Tile::Layout::Shape::dim(0);
    Tile& tile;

    static CUDA_CALLABLE auto at(int i, int j) { return Upper ? wp::tile_coord(j, i) : wp::tile_coord(i, j); }
    CUDA_CALLABLE T value(int i, int j) const { return tile.data(at(i, j)); }
    CUDA_CALLABLE T& gradient(int i, int j) const { return tile.grad(at(i, j)); }

    // Undoes the solve of L x = y, or of its transpose: `adjoint` turns from that of x into that of y.
    template <bool Transposed> CUDA_CALLABLE void undo_solve(const T* x, T* adjoint) const
    {
        for (int step = 0; step < size; ++step) {
            const int row = Transposed ? step : size - 1 - step;
            const T share = adjoint[row] /= value(row, row);
            for (int k = Transposed ? row : 0; k < (Transposed ? size : row + 1); ++k) {
                const int i = Transposed ? k : row, j = Transposed ? row : k;
                wp::tile_adj_atomic_add_value(&gradient(i, j), -share * x[k]);
                if (k != row)
                    adjoint[k] -= share * value(i, j);
            }
        }
    }
};

// Shares out the columns of a solve among the threads. `undo` takes one of the solution, and one of the gradient.
template <typename Right, typename Solution, typename Undo> WL_INLINE void undo_columns(Right& y, Solution& x, Undo undo)
{
    using Shape = typename Solution::Layout::Shape;
    constexpr int rows = Shape::dim(0), columns = Solution::Layout::Size / rows;
    for (int column = WP_TILE_THREAD_IDX; column < columns; column += WP_TILE_BLOCK_DIM) {
        typename Solution::Type solution[rows], adjoint[rows];
        for (int i = 0; i < rows; ++i) {
            solution[i] = x.data(i * columns + column);
            adjoint[i] = x.grad(i * columns + column);
            x.grad(i * columns + column) = 0;  // In place, x is y.
        }
        undo(solution, adjoint);
        for (int i = 0; i < rows; ++i)
            wp::tile_adj_atomic_add_value(&y.grad(i * columns + column), adjoint[i]);
    }
    WP_TILE_SYNC();
}

template <bool Upper, typename Matrix, typename Right, typename Solution>
WL_INLINE void undo_triangular_solve(Matrix& matrix, Right& y, Solution& x)
{
    const Triangle<Upper, Matrix> triangle = { matrix };
    undo_columns(y, x, [&](auto* solution, auto* adjoint) { triangle.template undo_solve<Upper>(solution, adjoint); });
}

template <bool Upper, typename Matrix, typename Right, typename Solution>
WL_INLINE void undo_cholesky_solve(Matrix& matrix, Right& y, Solution& x)
{
    const Triangle<Upper, Matrix> triangle = { matrix };
    undo_columns(y, x, [&](auto* solution, auto* adjoint) {
        triangle.template undo_solve<true>(solution, adjoint);
        // The transpose of L takes the solution back to what it was between the two solves.
        for (int j = 0; j < triangle.size; ++j) {
            solution[j] *= triangle.value(j, j);
            for (int i = j + 1; i < triangle.size; ++i)
                solution[j] += triangle.value(i, j) * solution[i];
        }
        triangle.template undo_solve<false>(solution, adjoint);
    });
}

#define WL_UNDO_SOLVE(name, flag, undo) \
    template <flag, typename F, typename Matrix, typename Right, typename Solution, typename... Adjoints> \
    WL_INLINE void name(const F&, Matrix& matrix, Right& y, Solution& x, const Adjoints&...) { undo<Upper>(matrix, y, x); }
#define WL_UNDO_SOLVE_IN_PLACE(name, flag, undo) \
    template <flag, typename F, typename Matrix, typename Right, typename... Adjoints> \
    WL_INLINE void name(const F&, Matrix& matrix, Right& y, const Adjoints&...) { undo<Upper>(matrix, y, y); }

WL_UNDO_SOLVE(adj_tile_upper_solve, bool Upper = true, undo_triangular_solve)
WL_UNDO_SOLVE(adj_tile_cholesky_solve, bool Upper, undo_cholesky_solve)
WL_UNDO_SOLVE_IN_PLACE(adj_tile_lower_solve_inplace, bool Upper = false, undo_triangular_solve)
WL_UNDO_SOLVE_IN_PLACE(adj_tile_upper_solve_inplace, bool Upper = true, undo_triangular_solve)
WL_UNDO_SOLVE_IN_PLACE(adj_tile_cholesky_solve_inplace, bool Upper, undo_cholesky_solve)

#undef WL_UNDO_SOLVE
#undef WL_UNDO_SOLVE_IN_PLACE

// Column j of the factor is that of the matrix, less the earlier columns' share, over the root of its first element.
template <bool Upper, bool ZeroesTheRest, typename F, typename Tile, typename... Adjoints>
WL_INLINE void adj_tile_cholesky_inplace(const F&, Tile& tile, const Adjoints&...)
{
    using T = typename Tile::Type;
    const Triangle<Upper, Tile> factor = { tile };
    for (int j = factor.size - 1; j >= 0; --j) {
        if (WP_TILE_THREAD_IDX == 0) {
            for (int i = j + 1; i < factor.size; ++i) {
                factor.gradient(i, j) /= factor.value(j, j);
                factor.gradient(j, j) -= factor.gradient(i, j) * factor.value(i, j);
                if (ZeroesTheRest)
                    factor.gradient(j, i) = T(0);
            }
            factor.gradient(j, j) /= T(2) * factor.value(j, j);
        }
        WP_TILE_SYNC();
        for (int k = WP_TILE_THREAD_IDX; k < j; k += WP_TILE_BLOCK_DIM) {
            for (int i = j; i < factor.size; ++i) {
                factor.gradient(i, k) -= factor.gradient(i, j) * factor.value(j, k);
                factor.gradient(j, k) -= factor.gradient(i, j) * factor.value(i, k);
            }
        }
        WP_TILE_SYNC();
    }
}

}  // namespace wl
#endif
