// Loads, stores and additions of lanes, in arrays whose elements lie as Warp lays them out.
//
// Some lane is on, and the indices of those that are on are in range. The others may hold any index. They change
// nothing, and touch no memory outside the array.
#pragma once

#define WL_OUT_OF_LINE static __attribute__((noinline))

namespace wl {

// Indices.

// The index of a lane is `first` plus its number.
struct Counting {
    int first;

    WL_ACCESS lanes<int> all() const { return counting_from(first); }

    // Whether every lane's lies in a row of this length.
    WL_ACCESS bool lies_within(int length) const
    {
        return static_cast<unsigned>(first) < static_cast<unsigned>(length < WIDTH ? 0 : length - WIDTH + 1);
    }
};

// One that counts in most groups, such as a thread's index that is clamped or wraps around.
struct MostlyCounting {
    lanes<int> index;
    int first = index.v[0];

    WL_ACCESS lanes<int> all() const { return index; }
    WL_ACCESS bool lies_within(int length) const
    {
        return all_of(index == counting_from(first)) && Counting { first }.lies_within(length);
    }
};

// Warp counts a negative index from the end.
WL_ACCESS int offset_of(int index, int length, int stride) { return (index < 0 ? index + length : index) * stride; }

template <typename Index> WL_ACCESS lanes<int> offset_of(lanes<Index> index, int length, int stride)
{
    const lanes<int> narrow(index);
    const lanes<int> ones_if_negative = lanes<int>::of(narrow.v >> 31);
    return (narrow + (ones_if_negative & length)) * stride;
}

WL_ACCESS lanes<int> offset_of(Counting index, int length, int stride) { return offset_of(index.all(), length, stride); }

// Places. In each, `origin` is the part that is wanted of the array's first element, or of its gradient's.

// A T for each lane, so many bytes from the origin.
template <typename T> struct Scattered {
    char* origin;
    lanes<int> offsets;

    WL_ACCESS bool is_together(mask) const { return false; }
    WL_ACCESS Scattered scattered() const { return *this; }

    // Through memory: taking each offset out of its register costs three times as much.
    WL_ACCESS T* address(int lane) const
    {
        return reinterpret_cast<T*>(origin + reinterpret_cast<const volatile int*>(&offsets)[lane]);
    }
};

template <typename T, typename Array, typename... Indices>
WL_ACCESS Scattered<T> scattered(T& origin, const Array& array, const Indices&... indices)
{
    lanes<int> offsets = 0;
    int axis = 0;
    ((offsets += offset_of(indices, array.shape.dims[axis], array.strides[axis]), ++axis), ...);
    return { reinterpret_cast<char*>(&origin), offsets };
}

// What a write may do to the elements of lanes that are off, and to those nearby. No other core is at work on them.
enum Room { NO_ROOM, REWRITES_ITS_GROUP, ADDS_ZERO_NEARBY };

// The same, for lanes that count along one row.
template <typename T, typename Index, Room = NO_ROOM> struct Along {
    char* row;
    Index index;
    int length, stride;

    WL_ACCESS T* start() const { return reinterpret_cast<T*>(row + static_cast<wp::int64>(index.first) * sizeof(T)); }
    WL_ACCESS bool is_together() const { return stride == sizeof(T) && index.lies_within(length); }
    WL_ACCESS Scattered<T> scattered() const { return { row, offset_of(index.all(), length, stride) }; }

    // Whether those that are on are together, wherever the others are.
    WL_ACCESS bool is_together(mask on) const
    {
        return __is_same(Index, Counting) && stride == sizeof(T)
            && (index.first >= 0 || !any_of(on && index.all() < 0));
    }
};

template <Room room = NO_ROOM, typename T, typename Array, typename Index, typename... Leading>
WL_ACCESS Along<T, Index, room> along(T& origin, const Array& array, Index last, const Leading&... leading)
{
    char* row = reinterpret_cast<char*>(&origin);
    int axis = 0;
    ((row += offset_of(leading, array.shape.dims[axis], array.strides[axis]), ++axis), ...);
    return { row, last, array.shape.dims[axis], array.strides[axis] };
}

// Where a row begins or ends among the lanes, masked instructions serve single numbers.
template <typename T> constexpr bool has_masked_form = __is_arithmetic(T) && sizeof(T) >= 4;

// Loads.

template <typename T> WL_ACCESS in_lanes<T> load(mask on, const Scattered<T>& wanted)
{
    const Scattered<T> at = { wanted.origin, wp::choose(on, wanted.offsets, 0) };
    return gathered<T>([&](int lane) WL_INLINE_LAMBDA { return at.address(lane); });
}

template <typename T> WL_OUT_OF_LINE in_lanes<T> load_seldom(mask on, Scattered<T> at) { return load(on, at); }

// From an array whose elements of three numbers follow each other. Four numbers are one load, where three are two and a
// shuffle. So it reads the number ahead of each element too, or for the first element the one after it.
template <typename T> WL_ACCESS in_lanes<T> load_threes(mask on, const wp::array_t<T>& array, const Scattered<T>& wanted)
{
    if (!WL_LIKELY(array.shape.dims[0] > 1 || array.strides[0] > sizeof(T)))
        return load_seldom(on, wanted);
    using Four = wp::vec_t<4, plain_of<T>>;
    const mask looks_back = on && wanted.offsets > 0;
    const auto four = load(looks_back, Scattered<Four> { wanted.origin, wanted.offsets - sizeof(plain_of<T>) });
    return { wp::choose(looks_back, four[1], four[0]), wp::choose(looks_back, four[2], four[1]),
             wp::choose(looks_back, four[3], four[2]) };
}

template <typename T, typename Index, Room room> WL_ACCESS in_lanes<T> load(mask on, const Along<T, Index, room>& at)
{
    if (WL_LIKELY(at.is_together()))
        return read_together(at.start());
    if constexpr (has_masked_form<T>) {
        if (at.is_together(on))
            return lanes<T>::of(__builtin_masked_load(on.flags(), at.start(), lanes<T>(0).v));
    }
    return load_seldom(on, at.scattered());
}

// Stores and additions.

template <bool Adds, typename T> WL_OUT_OF_LINE void write_some(mask on, Scattered<T> at, in_lanes<T> value)
{
    for (int lane : On(on)) {
        if constexpr (Adds)
            add_at<plain_of<T>>(0, at.address(lane), lane_of<T>(value, lane));
        else
            *at.address(lane) = lane_of<T>(value, lane);
    }
}

template <bool Adds, typename T> WL_ACCESS void write(mask on, const Scattered<T>& wanted, const in_lanes<T>& value)
{
    if (all_of(on) && (Adds || !WL_LANES_RUN_BACKWARDS)) {
        const Scattered<T> at = wanted;
        scatter<Adds, T>(value, [&](int lane) WL_INLINE_LAMBDA { return at.address(lane); });
    } else {
        write_some<Adds, T>(on, wanted, value);
    }
}

// A load that overlaps a recent store only in part must wait until that has reached the cache, so adding at j - 1, j
// and j + 1 in turn would take several times as long as it should. This adds in blocks that start at multiples of eight
// numbers, and gives minus zero to the others in a block. False if it cannot.
template <typename T, typename Place> WL_ACCESS bool add_in_blocks(mask on, const Place& at, const in_lanes<T>& value)
{
    using Plain = plain_of<T>;
    constexpr int count = parts_of<T> * WIDTH;
    const int shift = (at.index.first * parts_of<T>) & 7, start = at.index.first * parts_of<T> - shift;
    const int end = at.length * parts_of<T>;
    if (!__builtin_constant_p(shift) || !WL_LIKELY(at.is_together(on) && (end % 8 == 0 || start + count + 8 <= end)))
        return false;
    in_lanes<T> nothing;
    start_sum(nothing);
    const Stretch<T> shares = as_stretch<T>(chosen(on, value, nothing));
    const auto add_block = [&](int first) WL_INLINE_LAMBDA {
        Vector<Plain, 8> block = -Plain(0), held;
        WL_UNROLLED for (int i = 0; i < 8; ++i) {
            if (const int source = first + i - shift; source >= 0 && source < count)
                block[i] = shares[source];
        }
        Plain* address = reinterpret_cast<Plain*>(at.row) + start + first;
        __builtin_memcpy(&held, address, sizeof(held));
        held += block;
        __builtin_memcpy(address, &held, sizeof(held));
    };
    // In a full group, only the outer blocks can lie outside the row.
    const bool is_full = WL_LIKELY(start >= -8 && start + count <= end);
    WL_UNROLLED for (int first = 0; first < count + 8; first += 8) {
        const bool is_inner = is_full && first > 0 && first < count;
        if (first < count + shift && (is_inner || static_cast<unsigned>(start + first) < static_cast<unsigned>(end)))
            add_block(first);
    }
    return true;
}

template <bool Adds, typename T, typename Index, Room room>
WL_ACCESS void write(mask on, const Along<T, Index, room>& at, const in_lanes<T>& value)
{
    if constexpr (Adds && room == ADDS_ZERO_NEARBY && is_stretch<T>) {
        if (add_in_blocks<T>(on, at, value))
            return;
    }
    if (WL_LIKELY(at.is_together() && all_of(on)))
        return write_together<Adds>(at.start(), value);
    if constexpr (room == REWRITES_ITS_GROUP) {
        if (at.is_together()) {
            const in_lanes<T> held = read_together<true>(at.start());
            if constexpr (Adds)
                return write_together<false>(at.start(), chosen<in_lanes<T>>(on, held + value, held));
            else
                return write_together<false>(at.start(), chosen(on, value, held));
        }
    }
    if constexpr (has_masked_form<T>) {
        if (at.is_together(on)) {
            const lanes<T> total
                = Adds ? lanes<T>::of(__builtin_masked_load(on.flags(), at.start(), value.v)) + value : value;
            return __builtin_masked_store(on.flags(), total.v, at.start());
        }
    }
    write_some<Adds, T>(on, at.scattered(), value);
}

// An array that is wide holds doubles, twice as far apart: see sums.h.

template <typename T> using Widened = typename Makeup<T>::template Over<double>;

template <typename T> WL_ACCESS Scattered<Widened<T>> widened(const Scattered<T>& at)
{
    return { reinterpret_cast<char*>(widened<plain_of<T>>(at.origin)), at.offsets * 2 };
}

template <typename T, typename Index, Room room>
WL_ACCESS Along<Widened<T>, Index, room> widened(const Along<T, Index, room>& at)
{
    return { reinterpret_cast<char*>(widened<plain_of<T>>(at.row)), at.index, at.length, at.stride * 2 };
}

template <typename To, typename From> WL_ACCESS in_lanes<To> converted(const From& value)
{
    in_lanes<To> result;
    WL_UNROLLED for (int i = 0; i < parts_of<To>; ++i)
        parts(result)[i] = lanes<plain_of<To>>(parts(value)[i]);
    return result;
}

// What the generated code calls, with the type of the element and the flags of its array.

template <typename T, typename Place> WL_ACCESS void store(mask on, const Place& at, const in_lanes<T>& value)
{
    write<false, T>(on, at, value);
}

template <typename T, typename Place> WL_ACCESS void add(mask on, int flags, const Place& at, const in_lanes<T>& value)
{
    if constexpr (can_be_wide<plain_of<T>>) {
        if (flags & WIDE)
            return write<true, Widened<T>>(on, widened(at), converted<Widened<T>>(value));
    }
    write<true, T>(on, at, value);
}

template <typename T> WL_OUT_OF_LINE in_lanes<T> take_in_turns(mask on, int flags, Scattered<T> at)
{
    in_lanes<T> value = {};
    for (int lane : On(on))
        set_lane(value, lane, take<plain_of<T>>(flags & ~WIDE, at.address(lane)));
    return value;
}

// With `Clears`, it is the gradient that a store hands to its value. Of lanes that share an element, the last gets it.
template <typename T, bool Clears, typename Place> WL_ACCESS in_lanes<T> gradient(mask on, int flags, const Place& at)
{
    if constexpr (can_be_wide<plain_of<T>>) {
        if (flags & WIDE)
            return converted<T>(gradient<Widened<T>, Clears>(on, flags, widened(at)));
    }
    if (Clears && WL_LANES_RUN_BACKWARDS && !at.is_together(on))
        return take_in_turns(on, flags, at.scattered());
    const in_lanes<T> value = load(on, at);
    if (Clears && !(flags & wp::ARRAY_FLAG_RETAIN_GRAD))
        store<T>(on, at, in_lanes<T> {});
    return value;
}

// The gradient of an argument passed by value. Each lane keeps a sum of its own.
template <typename T> struct SumOfLanes {
    in_lanes<Widened<T>> total = {};

    WL_ACCESS void add(mask on, const in_lanes<T>& value) { wp::add_where(on, total, converted<Widened<T>>(value)); }

    WL_ACCESS void add_to(int flags, T* target) const
    {
        const Widened<T> all = sum_of<Widened<T>>(true, total);
        Sum<T, plain_of<T>> sum;
        __builtin_memcpy(sum.parts, &all, sizeof(all));
        sum.add_to(flags, target);
    }
};

}  // namespace wl
