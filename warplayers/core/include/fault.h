// The checks that compiler/checks.py puts into a kernel, and the message that a failed one leaves.
#pragma once

#include "launch.h"

namespace wl {

// The first check that failed. A kernel runs on after it, without the access at fault.
struct Fault {
    int site = 0;  // Counted from 1.
    wp::int64 index = 0;
    int axis = 0;
    int length = 0;
};

WL_INLINE bool within(Fault& fault, int site, wp::int64 index, int axis, int length)
{
    if (WL_LIKELY(static_cast<wp::uint64>(index) < static_cast<wp::uint64>(length & 0x7fffffff)))
        return true;
    // Warp counts a negative index from the end.
    if (index < 0 && index >= -length)
        return true;
    if (!fault.site)
        fault = { site, index, axis, length };
    return false;
}

template <typename Index> WL_INLINE int component(Fault& fault, int site, Index index, int axis, int length)
{
    return within(fault, site, index, axis, length) ? static_cast<int>(index) : 0;
}

// An index that does not count from the end.
WL_INLINE int below(Fault& fault, int site, int index, int axis, int length)
{
    if (index >= 0 && index < length)
        return index;
    if (!fault.site)
        fault = { site, index, axis, length };
    return 0;
}

// Past the end of its array a tile reads zeros and writes nothing, so that is where a bad one is sent.
WL_INLINE int tile_start(Fault& fault, int site, int offset)
{
    constexpr int past_the_end = 0x7ff00000;  // With room for the tile, so that no index overflows.
    if (offset < 0 && !fault.site)
        fault = { site, offset, 0, 0 };
    return offset < 0 || offset > past_the_end ? past_the_end : offset;
}

// Warp lets a slice that runs backwards start one past the end. Python starts it at the last element.
WL_INLINE wp::slice_t clamped(wp::slice_t slice, int length)
{
    if (slice.step < 0 && slice.start != wp::SLICE_BEGIN && slice.start >= length)
        slice.start = -1;
    return length ? slice : wp::slice_t(0, 0, 1);
}

// A CPU traps on these two divisions. Either operand is a T, or a vector or matrix of them.
template <typename T, typename Dividend, typename Divisor>
WL_INLINE Divisor divisor(Fault& fault, int site, Dividend dividend, Divisor divisor)
{
    constexpr bool is_signed = static_cast<T>(-1) < 0;
    constexpr T lowest = static_cast<T>(static_cast<wp::uint64>(1) << (8 * sizeof(T) - 1));
    constexpr int tops = sizeof(Dividend) / sizeof(T), bottoms = sizeof(Divisor) / sizeof(T);
    for (int i = 0; i < (tops > bottoms ? tops : bottoms); ++i) {
        T& bottom = reinterpret_cast<T*>(&divisor)[i % bottoms];
        const bool overflows
            = is_signed && bottom == static_cast<T>(-1) && reinterpret_cast<const T*>(&dividend)[i % tops] == lowest;
        if (WL_LIKELY(bottom != 0 && !overflows))
            continue;
        if (!fault.site)
            fault = { site, static_cast<wp::int64>(bottom), 0, 0 };
        bottom = 1;
    }
    return divisor;
}

// Warp draws a random integer by dividing by the length of its range.
template <typename T> WL_INLINE T range_end(Fault& fault, int site, T start, T end)
{
    if (start == end && !fault.site)
        fault = { site, static_cast<wp::int64>(start), 0, 0 };
    return start == end ? static_cast<T>(static_cast<wp::uint32>(end) + 1) : end;
}

#if !defined(__CUDACC__)
// Copies `text` to `message`, with the fault's index, axis and length in place of the bytes 1, 2 and 3.
static inline void describe(Fault fault, const char* text, char* message)
{
    const char* const last = message + MESSAGE_BYTES - 24;
    for (; *text && message < last; ++text) {
        if (static_cast<unsigned char>(*text) > 3) {
            *message++ = *text;
            continue;
        }
        const wp::int64 value = *text == 1 ? fault.index : *text == 2 ? fault.axis : fault.length;
        wp::uint64 rest = value < 0 ? 0 - static_cast<wp::uint64>(value) : value, unit = 1;
        if (value < 0)
            *message++ = '-';
        while (rest / unit >= 10)
            unit *= 10;
        for (; unit; rest %= unit, unit /= 10)
            *message++ = static_cast<char>('0' + rest / unit);
    }
    *message = 0;
}
#endif

}  // namespace wl
