// Makes the CPU devices of one program fail together.
//
// If one raised an error alone, the others would wait for it at their next collective until XLA ended the process. So
// after a launch that can fail, each waits for the others to finish theirs, and raises any error that one has met. This
// is no collective of XLA's, because under `shard_map` the devices may take different branches, and then some never
// come. Here the wait just ends, and that launch never waits again.
#pragma once

namespace wl {

constexpr int MOST_DEVICES = 256;

// A device that is late keeps a processor busy. One that will never come has finished, or sleeps at a collective.
class Patience {
public:
    bool has_run_out(bool is_a_launch_running)
    {
        const wp::int64 time = now();
        if (is_a_launch_running)
            began = idle_since = time;
        if (host.clock && time - sampled > 100 * MILLISECOND) {
            const long used = host.clock();
            // `used` is in microseconds, so this asks whether the process kept a quarter of a processor busy.
            if (used_before && 4000 * static_cast<wp::int64>(used - used_before) > time - sampled)
                idle_since = time;
            sampled = time;
            used_before = used;
        }
        // The work may be anyone's, and a device at a collective must not be left there for long.
        return time - idle_since > 2000 * MILLISECOND || time - began > 15000 * MILLISECOND;
    }

    // After a while it sleeps, so that its own waiting does not count as work.
    void wait() const
    {
        const Time nap = { 0, MILLISECOND };
        if (host.nanosleep && now() - first > 20 * MILLISECOND)
            host.nanosleep(&nap, nullptr);
        else
            host.yield_thread();
    }

private:
    static constexpr wp::int64 MILLISECOND = 1000000;
    const wp::int64 first = now();
    wp::int64 began = first, idle_since = first, sampled = first;
    long used_before = 0;
};

// One execution of a program.
struct Execution {
    struct Device {
        int ordinal, finished;
        bool is_waiting, has_raised;
    };

    wp::int64 id, last_used;
    int count, running;
    bool has_diverged;  // A wait has been in vain, so the devices' counts no longer match.
    Device devices[MOST_DEVICES];
    char message[MESSAGE_BYTES];

    Device& device(int ordinal)
    {
        for (int i = 0; i < count; ++i)
            if (devices[i].ordinal == ordinal)
                return devices[i];
        return devices[count++] = { ordinal, 0, false, false };
    }

    template <typename Test> int how_many(Test test) const
    {
        int found = 0;
        for (int i = 0; i < count; ++i)
            found += test(devices[i]);
        return found;
    }
};

class Agreement {
public:
    // Call it before the launch. `launch` tells this place in the program from all others.
    Agreement(wp::int64 id, int ordinal, int devices, wp::uint64 launch)
        : id(id), ordinal(ordinal), devices(devices), launch(launch)
    {
        Locked locked;
        ++execution().running;
    }

    // Call it after. `message` is this device's error or empty, and then that of any device.
    void settle(char* message)
    {
        wp::uint64& impatient = given_up[launch % BUCKETS];
        bool waits;
        {
            Locked locked;
            Execution& run = execution();
            Execution::Device& device = run.device(ordinal);
            --run.running;
            ++device.finished;
            if (message[0] && !run.message[0])
                memcpy(run.message, message, MESSAGE_BYTES);
            // One waiting thread speaks for a device. More could take all the threads that the others need.
            waits = !device.is_waiting && impatient != launch && !run.has_diverged;
            if (waits)
                device.is_waiting = true;
        }
        for (Patience patience;; patience.wait()) {
            Locked locked;
            Execution& run = execution();
            Execution::Device& device = run.device(ordinal);
            const int ready = run.how_many([&](auto& other) { return other.finished >= device.finished; });
            if (patience.has_run_out(run.running > 0)) {
                impatient = launch;
                run.has_diverged = true;
            }
            if (waits && !run.message[0] && ready < devices && impatient != launch)
                continue;
            if (waits)
                device.is_waiting = false;
            if (run.message[0]) {
                memcpy(message, run.message, MESSAGE_BYTES);
                device.has_raised = true;
                if (run.how_many([](auto& other) { return other.has_raised; }) >= devices) {
                    run.count = 0;
                    run.message[0] = 0;
                }
            }
            return;
        }
    }

private:
    struct Locked {
        Locked()
        {
            while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE))
                host.yield_thread();
        }
        ~Locked() { __atomic_store_n(&lock, 0, __ATOMIC_RELEASE); }
    };

    // A new one takes the place of that which has been left alone longest.
    Execution& execution() const
    {
        Execution* found = executions;
        for (Execution& run : executions) {
            if (run.last_used && run.id == id) {
                run.last_used = ++uses;
                return run;
            }
            found = run.last_used < found->last_used ? &run : found;
        }
        found->id = id;
        found->last_used = ++uses;
        found->has_diverged = false;
        found->count = found->running = 0;
        found->message[0] = 0;
        return *found;
    }

    static inline int lock;
    static inline wp::int64 uses;
    static inline Execution executions[64];
    static inline wp::uint64 given_up[BUCKETS];

    wp::int64 id;
    int ordinal, devices;
    wp::uint64 launch;
};

}  // namespace wl
