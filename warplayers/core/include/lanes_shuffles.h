// Moves values between memory, where the parts of each lie together, and lanes, where each part has a register.
#pragma once

namespace wl {

template <typename, int... Positions> struct Sequence { };

template <typename Body, int... Numbers> WL_INLINE void unrolled(const Body& body, Sequence<int, Numbers...>)
{
    (body(Numbers), ...);
}

// Calls `body(0)`, `body(1)` and so on. A loop would be copied into the kernel at each use, and be unrolled there.
template <int Count, typename Body> WL_INLINE void unrolled(const Body& body)
{
    unrolled(body, __make_integer_seq<Sequence, int, Count>());
}

// The vector of `Count` whose entry i is entry `Order::source(i)` of a and b, laid end to end.
template <typename Order, typename V, int... Positions> WL_ACCESS auto shuffled(V a, V b, Sequence<int, Positions...>)
{
    return __builtin_shufflevector(a, b, Order::source(Positions)...);
}

template <typename Order, int Count, typename V> WL_ACCESS auto shuffled(V a, V b)
{
    return shuffled<Order>(a, b, __make_integer_seq<Sequence, int, Count>());
}

template <int First, int Step = 1> struct Every {
    static constexpr int source(int i) { return First + Step * i; }
};

// Within each four, the first or the second half of a and of b, taken in turns in runs of `Run`.
template <int Half, int Run> struct Zipped {
    static constexpr int source(int i)
    {
        return i / 4 * 4 + 2 * Half + (Run == 1 ? i % 4 / 2 : i % 2) + i / Run % 2 * WIDTH;
    }
};

// Transposes each block of four by four. Every processor has these shuffles as single instructions.
template <typename T> WL_ACCESS void transpose_fours(Vector<T> (&rows)[4])
{
    const auto low01 = shuffled<Zipped<0, 1>, WIDTH>(rows[0], rows[1]);
    const auto high01 = shuffled<Zipped<1, 1>, WIDTH>(rows[0], rows[1]);
    const auto low23 = shuffled<Zipped<0, 1>, WIDTH>(rows[2], rows[3]);
    const auto high23 = shuffled<Zipped<1, 1>, WIDTH>(rows[2], rows[3]);
    rows[0] = shuffled<Zipped<0, 2>, WIDTH>(low01, low23);
    rows[1] = shuffled<Zipped<1, 2>, WIDTH>(low01, low23);
    rows[2] = shuffled<Zipped<0, 2>, WIDTH>(high01, high23);
    rows[3] = shuffled<Zipped<1, 2>, WIDTH>(high01, high23);
}

// The first `Count` of four numbers. No more than those are touched.
template <int Count, typename T> WL_ACCESS Vector<T, 4> read_few(const T* at)
{
    Vector<T, Count == 4 ? 4 : 2> head;
    __builtin_memcpy(&head, at, sizeof(head));
    Vector<T, 4> four = __builtin_shufflevector(head, head, 0, 1, Count == 4 ? 2 : -1, Count == 4 ? 3 : -1);
    if constexpr (Count == 3)
        four.z = at[2];
    return four;
}

template <int Count, typename T> WL_ACCESS void write_few(T* at, Vector<T, 4> four)
{
    if constexpr (Count == 4) {
        __builtin_memcpy(at, &four, sizeof(four));
    } else {
        const Vector<T, 2> head = four.xy;
        __builtin_memcpy(at, &head, sizeof(head));
        if constexpr (Count == 3)
            at[2] = four.z;
    }
}

// The rows of `lane`, `lane + 4` and so on, end to end.
template <int Count, int Length, typename Row> WL_ACCESS auto every_fourth_row(const Row& row, int lane)
{
    if constexpr (Length == 4) {
        return read_few<Count>(row(lane));
    } else {
        const auto first = every_fourth_row<Count, Length / 2>(row, lane);
        return shuffled<Every<0>, Length>(first, every_fourth_row<Count, Length / 2>(row, lane + Length / 2));
    }
}

// Fills `Count` columns, at most four, from the numbers at `row(lane)`.
template <int Count, typename T, typename Row> WL_ACCESS void read_columns(lanes<T>* columns, const Row& row)
{
    if constexpr (Count == 1) {
        Vector<T> column = T(0);
        unrolled<WIDTH>([&](int lane) WL_INLINE_LAMBDA { column[lane] = *row(lane); });
        columns->v = column;
    } else {
        Vector<T> rows[4];
        unrolled<4>([&](int i) WL_INLINE_LAMBDA { rows[i] = every_fourth_row<Count, WIDTH>(row, i); });
        transpose_fours<T>(rows);
        unrolled<Count>([&](int i) WL_INLINE_LAMBDA { columns[i].v = rows[i]; });
    }
}

// Calls `use(lane, four)` for each lane in order, with its entries of `Count` columns.
template <int Count, typename T, typename Use> WL_ACCESS void use_rows(const lanes<T>* columns, const Use& use)
{
    Vector<T> rows[4];
    unrolled<4>([&](int i) WL_INLINE_LAMBDA { rows[i] = columns[i < Count ? i : 0].v; });
    transpose_fours<T>(rows);
    unrolled<WIDTH>([&](int lane) WL_INLINE_LAMBDA {
        const Vector<T> row = rows[lane % 4];
        const int first = lane / 4 * 4;
        use(lane, Vector<T, 4> { row[first], row[first + 1], row[first + 2], row[first + 3] });
    });
}

template <int Count, typename T, typename Row> WL_ACCESS void write_columns(const lanes<T>* columns, const Row& row)
{
    if constexpr (Count == 1) {
        unrolled<WIDTH>([&](int lane) WL_INLINE_LAMBDA { *row(lane) = columns->v[lane]; });
    } else {
        use_rows<Count>(
            columns, [&](int lane, Vector<T, 4> four) WL_INLINE_LAMBDA { write_few<Count>(row(lane), four); });
    }
}

template <int Count, typename T, typename Row> WL_ACCESS void add_columns(const lanes<T>* columns, const Row& row)
{
    if constexpr (Count == 1) {
        unrolled<WIDTH>([&](int lane) WL_INLINE_LAMBDA { *row(lane) = plus(*row(lane), static_cast<T>(columns->v[lane])); });
    } else {
        use_rows<Count>(columns, [&](int lane, Vector<T, 4> four) WL_INLINE_LAMBDA {
            write_few<Count>(row(lane), read_few<Count>(row(lane)) + four);
        });
    }
}

template <int Value> struct Constant { static constexpr int value = Value; };

// Calls `each(Constant<count>, first)` for pieces of at most four of so many columns.
template <int Columns, typename Piece> WL_INLINE void in_fours(const Piece& each)
{
    if constexpr (Columns >= 4)
        unrolled<Columns / 4>([&](int piece) WL_INLINE_LAMBDA { each(Constant<4>(), 4 * piece); });
    if constexpr (Columns % 4 != 0)
        each(Constant<Columns % 4>(), Columns / 4 * 4);
}

// The T at `address(lane)`, for every lane.
template <typename T, typename Address> WL_ACCESS in_lanes<T> gathered(const Address& address)
{
    if constexpr (__is_same(T, bool)) {
        return mask(gathered<wp::uint8>([&](int lane) WL_INLINE_LAMBDA {
            return reinterpret_cast<const wp::uint8*>(address(lane));
        }));
    } else {
        in_lanes<T> result;
        in_fours<parts_of<T>>([&](auto count, int first) WL_INLINE_LAMBDA {
            read_columns<count.value>(
                parts(result) + first, [&](int lane) WL_INLINE_LAMBDA { return parts(*address(lane)) + first; });
        });
        return result;
    }
}

// Stores or adds to the T at `address(lane)`, for every lane. Where lanes share an element, they take turns in order.
template <bool Adds, typename T, typename Address>
WL_ACCESS void scatter(const in_lanes<T>& value, const Address& address)
{
    if constexpr (__is_same(T, bool)) {
        const lanes<wp::uint8> bytes(value);
        write_columns<1>(
            &bytes, [&](int lane) WL_INLINE_LAMBDA { return reinterpret_cast<wp::uint8*>(address(lane)); });
    } else {
        in_fours<parts_of<T>>([&](auto count, int first) WL_INLINE_LAMBDA {
            const auto row = [&](int lane) WL_INLINE_LAMBDA { return parts(*address(lane)) + first; };
            if constexpr (Adds)
                add_columns<count.value>(parts(value) + first, row);
            else
                write_columns<count.value>(parts(value) + first, row);
        });
    }
}

// Elements that follow each other. Up to four parts are sorted by one shuffle of the whole stretch.

template <typename T> constexpr bool is_stretch = parts_of<T> <= 4 && !__is_same(T, bool);
template <typename T> using Stretch = Vector<plain_of<T>, parts_of<T> * WIDTH>;

template <int Count> struct Interleaved {
    static constexpr int source(int i) { return i % Count * WIDTH + i / Count; }
};

// `ToRewrite` is as in `to_rewrite`.
template <bool ToRewrite = false, typename T> WL_ACCESS Stretch<T> read_stretch(const T* first)
{
    typedef Stretch<T> Unaligned __attribute__((aligned(sizeof(plain_of<T>)), may_alias));
    if constexpr (ToRewrite)
        return *reinterpret_cast<const volatile Unaligned*>(first);
    else
        return *reinterpret_cast<const Unaligned*>(first);
}

template <typename T> WL_ACCESS void write_stretch(T* first, Stretch<T> numbers)
{
    typedef Stretch<T> Unaligned __attribute__((aligned(sizeof(plain_of<T>)), may_alias));
    *reinterpret_cast<Unaligned*>(first) = numbers;
}

template <typename T> WL_ACCESS Stretch<T> as_stretch(const in_lanes<T>& value)
{
    constexpr int count = parts_of<T>;
    const auto pair = [&](int i) WL_INLINE_LAMBDA {
        return shuffled<Every<0>, 2 * WIDTH>(parts(value)[i % count].v, parts(value)[(i + 1) % count].v);
    };
    return shuffled<Interleaved<count>, count * WIDTH>(pair(0), pair(2));
}

template <typename T, int... Columns> WL_ACCESS in_lanes<T> from_stretch(Stretch<T> numbers, Sequence<int, Columns...>)
{
    in_lanes<T> result;
    ((parts(result)[Columns].v = shuffled<Every<Columns, parts_of<T>>, WIDTH>(numbers, numbers)), ...);
    return result;
}

template <bool ToRewrite = false, typename T> WL_ACCESS in_lanes<T> read_together(const T* first)
{
    if constexpr (__is_same(T, bool))
        return mask(read_together(reinterpret_cast<const wp::uint8*>(first)));
    else if constexpr (is_stretch<T>)
        return from_stretch<T>(read_stretch<ToRewrite>(first), __make_integer_seq<Sequence, int, parts_of<T>>());
    else
        return gathered<T>([&](int lane) WL_INLINE_LAMBDA { return first + lane; });
}

template <bool Adds, typename T> WL_ACCESS void write_together(T* first, const in_lanes<T>& value)
{
    if constexpr (__is_same(T, bool))
        write_together<false>(reinterpret_cast<wp::uint8*>(first), lanes<wp::uint8>(value));
    else if constexpr (!is_stretch<T>)
        scatter<Adds, T>(value, [&](int lane) WL_INLINE_LAMBDA { return first + lane; });
    else if constexpr (Adds)
        write_stretch(first, read_stretch(first) + as_stretch<T>(value));
    else
        write_stretch(first, as_stretch<T>(value));
}

// To and from the form that an operation without a vector form works on.

template <typename T> WL_ACCESS Each<T> apart(const in_lanes<T>& value)
{
    Each<T> result;
    write_together<false>(result.at, value);
    return result;
}

template <typename T> WL_ACCESS in_lanes<T> together(const Each<T>& values)
{
    // Each was stored on its own a moment ago, and a load that spans several such stores must wait for them.
    return gathered<T>([&](int lane) WL_INLINE_LAMBDA { return values.at + lane; });
}

}  // namespace wl
