// What the CPU's handler takes from the C library, which Warp's linker does not offer. lowering/cpu.py fills it in.
#pragma once

#include "launch.h"

namespace wl {

struct Time {
    wp::int64 seconds;
    long nanoseconds;
};

struct System {
    int (*yield_thread)();
    int (*timespec_get)(Time*, int base);
    // Windows has none of the rest.
    int (*pthread_attr_init)(void* attributes);
    int (*pthread_attr_setstacksize)(void* attributes, size_t bytes);
    int (*pthread_attr_destroy)(void* attributes);
    int (*pthread_create)(void** thread, const void* attributes, void* (*start)(void*), void* argument);
    int (*pthread_join)(void* thread, void** result);
    int (*nanosleep)(const Time*, Time* left);
    long (*clock)();  // The microseconds for which the process has used a processor.
    int (*sched_getcpu)();  // Only Linux has it.
};

static_assert(sizeof(System) == 10 * sizeof(void*), "It must match _SYSTEM_FUNCTIONS in lowering/cpu.py.");

static System host;

static wp::int64 now()
{
    Time time = {};
    host.timespec_get(&time, 1);
    return time.seconds * 1000000000 + time.nanoseconds;
}

// Runs `work` on a stack of its own, and waits for it. False if there is no room for such a stack.
template <typename Work> static bool on_a_stack_of(size_t bytes, Work work)
{
    const auto start = [](void* pointer) -> void* {
        (*static_cast<Work*>(pointer))();
        return nullptr;
    };
    wp::int64 attributes[32];  // More than any system's pthread_attr_t.
    void* thread;
    if (host.pthread_attr_init(attributes))
        return false;
    const bool has_started
        = !host.pthread_attr_setstacksize(attributes, bytes) && !host.pthread_create(&thread, attributes, start, &work);
    host.pthread_attr_destroy(attributes);
    return has_started && !host.pthread_join(thread, nullptr);
}

}  // namespace wl
