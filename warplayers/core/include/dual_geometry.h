// The quaternion and geometry built-ins whose templates do not carry over to duals.
#pragma once

namespace wp {

// The angle at the identity, in a derivative: see passes/rotation_vectors.py. It is too small to change any sum, and
// large enough that the square of its inverse is finite, or for float16 that inverse itself.
template <typename T> WL_DUAL T tiny_angle() { return T(sizeof(T) == 8 ? 0x1p-200 : 0x1p-50); }
template <> WL_DUAL half tiny_angle<half>() { return half(0x1p-12f); }

template <typename T> WL_DUAL T without_tiny_angle(T x)
{
    using Plain = decltype(primal(x));
    return abs(primal(x)) == tiny_angle<Plain>() ? T(0) : x;
}

template <typename T> WL_DUAL bool is_identity(const quat_t<T>& q)
{
    return q.x == T(0) && q.y == T(0) && q.z == T(0) && q.w != T(0);
}

template <typename T> WL_DUAL void axis_and_angle(const quat_t<T>& q, vec_t<3, T>& axis, T& angle)
{
    if (!is_identity(q))
        return quat_to_axis_angle(q, axis, angle);
    angle = T(tiny_angle<decltype(primal(angle))>());
    axis = vec_t<3, T>(q.x, q.y, q.z) * (T(2) / q.w) * (T(1) / angle);
}

template <typename T, typename V = vec_t<3, T>>
WL_DUAL void adj_axis_and_angle(const quat_t<T>& q, V axis, T angle, quat_t<T>& adj_q, const V& adj_axis, T adj_angle)
{
    if (!is_identity(q))
        return adj_quat_to_axis_angle(q, axis, angle, adj_q, adj_axis, adj_angle);
    const V adj_vector = adj_axis * (T(1) / angle) * (T(2) / q.w);
    adj_q += quat_t<T>(adj_vector, -dot(adj_vector, V(q.x, q.y, q.z)) / q.w);
}

// Warp goes through an axis and an angle. Between equal rotations there is no axis, yet the result is smooth, so a
// series in the tangent of the half angle takes over there.
template <typename T> WL_DUAL quat_t<dual<T>> quat_slerp(const quat_t<dual<T>>& a, const quat_t<dual<T>>& b, dual<T> t)
{
    using D = dual<T>;
    const quat_t<D> turn = mul(quat_inverse(a), b);
    vec_t<3, D> axis(turn.x, turn.y, turn.z);
    const D tan_sq = length_sq(axis) / (turn.w * turn.w);
    if (tan_sq < 1e-8f) {
        const D sine_over_tan = t * (D(1) - (D(2) + t * t) * tan_sq / D(6));
        return mul(a, quat_t<D>(axis * (sine_over_tan / turn.w), D(1) - D(0.5) * t * t * tan_sq));
    }
    D angle;
    quat_to_axis_angle(turn, axis, angle);
    return mul(a, quat_from_axis_angle(axis, t * angle));
}

// Warp's adjoint is wrong between equal rotations.
template <typename T, typename Q = quat_t<T>>
WL_DUAL void mended_adj_quat_slerp(const Q& a, const Q& b, T t, const Q&, Q& adj_a, Q& adj_b, T& adj_t, const Q& adj_y)
{
    pull_back([&](auto x) { return quat_slerp(x, as_constant(b), as_constant(t)); }, a, adj_a, adj_y);
    pull_back([&](auto x) { return quat_slerp(as_constant(a), x, as_constant(t)); }, b, adj_b, adj_y);
    pull_back([&](auto x) { return quat_slerp(as_constant(a), as_constant(b), x); }, t, adj_t, adj_y);
}

// Warp's own routine, which is in plain floats, says where the closest points lie. A parameter at an end of its edge
// stays there. One in between moves so as to keep the gap at right angles to its edge.
template <typename T>
WL_DUAL vec_t<3, dual<T>> closest_point_edge_edge(
    vec_t<3, dual<T>> p1, vec_t<3, dual<T>> q1, vec_t<3, dual<T>> p2, vec_t<3, dual<T>> q2, dual<T> epsilon)
{
    using D = dual<T>;
    const vec3 found = closest_point_edge_edge(plain(p1), plain(q1), plain(p2), plain(q2), primal(epsilon));
    const bool first_slides = found[0] > 0.0f && found[0] < 1.0f, second_slides = found[1] > 0.0f && found[1] < 1.0f;
    const vec_t<3, D> first = q1 - p1, second = q2 - p2, offset = p2 - p1;
    D s = found[0], t = found[1];
    if (first_slides && second_slides) {
        const vec_t<3, D> normal = cross(first, second);
        s = dot(cross(offset, second), normal) / length_sq(normal);
        t = dot(cross(offset, first), normal) / length_sq(normal);
    } else if (first_slides) {
        s = dot(offset + second * t, first) / length_sq(first);
    } else if (second_slides) {
        t = dot(first * s - offset, second) / length_sq(second);
    }
    return vec_t<3, D>(s, t, length(offset + second * t - first * s));
}

template <typename T, typename V = vec_t<3, dual<T>>>
WL_DUAL void adj_closest_point_edge_edge(
    V p1, V q1, V p2, V q2, dual<T> epsilon, V& adj_p1, V& adj_q1, V& adj_p2, V& adj_q2, dual<T>&, const V& adj_y)
{
    const auto closest = [&](auto ends) {
        return closest_point_edge_edge(
            ends.get_row(0), ends.get_row(1), ends.get_row(2), ends.get_row(3), as_constant(epsilon));
    };
    mat_t<4, 3, dual<T>> adj_ends;
    const V points[] = { p1, q1, p2, q2 };
    pull_back(closest, tabulate(adj_ends, [&](int i) { return points[i / 3][i % 3]; }), adj_ends, adj_y);
    adj_p1 += adj_ends.get_row(0);
    adj_q1 += adj_ends.get_row(1);
    adj_p2 += adj_ends.get_row(2);
    adj_q2 += adj_ends.get_row(3);
}

}  // namespace wp
