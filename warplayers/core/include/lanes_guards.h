// The commonest tests of guards.h, in lanes. Each reports the first lane that is on and fails.
#pragma once

namespace wl {

// As the scalar tests see an index, but no wider than they must.
template <typename Index> WL_LANES auto as_signed(lanes<Index> index)
{
    if constexpr (sizeof(Index) < 4 || __is_same(Index, int))
        return lanes<int>(index);
    else
        return lanes<wp::int64>(index);
}

template <typename Index> WL_LANES mask outside(lanes<Index> index, int length)
{
    return as_signed(index) >= length || as_signed(index) < -length;
}

template <typename Index> WL_OUT_OF_LINE bool each_within(Guard guard, mask on, lanes<Index> index, int length)
{
    for (int lane : On(on && outside(index, length)))
        return within(guard, index.v[lane], length);
    return true;
}

template <typename Index> WL_LANES bool all_within(Guard guard, mask on, lanes<Index> index, int length)
{
    const mask is_doubtful = on && mask::of(as_signed(index).wrapping() >= static_cast<unsigned>(length));
    return WL_LIKELY(!any_of(is_doubtful)) || each_within(guard, on, index, length);
}

WL_LANES bool all_within(Guard guard, mask on, Counting index, int length)
{
    return WL_LIKELY(Along<char>::covers(index.first, length)) || all_within(guard, on, counting_from(index.first), length);
}

template <typename A, typename B> WL_LANES bool all_differ(Guard guard, mask on, lanes<A> first, lanes<B> second)
{
    for (int lane : On(on && first == second))
        return guard.check(false, first.v[lane]);
    return true;
}

}  // namespace wl
