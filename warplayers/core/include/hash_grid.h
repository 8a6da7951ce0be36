// Queries of the grids that wl.hash_grid builds. grids/table.py describes their table.
//
// Such a grid's id is the address of its table, plus one. The id of a wp.HashGrid is even, so one kernel can query both
// kinds. The macros at the end put this query in place of Warp's, for the generated code and for snippets.
#pragma once

namespace wl {

struct GridHeader {
    unsigned points;
    unsigned last_bucket;  // One less than a power of two.
    unsigned is_double;
    unsigned stride_y, stride_z;
    unsigned widest;  // Within the bounds, no two cells of a box that is at most so wide share a bucket.
    unsigned reals[14];  // The cells in a unit of length, and then the lowest and the highest cell that has a point.

    template <typename Real> CUDA_CALLABLE Real real(int number) const
    {
        Real value;
        memcpy(&value, reals + number * (sizeof(Real) / 4), sizeof(Real));
        return value;
    }

    CUDA_CALLABLE const unsigned* starts() const { return reinterpret_cast<const unsigned*>(this + 1); }
    CUDA_CALLABLE const unsigned* order() const { return starts() + last_bucket + 2; }
};

constexpr int GRID_HEADER_WORDS = 20;
static_assert(sizeof(GridHeader) == 4 * GRID_HEADER_WORDS);

// A table may hold anything. Given this, no query reads outside it, or takes more steps than it has buckets and rows.
WL_INLINE bool is_whole_grid(const int* table, int length)
{
    const GridHeader& header = *reinterpret_cast<const GridHeader*>(table);
    return length >= GRID_HEADER_WORDS
        && wp::int64(GRID_HEADER_WORDS) + header.last_bucket + 2 + header.points <= length;
}

WL_INLINE wp::uint64 grid_id(const int* table) { return reinterpret_cast<wp::uint64>(table) | 1; }
WL_INLINE bool is_our_grid(wp::uint64 id) { return id & 1; }
WL_INLINE const GridHeader& grid_header(wp::uint64 id) { return *reinterpret_cast<const GridHeader*>(id ^ 1); }

// What the index of wp.hash_grid_point_id must stay below. A wp.HashGrid that was never built takes any.
WL_INLINE int grid_points(wp::uint64 id) { return is_our_grid(id) ? grid_header(id).points : LARGEST_INT; }

// A whole number as an integer, up to where floats are no longer one apart. From there on each float has the next one,
// so that no coordinate overflows, and far points are not all thrown into one cell. grids/kernels.py does the same.
template <typename Word, typename Real> WL_INLINE wp::int64 cell_of(Real scaled, Real whole)
{
    const Real size = wp::abs(scaled);
    if (WL_LIKELY(size < whole))
        return static_cast<Word>(scaled);
    const wp::int64 cell = static_cast<wp::int64>(whole) + (wp::cast<Word>(size) - wp::cast<Word>(whole));
    return scaled < 0 ? -cell : cell;
}

WL_INLINE wp::int64 cell_of(float scaled) { return cell_of<wp::int32>(scaled, 16777216.0f); }
WL_INLINE wp::int64 cell_of(double scaled) { return cell_of<wp::int64>(scaled, 9007199254740992.0); }

// Goes through a box of cells, one row along x after another.
struct GridRows {
    const unsigned *starts = nullptr, *order = nullptr;
    unsigned points = 0, last_bucket = 0, stride_y = 0, stride_z = 0;
    unsigned width = 0, height = 0;  // Of the box, along x and y.
    unsigned layer = 0, layers_left = 0;  // The first bucket of the layer along z that it is in.
    unsigned y = 0;  // Of the next row.
    unsigned wrapped = 0;  // How many buckets of this row lie past the last one, and so at the start.
    const unsigned *at = nullptr, *end = nullptr;  // In the order.

    // `Real` is the precision of the grid. `rounding` is that of the query.
    template <typename Real, typename Query>
    WP_FORCEINLINE CUDA_CALLABLE void begin(const GridHeader& header, const Query* point, Query radius, Query rounding)
    {
        starts = header.starts(), order = header.order(), points = header.points;
        last_bucket = header.last_bucket, stride_y = header.stride_y, stride_z = header.stride_z;
        const wp::uint64 buckets = wp::uint64(last_bucket) + 1;
        const wp::uint64 widest = least(header.widest, buckets);
        const bool is_coarser = rounding > (sizeof(Real) == 4 ? 1.2e-7f : 1e-15f);
        unsigned first[3];
        wp::uint64 cells[3];
        for (int axis = 0; axis < 3; ++axis) {
            // The kernel's own test of a distance is rounded. So are its points, if it has fewer digits than the grid.
            const Query reach = radius * (1 + 4 * rounding) + (is_coarser ? 2 * rounding * wp::abs(point[axis]) : 0);
            const Real lower = header.real<Real>(1 + axis), upper = header.real<Real>(4 + axis);
            const Real from = wp::floor(static_cast<Real>(point[axis] - reach) * header.real<Real>(0));
            const Real to = wp::floor(static_cast<Real>(point[axis] + reach) * header.real<Real>(0));
            if (!(from <= to && from <= upper && to >= lower))
                return;
            const wp::int64 cell = cell_of(from < lower ? lower : from);
            first[axis] = cell;
            cells[axis] = wp::uint64(cell_of(to > upper ? upper : to)) - cell + 1;
        }
        const bool is_narrow = cells[0] - 1 < widest && cells[1] - 1 < widest && cells[2] - 1 < widest;
        if (is_narrow && cells[0] * cells[1] <= buckets && cells[0] * cells[1] * cells[2] <= buckets) {
            width = cells[0], height = cells[1], layers_left = cells[2];
            layer = first[0] + first[1] * stride_y + first[2] * stride_z;
        } else {
            // The box would meet some bucket twice, and has about as many cells as there are buckets. So take them all.
            width = buckets, height = layers_left = 1;
        }
    }

