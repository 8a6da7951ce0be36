// Tangents from a wp.func_grad rule. compiler/dual_rules.py writes the calls.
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

// Replaces the derivatives of each component k of y with those that `add_changes(k, component)` adds.
template <typename Y, typename F> WL_DUAL void follow_rule(Y& y, F add_changes)
{
    for (int k = 0; k < components<Y>::size; ++k) {
        scalar_of<Y> result = primal(component(y, k));
        add_changes(k, result);
        component(y, k) = result;
    }
}

}  // namespace wp
