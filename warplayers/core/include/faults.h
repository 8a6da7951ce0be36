// What becomes of a fault. The CPU leaves a message, for an error. A GPU sets the example's status, which turns its
// results into NaN, and prints the message.
#pragma once

namespace wl {

// Bytes in a message's text. The last ends that of a guard which check_bounds="nan" would silence.
enum Placeholder { FAULT_INDEX = 1, FAULT_AXIS = 2, FAULT_LENGTH = 3, BATCH_NOTE = 4 };

// Writes `text`, with its placeholders filled in.
static inline CUDA_CALLABLE void describe(Fault fault, const char* text, bool is_batched, char* message)
{
    const char* note = "\nThis call is batched. jax.vmap also runs the untaken branch of a cond, and the finished "
                       "examples of a while_loop. If the fault lies in one of those, pass check_bounds=\"nan\".";
    constexpr int room_for_a_number_or_the_note = 224;
    const char* const last = message + MESSAGE_BYTES - room_for_a_number_or_the_note;
    for (; *text && message < last; ++text) {
        if (*text == BATCH_NOTE) {
            while (is_batched && *note)
                *message++ = *note++;
        } else if (static_cast<unsigned char>(*text) > BATCH_NOTE) {
            *message++ = *text;
        } else {
            const wp::int64 value
                = *text == FAULT_INDEX ? fault.index : *text == FAULT_AXIS ? fault.axis : fault.length;
            wp::uint64 rest = value < 0 ? 0 - static_cast<wp::uint64>(value) : value, unit = 1;
            if (value < 0)
                *message++ = '-';
            while (rest / unit >= 10)
                unit *= 10;
            for (; unit; rest %= unit, unit /= 10)
                *message++ = static_cast<char>('0' + rest / unit);
        }
    }
    *message = 0;
}

// Not on the stack, which every thread of every launch would pay for.
struct Printed {
    int is_taken;
    char message[MESSAGE_BYTES];
};

#if defined(__CUDACC__)
__device__
#endif
    static Printed printed;

// Only the first fault of a kernel is printed, so that a training loop does not flood the terminal.
static WP_NOINLINE CUDA_CALLABLE void spoil(int* status, Fault fault, const char* text, bool is_batched)
{
    *status = 1;
#if defined(__CUDA_ARCH__)
    if (atomicExch(&printed.is_taken, 1))
#else
    if (__atomic_exchange_n(&printed.is_taken, 1, __ATOMIC_RELAXED))
#endif
        return;
    describe(fault, text, is_batched, printed.message);
    printf("%s\nThat example's floating-point results are NaN. This is printed only once.\n", printed.message);
}

// Ends an example that cannot be run. Without a `status`, that is an error.
WL_INLINE void give_up(Fault& fault, int message, const char* text, int* status)
{
    if (status)
        spoil(status, {}, text, false);
    else
        Guard { fault, message, 0 }.check(false, 0);
}

}  // namespace wl
