"""How each of Warp's built-ins fares in forward mode. One that is not named here has no derivative."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CARRIED = _names(
    """
    add sub mul div div_approx floordiv mod pos neg unot min max clamp abs sign value copysign step nonzero
    sin cos tan asin acos atan atan2 sinh cosh tanh degrees radians sqrt cbrt exp pow log log2 log10
    erf erfc erfinv erfcinv round rint trunc floor ceil frac lerp smoothstep isfinite isnan isinf
    bool int float int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64

    vector dot cross outer skew length length_sq normalize cw_mul cw_div argmin argmax
    matrix matrix_from_cols matrix_from_rows identity ddot transpose trace diag get_diag
    determinant inverse inverse_approx svd2 svd3 qr3 eig3

    quaternion quat_identity quat_from_axis_angle quat_to_axis_angle quat_from_matrix quat_to_matrix quat_rpy
    quat_inverse quat_rotate quat_rotate_inv quat_slerp
    transformation transform_identity transform_multiply transform_inverse transform_point transform_vector
    transform_get_translation transform_set_translation transform_set_translation_copy
    transform_get_rotation transform_set_rotation transform_set_rotation_copy
    spatial_vector spatial_adjoint spatial_dot spatial_cross spatial_cross_dual spatial_top spatial_bottom

    closest_point_edge_edge noise pnoise curlnoise randf sample_cdf lower_bound

    address view array_store load store empty zeros len tuple copy assign where extract index indexref
    assign_inplace assign_copy add_inplace sub_inplace transform_add_inplace transform_sub_inplace
    atomic_add atomic_sub atomic_min atomic_max atomic_cas atomic_exch
    """
)
"""These take dual numbers, through Warp's templates or through include/dual*.h."""

DISCRETE = _names(
    """
    hash_grid_query bvh_query_aabb bvh_query_ray bvh_query_capsule bvh_query_sphere bvh_query_next
    mesh_query_aabb mesh_query_sphere mesh_query_ray_anyhit mesh_query_ray_count_intersections
    intersect_tri_tri volume_sample_i poisson cast
    print printf expect_eq expect_neq expect_near
    """
)
"""These make integers, bits or text of floats, so that plain values are all that they need."""
