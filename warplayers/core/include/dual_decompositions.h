// SVD, QR and eigenvalues over duals. Warp computes them by a fixed number of rotations, whose derivative is not the
// decomposition's where a rotation is skipped, as at a diagonal matrix. So the tangents come from the defining
// equations. Each orthogonal factor Q moves as dQ = Q spin, where spin is skew.
#pragma once

namespace wp {

template <typename T> struct _svd_config<dual<T>> : _svd_config<T> { };

// 1 / gap, or NaN where the gap is lost in the rounding of `scale`. The factors have no derivative there. Some
// functions of them do, but no finite value would be right for all of those.
template <typename T> WL_DUAL T inverse_gap(T gap, T scale)
{
    return T(1) / (abs(gap) > T(_svd_config<T>::SVD_EPSILON) * scale ? gap : T(NAN));
}

// Whether a cotangent says anything about columns i and j.
template <unsigned N, typename T> WL_DUAL bool bears_on(const mat_t<N, N, T>& cotangent, unsigned i, unsigned j)
{
    for (unsigned row = 0; row < N; ++row)
        if (!is_zero(cotangent.data[row][i]) || !is_zero(cotangent.data[row][j]))
            return true;
    return false;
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
            const T sum = chain(p.data[i][j] + p.data[j][i], inverse_gap(s[j] - s[i], scale));
            const T difference = chain(p.data[i][j] - p.data[j][i], inverse_gap(s[j] + s[i], scale));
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

// The transpose of svd_tangents. Warp's adjoint clamps small gaps, and so is wrong at the identity and for small A.
template <unsigned N, typename T, typename M = mat_t<N, N, T>>
WL_DUAL void mended_adj_svd(
    const M&, const M& u, const vec_t<N, T>& s, const M& v,
    M& adj_A, const M& adj_u, const vec_t<N, T>& adj_s, const M& adj_v)
{
    const M turn_u = mul(transpose(u), adj_u), turn_v = mul(transpose(v), adj_v);
    M adj_p = diag(adj_s);
    for (unsigned i = 0; i < N; ++i) {
        for (unsigned j = 0; j < N; ++j) {
            if (i == j || !(bears_on(adj_u, i, j) || bears_on(adj_v, i, j)))
                continue;
            const T left = turn_u.data[i][j] - turn_u.data[j][i], right = turn_v.data[i][j] - turn_v.data[j][i];
            const T scale = abs(s[i]) + abs(s[j]);
            const T sum = (left + right) * inverse_gap(s[j] - s[i], scale);
            adj_p.data[i][j] = T(0.5) * (sum + (left - right) * inverse_gap(s[j] + s[i], scale));
        }
    }
    adj_A += mul(u, mul(adj_p, transpose(v)));
}

// Warp finds the eigenvectors Q of this matrix. Its eigenvalues are the diagonal of Q^T A Q, with the whole of A.
template <typename T> WL_DUAL mat_t<3, 3, T> mirrored_lower(const mat_t<3, 3, T>& A)
{
    return tabulate(A, [&](int k) { return A.data[max(k / 3, k % 3)][min(k / 3, k % 3)]; });
}

template <typename T> WL_DUAL T inverse_eigengap(const vec_t<3, T>& d, int i, int j)
{
    return inverse_gap(d[j] - d[i], abs(d[i]) + abs(d[j]));
}

// From A = Q D Q^T follows Q^T dA Q = spin D + dD - D spin.
template <typename T> WL_DUAL void eig3(const mat_t<3, 3, dual<T>>& A, mat_t<3, 3, dual<T>>& Q, vec_t<3, dual<T>>& D)
{
    mat_t<3, 3, T> q, spin;
    vec_t<3, T> d;
    eig3(values(A), q, d);
    const mat_t<3, 3, dual<T>> symmetric = mirrored_lower(A), rest = A - symmetric;
    const mat_t<3, 3, T> p = mul(transpose(q), mul(tangents(symmetric), q));
    const vec_t<3, T> own = get_diag(mul(transpose(q), mul(values(symmetric), q)));
    for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 3; ++j)
            spin.data[i][j] = i == j ? T(0) : chain(p.data[i][j], inverse_eigengap(own, i, j));
    Q = join(q, mul(q, spin));
    vec_t<3, T> change = get_diag(p);
    // Tested, so that the eigenvalues of a symmetric matrix keep their derivatives where Q has none.
    if (bears_on(values(rest), 1, 2))
        change += tangents(get_diag(mul(transpose(Q), mul(rest, Q))));
    else
        change += get_diag(mul(transpose(q), mul(tangents(rest), q)));
    D = join(d, change);
}

// The transpose of the above. Warp's adjoint clamps small gaps, and takes Q to follow the whole of A.
template <typename T, typename M = mat_t<3, 3, T>>
WL_DUAL void mended_adj_eig(const M& A, const M& q, const vec_t<3, T>&, M& adj_A, M adj_q, const vec_t<3, T>& adj_d)
{
    const M symmetric = mirrored_lower(A), rest = A - symmetric, weighted = mul(q, diag(adj_d));
    const vec_t<3, T> own = get_diag(mul(transpose(q), mul(symmetric, q)));
    adj_q += mul(rest + transpose(rest), weighted);
    const M turn = mul(transpose(q), adj_q);
    M adj_p;
    for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 3; ++j)
            if (i != j && bears_on(adj_q, i, j))
                adj_p.data[i][j] = turn.data[i][j] * inverse_eigengap(own, i, j);
    const M adj_symmetric = mul(q, mul(adj_p, transpose(q)));
    adj_A += mul(weighted, transpose(q));
    for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 3; ++j)
            adj_A.data[max(i, j)][min(i, j)] += adj_symmetric.data[i][j];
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

// The transpose of the above. Warp's adjoint inverts R, and so gives zero for every matrix of rank two.
template <typename T, typename M = mat_t<3, 3, T>>
WL_DUAL void mended_adj_qr(const mat_t<3, 3, T>&, const M& q, const M& r, M& adj_A, const M& adj_q, const M& adj_r)
{
    const M adj_spin = mul(transpose(q), adj_q) - mul(adj_r, transpose(r)), below = adj_spin - transpose(adj_spin);
    const T last = below.data[2][1] / r.data[1][1];
    M adj_p = adj_r;
    adj_p.data[1][0] += below.data[1][0] / r.data[0][0];
    adj_p.data[2][0] += (below.data[2][0] - last * r.data[0][1]) / r.data[0][0];
    adj_p.data[2][1] += last;
    adj_A += mul(q, adj_p);
}

}  // namespace wp
