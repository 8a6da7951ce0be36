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

WL_INLINE int tile_index(Fault& fault, int site, int index, int axis, int length)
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

// A CPU traps on these two divisions.
template <typename T> WL_INLINE T divisor(Fault& fault, int site, T dividend, T divisor)
{
    constexpr bool is_signed = static_cast<T>(-1) < 0;
    constexpr T lowest = static_cast<T>(static_cast<wp::uint64>(1) << (8 * sizeof(T) - 1));
    if (divisor != 0 && !(is_signed && divisor == static_cast<T>(-1) && dividend == lowest))
        return divisor;
    if (!fault.site)
        fault = { site, static_cast<wp::int64>(divisor), 0, 0 };
    return 1;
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
