// Any value in lanes: a number, a dual, or a composite of them. Each is a row of `lanes` of one plain type.
#pragma once

namespace wp {
template <typename T> struct dual;
}

namespace wl {

// `Plain` is what a T is made of, and `Over<U>` is the same made of U.
template <typename T> struct Makeup {
    using Plain = T;
    template <typename U> using Over = U;
};

#define WL_MAKEUP(whole, ...) \
    { \
        using Plain = typename Makeup<T>::Plain; \
        template <typename U> using Over = wp::whole<__VA_ARGS__ typename Makeup<T>::template Over<U>>; \
    }

template <typename T> struct Makeup<wp::dual<T>> WL_MAKEUP(dual);
template <typename T> struct Makeup<wp::quat_t<T>> WL_MAKEUP(quat_t);
template <typename T> struct Makeup<wp::transform_t<T>> WL_MAKEUP(transform_t);
template <unsigned N, typename T> struct Makeup<wp::vec_t<N, T>> WL_MAKEUP(vec_t, N, );
template <unsigned Rows, unsigned Columns, typename T> struct Makeup<wp::mat_t<Rows, Columns, T>> WL_MAKEUP(mat_t, Rows, Columns, );

#undef WL_MAKEUP

template <typename T> using plain_of = typename Makeup<T>::Plain;
template <typename T> constexpr int parts_of = sizeof(T) / sizeof(plain_of<T>);
template <typename T> using in_lanes = typename Makeup<T>::template Over<lanes<plain_of<T>>>;

template <typename T> WL_LANES plain_of<T>* parts(T& value) { return numbers<plain_of<T>>(value); }
template <typename T> WL_LANES const plain_of<T>* parts(const T& value) { return numbers<plain_of<T>>(value); }

// A float or an integer in lanes, or a dual of those.
template <typename T> constexpr bool is_number_in_lanes = false;
template <typename T> constexpr bool is_number_in_lanes<lanes<T>> = true;
template <typename T> constexpr bool is_number_in_lanes<wp::dual<T>> = is_number_in_lanes<T>;
template <typename T> using if_in_lanes = enable_if<is_number_in_lanes<T>>;

template <typename T> WL_LANES in_lanes<T> broadcast(const T& value)
{
    in_lanes<T> result;
    WL_UNROLLED for (int i = 0; i < parts_of<T>; ++i)
        parts(result)[i] = parts(value)[i];
    return result;
}

template <typename T> WL_LANES T chosen(mask which, const T& a, const T& b)
{
    T result;
    WL_UNROLLED for (int i = 0; i < parts_of<T>; ++i)
        parts(result)[i] = wp::choose(which, parts(a)[i], parts(b)[i]);
    return result;
}

// Assigns to the lanes that are on.
template <typename T> WL_LANES void assign(mask on, T& target, const exactly<T>& value)
{
    target = chosen(on, value, target);
}

template <int Size, typename T>
WL_LANES void assign(mask on, wp::fixedarray_t<Size, T>& target, const wp::fixedarray_t<Size, T>& value)
{
    for (int i = 0; i < Size; ++i)
        assign(on, target.storage[i], value.storage[i]);
}

// Reads what is about to be blended and stored again. Clang would turn the three steps into a masked store, which on
// some processors takes ten times as long.
template <typename T> WL_LANES T to_rewrite(const T& held)
{
    T copy;
    WL_UNROLLED for (int i = 0; i < parts_of<T>; ++i)
        parts(copy)[i].v = static_cast<const volatile plain_of<T>*>(parts(held))[i].v;
    return copy;
}

// A value for each lane, side by side. That is how an operation without a vector form sees its operands, and how
// everything but numbers is kept.
template <typename T> struct Each {
    T at[WIDTH];
};

template <typename T> WL_LANES void start_sum(Each<T>& values)
{
    for (T& value : values.at)
        start_sum(value);
}

// One lane of a value that lies in memory.
template <typename T> WL_LANES T lane_of(const in_lanes<T>& value, int lane)
{
    using Plain = plain_of<T>;
    T result;
    WL_UNROLLED for (int i = 0; i < parts_of<T>; ++i)
        parts(result)[i] = static_cast<Plain>(parts(value)[i].v[lane]);
    return result;
}

template <typename T> WL_LANES void set_lane(in_lanes<T>& target, int lane, const T& value)
{
    if constexpr (__is_same(T, bool)) {
        numbers<int>(target)[lane] = -static_cast<int>(value);
    } else {
        WL_UNROLLED for (int i = 0; i < parts_of<T>; ++i)
            numbers<plain_of<T>>(target)[i * WIDTH + lane] = parts(value)[i];
    }
}

template <typename V> WL_LANES auto folded(V numbers)
{
    if constexpr (__builtin_vectorelements(V) == 2)
        return numbers.x + numbers.y;
    else
        return folded(numbers.lo + numbers.hi);
}

// The sum of the lanes that are on, pair by pair.
template <typename T> WL_LANES T sum_of(mask on, const in_lanes<T>& value)
{
    T result;
    WL_UNROLLED for (int i = 0; i < parts_of<T>; ++i)
        parts(result)[i] = folded(wp::choose(on, parts(value)[i], plain_of<T>(0)).wrapping());
    return result;
}

}  // namespace wl

namespace wp {

template <typename T> WL_LANES dual<T> choose(mask which, const dual<T>& a, const dual<T>& b)
{
    return wl::chosen(which, a, b);
}

}  // namespace wp
