// The ways to run some of an example's threads.
#pragma once

namespace wl {

struct Thread {
    int index[4];
};

// The threads whose first index is in [begin, end), one after another.
struct Rows {
    int begin, end;

    CUDA_CALLABLE int row() const { return 0; }  // Of the undo log's buffer.

    template <int Axes, bool Backwards, int Axis = 0, typename Body>
    WP_FORCEINLINE CUDA_CALLABLE void each(const Grid& grid, const Body& body, Thread thread = {}) const
    {
        if constexpr (Axis == Axes) {
            body(thread);
        } else {
            const int first = Axis == 0 ? begin & NOT_NEGATIVE : 0, last = Axis == 0 ? end : grid.dim[Axis];
            for (int i = first; i < last; ++i) {
                thread.index[Axis] = Backwards ? first + (last - 1 - i) : i;
                each<Axes, Backwards, Axis + 1>(grid, body, thread);
            }
        }
    }
};

// One of an example's threads, on a GPU or in a launch that Warp makes.
struct OneThread {
    int number;

    CUDA_CALLABLE int row() const { return number; }

    template <int Axes, bool Backwards, typename Body>
    WP_FORCEINLINE CUDA_CALLABLE void each(const Grid& grid, const Body& body) const
    {
        Thread thread = {};
        unsigned rest = WL_USES_TILES ? number / grid.threads_per_index : number;
        // A GPU keeps no order among threads, and those of a block must keep theirs.
#if !WL_ON_GPU
        if (Backwards)
            rest = grid.dim[0] * grid.dim[1] * grid.dim[2] * grid.dim[3] - 1 - rest;
#endif
        for (int axis = Axes - 1; axis > 0; --axis) {
            thread.index[axis] = (rest % grid.dim[axis]) & NOT_NEGATIVE;
            rest /= grid.dim[axis];
        }
        thread.index[0] = rest & NOT_NEGATIVE;
        body(thread);
    }
};

#if WL_RUNS_BLOCKS && !defined(__CUDACC__)
// All threads, a block at a time. Warp gives each thread of a block a fiber, and switches at the tile operations.
struct Blocks {
    template <int Axes, bool Backwards, typename Body> void each(const Grid& grid, const Body& body) const
    {
        struct Block {
            const Grid& grid;
            const Body& body;
            wp::tile_shared_storage_t* storage;
        };
        const auto run_thread = [](void*, size_t number, int within, void* payload) {
            const Block& block = *static_cast<const Block*>(payload);
            wp::tile_shared_storage_t::bind(block.storage);
            OneThread { static_cast<int>(number) * WL_BLOCK_DIM + within }.each<Axes, false>(block.grid, block.body);
        };
        Block block = { grid, body, storage };
        const int count = grid.dim[0] * grid.dim[1] * grid.dim[2] * grid.dim[3] * grid.threads_per_index / WL_BLOCK_DIM;
        for (int i = 0; i < count && *has_run; ++i)
            *has_run = wp_cpu_run_block(WL_BLOCK_DIM, WL_BLOCK_DIM, run_thread, nullptr, Backwards ? count - 1 - i : i, &block);
    }

    wp::tile_shared_storage_t* storage;
    bool* has_run;  // False once Warp has failed to make the fibers.
};
#endif

}  // namespace wl
