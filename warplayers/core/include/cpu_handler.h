// The XLA handler that runs every kernel on the CPU. lowering/cpu.py writes its plans.
#pragma once

#include "xla.h"
#include "host.h"
#include "agreement.h"

namespace wl {

constexpr int MAX_SLOTS = 250;
constexpr wp::int64 LEAST_SHARED_NANOSECONDS = 20000;  // A shorter launch is over before another thread is of use.
constexpr wp::int64 MOST_CLEARED_BY_ONE = 1 << 18;  // Bytes of a buffer.
constexpr wp::int64 MOST_RANGES = 32;

using AnyLaunch = Launch<MAX_SLOTS>;

// A kernel that is compiled, or that another thread is compiling. That thread sets one of the first two.
struct Build {
    void (*run)(const AnyLaunch*, Chunk);
    const char* failure;
    int tile_lock;  // Warp keeps the storage of tiles in one static pointer.
};

// A kernel with the Warp objects that it takes.
struct Entry {
    wp::int64 key;
    Build* build;
    wp::int64 uses_tiles;
    const Handle* handles;
    wp::int64 stack_bytes;  // Zero unless it needs more than a thread of XLA's is sure to have.
    Entry* next;
};

struct SlotPlan {
    Source source;
    wp::int64 clear_bytes;  // To zero before any chunk starts, or before each if chunks have buffers of their own.
    wp::int64 chunk_bytes;  // From one chunk's buffer to the next.
    wp::int64 piece_bytes;  // The same, if chunks with the same parts of different examples share one.
    wp::int64 is_scratch;  // Then `chunk_bytes` leads to the next worker's, which stays in that one's cache.
};

struct Plan {
    wp::int64 key, examples, parts, rows_per_part, alternates, pieces, chunks, workers, slot_count;
    wp::int64 devices;  // That must fail together. 1 if the kernel cannot fail.
    Grid grid;
    SlotPlan slots[MAX_SLOTS];
};

// Each chunk has a task in each stage, and a stage begins when the one before has ended.
enum Stage { CLEARING, EVEN_PARTS, ODD_PARTS, STAGE_COUNT };

// On the heap, and freed by whoever leaves it last: a worker may start long after the call has returned.
struct Job {
    const Entry* entry;
    const Plan* plan;
    const XLA_FFI_CallFrame* frame;
    wp::int64 chunks, first, tasks, ranges;  // Copied, since the plan may be gone by then.
    wp::int64 finished, holders, joined, failed;
    wp::int64 taken[STAGE_COUNT][MOST_RANGES];
    char message[MESSAGE_BYTES];
};

static Registry<Entry> registry;

// Whether the plan's last launch was short. It decides who runs the chunks, never what they are, so plans may share it.
static bool* was_short(const Plan& plan)
{
    static bool flags[BUCKETS];
    constexpr wp::uint64 GOLDEN_RATIO = 0x9e3779b97f4a7c15;  // Of 2^64. Its multiples spread addresses evenly.
    return &flags[reinterpret_cast<wp::uint64>(&plan) * GOLDEN_RATIO / (~0ull / BUCKETS + 1)];
}

static char* buffer(const Entry& entry, const XLA_FFI_CallFrame& frame, const SlotPlan& slot)
{
    return bound(slot.source, entry.handles, frame).data;
}

static bool is_cleared_in_chunks(const Plan& plan, const SlotPlan& slot)
{
    return plan.chunks > 1 && !slot.chunk_bytes && slot.clear_bytes > MOST_CLEARED_BY_ONE;
}

// Unless the parts alternate, `EVEN_PARTS` runs them all.
static wp::int64 end_of_tasks(const Plan& plan)
{
    return plan.chunks * (1 + (plan.alternates ? ODD_PARTS : EVEN_PARTS));
}

static wp::int64 first_task(const Plan& plan)
{
    for (int i = 0; i < plan.slot_count; ++i)
        if (is_cleared_in_chunks(plan, plan.slots[i]))
            return plan.chunks * CLEARING;
    return plan.chunks * EVEN_PARTS;
}

// Where one of so many shares of so many things begins.
static wp::int64 share(wp::int64 number, wp::int64 shares, wp::int64 things)
{
    return number * (things / shares) + least(number, things % shares);
}

static void run_task(const Entry& entry, const Plan& plan, const XLA_FFI_CallFrame& frame, wp::int64 task,
    wp::int64 worker, char* message)
{
    const wp::int64 stage = task / plan.chunks, chunk = task % plan.chunks;
    const wp::int64 groups = plan.chunks / plan.pieces, group = chunk / plan.pieces, piece = chunk % plan.pieces;
    if (stage == CLEARING) {
        for (int i = 0; i < plan.slot_count; ++i) {
            const SlotPlan& slot = plan.slots[i];
            const wp::int64 begin = share(chunk, plan.chunks, slot.clear_bytes);
            const wp::int64 end = share(chunk + 1, plan.chunks, slot.clear_bytes);
            if (is_cleared_in_chunks(plan, slot))
                memset(buffer(entry, frame, slot) + begin, 0, end - begin);
        }
        return;
    }
    AnyLaunch launch;
    launch.grid = plan.grid;
    launch.grid.message = message;
    for (int i = 0; i < plan.slot_count; ++i) {
        const SlotPlan& slot = plan.slots[i];
        launch.slots[i] = bound(slot.source, entry.handles, frame);
        launch.slots[i].data += (slot.is_scratch ? worker : chunk) * slot.chunk_bytes + piece * slot.piece_bytes;
        if (slot.chunk_bytes && slot.clear_bytes && stage == EVEN_PARTS)
            memset(launch.slots[i].data, 0, slot.clear_bytes);
    }
    const int parts = plan.parts / plan.pieces, first = piece * parts;
    const Chunk work = { share(group, groups, plan.examples), share(group + 1, groups, plan.examples),
                         stage == ODD_PARTS ? first + 1 : first, first + parts, plan.alternates ? 2 : 1,
                         static_cast<int>(plan.parts), static_cast<int>(plan.rows_per_part) };
    const auto run = [&] { entry.build->run(&launch, work); };
    constexpr char no_stack[] = "warplayers: there is no memory for the stack that this kernel's variables need.";
    if (!entry.stack_bytes)
        run();
    else if (!on_a_stack_of(entry.stack_bytes, run))
        memcpy(message, no_stack, sizeof(no_stack));
}

static void finish_task(Job* job, wp::int64 task, wp::int64 worker)
{
    // The tasks of earlier stages have all been taken, and so will end.
    while (__atomic_load_n(&job->finished, __ATOMIC_ACQUIRE) < task - task % job->chunks)
        host.yield_thread();
    char message[MESSAGE_BYTES];
    message[0] = 0;
    run_task(*job->entry, *job->plan, *job->frame, task, worker, message);
    if (message[0] && !__atomic_exchange_n(&job->failed, 1, __ATOMIC_RELAXED))
        memcpy(job->message, message, MESSAGE_BYTES);
    __atomic_fetch_add(&job->finished, 1, __ATOMIC_RELEASE);
}

// Returns how many it took. The chunks are dealt into ranges, and a core empties its own before it helps with the
// others. So it mostly gets the examples that it had in the launch before, whose arrays are still in its cache.
static wp::int64 take_tasks(Job* job, wp::int64 worker)
{
    const int core = host.sched_getcpu ? host.sched_getcpu() : -1;
    const wp::int64 own_range = core < 0 ? worker : core;
    wp::int64 count = 0;
    for (wp::int64 first = job->first; first < job->tasks; first += job->chunks) {
        for (wp::int64 turn = 0; turn < job->ranges; ++turn) {
            const wp::int64 range = (own_range + turn) % job->ranges;
            const wp::int64 begin = share(range, job->ranges, job->chunks);
            const wp::int64 end = share(range + 1, job->ranges, job->chunks);
            wp::int64* taken = &job->taken[first / job->chunks][range];
            for (wp::int64 chunk; (chunk = begin + __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED)) < end; ++count)
                finish_task(job, first + chunk, worker);
        }
    }
    return count;
}

