// Loads, stores and additions of lanes, in arrays whose elements lie as Warp lays them out.
//
// Some lane is on, and the indices of those that are on are in range. The others may hold any index. They write
// nothing, and read only from within the array.
#pragma once

#define WL_OUT_OF_LINE static __attribute__((noinline))

namespace wl {

// Warp counts a negative index from the end.
template <typename Index> WL_LANES lanes<int> from_the_front(lanes<Index> index, int length)
{
    const lanes<int> narrow(index);
    return narrow + (lanes<int>::of(narrow.v >> 31) & length);
}

// The index of a lane is `first` plus its number.
struct Counting {
    int first;
};

// A T for each lane, so many bytes from `origin`. That is in the first element, and so is there to be read.
template <typename T> struct Scattered {
    char* origin;
    lanes<int> offsets;
    bool may_be_together;  // It is worth a test.

    WL_LANES T* address(int lane) const { return reinterpret_cast<T*>(origin + offsets.v[lane]); }

    WL_LANES bool is_together() const
    {
        return may_be_together && all_of(offsets == offsets.v[0] + lane_numbers() * sizeof(T));
    }

    WL_LANES Scattered only(mask on) const { return { origin, wp::choose(on, offsets, 0), may_be_together }; }
};

// The same, for lanes that count along one row.
template <typename T> struct Along {
    char* row;
    int first, length, stride;

    WL_LANES T* start() const { return reinterpret_cast<T*>(row + static_cast<wp::int64>(first) * sizeof(T)); }
    WL_LANES bool is_together() const { return stride == sizeof(T) && covers(first, length); }

    WL_LANES Scattered<T> scattered() const { return { row, from_the_front(counting_from(first), length) * stride, false }; }

    static WL_LANES bool covers(int first, int length)
    {
        return static_cast<unsigned>(first) < static_cast<unsigned>(length < WIDTH ? 0 : length - WIDTH + 1);
    }
};

template <typename Index> WL_LANES lanes<int> offset_of(lanes<Index> index, int length, int stride)
{
    return from_the_front(index, length) * stride;
}

WL_LANES lanes<int> offset_of(Counting index, int length, int stride)
{
    return offset_of(counting_from(index.first), length, stride);
}

WL_LANES int offset_of(int index, int length, int stride) { return (index < 0 ? index + length : index) * stride; }

// `origin` is the part that is wanted of the array's first element, or of its gradient's.
template <typename T, typename Array, typename... Indices>
WL_LANES Scattered<T> scattered(T& origin, const Array& array, bool may_be_together, const Indices&... indices)
{
    lanes<int> offsets = 0;
    int axis = 0;
    ((offsets += offset_of(indices, array.shape.dims[axis], array.strides[axis]), ++axis), ...);
    return { reinterpret_cast<char*>(&origin), offsets, may_be_together };
}

template <typename T, typename Array, typename... Indices>
WL_LANES Along<T> along(T& origin, const Array& array, int first, const Indices&... leading)
{
    char* row = reinterpret_cast<char*>(&origin);
    int axis = 0;
    ((row += offset_of(leading, array.shape.dims[axis], array.strides[axis]), ++axis), ...);
    return { row, first, array.shape.dims[axis], array.strides[axis] };
}

// Where a row begins or ends among the lanes, masked instructions serve single numbers.
#if __has_builtin(__builtin_masked_load)
template <typename T> constexpr bool has_masked_form = __is_arithmetic(T) && sizeof(T) >= 4;
#else
template <typename T> constexpr bool has_masked_form = false;
#define __builtin_masked_load(flags, address, otherwise) otherwise
#define __builtin_masked_store(flags, value, address)
#endif

template <typename T> WL_LANES bool suits_masked_form(const Along<T>& at, mask on)
{
    return at.stride == sizeof(T) && !any_of(on && counting_from(at.first) < 0);
}

// Loads.

template <typename T> WL_LANES in_lanes<T> load(mask on, const Scattered<T>& wanted)
{
    const Scattered<T> at = wanted.only(on);
    if (at.is_together())
        return read_together(at.address(0));
    return gathered<T>([&](int lane) WL_INLINE_LAMBDA { return at.address(lane); });
}

template <typename T> WL_OUT_OF_LINE in_lanes<T> load_at_an_end(mask on, char* row, int first, int length, int stride)
{
    const Along<T> at = { row, first, length, stride };
    if constexpr (has_masked_form<T>) {
        if (suits_masked_form(at, on))
            return lanes<T>::of(__builtin_masked_load(on.flags(), at.start(), lanes<T>(0).v));
    }
    return load(on, at.scattered());
}

template <typename T> WL_LANES in_lanes<T> load(mask on, const Along<T>& at)
{
    if (WL_LIKELY(at.is_together()))
        return read_together(at.start());
    return load_at_an_end<T>(on, at.row, at.first, at.length, at.stride);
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

template <bool Adds, typename T> WL_LANES void write(mask on, const Scattered<T>& at, const in_lanes<T>& value)
{
    if (!all_of(on) || (WL_LANES_RUN_BACKWARDS && !Adds))
        write_some<Adds, T>(on, at, value);
    else if (at.is_together())
        write_together<Adds>(at.address(0), value);
    else
        scatter<Adds, T>(value, [&](int lane) WL_INLINE_LAMBDA { return at.address(lane); });
}

template <bool Adds, typename T>
WL_OUT_OF_LINE void write_at_an_end(mask on, char* row, int first, int length, int stride, in_lanes<T> value)
{
    const Along<T> at = { row, first, length, stride };
    if constexpr (has_masked_form<T>) {
        if (suits_masked_form(at, on)) {
            if constexpr (Adds)
                value = lanes<T>::of(__builtin_masked_load(on.flags(), at.start(), value.v)) + value;
            __builtin_masked_store(on.flags(), value.v, at.start());
            return;
        }
    }
    write_some<Adds, T>(on, at.scattered(), value);
}

template <bool Adds, typename T> WL_LANES void write(mask on, const Along<T>& at, const in_lanes<T>& value)
{
    if (WL_LIKELY(at.is_together() && all_of(on)))
        write_together<Adds>(at.start(), value);
    else
        write_at_an_end<Adds, T>(on, at.row, at.first, at.length, at.stride, value);
}

template <template <typename> class Where, typename T> WL_LANES void store(mask on, const Where<T>& at, const in_lanes<T>& value)
{
    write<false>(on, at, value);
}

// A load that overlaps a recent store only in part must wait until that has reached the cache, so adding at j - 1, j and
// j + 1 in turn would take several times as long as it should. This adds in blocks that start at multiples of eight
// numbers, and gives minus zero to the others in a block. So no other core may be at work near these elements.
template <typename T> struct InBlocks : Along<T> { };

template <bool Adds, typename T> WL_LANES void write(mask on, const InBlocks<T>& at, const in_lanes<T>& value)
{
    if constexpr (is_stretch<T>) {
        using Plain = plain_of<T>;
        constexpr int count = parts_of<T> * WIDTH;
        const int shift = at.first * parts_of<T> & 7, start = at.first * parts_of<T> - shift, end = at.length * parts_of<T>;
        const bool wraps = at.first < 0 && any_of(on && counting_from(at.first) < 0);
        const bool ends_in_a_block = end % 8 != 0 && start + count + 8 > end;
        if (__builtin_constant_p(shift) && WL_LIKELY(at.stride == sizeof(T) && !wraps && !ends_in_a_block)) {
            in_lanes<T> nothing;
            start_sum(nothing);
            const Stretch<T> shares = as_stretch<T>(chosen(on, value, nothing));
            WL_UNROLLED for (int first = 0; first < count + 8; first += 8) {
                Vector<Plain, 8> block = -Plain(0), held;
                WL_UNROLLED for (int i = 0; i < 8; ++i)
                    block[i] = first + i >= shift && first + i - shift < count ? shares[(first + i - shift) % count] : -Plain(0);
                if (first < count + shift && static_cast<unsigned>(start + first) < static_cast<unsigned>(end)) {
                    Plain* address = reinterpret_cast<Plain*>(at.row) + start + first;
                    __builtin_memcpy(&held, address, sizeof(held));
                    held += block;
                    __builtin_memcpy(address, &held, sizeof(held));
                }
            }
            return;
        }
    }
    write<Adds>(on, static_cast<const Along<T>&>(at), value);
}

template <typename T> WL_LANES InBlocks<T> in_blocks(const Along<T>& at) { return { at }; }

// An array that is wide holds doubles, twice as far apart: see sums.h.

template <typename T> using Widened = typename Makeup<T>::template Over<double>;

template <typename T> WL_LANES char* widened_bytes(char* address)
{
    return reinterpret_cast<char*>(widened<plain_of<T>>(address));
}

template <typename T> WL_LANES Scattered<Widened<T>> widened(const Scattered<T>& at)
{
    return { widened_bytes<T>(at.origin), at.offsets * 2, at.may_be_together };
}

template <typename T> WL_LANES Along<Widened<T>> widened(const Along<T>& at)
{
    return { widened_bytes<T>(at.row), at.first, at.length, at.stride * 2 };
}

template <typename T> WL_LANES InBlocks<Widened<T>> widened(const InBlocks<T>& at)
{
    return { widened(static_cast<const Along<T>&>(at)) };
}

template <typename To, typename From> WL_LANES in_lanes<To> converted(const From& value)
{
    in_lanes<To> result;
    WL_UNROLLED for (int i = 0; i < parts_of<To>; ++i)
        parts(result)[i] = lanes<plain_of<To>>(parts(value)[i]);
    return result;
}

template <template <typename> class Where, typename T>
WL_LANES void add(mask on, int flags, const Where<T>& at, const in_lanes<T>& value)
{
    if constexpr (can_be_wide<plain_of<T>>) {
        if (flags & WIDE)
            return write<true>(on, widened(at), converted<Widened<T>>(value));
    }
    write<true>(on, at, value);
}

// The gradient that a store hands to its value, for lanes that share no element.
template <bool Clears, template <typename> class Where, typename T>
WL_LANES in_lanes<T> gradient(mask on, int flags, const Where<T>& at)
{
    if constexpr (can_be_wide<plain_of<T>>) {
        if (flags & WIDE)
            return converted<T>(gradient<Clears>(on, flags, widened(at)));
    }
    const in_lanes<T> value = load(on, at);
    if (Clears && !(flags & wp::ARRAY_FLAG_RETAIN_GRAD))
        store(on, at, in_lanes<T> {});
    return value;
}

// The gradient of an argument passed by value. Each lane keeps a sum of its own.
template <typename T> struct SumOfLanes {
    in_lanes<Widened<T>> total = {};

    WL_LANES void add(mask on, const in_lanes<T>& value) { wp::add_where(on, total, converted<Widened<T>>(value)); }

    WL_LANES void add_to(int flags, T* target) const
    {
        const Widened<T> all = sum_of<Widened<T>>(true, total);
        Sum<T, plain_of<T>> sum;
        __builtin_memcpy(sum.parts, &all, sizeof(all));
        sum.add_to(flags, target);
    }
};

}  // namespace wl
