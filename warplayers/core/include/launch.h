// What the generated code of every kernel builds on: finding an example's arrays, and running its threads.
// lowering/plan.py fills these structs.
#pragma once

#define WL_INLINE static WP_FORCEINLINE CUDA_CALLABLE

#if defined(__CUDACC__)
#define WL_INLINE_LAMBDA
#define WL_LIKELY(condition) (condition)
#else
#define WL_INLINE_LAMBDA __attribute__((always_inline))
#define WL_LIKELY(condition) __builtin_expect(condition, 1)
#endif

namespace wl {

// `range = wp::range(...)` passes the step and the index in one 64-bit word, and Clang then never sees a counted loop.
WL_INLINE void set_range(wp::range_t& range, int start, int end, int step = 1)
{
    range.start = range.i = start;
    range.end = end;
    range.step = step;
}

WL_INLINE void set_range(wp::range_t& range, int end) { set_range(range, 0, end); }

constexpr int MAX_LEVELS = 8;  // Of nested vmap.
constexpr int MESSAGE_BYTES = 1024;

struct Grid {
    char* message;  // Where to describe a fault. Null on CUDA, where nobody could read it without waiting.
    int batch[MAX_LEVELS];
    int dim[4];
    int levels;
    int lanes;  // How many CUDA threads of a tile kernel have the same indices.
};

// One buffer, which holds an array for each example or for each group of examples that share it.
struct Slot {
    char* data;
    int shape[4];
    unsigned levels;  // A bit for each level along which the examples have arrays of their own.
    unsigned clear;  // Whether the array is zeroed as its example starts, which is when it is about to be cached.
};

template <int Slots> struct Launch {
    Grid grid;
    Slot slots[Slots];
};

struct Thread {
    int index[4];
};

// Inlined for every slot, this loop would be most of a small kernel's code.
static WP_NOINLINE CUDA_CALLABLE wp::int64 partly_shared_position(const Grid& grid, unsigned levels, wp::int64 example)
{
    wp::int64 result = 0, stride = 1;
    for (int level = grid.levels - 1; level >= 0; --level) {
        if (levels >> level & 1) {
            result += example % grid.batch[level] * stride;
            stride *= grid.batch[level];
        }
        example /= grid.batch[level];
    }
    return result;
}

WL_INLINE wp::int64 position(const Grid& grid, unsigned levels, wp::int64 example)
{
    if (levels == 0)
        return 0;
    if (levels + 1 == 1u << grid.levels)
        return example;
    // A copy, so that the launch's address does not escape and its fields can stay in registers.
    return partly_shared_position(Grid(grid), levels, example);
}

template <typename T> WL_INLINE T* locate(const Grid& grid, const Slot& slot, wp::int64 example)
{
    const wp::int64 size = static_cast<wp::int64>(slot.shape[0]) * slot.shape[1] * slot.shape[2] * slot.shape[3];
    T* data = reinterpret_cast<T*>(slot.data) + position(grid, slot.levels, example) * size;
#if !defined(__CUDACC__)
    if (slot.clear)
        memset(static_cast<void*>(data), 0, size * sizeof(T));
#endif
    return data;
}

template <typename T, int Axes> WL_INLINE wp::array_t<T> array(T* data, const Slot& slot, T* gradient = nullptr)
{
    const int* shape = slot.shape;
    if constexpr (Axes == 1)
        return wp::array_t<T>(data, shape[0], gradient);
    else if constexpr (Axes == 2)
        return wp::array_t<T>(data, shape[0], shape[1], gradient);
    else if constexpr (Axes == 3)
        return wp::array_t<T>(data, shape[0], shape[1], shape[2], gradient);
    else
        return wp::array_t<T>(data, shape[0], shape[1], shape[2], shape[3], gradient);
}

// Gradients travel as an array's `grad`, which views move along. Hand-written rules expect an array of their own.
template <typename T> WL_INLINE wp::array_t<T> gradient_of(wp::array_t<T> array)
{
    array.data = array.grad;
    array.grad = nullptr;
    return array;
}

// The gradient of an argument passed by value. Every thread adds to it, so a float would soon drop their shares.
template <typename T, typename Scalar> struct Sum {
    static constexpr int size = sizeof(T) / sizeof(Scalar);
    double parts[size] = {};

    CUDA_CALLABLE void add(const T& value)
    {
        for (int i = 0; i < size; ++i)
            parts[i] += static_cast<double>(reinterpret_cast<const Scalar*>(&value)[i]);
    }

    CUDA_CALLABLE void add_to(T* total) const
    {
        for (int i = 0; i < size; ++i)
            wp::atomic_add(reinterpret_cast<Scalar*>(total) + i, static_cast<Scalar>(parts[i]));
    }
};

// The threads whose first index is in [begin, end), one after another.
struct Rows {
    int begin, end;

    template <int Axes, bool Backwards, int Axis = 0, typename Body>
    WP_FORCEINLINE CUDA_CALLABLE void each(const Grid& grid, Body& body, Thread thread = {}) const
    {
        if constexpr (Axis == Axes) {
            body(thread);
        } else {
            // The mask tells the compiler that no index is negative, so that it drops Warp's wrap-around.
            const int first = Axis == 0 ? begin & 0x7fffffff : 0, last = Axis == 0 ? end : grid.dim[Axis];
            for (int i = first; i < last; ++i) {
                thread.index[Axis] = Backwards ? first + (last - 1 - i) : i;
                each<Axes, Backwards, Axis + 1>(grid, body, thread);
            }
        }
    }
};

// One thread of a launch that Warp makes.
struct OneThread {
    int number;

    template <int Axes, bool Backwards, typename Body>
    WP_FORCEINLINE CUDA_CALLABLE void each(const Grid& grid, Body& body) const
    {
        Thread thread = {};
        int rest = number / grid.lanes;
        // A GPU keeps no order among threads, and the lanes of a block must keep theirs.
#if !defined(__CUDACC__)
        if (Backwards)
            rest = grid.dim[0] * grid.dim[1] * grid.dim[2] * grid.dim[3] - 1 - rest;
#endif
        for (int axis = Axes - 1; axis > 0; --axis) {
            thread.index[axis] = rest % grid.dim[axis];
            rest /= grid.dim[axis];
        }
        thread.index[0] = rest;
        body(thread);
    }
};

}  // namespace wl
