// The two ways into a kernel. It follows the generated code, which defines `wl_example`, `wl_faults` and WL_SLOTS.
#pragma once

#if defined(WL_USES_TILES) && defined(__CUDACC__)
#define WL_TILE_STORAGE wp::tile_shared_storage_t tile_storage; wp::tile_shared_storage_t::init();
#elif defined(WL_USES_TILES) && defined(WP_ENABLE_TILES_IN_STACK_MEMORY)
#define WL_TILE_STORAGE wp::tile_shared_storage_t tile_storage; wp::shared_tile_storage = &tile_storage;
#elif defined(WL_USES_TILES)
#define WL_TILE_STORAGE wp::tile_shared_storage_t tile_storage;
#else
#define WL_TILE_STORAGE
#endif

#if defined(WL_NATIVE)

// Runs the parts [begin, end) of a launch. An example is one part, or with `by_rows` one for each first index.
extern "C" WP_API void wl_run(const wl::Launch<WL_SLOTS>* shared, wp::int64 begin, wp::int64 end, bool by_rows)
{
    WL_TILE_STORAGE
    const wl::Launch<WL_SLOTS> launch = *shared;  // No store of the kernel's can alias a copy.
    const int rows = launch.grid.dim[0];
    wl::Fault fault;
    wp::int64 example = by_rows ? begin / rows : begin;
    for (; begin < end && !fault.site; ++example) {
        const int first = by_rows ? begin - example * rows : 0;
        const int last = by_rows && end - example * rows < rows ? end - example * rows : rows;
        wl_example(launch, example, wl::Rows { first, last }, fault);
        begin += by_rows ? last - first : 1;
    }
    if (fault.site)
        wl::describe(fault, wl_faults[fault.site], launch.grid.message);
}

#else

template <typename Words> WL_INLINE void wl_thread(const Words& words, int example, int thread)
{
    static_assert(sizeof(Words) == sizeof(wl::Launch<WL_SLOTS>));
    WL_TILE_STORAGE
    wl::Launch<WL_SLOTS> launch;
    memcpy(&launch, &words, sizeof(launch));
    wl::Fault fault;
    wl_example(launch, example, wl::OneThread { thread }, fault);
#if !defined(__CUDACC__)
    if (fault.site && !*launch.grid.message)
        wl::describe(fault, wl_faults[fault.site], launch.grid.message);
#endif
}

#endif