static void leave(Job* job)
{
    if (__atomic_sub_fetch(&job->holders, 1, __ATOMIC_ACQ_REL) == 0)
        free(job);
}

static void help(void* address)
{
    Job* job = static_cast<Job*>(address);
    take_tasks(job, __atomic_add_fetch(&job->joined, 1, __ATOMIC_RELAXED));
    leave(job);
}

static bool succeeded(const XLA_FFI_CallFrame& frame, XLA_FFI_Error* error)
{
    if (error) {
        XLA_FFI_Error_Destroy_Args destroy = { XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error };
        frame.api->XLA_FFI_Error_Destroy(&destroy);
    }
    return !error;
}

static void run_alone(const Entry& entry, const Plan& plan, const XLA_FFI_CallFrame& frame, char* message)
{
    for (wp::int64 task = first_task(plan); task < end_of_tasks(plan) && !message[0]; ++task)
        run_task(entry, plan, frame, task, 0, message);
}

// The caller takes tasks too, and waits only for those that a worker has begun, so a busy pool cannot block it.
static void run_on_pool(const Entry& entry, const Plan& plan, const XLA_FFI_CallFrame& frame, char* message)
{
    int64_t threads = 1;
    XLA_FFI_ThreadPool_NumThreads_Args count
        = { XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE, nullptr, frame.ctx, &threads };
    bool* is_short = was_short(plan);
    Job* job = nullptr;
    if (!__atomic_load_n(is_short, __ATOMIC_RELAXED)
        && succeeded(frame, frame.api->XLA_FFI_ThreadPool_NumThreads(&count)))
        job = static_cast<Job*>(malloc(sizeof(Job)));
    if (!job) {
        const wp::int64 start = now();
        run_alone(entry, plan, frame, message);
        __atomic_store_n(is_short, now() - start < LEAST_SHARED_NANOSECONDS, __ATOMIC_RELAXED);
        return;
    }
    const wp::int64 first = first_task(plan), tasks = end_of_tasks(plan);
    const wp::int64 workers = threads < 1 ? 1 : least(threads, plan.workers);
    *job = { &entry, &plan, &frame };
    job->chunks = plan.chunks;
    job->first = job->finished = first;
    job->tasks = tasks;
    job->ranges = least(workers, MOST_RANGES);
    job->holders = workers;
    for (wp::int64 helper = 1; helper < workers; ++helper) {
        XLA_FFI_ThreadPool_Schedule_Args task
            = { XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr, frame.ctx, help, job };
        if (!succeeded(frame, frame.api->XLA_FFI_ThreadPool_Schedule(&task)))
            leave(job);
    }
    const wp::int64 start = now();
    if (const wp::int64 taken = take_tasks(job, 0))
        __atomic_store_n(
            is_short, (now() - start) * (tasks - first) < taken * LEAST_SHARED_NANOSECONDS, __ATOMIC_RELAXED);
    while (__atomic_load_n(&job->finished, __ATOMIC_ACQUIRE) < tasks)
        host.yield_thread();
    if (job->failed)
        memcpy(message, job->message, MESSAGE_BYTES);
    leave(job);
}

