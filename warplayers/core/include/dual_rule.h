// Tangents from a wp.func_grad rule. passes/forward.py writes the calls.
#pragma once

namespace wp {

// The derivatives of a result whose slope along x is `slope`, with a value of zero.
template <typename T> WL_DUAL dual<T> change(dual<T> x, dual<T> slope)
{
    if constexpr (dual_depth<T>::value > 0)
        return { change(x.value, slope.value), chain(x.tangent, slope.value) };
    else
        return { T(0), chain(x.tangent, slope.value) };
}

template <typename T, typename X> WL_DUAL void add_change(dual<T>& y, const X& x, const X& row)
{
    for (int i = 0; i < components<X>::size; ++i)
        y += dual<T>(change(component(x, i), component(row, i)));
}

}  // namespace wp
