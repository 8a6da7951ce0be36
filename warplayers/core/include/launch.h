// A launch, and how an example finds its arrays in it. lowering/plan.py fills these structs.
#pragma once

#define WL_INLINE static WP_FORCEINLINE CUDA_CALLABLE

#if defined(__CUDACC__)
#define WL_INLINE_LAMBDA
#define WL_LIKELY(condition) (condition)
#else
#define WL_INLINE_LAMBDA __attribute__((always_inline))
#define WL_LIKELY(condition) __builtin_expect(condition, 1)
#endif

// The tests compile the CUDA handler's kernels for the host.
#if defined(__CUDACC__) || WL_FOR_CUDA_HANDLER
#define WL_ON_GPU 1
#else
#define WL_ON_GPU 0
#endif

namespace wl {

constexpr int MAX_LEVELS = 8;  // Of nested vmap.
constexpr int MAX_CUDA_SLOTS = 256;  // Their 8 kB are well within the 32 kB that CUDA 13 passes a kernel.
constexpr int MESSAGE_BYTES = 1024;
constexpr int WARP = 32;  // The threads that a GPU runs in step.
constexpr int LARGEST_INT = 0x7fffffff;
// `index & NOT_NEGATIVE` changes no valid index. It tells the compiler to drop Warp's wrap-around of negative ones.
constexpr int NOT_NEGATIVE = LARGEST_INT;

struct Grid {
    char* message;  // Where to describe a fault. Null on CUDA, where nobody could read it without waiting.
    int batch[MAX_LEVELS];
    int dim[4];
    int levels;
    int threads_per_index;  // How many threads of a tile kernel's block have the same indices.
    wp::int64 is_batched;
};

// One buffer, which holds an array for each example or for each group of examples that share it.
struct Slot {
    char* data;
    int shape[4];
    unsigned levels;  // A bit for each level along which the examples have arrays of their own.
    // The bytes of an element, if a chunk zeroes an example's array as it starts on it, which is when it is about to be
    // cached. Minus that, if each part zeroes the rows of its own threads.
    int clear;
};

static_assert(sizeof(Grid) == 72 && sizeof(Slot) == 32);

template <int Slots> struct Launch {
    Grid grid;
    Slot slots[Slots];
};

// The threads of a launch on CUDA, which are numbered one example after another.
struct Extent {
    wp::int64 threads, per_example;
};

// Some parts of some examples: see lowering/schedule.py.
struct Chunk {
    wp::int64 first_example, end_example;
    int first_part, end_part, step;
    int parts, rows_per_part;
};

// Inlined for every slot, this loop would be most of a small kernel's code.
static WP_NOINLINE CUDA_CALLABLE wp::int64 partly_shared_position(const Grid& grid, unsigned levels, wp::int64 example)
{
    wp::int64 result = 0, stride = 1;
    for (int level = grid.levels - 1; level >= 0; --level) {
        if ((levels >> level) & 1) {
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
#if WL_FOR_CUDA_HANDLER && !WL_SHARES_PARTLY
    // Every thread comes here for every slot, and a call would cost each a stack frame.
    return example;
#else
    if (levels + 1 == (1u << grid.levels))  // Every level has its bit.
        return example;
    // A copy, so that the launch's address does not escape and its fields can stay in registers.
    return partly_shared_position(Grid(grid), levels, example);
#endif
}

WL_INLINE wp::int64 least(wp::int64 a, wp::int64 b) { return a < b ? a : b; }

WL_INLINE wp::int64 elements(const Slot& slot)
{
    // Warp's strides have 32 bits, so a row's elements fit in an int.
    return static_cast<wp::int64>(slot.shape[0]) * (slot.shape[1] * slot.shape[2] * slot.shape[3]);
}

template <typename T> WL_INLINE T* locate(const Grid& grid, const Slot& slot, wp::int64 example)
{
    return reinterpret_cast<T*>(slot.data) + position(grid, slot.levels, example) * elements(slot);
}

template <typename T, int Axes> WL_INLINE wp::array_t<T> array(T* data, const Slot& slot)
{
    const int* shape = slot.shape;
    if constexpr (Axes == 1)
        return wp::array_t<T>(data, shape[0]);
    else if constexpr (Axes == 2)
        return wp::array_t<T>(data, shape[0], shape[1]);
    else if constexpr (Axes == 3)
        return wp::array_t<T>(data, shape[0], shape[1], shape[2]);
    else
        return wp::array_t<T>(data, shape[0], shape[1], shape[2], shape[3]);
}

// In an interleaved buffer, `Width` examples at a time have their first elements side by side, then their second, and
// so on. The lanes of a warp then share cache lines. Only the array's strides tell the kernel.
template <typename T, int Width> WL_INLINE T* locate_interleaved(const Slot& slot, wp::uint64 example)
{
    return reinterpret_cast<T*>(slot.data) + example / Width * Width * elements(slot) + example % Width;
}

template <int Width, typename T> WL_INLINE void interleave(wp::array_t<T>& array)
{
    for (int axis = 0; axis < 4; ++axis)
        array.strides[axis] *= Width;
}

}  // namespace wl
