// The tests behind the guards of passes/bounds.py.
#pragma once

namespace wl {

// The first guard that failed. A kernel runs on after it, without the instruction at fault.
struct Fault {
    int message = 0;  // Counted from 1.
    wp::int64 index = 0;
    int axis = 0;
    int length = 0;
};

// A guard whose message is 0 fails without a report.
struct Guard {
    Fault& fault;
    int message, axis;

    WP_FORCEINLINE CUDA_CALLABLE bool check(bool is_fine, wp::int64 index, int length = 0) const
    {
        if (WL_LIKELY(is_fine))
            return true;
        if (message && !fault.message)
            fault = { message, index, axis, length };
        return false;
    }
};

WL_INLINE bool within(Guard guard, wp::int64 index, int length)
{
    if (WL_LIKELY(static_cast<wp::uint64>(index) < static_cast<wp::uint64>(length & NOT_NEGATIVE)))
        return true;
    // Warp counts a negative index from the end.
    return guard.check(index < 0 && index >= -length, index, length);
}

template <typename Tile> WL_INLINE bool all_within(Guard guard, Tile& indices, int length)
{
    for (int i = 0; i < Tile::Layout::Size; ++i)
        if (!within(guard, indices.data(i), length))
            return false;
    return true;
}

WL_INLINE bool below(Guard guard, wp::int64 index, int limit) { return guard.check(index >= 0 && index < limit, index, limit); }
WL_INLINE bool boundary(Guard guard, wp::int64 index, int length) { return guard.check(index >= 0 && index <= length, index); }
WL_INLINE bool not_negative(Guard guard, wp::int64 offset) { return guard.check(offset >= 0, offset); }
WL_INLINE bool differ(Guard guard, wp::int64 first, wp::int64 second) { return guard.check(first != second, first); }
WL_INLINE bool holds(Guard guard, bool condition) { return guard.check(condition, 0); }

// A CPU traps on these two divisions. Either operand is a T, or a vector or matrix of them.
template <typename T, typename Dividend, typename Divisor>
WL_INLINE bool divisor(Guard guard, const Dividend& dividend, const Divisor& divisor)
{
    constexpr int tops = count_of<T, Dividend>, bottoms = count_of<T, Divisor>;
    for (int i = 0; i < (tops > bottoms ? tops : bottoms); ++i) {
        const T top = numbers<T>(dividend)[i % tops], bottom = numbers<T>(divisor)[i % bottoms];
        if (!guard.check(bottom != 0 && !(is_minus_one(bottom) && top == lowest<T>), static_cast<wp::int64>(bottom)))
            return false;
    }
    return true;
}

// Past the end a tile reads zeros and writes nothing. This far past it, none of its indices overflows yet.
constexpr int PAST_ANY_END = 0x7ff00000;
WL_INLINE int tile_offset(int offset, bool is_good) { return is_good && offset < PAST_ANY_END ? offset : PAST_ANY_END; }

// Warp lets a slice that runs backwards start one past the end. Python starts it at the last element.
WL_INLINE wp::slice_t clamped(wp::slice_t slice, int length)
{
    if (slice.step < 0 && slice.start != wp::SLICE_BEGIN && slice.start >= length)
        slice.start = -1;
    return length ? slice : wp::slice_t(0, 0, 1);
}

}  // namespace wl
