// One example in each lane. Their arrays are *interleaved* while they run: an element holds that of every lane, so that
// reading the same element of each example is one load.
#pragma once

namespace wl {

constexpr int MOST_EXAMPLES = 16;  // In lanes at once.

// The examples from `first` on. Where they run out, the lanes that are off repeat the last one.
struct Examples {
    const Grid& grid;
    wp::int64 first;
    int count;

    WL_LANES wp::int64 at(int lane) const { return first + (lane < count ? lane : count - 1); }

    template <typename T> WL_LANES Each<T*> arrays(const Slot& slot) const
    {
        Each<T*> found;
        for (int lane = 0; lane < WIDTH; ++lane)
            found.at[lane] = reinterpret_cast<T*>(slot.data) + position(grid, slot.levels, at(lane)) * elements(slot);
        return found;
    }
};

template <typename T> WL_OUT_OF_LINE void interleave_numbers(lanes<T>* target, Examples examples, Slot slot, int parts)
{
    const wp::int64 count = elements(slot) * parts;
    slot.shape[3] *= parts;
    const Each<T*> rows = examples.arrays<T>(slot);
    wp::int64 i = 0;
    for (; i + 4 <= count; i += 4)
        read_columns<4>(target + i, [&](int lane) WL_INLINE_LAMBDA { return rows.at[lane] + i; });
    for (; i < count; ++i)
        read_columns<1>(target + i, [&](int lane) WL_INLINE_LAMBDA { return rows.at[lane] + i; });
}

template <typename T>
WL_OUT_OF_LINE void hand_back_numbers(const lanes<T>* source, Examples examples, Slot slot, int parts)
{
    const wp::int64 count = elements(slot) * parts;
    slot.shape[3] *= parts;
    const Each<T*> rows = examples.arrays<T>(slot);
    wp::int64 whole = 0;
    for (; examples.count == WIDTH && whole + 4 <= count; whole += 4)
        write_columns<4>(source + whole, [&](int lane) WL_INLINE_LAMBDA { return rows.at[lane] + whole; });
    for (int lane = 0; lane < examples.count; ++lane)
        for (wp::int64 i = whole; i < count; ++i)
            rows.at[lane][i] = source[i].v[lane];
}

// Hands out a worker's room for interleaved arrays. lowering/evaluate.py sets aside enough.
struct Workspace {
    static constexpr wp::uint64 ALIGNMENT = 128;
    char* free;

    template <typename T> WL_LANES T* take(wp::int64 count)
    {
        T* taken = reinterpret_cast<T*>((reinterpret_cast<wp::uint64>(free) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
        free = reinterpret_cast<char*>(taken + count);
        return taken;
    }

    template <typename T> WL_LANES T* zeros(wp::int64 count)
    {
        return static_cast<T*>(memset(static_cast<void*>(take<T>(count)), 0, count * sizeof(T)));
    }

    template <typename T> WL_LANES in_lanes<T>* interleaved(const Examples& examples, const Slot& slot)
    {
        in_lanes<T>* target = take<in_lanes<T>>(elements(slot));
        interleave_numbers(reinterpret_cast<lanes<plain_of<T>>*>(target), examples, slot, parts_of<T>);
        return target;
    }
};

template <typename T> WL_LANES void hand_back(const in_lanes<T>* source, const Examples& examples, const Slot& slot)
{
    hand_back_numbers(reinterpret_cast<const lanes<plain_of<T>>*>(source), examples, slot, parts_of<T>);
}

}  // namespace wl