static void run(const Entry& entry, const Plan& plan, const XLA_FFI_CallFrame& frame, char* message)
{
    for (int i = 0; i < plan.slot_count; ++i)
        if (plan.slots[i].clear_bytes && !plan.slots[i].chunk_bytes && !is_cleared_in_chunks(plan, plan.slots[i]))
            memset(buffer(entry, frame, plan.slots[i]), 0, plan.slots[i].clear_bytes);
    while (entry.uses_tiles && __atomic_exchange_n(&entry.build->tile_lock, 1, __ATOMIC_ACQUIRE))
        host.yield_thread();
    if (plan.chunks == 1)
        run_alone(entry, plan, frame, message);
    else
        run_on_pool(entry, plan, frame, message);
    if (entry.uses_tiles)
        __atomic_store_n(&entry.build->tile_lock, 0, __ATOMIC_RELEASE);
}

static void run_in_agreement(const Entry& entry, const Plan& plan, const XLA_FFI_CallFrame& frame, char* message)
{
    XLA_FFI_RunId_Get_Args execution = { XLA_FFI_RunId_Get_Args_STRUCT_SIZE, nullptr, frame.ctx, 0 };
    XLA_FFI_DeviceOrdinal_Get_Args device = { XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr, frame.ctx, 0 };
    if (!succeeded(frame, frame.api->XLA_FFI_RunId_Get(&execution))
        || !succeeded(frame, frame.api->XLA_FFI_DeviceOrdinal_Get(&device)) || plan.devices > MOST_DEVICES)
        return run(entry, plan, frame, message);
    const wp::uint64 call = reinterpret_cast<wp::uint64>(&plan) ^ plan.key;
    Agreement agreement(execution.run_id, device.device_ordinal, plan.devices, call);
    run(entry, plan, frame, message);
    agreement.settle(message);
}

// Null once the kernel can run.
static XLA_FFI_Error* wait_for(const Build& build, const XLA_FFI_CallFrame& frame)
{
    const Time nap = { 0, 1000000 };
    while (!__atomic_load_n(&build.run, __ATOMIC_ACQUIRE)) {
        if (const char* reason = __atomic_load_n(&build.failure, __ATOMIC_ACQUIRE))
            return failure(frame, XLA_FFI_Error_Code_INVALID_ARGUMENT, reason);
        if (host.nanosleep)
            host.nanosleep(&nap, nullptr);
        else
            host.yield_thread();
    }
    return nullptr;
}

}  // namespace wl

// XLA calls this as it compiles a function, so one that it has compiled never waits for Clang.
extern "C" WP_API XLA_FFI_Error* wl_instantiate(XLA_FFI_CallFrame* frame)
{
    using namespace wl;
    if (describe_handler(*frame, 0))
        return nullptr;
    const Entry* entry = registry.find(plan_of<Plan>(*frame).key);
    return entry ? wait_for(*entry->build, *frame) : nullptr;
}

extern "C" WP_API XLA_FFI_Error* wl_handler(XLA_FFI_CallFrame* frame)
{
    using namespace wl;
    if (describe_handler(*frame, 0))
        return nullptr;
    const Plan& plan = plan_of<Plan>(*frame);
    const Entry* entry = registry.find(plan.key);
    if (!entry)
        return unknown_kernel(*frame);
    // An exported program can be compiled before its kernels are lowered.
    if (XLA_FFI_Error* error = wait_for(*entry->build, *frame))
        return error;

    char message[MESSAGE_BYTES];
    message[0] = 0;
    if (plan.devices > 1)
        run_in_agreement(*entry, plan, *frame, message);
    else
        run(*entry, plan, *frame, message);
    return message[0] ? failure(*frame, XLA_FFI_Error_Code_OUT_OF_RANGE, message) : nullptr;
}

// One caller at a time.
extern "C" WP_API void wl_register(wl::Entry* entry, const wl::System* host)
{
    wl::host = *host;
    wl::registry.add(entry);
}