    WP_FORCEINLINE CUDA_CALLABLE bool next_run()
    {
        unsigned from = 0, to = wrapped;
        if (WL_LIKELY(!wrapped)) {
            if (!layers_left)
                return false;
            from = (layer + y * stride_y) & last_bucket;
            to = from + width;
            if (++y == height) {
                y = 0;
                layer += stride_z;
                --layers_left;
            }
        }
        wrapped = to > last_bucket ? to - last_bucket - 1 : 0;
        at = order + starts[from];
        end = order + least(starts[to - wrapped], points);
        return true;
    }

    WP_FORCEINLINE CUDA_CALLABLE bool next(int& index)
    {
        while (!WL_LIKELY(at < end))
            if (!next_run())
                return false;
        index = *at++ & NOT_NEGATIVE;
        return true;
    }
};

}  // namespace wl

namespace wp {

template <typename T> struct either_grid_query_t {
    wl::GridRows rows;
    int current = 0;
    bool is_warps = false;
    hash_grid_query_t<T> warps;

    CUDA_CALLABLE either_grid_query_t& operator+=(const either_grid_query_t&) { return *this; }
};

using either_grid_query_h = either_grid_query_t<half>;
using either_grid_query_f = either_grid_query_t<float>;
using either_grid_query_d = either_grid_query_t<double>;

// Our grids have no groups. Warp too ignores the group of a query, if the grid was built without.
template <typename T, typename... Group>
WL_INLINE either_grid_query_t<T> either_grid_query(uint64 id, vec_t<3, T> point, T radius, Group... group)
{
    either_grid_query_t<T> query;
    if (!wl::is_our_grid(id)) {
        query.is_warps = true;
        query.warps = hash_grid_query(id, point, radius, group...);
        return query;
    }
    const wl::GridHeader& header = wl::grid_header(id);
    const auto begin = [&](auto rounding) WL_INLINE_LAMBDA {
        using Query = decltype(rounding);
        const Query at[3] = { static_cast<Query>(point[0]), static_cast<Query>(point[1]), static_cast<Query>(point[2]) };
        if (header.is_double)
            query.rows.template begin<double>(header, at, static_cast<Query>(radius), rounding);
        else
            query.rows.template begin<float>(header, at, static_cast<Query>(radius), rounding);
    };
    if constexpr (sizeof(T) == 8)
        begin(0x1p-52);
    else
        begin(sizeof(T) == 4 ? 0x1p-23f : 0x1p-10f);
    return query;
}

template <typename T> WL_INLINE bool either_grid_query_next(either_grid_query_t<T>& query, int& index)
{
    if (!query.is_warps)
        return query.rows.next(index);
#if !defined(__CUDACC__)
    // A call would take the query's address, and so keep all of it out of registers.
    [[clang::always_inline]]
#endif
    return hash_grid_query_next(query.warps, index);
}

template <typename T> WL_INLINE bool iter_cmp(either_grid_query_t<T>& query)
{
    return either_grid_query_next(query, query.current);
}

template <typename T> WL_INLINE int iter_next(either_grid_query_t<T>& query) { return query.current; }
template <typename T> WL_INLINE either_grid_query_t<T> iter_reverse(const either_grid_query_t<T>& query) { return query; }

// The analysis of indices counts on a result that is not negative, whatever the table holds.
WL_INLINE int either_grid_point_id(uint64 id, int index)
{
    if (!wl::is_our_grid(id))
        return hash_grid_point_id(id, index);
    return wl::grid_header(id).order()[index] & wl::NOT_NEGATIVE;
}

}  // namespace wp

#define hash_grid_query either_grid_query
#define hash_grid_query_t either_grid_query_t
#define hash_grid_query_h either_grid_query_h
#define hash_grid_query_f either_grid_query_f
#define hash_grid_query_d either_grid_query_d
#define hash_grid_query_next either_grid_query_next
#define hash_grid_point_id either_grid_point_id
