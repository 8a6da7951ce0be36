// The commonest tests of guards.h, in lanes. Each reports the first lane that is on and fails.
#pragma once

namespace wl {

// As the scalar tests see an index, but no wider than they must.
template <typename Index> WL_ACCESS auto as_signed(lanes<Index> index)
{
    if constexpr (sizeof(Index) < 4 || __is_same(Index, int))
        return lanes<int>(index);
    else
        return lanes<wp::int64>(index);
}

template <typename Index> WL_ACCESS mask outside(lanes<Index> index, int length)
{
    return as_signed(index) >= length || as_signed(index) < -length;
}

template <typename Index> WL_OUT_OF_LINE bool each_within(Guard guard, mask on, lanes<Index> index, int length)
{
    for (int lane : On(on && outside(index, length)))
        return within(guard, index.v[lane], length);
    return true;
}

// Halves a vector down to eight, so that one comparison serves several registers.
template <typename V> WL_ACCESS auto greatest_eight(V numbers)
{
    if constexpr (__builtin_vectorelements(V) == 8)
        return numbers;
    else
        return greatest_eight(__builtin_elementwise_max(numbers.lo, numbers.hi));
}

template <typename Index> WL_ACCESS bool all_within(Guard guard, mask on, lanes<Index> index, int length)
{
    const auto greatest = greatest_eight(as_signed(wp::choose(on, index, 0)).wrapping());
    const auto is_doubtful = __builtin_convertvector(greatest >= static_cast<unsigned>(length), Vector<bool, 8>);
    return WL_LIKELY(!__builtin_bit_cast(wp::uint8, is_doubtful)) || each_within(guard, on, index, length);
}

// For a `Counting` or `MostlyCounting` one.
template <typename Index> WL_ACCESS bool all_within(Guard guard, mask on, const Index& index, int length)
{
    return WL_LIKELY(index.lies_within(length)) || all_within(guard, on, index.all(), length);
}

template <typename A, typename B> WL_ACCESS bool all_differ(Guard guard, mask on, lanes<A> first, lanes<B> second)
{
    for (int lane : On(on && first == second))
        return guard.check(false, first.v[lane]);
    return true;
}

}  // namespace wl
