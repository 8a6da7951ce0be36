// Takes scalars, vectors, matrices, quaternions and transforms apart into values and tangents, and joins them again.
#pragma once

namespace wp {

// `size` components of type `scalar`, reached through `at`. `over<U>` is the same shape with components of type U.
template <typename X> struct components {
    using scalar = X;
    template <typename U> using over = U;
    static constexpr int size = 1;
    template <typename Y> static WL_DUAL Y& at(Y& x, int) { return x; }
};

template <typename T, int Size> struct indexed_components {
    using scalar = T;
    static constexpr int size = Size;
    template <typename Y> static WL_DUAL decltype(auto) at(Y& x, int i) { return x[i]; }
};

template <unsigned N, typename T> struct components<vec_t<N, T>> : indexed_components<T, N> {
    template <typename U> using over = vec_t<N, U>;
};

template <typename T> struct components<quat_t<T>> : indexed_components<T, 4> {
    template <typename U> using over = quat_t<U>;
};

template <typename T> struct components<transform_t<T>> : indexed_components<T, 7> {
    template <typename U> using over = transform_t<U>;
};

template <unsigned Rows, unsigned Cols, typename T> struct components<mat_t<Rows, Cols, T>> {
    using scalar = T;
    template <typename U> using over = mat_t<Rows, Cols, U>;
    static constexpr int size = Rows * Cols;
    template <typename Y> static WL_DUAL auto& at(Y& x, int i) { return x.data[i / Cols][i % Cols]; }
};

template <typename X> using scalar_of = typename components<X>::scalar;
template <typename X> constexpr bool holds_duals = dual_depth<scalar_of<X>>::value > 0;

template <typename X> WL_DUAL scalar_of<X>& component(X& x, int i) { return components<X>::at(x, i); }
template <typename X> WL_DUAL scalar_of<X> component(const X& x, int i) { return components<X>::at(x, i); }

// The value of x's shape whose component i is f(i).
template <typename X, typename F> WL_DUAL auto tabulate(const X&, F f)
{
    typename components<X>::template over<decltype(f(0))> result;
    for (int i = 0; i < components<X>::size; ++i)
        component(result, i) = f(i);
    return result;
}

template <typename X> WL_DUAL auto values(const X& x)
{
    return tabulate(x, [&](int i) { return component(x, i).value; });
}

template <typename X> WL_DUAL auto tangents(const X& x)
{
    return tabulate(x, [&](int i) { return component(x, i).tangent; });
}

template <typename X> WL_DUAL auto join(const X& value, const X& tangent)
{
    return tabulate(value, [&](int i) { return dual<scalar_of<X>>(component(value, i), component(tangent, i)); });
}

template <typename X> WL_DUAL auto as_constant(const X& x) { return join(x, X {}); }

// x without its derivatives.
template <typename X> WL_DUAL auto plain(const X& x)
{
    return tabulate(x, [&](int i) { return primal(component(x, i)); });
}

// Makes x the constant `value`.
template <typename X, typename Plain> WL_DUAL void lift(X& x, const Plain& value)
{
    for (int i = 0; i < components<X>::size; ++i)
        component(x, i) = component(value, i);
}

// Adds adj_y times the Jacobian of f at x to adj_x. It costs one more level of duals and a call for each component of
// x, and so suits a small function whose adjoint Warp has only in plain floats.
template <typename F, typename X, typename Y> WL_DUAL void pull_back(F f, const X& x, X& adj_x, const Y& adj_y)
{
    for (int i = 0; i < components<X>::size; ++i) {
        X direction {};
        component(direction, i) = scalar_of<X>(1);
        component(adj_x, i) += tensordot(tangents(f(join(x, direction))), adj_y);
    }
}

}  // namespace wp
