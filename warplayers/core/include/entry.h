// The two ways into a kernel. It follows the generated code, which defines `wl_example` and `wl_message`.
#pragma once

#if WL_USES_TILES && defined(__CUDACC__)
#define WL_TILE_STORAGE wp::tile_shared_storage_t tile_storage; wp::tile_shared_storage_t::init();
#elif WL_USES_TILES
#define WL_TILE_STORAGE wp::tile_shared_storage_t tile_storage; wp::tile_shared_storage_t::bind(&tile_storage);
#else
#define WL_TILE_STORAGE
#endif

#if WL_IS_NATIVE

// Runs the parts [begin, end) of a launch. An example is one part, or with `by_rows` one for each first index.
extern "C" WP_API void wl_run(const wl::Launch<WL_SLOTS>* shared, wp::int64 begin, wp::int64 end, bool by_rows)
{
    WL_TILE_STORAGE
    const wl::Launch<WL_SLOTS> launch = *shared;  // No store of the kernel's can alias a copy.
    wl::Fault fault;
    wl::Log log;
#if WL_RUNS_BLOCKS
    bool has_run = true;
    for (; begin < end && has_run && !fault.message; ++begin)
        wl_example(launch, begin, wl::Blocks { &tile_storage, &has_run }, fault, log);
    if (!has_run)
        return wl::describe({}, "warplayers: Warp could not start the threads of a block on the CPU.", launch.grid);
#else
    const int rows = launch.grid.dim[0];
    wp::int64 example = by_rows ? begin / rows : begin;
    for (; begin < end && !fault.message; ++example) {
        const int first = by_rows ? begin - example * rows : 0;
        const int last = by_rows && end - example * rows < rows ? end - example * rows : rows;
        wl_example(launch, example, wl::Rows { first, last }, fault, log);
        begin += by_rows ? last - first : 1;
    }
#endif
    if (fault.message)
        wl::describe(fault, wl_message(fault.message), launch.grid);
}

#else

template <typename Words> WL_INLINE void wl_thread(const Words& words, int example, int thread)
{
    static_assert(sizeof(Words) == sizeof(wl::Launch<WL_SLOTS>));
    WL_TILE_STORAGE
    wl::Launch<WL_SLOTS> launch;
    memcpy(&launch, &words, sizeof(launch));
    wl::Fault fault;
    wl::Log log;
#if WL_IS_ORDERED
    wl_example(launch, example, wl::Rows { 0, launch.grid.dim[0] }, fault, log);
#else
    wl_example(launch, example, wl::OneThread { thread }, fault, log);
#endif
#if !defined(__CUDACC__)
    if (fault.message && !*launch.grid.message)
        wl::describe(fault, wl_message(fault.message), launch.grid);
#endif
}

#endif
