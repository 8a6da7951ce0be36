// The three ways into a kernel. It follows the generated code, which defines `wl_example` and `wl_message`.
#pragma once

#if WL_USES_TILES && WL_ON_GPU
#define WL_TILE_STORAGE wp::tile_shared_storage_t tile_storage; wp::tile_shared_storage_t::init();
#elif WL_USES_TILES
#define WL_TILE_STORAGE wp::tile_shared_storage_t tile_storage; wp::tile_shared_storage_t::bind(&tile_storage);
#else
#define WL_TILE_STORAGE
#endif

#if WL_FOR_CPU_HANDLER

// Zeroes what these rows of an example start on. `Slot::clear` says what its sign means.
static WP_NOINLINE void wl_clear(const wl::Launch<WL_SLOTS>& launch, wp::int64 example, wl::Rows rows, bool is_first)
{
    for (const wl::Slot& slot : launch.slots) {
        if (!slot.clear || !slot.shape[0] || (slot.clear > 0 && !is_first))
            continue;
        const bool is_whole = slot.clear > 0;
        const wp::int64 length = slot.shape[0];
        const wp::int64 row = wl::elements(slot) / length * (is_whole ? slot.clear : -slot.clear);
        const wp::int64 first = is_whole ? 0 : wl::least(rows.begin, length);
        const wp::int64 last = is_whole || rows.end == launch.grid.dim[0] ? length : wl::least(rows.end, length);
        memset(
            slot.data + (wl::position(launch.grid, slot.levels, example) * length + first) * row, 0,
            (last - first) * row);
    }
}

// If the examples are in lanes, the chunk counts them in runs of `MOST_EXAMPLES`.
extern "C" WP_API __attribute__((min_vector_width(512))) void wl_run(
    const wl::Launch<WL_SLOTS>* shared, wl::Chunk chunk)
{
    WL_TILE_STORAGE
    const wl::Launch<WL_SLOTS> launch = *shared;  // No store of the kernel's can alias a copy.
    const wl::Rows all = { 0, launch.grid.dim[0] };
    char* const message = shared->grid.message;
    wl::Fault fault;
    wl::Log log;
    bool clears = false;
    for (const wl::Slot& slot : shared->slots)
        clears |= slot.clear != 0;
#if WL_RUNS_BLOCKS
    bool has_run = true;
    for (wp::int64 example = chunk.first_example; example < chunk.end_example && has_run && !fault.message; ++example) {
        wl_clear(*shared, example, all, true);
        wl_example(launch, example, wl::Blocks { &tile_storage, &has_run }, fault, log);
    }
    if (!has_run)
        return wl::describe({}, "warplayers: Warp could not start the threads of a block on the CPU.", false, message);
#elif WL_EXAMPLES_IN_LANES
    wp::int64 examples = 1;
    for (int level = 0; level < shared->grid.levels; ++level)
        examples *= shared->grid.batch[level];
    const wp::int64 end = wl::least(chunk.end_example * wl::MOST_EXAMPLES, examples);
    for (wp::int64 first = chunk.first_example * wl::MOST_EXAMPLES; first < end && !fault.message; first += wl::WIDTH) {
        const wl::Examples group = { shared->grid, first, static_cast<int>(wl::least(end - first, wl::WIDTH)) };
        for (int lane = 0; clears && lane < group.count; ++lane)
            wl_clear(*shared, first + lane, all, true);
        wl_example(launch, group, all, fault, log);
    }
#else
    for (wp::int64 example = chunk.first_example; example < chunk.end_example; ++example) {
        for (int part = chunk.first_part; part < chunk.end_part && !fault.message; part += chunk.step) {
            const int first = part * chunk.rows_per_part;
            const wl::Rows rows = { first, part + 1 < chunk.parts ? first + chunk.rows_per_part : all.end };
            if (clears)
                wl_clear(*shared, example, rows, part == chunk.first_part && part % chunk.step == 0);
            wl_example(launch, example, rows, fault, log);
        }
    }
#endif
    if (fault.message)
        wl::describe(fault, wl_message(fault.message), shared->grid.is_batched, message);
}

#else

WL_INLINE void wl_run_thread(const wl::Launch<WL_SLOTS>& launch, int example, int thread)
{
    WL_TILE_STORAGE
    wl::Fault fault;
    wl::Log log;
#if WL_IS_ORDERED
    wl_example(launch, example, wl::Rows { 0, launch.grid.dim[0] }, fault, log);
#else
    wl_example(launch, example, wl::OneThread { thread }, fault, log);
#endif
#if WL_ON_GPU && WL_STATUS_SLOT >= 0
    if (fault.message) {
        int* status = wl::locate<int>(launch.grid, launch.slots[WL_STATUS_SLOT], example);
        wl::spoil(status, fault, wl_message(fault.message), launch.grid.is_batched);
    }
#elif !WL_ON_GPU
    if (fault.message && !*launch.grid.message)
        wl::describe(fault, wl_message(fault.message), launch.grid.is_batched, launch.grid.message);
#endif
}

#if WL_FOR_CUDA_HANDLER

extern "C" WL_LAUNCH_BOUNDS __global__ void WL_MOST_REGISTERS WL_KERNEL(
    const __grid_constant__ wl::Launch<WL_SLOTS> launch, const wl::Extent extent)
{
    WL_SPILLING
    const wp::int64 number = static_cast<wp::int64>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (number >= extent.threads)
        return;
    // A GPU has no instruction that divides, and takes several times as long over 64 bits.
    int example = 0;
    if (extent.per_example == 1)
        example = number;
    else if ((extent.threads >> 32) != 0)
        example = number / extent.per_example;
    else if (extent.threads != extent.per_example)
        example = static_cast<unsigned>(number) / static_cast<unsigned>(extent.per_example);
    wl_run_thread(launch, example, number - example * extent.per_example);
}

#else

// The body of a Warp kernel, whose argument holds the launch.
template <typename Words> WL_INLINE void wl_thread(const Words& words, int example, int thread)
{
    static_assert(sizeof(Words) == sizeof(wl::Launch<WL_SLOTS>));
    wl::Launch<WL_SLOTS> launch;
    memcpy(&launch, &words, sizeof(launch));
    wl_run_thread(launch, example, thread);
}

#endif
#endif
