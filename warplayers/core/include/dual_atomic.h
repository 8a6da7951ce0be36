// Atomic updates of a dual in memory.
#pragma once

namespace wp {

// Sums commute, so the parts need not change together.
template <typename T> WL_DUAL dual<T> atomic_add(dual<T>* address, dual<T> x)
{
    return { atomic_add(&address->value, x.value), atomic_add(&address->tangent, x.tangent) };
}

#if defined(__CUDA_ARCH__)

// A tangent must be replaced together with its value, and a dual can be wider than any atomic instruction.
// So each address maps to one of these locks.
constexpr unsigned DUAL_LOCK_COUNT = 4093;
static __device__ int dual_locks[DUAL_LOCK_COUNT];

// Volatile, to pass by a cache that another multiprocessor's store has left stale.
template <typename T> WL_DUAL T load_fresh(const T* address)
{
    if constexpr (dual_depth<T>::value > 0) {
        return { load_fresh(&address->value), load_fresh(&address->tangent) };
    } else if constexpr (sizeof(T) == 2) {
        T x;
        x.u = *static_cast<const volatile unsigned short*>(&address->u);
        return x;
    } else {
        return *static_cast<const volatile T*>(address);
    }
}

template <typename D, typename F> WL_DUAL D atomic_update(D* address, F update)
{
    int* lock = &dual_locks[reinterpret_cast<size_t>(address) / sizeof(D) % DUAL_LOCK_COUNT];
    D old;
    // The holder lets go inside the loop, so the threads of a warp that run in lockstep cannot starve it.
    for (bool done = false; !done;) {
        if (atomicCAS(lock, 0, 1) == 0) {
            __threadfence();
            old = load_fresh(address);
            *address = update(old);
            __threadfence();
            atomicExch(lock, 0);
            done = true;
        }
    }
    return old;
}

#else

// As in Warp: on the CPU, no two threads update one element.
template <typename D, typename F> WL_DUAL D atomic_update(D* address, F update)
{
    const D old = *address;
    *address = update(old);
    return old;
}

#endif

template <typename T> WL_DUAL dual<T> atomic_min(dual<T>* address, dual<T> x)
{
    return atomic_update(address, [&](dual<T> old) { return _wp_native_fmin(old, x); });
}

template <typename T> WL_DUAL dual<T> atomic_max(dual<T>* address, dual<T> x)
{
    return atomic_update(address, [&](dual<T> old) { return _wp_native_fmax(old, x); });
}

template <typename T> WL_DUAL dual<T> atomic_exch(dual<T>* address, dual<T> x)
{
    return atomic_update(address, [&](dual<T>) { return x; });
}

template <typename T> WL_DUAL dual<T> atomic_cas(dual<T>* address, dual<T> expected, dual<T> x)
{
    // Warp compares bits: the two zeros differ, and a NaN matches.
    const auto same = [&](dual<T> old) {
        const bool equal = old == expected || (isnan(old) && isnan(expected));
        return equal && copysign(T(1), old.value) == copysign(T(1), expected.value);
    };
    return atomic_update(address, [&](dual<T> old) { return same(old) ? x : old; });
}

}  // namespace wp
