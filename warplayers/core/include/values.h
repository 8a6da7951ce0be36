// The C++ behind the IR's simplest operations on values and arrays.
#pragma once

namespace wl {

WL_INLINE bool in_range(int counter, int stop, int step) { return step > 0 ? counter < stop : step < 0 && counter > stop; }

template <typename T> WL_INLINE bool truth(const T& value) { return static_cast<bool>(value != T(0)); }
template <typename T> WL_INLINE bool truth(const wp::array_t<T>& array) { return array.data != nullptr; }
template <int Size, typename T> WL_INLINE bool truth(const wp::fixedarray_t<Size, T>&) { return true; }

template <int Index, typename Tuple> WL_INLINE auto& item(Tuple& tuple)
{
    if constexpr (Index == 0)
        return tuple.head;
    else
        return item<Index - 1>(tuple.tail);
}

template <typename T> WL_INLINE void clear(T& value) { value = T {}; }

WL_INLINE void clear(wp::tuple_t<>&) { }

template <typename Head, typename... Tail> WL_INLINE void clear(wp::tuple_t<Head, Tail...>& tuple)
{
    wl::clear(tuple.head);
    wl::clear(tuple.tail);
}

template <int Size, typename T> WL_INLINE void clear(wp::fixedarray_t<Size, T>& array)
{
    for (int i = 0; i < Size; ++i)
        array.storage[i] = T {};
}

// A scalar, vector, matrix, quaternion or transform is so many `Number`s in a row.
template <typename Number, typename T> constexpr int count_of = sizeof(T) / sizeof(Number);
template <typename Number, typename T> WL_INLINE Number* numbers(T& value) { return reinterpret_cast<Number*>(&value); }
template <typename Number, typename T> WL_INLINE const Number* numbers(const T& value)
{
    return reinterpret_cast<const Number*>(&value);
}

template <typename Number, typename T> WL_INLINE void fill_with_nan(T& value)
{
    for (int i = 0; i < count_of<Number, T>; ++i)
        numbers<Number>(value)[i] = Number(NAN);
}

// An adjoint's floats start at minus zero. Adding to that changes no bit, so the compiler can drop the first addition.
template <typename T> WL_INLINE void start_sum(T& value) { value = -T {}; }

WL_INLINE wp::shape_t shape_from(const wp::shape_t& shape, int first)
{
    wp::shape_t rest;
    for (int axis = first; axis < 4; ++axis)
        rest.dims[axis - first] = shape.dims[axis];
    return rest;
}

// Among an array's flags: see sums.h. Under the undo log, an adjoint adds into both the values and the gradient.
constexpr wp::uint16 WIDE = 1 << 15, WIDE_GRADIENT = WIDE >> 1, CROWDED = 1 << 13, CROWDED_GRADIENT = CROWDED >> 1;

// The flags that the array's gradient has as an array of its own.
template <typename T> WL_INLINE wp::uint16 gradient_flags(const wp::array_t<T>& array)
{
    constexpr int of_values = WIDE | CROWDED, of_gradient = WIDE_GRADIENT | CROWDED_GRADIENT;
    return (array.flags & ~(of_values | of_gradient)) | ((array.flags & of_gradient) << 1);
}

// Warp's view forgets the flags, which say how the array's sums are kept.
template <typename T, typename... Subscripts>
WL_INLINE wp::array_t<T> view(wp::array_t<T>& array, const Subscripts&... subscripts)
{
    wp::array_t<T> result = wp::view(array, subscripts...);
    result.flags = array.flags;
    return result;
}

// Gradients travel as an array's `grad`, which views move along. Hand-written rules expect an array of their own.
template <typename T> WL_INLINE wp::array_t<T> gradient_of(wp::array_t<T> array)
{
    array.flags = gradient_flags(array);
    array.data = array.grad;
    array.grad = nullptr;
    return array;
}

template <typename T, typename... Indices> WL_INLINE T& gradient_at(const wp::array_t<T>& array, Indices... indices)
{
    const int at[] = { static_cast<int>(indices)... };
    wp::int64 offset = 0;
    for (int axis = 0; axis < static_cast<int>(sizeof...(Indices)); ++axis)
        offset += static_cast<wp::int64>(at[axis] < 0 ? at[axis] + array.shape.dims[axis] : at[axis]) * array.strides[axis];
    return *reinterpret_cast<T*>(reinterpret_cast<char*>(array.grad) + offset);
}

}  // namespace wl
