// The vector and matrix built-ins whose templates do not carry over to duals, or would give a poor derivative.
#pragma once

namespace wp {

// The adjoint takes a length to be flat at zero. Through sqrt, its second derivative would be infinite there.
template <typename X> WL_DUAL scalar_of<X> length_flat_at_zero(const X& x)
{
    const auto length_sq = range_safe_length_sq(x);
    return choose(length_sq == 0.0f, scalar_of<X>(0), scalar_of<X>(sqrt(length_sq)));
}

template <unsigned N, typename T> WL_DUAL dual<T> length(vec_t<N, dual<T>> v) { return length_flat_at_zero(v); }
template <typename T> WL_DUAL dual<T> length(const quat_t<dual<T>>& q) { return length_flat_at_zero(q); }

// Of equal components, the adjoint picks the first.
template <unsigned N, typename T> WL_DUAL dual<T> min(vec_t<N, dual<T>> v) { return v[argmin(v)]; }
template <unsigned N, typename T> WL_DUAL dual<T> max(vec_t<N, dual<T>> v) { return v[argmax(v)]; }

// Warp's 4 by 4 routines compute in plain doubles.

template <typename T> WL_DUAL mat_t<4, 4, T> cofactors(const mat_t<4, 4, T>& m)
{
    return tabulate(m, [&](int entry) {
        const int row = entry / 4, column = entry % 4;
        mat_t<3, 3, T> rest;
        for (int i = 0; i < 3; ++i)
            for (int j = 0; j < 3; ++j)
                rest.data[i][j] = m.data[i + (i >= row)][j + (j >= column)];
        return (row + column) % 2 ? -determinant(rest) : determinant(rest);
    });
}

template <typename T> WL_DUAL dual<T> determinant(const mat_t<4, 4, dual<T>>& m)
{
    return { determinant(values(m)), ddot(cofactors(values(m)), tangents(m)) };
}

template <typename T>
WL_DUAL void adj_determinant(const mat_t<4, 4, dual<T>>& m, mat_t<4, 4, dual<T>>& adj_m, dual<T> adj_y)
{
    adj_m += cofactors(m) * adj_y;
}

template <typename T> WL_DUAL mat_t<4, 4, dual<T>> inverse(const mat_t<4, 4, dual<T>>& m)
{
    const mat_t<4, 4, T> y = inverse(values(m));
    return join(y, -mul(y, mul(tangents(m), y)));
}

template <typename T> WL_DUAL mat_t<4, 4, dual<T>> approx_inverse(const mat_t<4, 4, dual<T>>& m) { return inverse(m); }

}  // namespace wp
