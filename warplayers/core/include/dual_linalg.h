// The vector and matrix built-ins whose templates do not carry over to duals, or would give a poor derivative.
#pragma once

namespace wp {

// The adjoint takes a length to be flat at zero. Through sqrt, its second derivative would be infinite there.
template <typename X> WL_DUAL scalar_of<X> length_flat_at_zero(const X& x)
{
    const auto length_sq = range_safe_length_sq(x);
    return length_sq == 0.0f ? scalar_of<X>(0) : scalar_of<X>(sqrt(length_sq));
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

// Decompositions. Warp computes them by a fixed number of rotations, whose derivative is not the decomposition's where
// a rotation is skipped, as at a diagonal matrix. So the tangents come from the defining equations. Each orthogonal
// factor Q moves as dQ = Q spin, where spin is skew.

template <typename T> struct _svd_config<dual<T>> : _svd_config<T> { };

// a / gap, or zero where the gap is lost in the rounding of `scale`. The factors are not unique there, and this choice
// keeps the derivatives of what is unique, such as the rotation U V^T.
template <typename T> WL_DUAL T over_gap(T a, T gap, T scale)
{
    return abs(gap) > T(_svd_config<T>::SVD_EPSILON) * scale ? a / gap : T(0);
}

// From A = U S V^T follows U^T dA V = spin_u S + dS - S spin_v. The sum and the difference of entries ij and ji give
// the sum and the difference of the two spins.
template <unsigned N, typename T>
WL_DUAL void svd_tangents(
    const mat_t<N, N, T>& dA, const mat_t<N, N, T>& u, const vec_t<N, T>& s, const mat_t<N, N, T>& v,
    mat_t<N, N, dual<T>>& U, vec_t<N, dual<T>>& sigma, mat_t<N, N, dual<T>>& V)
{
    const mat_t<N, N, T> p = mul(transpose(u), mul(dA, v));
    mat_t<N, N, T> spin_u, spin_v;
    for (unsigned i = 0; i < N; ++i) {
        for (unsigned j = 0; j < N; ++j) {
            if (i == j)
                continue;
            const T scale = abs(s[i]) + abs(s[j]);
            const T sum = over_gap(p.data[i][j] + p.data[j][i], s[j] - s[i], scale);
            const T difference = over_gap(p.data[i][j] - p.data[j][i], s[j] + s[i], scale);
            spin_u.data[i][j] = T(0.5) * (sum + difference);
            spin_v.data[i][j] = T(0.5) * (sum - difference);
        }
    }
    U = join(u, mul(u, spin_u));
    sigma = join(s, get_diag(p));
    V = join(v, mul(v, spin_v));
}

#define WL_DUAL_SVD(name, N) \
    template <typename T> \
    WL_DUAL void name( \
        const mat_t<N, N, dual<T>>& A, mat_t<N, N, dual<T>>& U, vec_t<N, dual<T>>& sigma, mat_t<N, N, dual<T>>& V) \
    { \
        mat_t<N, N, T> u, v; \
        vec_t<N, T> s; \
        name(values(A), u, s, v); \
        svd_tangents(tangents(A), u, s, v, U, sigma, V); \
    }

WL_DUAL_SVD(svd2, 2)
WL_DUAL_SVD(svd3, 3)

#undef WL_DUAL_SVD

// From A = Q D Q^T follows Q^T dA Q = spin D + dD - D spin. Warp finds Q from the lower triangle of A alone.
template <typename T> WL_DUAL void eig3(const mat_t<3, 3, dual<T>>& A, mat_t<3, 3, dual<T>>& Q, vec_t<3, dual<T>>& D)
{
    mat_t<3, 3, T> q, spin;
    vec_t<3, T> d;
    eig3(values(A), q, d);
    const auto lower = tabulate(A, [&](int k) { return A.data[max(k / 3, k % 3)][min(k / 3, k % 3)].tangent; });
    const mat_t<3, 3, T> p = mul(transpose(q), mul(lower, q));
    for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 3; ++j)
            spin.data[i][j] = over_gap(p.data[i][j], d[j] - d[i], abs(d[i]) + abs(d[j]));
    // Warp's eigenvalues are the diagonal of Q^T A Q, with the whole of A.
    const mat_t<3, 3, dual<T>> vectors = join(q, mul(q, spin));
    D = join(d, tangents(get_diag(mul(transpose(vectors), mul(A, vectors)))));
    Q = vectors;
}

// From A = Q R follows Q^T dA = spin R + dR, and dR is zero below its diagonal.
template <typename T> WL_DUAL void qr3(const mat_t<3, 3, dual<T>>& A, mat_t<3, 3, dual<T>>& Q, mat_t<3, 3, dual<T>>& R)
{
    mat_t<3, 3, T> q, r, below;
    qr3(values(A), q, r);
    const mat_t<3, 3, T> p = mul(transpose(q), tangents(A));
    below.data[1][0] = chain(p.data[1][0], T(1) / r.data[0][0]);
    below.data[2][0] = chain(p.data[2][0], T(1) / r.data[0][0]);
    below.data[2][1] = chain(p.data[2][1] - below.data[2][0] * r.data[0][1], T(1) / r.data[1][1]);
    const mat_t<3, 3, T> spin = below - transpose(below);
    Q = join(q, mul(q, spin));
    R = join(r, p - mul(spin, r));
}

}  // namespace wp
