// The tests behind the guards of passes/bounds.py, and the message that a failed one leaves.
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
    if (WL_LIKELY(static_cast<wp::uint64>(index) < static_cast<wp::uint64>(length & 0x7fffffff)))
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

#if defined(__CUDACC__)
__device__
#endif
    static int has_printed;

// Ends an example that cannot be run. With a `status` to set, its results become NaN, and a GPU prints the reason.
WL_INLINE void give_up(Fault& fault, int message, const char* text, int* status)
{
    if (!status) {
        Guard { fault, message, 0 }.check(false, 0);
        return;
    }
    *status = 1;
#if defined(__CUDA_ARCH__)
    if (!atomicExch(&has_printed, 1))
#else
    if (!__atomic_exchange_n(&has_printed, 1, __ATOMIC_RELAXED))
#endif
        printf("%s Its results are NaN.\n", text);
}

// Past the end a tile reads zeros and writes nothing. This far past it, none of its indices overflows yet.
WL_INLINE int tile_offset(int offset, bool is_good) { return is_good && offset < 0x7ff00000 ? offset : 0x7ff00000; }

// Warp lets a slice that runs backwards start one past the end. Python starts it at the last element.
WL_INLINE wp::slice_t clamped(wp::slice_t slice, int length)
{
    if (slice.step < 0 && slice.start != wp::SLICE_BEGIN && slice.start >= length)
        slice.start = -1;
    return length ? slice : wp::slice_t(0, 0, 1);
}

#if !defined(__CUDACC__)
constexpr char BATCH_NOTE[] = "\nThis call is batched. jax.vmap also runs the untaken branch of a cond, and the finished "
                              "examples of a while_loop. If the fault lies in one of those, pass check_bounds=\"nan\".";

// Writes the launch's message: `text`, with the fault's index, axis and length in place of the bytes 1, 2 and 3. The
// byte 4 ends the text of a guard that check_bounds="nan" would silence.
static inline void describe(Fault fault, const char* text, const Grid& grid)
{
    char* message = grid.message;
    const char* const last = message + MESSAGE_BYTES - 24 - sizeof(BATCH_NOTE);
    for (; *text && message < last; ++text) {
        if (*text == 4) {
            for (const char* note = BATCH_NOTE; grid.is_batched && *note; ++note)
                *message++ = *note;
        } else if (static_cast<unsigned char>(*text) > 4) {
            *message++ = *text;
        } else {
            const wp::int64 value = *text == 1 ? fault.index : *text == 2 ? fault.axis : fault.length;
            wp::uint64 rest = value < 0 ? 0 - static_cast<wp::uint64>(value) : value, unit = 1;
            if (value < 0)
                *message++ = '-';
            while (rest / unit >= 10)
                unit *= 10;
            for (; unit; rest %= unit, unit /= 10)
                *message++ = static_cast<char>('0' + rest / unit);
        }
    }
    *message = 0;
}
#endif

}  // namespace wl
