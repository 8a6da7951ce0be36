// The undo log: the address and the old value of each element that the adjoint overwrites. passes/reverse/undo_log.py
// says how it is used.
#pragma once

namespace wl {

// An entry is the old value, padded to whole words, and then three words: the address and the size in bytes.
struct Log {
    wp::uint32* words = nullptr;
    wp::int64 size = 0, capacity = 0;
    bool can_grow = true;
    bool is_full = false;  // An entry was lost, so nothing that is taken back can be trusted.

#if !defined(__CUDACC__)
    ~Log()
    {
        if (can_grow && words)
            free(words);
    }
#endif

    // Makes it live in one row of a buffer.
    CUDA_CALLABLE void use(wp::uint32* rows, const Slot& slot, int row)
    {
        capacity = slot.shape[1];
        words = rows + row * capacity;
        can_grow = false;
    }

    template <typename T> WP_FORCEINLINE CUDA_CALLABLE void remember(T& value) { push(&value, sizeof(T)); }

    template <int Size, typename T> CUDA_CALLABLE void remember(wp::fixedarray_t<Size, T>& array)
    {
        push(array.storage, sizeof(array.storage));
    }

    // Takes back the writes that were made since the log had this size.
    CUDA_CALLABLE void rewind(wp::int64 mark)
    {
        while (size > mark)
            pop();
    }

    CUDA_CALLABLE void forget() { size = 0; }

    // An empty entry marks where a thread began.
    CUDA_CALLABLE void begin_thread() { push(this, 0); }

    CUDA_CALLABLE void undo_thread()
    {
        while (pop()) { }
    }

private:
    WP_FORCEINLINE CUDA_CALLABLE void push(void* address, wp::uint32 bytes)
    {
        const wp::int64 end = size + (bytes + 3) / 4 + 3;
        if (!WL_LIKELY(end <= capacity) && !grow(end))
            return;
        memcpy(words + size, address, bytes);
        words[end - 3] = static_cast<wp::uint32>(reinterpret_cast<wp::uint64>(address));
        words[end - 2] = static_cast<wp::uint32>(reinterpret_cast<wp::uint64>(address) >> 32);
        words[end - 1] = bytes;
        size = end;
    }

    // Returns how many bytes it put back.
    WP_FORCEINLINE CUDA_CALLABLE wp::uint32 pop()
    {
        const wp::uint32 bytes = words[size - 1];
        void* address = reinterpret_cast<void*>(words[size - 3] | (static_cast<wp::uint64>(words[size - 2]) << 32));
        size -= (bytes + 3) / 4 + 3;
        if (bytes == 4)
            memcpy(address, words + size, 4);
        else
            memcpy(address, words + size, bytes);
        return bytes;
    }

    WP_NOINLINE CUDA_CALLABLE bool grow(wp::int64 least)
    {
#if !defined(__CUDACC__)
        const wp::int64 larger = 2 * least + 1024;
        if (auto* moved = can_grow ? static_cast<wp::uint32*>(malloc(larger * sizeof(wp::uint32))) : nullptr) {
            if (words) {
                memcpy(moved, words, size * sizeof(wp::uint32));
                free(words);
            }
            words = moved;
            capacity = larger;
            return true;
        }
#endif
        is_full = true;
        return false;
    }
};

}  // namespace wl
