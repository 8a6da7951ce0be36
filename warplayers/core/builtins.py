"""The table of operations: Warp's built-ins, and the few that the IR adds.

Whatever an analysis, a pass or the emitter must know about one operation stands in its row. An operation without a row
gets `Builtin()`, which is safe: reverse mode takes Warp's rule if there is one, and forward mode refuses it.
"""

import dataclasses
from collections.abc import Collection
from typing import Any, Literal

from warplayers.core import ir

ALL, NONE = slice(None), slice(0)
FIRST, SECOND = slice(1), slice(1, 2)


@dataclasses.dataclass(frozen=True)
class Builtin:
    """Each slice picks from an instruction's operands."""

    # Its effects.
    memory: Literal["read", "none", "store", "add", "update", "opaque"] = "read"
    """What it does to its place, or to the elements of its first array. It reads those of any other array, unless it
    is `none` or `opaque`. An `add` ignores what the element held, and an `opaque` one may do anything."""
    changes: slice | Literal["last tile"] = dataclasses.field(default_factory=lambda: NONE)
    """The variables that it changes in place. The last tile counts only in the form that has no result."""
    fills: slice = dataclasses.field(default_factory=lambda: NONE)
    """The variables that stand for further results, in the form that has so many operands."""
    writes_handle: bool = False
    """It writes to a volume."""
    is_output: bool = False
    """It only prints."""

    # Its derivative.
    is_flat: bool = False
    """Its derivative is zero, wherever it has one."""
    linear_in: tuple[slice, ...] = ()
    """It is linear in each of these groups of operands, while the others are held."""
    adjoint: str = ""
    """Our reverse rule, where Warp's is missing or wrong. It takes the operands, the results and their adjoints."""
    scalar_adjoint: str = ""
    """The same, for single floats of 32 or 64 bits alone."""
    like_warps: bool = False
    """Our rule takes the operation's template arguments and no results, as Warp's rules for tiles do."""
    no_adjoint_for: slice = dataclasses.field(default_factory=lambda: NONE)
    """The operands to which Warp's rule gives no gradient, though they have one."""
    overwrites: bool = False
    """It replaces a part of its first operand with its last, and Warp's rule leaves that part its gradient."""
    duals: Literal["carries", "ignores", "lacks"] = "lacks"
    """Whether it takes dual numbers, or needs only their values since it makes integers, bits or text of them."""
    header: str = ""
    """The file in `include/` that has its rules, if few kernels need it."""

    # Its code.
    code: str = ""
    """The C++ expression, for an operation that is no call of Warp's. `{0}` is the first operand, and `{all}` all."""
    wraps: bool = False
    """On signed integers it can overflow, and gives the same bits as on unsigned ones."""
    on_integers: str = ""
    """What to call for integers, where C++ leaves some results undefined and `wraps` does not mend that."""
    needs_block: bool = False
    """Its result depends on how many threads a block has, or on which one runs it."""
    in_lanes: Literal["", "floats", "integers", "numbers"] = ""
    """On what it has a vector form, and so has its reverse rule. passes/lanes/forms.py has the exceptions."""
    cost: int | None = None
    """In simple operations. By default, one for each component of its result."""


TABLE: dict[str, Builtin] = {}
_UNKNOWN = Builtin()


def _rows(names: str, **columns: Any) -> None:
    for name in names.split():
        assert name not in TABLE, name
        TABLE[name] = Builtin(**columns)


def _smooth(names: str, **columns: Any) -> None:
    _rows(names, duals="carries", **columns)


def _linear(names: str, **columns: Any) -> None:
    _smooth(names, linear_in=(ALL,), **columns)


def _flat(names: str, **columns: Any) -> None:
    _rows(names, is_flat=True, **{"duals": "carries"} | columns)


def _with_our_rule(names: str, **columns: Any) -> None:
    for name in names.split():
        _rows(name, adjoint=f"wl::adj_{name}", like_warps=True, **columns)


LIBRARY_CALL, _SEARCH = 30, 500

# The IR's own operations. Their reverse rules are in passes/reverse/rules.py, and their C++ in emit/instructions.py.
_linear("copy", memory="none", code="{0}", cost=0)
_linear("construct convert", memory="none", cost=0)
_smooth("where", linear_in=(slice(1, 3),), memory="none", code="{0} ? {1} : {2}", cost=0)
_linear("load", cost=0)
_linear("store", memory="store")
_linear("atomic_add atomic_sub", memory="add")
_linear("atomic_exch", memory="update")
_smooth("atomic_min atomic_max atomic_cas", memory="update")
_flat("atomic_and atomic_or atomic_xor", memory="update")
_smooth("call")
_smooth("grad")
_flat("tid zero one", memory="none", cost=0)
_flat("block_dim", code="WL_BLOCK_DIM", cost=0)
_flat("shape", memory="none", code="{0}.shape", cost=0)
_flat("ndim", memory="none", code="{0}.ndim", cost=0)
_flat("faulted", code="fault.message != 0", cost=0)
_flat("view", memory="none", code="wl::view({all})")
_flat("gradient_of", memory="none", code="wl::gradient_of({0})", cost=0)
_rows("pointer", memory="opaque", cost=0)
_flat("assert", memory="none", cost=0)
_flat("truth", memory="none", code="wl::truth({0})", cost=0)
_flat("not", code="!{0}", cost=0)
_flat("and", code="{0} && {1}", cost=0)
_flat("in_range", code="wl::in_range({0}, {1}, {2})", cost=0)
_flat("advance", code="{0} + {1}", cost=0)
_flat("index_sub", code="{0} - {1}")
_flat("index_mul", code="{0} * {1}")
_flat("iter_cmp", code="wp::iter_cmp({0})", changes=FIRST)
_flat("tile_offset", code="wl::tile_offset({0}, {1})", cost=0)
_flat("grid_points", code="wl::grid_points({0})")
_flat("clamp_slice", memory="none", code="wl::clamped({0}, {1}.shape.dims[{2}])")

# What only adjoints are made of. `accumulate` and `deduct` are += and -= on a gradient. `move_gradient` also zeroes its
# source, and `claim` does that only for the value that won an atomic minimum or maximum. `attach` gives a local array
# its gradient, and `remember` notes an element in the undo log. Those with `trip` in their names and `is_early` ask a
# loop's schedule of checkpoints (include/reverse.h), and `seek` finds a counter's value in a given trip.
_smooth("adjoint")
_flat("accumulate deduct move_gradient claim clear", changes=FIRST)
_flat("attach", code="wl::attach({0}, {1})", changes=slice(2))
_flat("save", code="{0}.at[{1}].save({2})", changes=FIRST)
_flat("restore", code="{1}.at[{2}].restore({0})", changes=FIRST)
_flat("remember", code="{0}.remember({1})", changes=FIRST)
_flat("address_of", memory="none", code="reinterpret_cast<wp::uint64>(&{0})")
_flat("seek", code="{0} + {1} * {2}")
_flat("log_is_full", code="{0}.is_full")
_flat("record_trip", code="{0}.record({1})", changes=slice(2))
_flat("rewind_trip", code="{0}.rewind({1})", changes=slice(2))
_flat("advance_trip", code="{0}.advance({1})", changes=slice(2))
_flat("barrier", code="WP_TILE_SYNC()")
_flat("is_early", code="{0}.is_early()")
_flat("next_trip", code="{0}.position + 1")
_flat("target_trip", code="{0}.target")

# What only programs in lanes are made of. `check` is a guard on its own, and `missing` the result where one fails.
_flat("check missing read_gradient take_gradient")
_flat("sweep", changes=slice(4), cost=4)
_flat("axis_length", memory="none", code="{0}.shape.dims[{1}]", cost=0)
_flat("shape_from", memory="none", code="wl::shape_from({0}.shape, {1})", cost=0)
_flat("has_gradient", memory="none", code="{0}.grad != nullptr", cost=0)

# What only programs over dual numbers are made of.
_flat("to_plain", code="wp::plain({0})")
_flat("from_plain")
_flat("seed", code="wp::component({0}, {1}) = 1.0f", changes=FIRST, header="dual_rule.h")
_flat("add_change", code="wp::add_change(wp::component({0}, {1}), {2}, {3})", changes=FIRST, header="dual_rule.h")

COMPARISONS = {"equal": "==", "unequal": "!=", "less": "<", "at_most": "<=", "greater": ">", "at_least": ">="}
for _name, _sign in COMPARISONS.items():
    _flat(_name, code=f"{{0}} {_sign} {{1}}", cost=0)

# Arithmetic.
_linear("add sub neg", wraps=True)
_linear("pos value degrees radians")
_smooth("mul cw_mul dot ddot cross outer", linear_in=(FIRST, SECOND), wraps=True)
_smooth("div", linear_in=(FIRST,), scalar_adjoint="wl::adj_div", on_integers="wl::div")
_smooth("div_approx cw_div", linear_in=(FIRST,))
_smooth("lerp", linear_in=(slice(2), slice(2, 3)))
_smooth("min max clamp copysign sqrt smoothstep")
_smooth("abs", on_integers="wl::abs")
_smooth("mod", adjoint="wl::adj_mod", on_integers="wl::mod")
_smooth("frac", adjoint="wl::adj_frac")
_smooth("pow", adjoint="wl::adj_pow", cost=LIBRARY_CALL)
_smooth("sin cos tan asin acos atan atan2 sinh cosh tanh cbrt exp log log2 log10", cost=LIBRARY_CALL)
_smooth("erf erfc erfinv erfcinv", cost=LIBRARY_CALL)
_flat("sign step nonzero round rint trunc floor ceil isfinite isnan isinf argmin argmax")
_flat("floordiv", on_integers="wl::floordiv")
_flat("bit_and bit_or bit_xor bit_count invert")
_flat("lshift", on_integers="wl::lshift")
_flat("rshift", on_integers="wl::rshift")
_rows("cast", duals="ignores")

# Vectors and matrices.
_linear("vector matrix matrix_from_cols matrix_from_rows transpose diag get_diag skew")
_linear("trace", wraps=True)
_linear("extract", cost=0)
_linear("assign_copy")
_linear("assign_inplace", changes=FIRST, overwrites=True)
_linear("add_inplace sub_inplace transform_add_inplace transform_sub_inplace", changes=FIRST, wraps=True)
_flat("bit_and_inplace bit_or_inplace bit_xor_inplace", changes=FIRST)
_flat("identity")
_smooth("length_sq determinant", wraps=True)
_smooth("length normalize inverse inverse_approx")
_DECOMPOSITION: dict[str, Any] = {"header": "dual_decompositions.h", "cost": _SEARCH}
_smooth("svd2 svd3", fills=slice(1, 4), adjoint="wp::mended_adj_svd", **_DECOMPOSITION)
_smooth("eig3", fills=slice(1, 3), adjoint="wp::mended_adj_eig", **_DECOMPOSITION)
_smooth("qr3", fills=slice(1, 3), adjoint="wp::mended_adj_qr", **_DECOMPOSITION)

# Rotations and rigid motions.
_linear("quaternion quat_inverse transformation spatial_vector spatial_adjoint spatial_top spatial_bottom")
_linear("transform_get_translation transform_get_rotation transform_set_translation_copy transform_set_rotation_copy")
_linear("transform_set_translation transform_set_rotation", changes=FIRST, overwrites=True)
_flat("quat_identity transform_identity")
_smooth("quat_rotate quat_rotate_inv transform_point transform_vector", linear_in=(SECOND,))
_smooth("spatial_dot spatial_cross spatial_cross_dual", linear_in=(FIRST, SECOND))
_smooth("transform_multiply transform_inverse")
_smooth("quat_from_axis_angle quat_from_matrix quat_to_matrix quat_rpy", cost=LIBRARY_CALL)
_smooth("quat_to_axis_angle", fills=slice(1, 3), cost=LIBRARY_CALL)
_smooth("axis_and_angle", fills=slice(1, 3), adjoint="wp::adj_axis_and_angle", header="dual_geometry.h")
_flat("without_tiny_angle", code="wp::without_tiny_angle({0})", header="dual_geometry.h")
_smooth("quat_slerp", adjoint="wp::mended_adj_quat_slerp", header="dual_geometry.h", cost=LIBRARY_CALL)
_smooth("closest_point_edge_edge", header="dual_geometry.h")
_flat("intersect_tri_tri", duals="ignores")

# Noise and random numbers. A draw changes the state that it is given.
_smooth("noise pnoise", header="dual_noise.h", cost=_SEARCH)
_smooth("curlnoise", no_adjoint_for=slice(3, 5), header="dual_noise.h", cost=_SEARCH)
_DRAW: dict[str, Any] = {"changes": FIRST, "cost": LIBRARY_CALL}
_flat("rand_init", cost=LIBRARY_CALL)
_smooth("randf", adjoint="wl::adj_randf", header="dual_noise.h", **_DRAW)
_flat("sample_cdf", header="dual_noise.h", **_DRAW)
_flat("poisson", duals="ignores", **_DRAW)
_rows(
    """randi randu randn sample_triangle sample_unit_ring sample_unit_disk sample_unit_sphere sample_unit_sphere_surface
    sample_unit_hemisphere sample_unit_hemisphere_surface sample_unit_square sample_unit_cube""",
    **_DRAW,
)

# Arrays, ranges and output.
_flat("zeros empty len", memory="none")
_flat("range reversed slice breakpoint", cost=0)
_flat("iter_next", changes=FIRST)
_flat("lower_bound")
_flat("print printf expect_eq expect_neq expect_near", memory="none", duals="ignores", is_output=True)
_rows("array", memory="none")
_rows(
    "dense_gemm dense_gemm_batched dense_chol dense_chol_batched dense_subs dense_solve dense_solve_batched",
    memory="opaque",
)

# Queries of Warp's own objects. The furthest point of a mesh is a vertex, whatever Warp's rule says.
_rows(
    """hash_grid_query bvh_query_aabb bvh_query_ray bvh_query_capsule bvh_query_sphere mesh_query_aabb mesh_query_sphere
    mesh_query_ray_anyhit mesh_query_ray_count_intersections volume_sample_i""",
    duals="ignores",
    cost=_SEARCH,
)
_rows("bvh_query_next", changes=slice(2), duals="ignores", cost=_SEARCH)
_rows("hash_grid_query_next mesh_query_next mesh_query_aabb_next", changes=slice(2), cost=_SEARCH)
_rows(
    """mesh_query_point mesh_query_point_sign_parity mesh_query_point_sign_normal
    mesh_query_point_sign_winding_number""",
    fills=slice(3, 7),
    cost=_SEARCH,
)
_rows("mesh_query_point_no_sign", fills=slice(3, 6), cost=_SEARCH)
_rows("mesh_query_furthest_point_no_sign", fills=slice(3, 6), is_flat=True, cost=_SEARCH)
_rows("mesh_query_ray", fills=slice(4, 10), cost=_SEARCH)
_rows("hash_grid_point_id")
_rows("volume_sample_grad volume_sample_grad_f", fills=slice(3, 4), cost=_SEARCH)
_rows("volume_sample_grad_index", fills=slice(5, 6), cost=_SEARCH)
_rows("volume_store volume_store_f volume_store_v volume_store_i", writes_handle=True, cost=_SEARCH)
_rows(
    """bvh_get_group_root mesh_get mesh_get_bvh mesh_get_group_root mesh_get_index mesh_get_point
    mesh_get_velocity mesh_eval_position mesh_eval_velocity mesh_eval_face_normal
    volume_sample volume_sample_f volume_sample_v volume_sample_index volume_lookup volume_lookup_f volume_lookup_v
    volume_lookup_i volume_lookup_index volume_voxel_count volume_index_to_world volume_world_to_index
    volume_index_to_world_dir volume_world_to_index_dir texture_sample""",
    cost=_SEARCH,
)

# Tiles. Warp spells the first three `copy`, `where` and `assign`, and `tile_set` is its `assign` with indices.
_rows("tile_copy", linear_in=(ALL,))
_rows("tile_where", linear_in=(slice(1, 3),))
_rows("tile_rebind", linear_in=(ALL,), changes=FIRST)
_rows("tile_zeros tile_ones tile_empty", is_flat=True)
_rows("tile_load", linear_in=(ALL,), adjoint="wl::adj_tile_load")
_rows("tile_load_indexed tile_slice_indexed tile_sum tile_astype", linear_in=(ALL,))
_with_our_rule("tile_extract tile_full tile_diag_add", linear_in=(ALL,))
_with_our_rule("tile_from_thread", linear_in=(FIRST,), needs_block=True)
_rows("tile_view tile_squeeze tile_reshape tile_transpose tile_broadcast", linear_in=(ALL,))
_rows("tile_store", linear_in=(ALL,), memory="store")
_with_our_rule("tile_store_indexed", linear_in=(ALL,), memory="store")
_rows("tile_atomic_add tile_atomic_add_indexed", linear_in=(ALL,), memory="add")
_rows("tile_assign tile_set tile_scatter_masked", linear_in=(ALL,), changes=FIRST)
_rows("tile", linear_in=(ALL,), adjoint="wl::adj_tile", needs_block=True)
_rows("untile", linear_in=(ALL,), adjoint="wl::adj_untile", needs_block=True)
_rows("tile_add_inplace tile_sub_inplace tile_scatter_add", linear_in=(ALL,), changes=FIRST, needs_block=True)
_rows(
    """tile_bit_and_inplace tile_bit_or_inplace tile_bit_xor_inplace tile_stack_push tile_stack_pop tile_stack_clear""",
    changes=FIRST,
    needs_block=True,
)
_rows("tile_randi tile_randf tile_stack tile_stack_count tile_query_valid", needs_block=True)
_rows(
    """bvh_query_aabb_tiled bvh_query_ray_tiled mesh_query_aabb_tiled tile_bvh_query_aabb tile_bvh_query_ray
    tile_mesh_query_aabb""",
    needs_block=True,
)
_rows(
    "bvh_query_next_tiled mesh_query_aabb_next_tiled tile_bvh_query_next tile_mesh_query_aabb_next",
    changes=FIRST,
    needs_block=True,
)
_rows("tile_sort", changes=slice(2))
_rows("tile_dot", linear_in=(FIRST, SECOND))
_rows("tile_matmul", linear_in=(slice(-5, -4), slice(-4, -3)), changes="last tile")
_rows("tile_fft tile_ifft", linear_in=(ALL,), changes="last tile")
_rows("tile_axpy", changes="last tile")
_with_our_rule("tile_upper_solve tile_cholesky_solve")
_with_our_rule(
    "tile_cholesky_inplace tile_cholesky_solve_inplace tile_lower_solve_inplace tile_upper_solve_inplace",
    changes="last tile",
)
_rows(
    """tile_arange tile_map tile_reduce tile_min tile_max tile_argmin tile_argmax tile_lu tile_ldlt tile_cholesky
    tile_scan_inclusive tile_scan_exclusive tile_scan_max_inclusive tile_scan_min_inclusive tile_lower_solve"""
)


def _in_lanes(kinds: Literal["floats", "integers", "numbers"], names: str) -> None:
    for name in names.split():
        TABLE[name] = dataclasses.replace(TABLE[name], in_lanes=kinds)


_in_lanes("integers", "not and in_range advance index_sub index_mul seek bit_and bit_or bit_xor invert lshift rshift")
_in_lanes("integers", "rand_init")
_in_lanes("numbers", " ".join(COMPARISONS))
_in_lanes(
    "numbers",
    """convert truth add sub neg pos mul div floordiv mod min max clamp abs cw_mul cw_div dot ddot cross outer length_sq
    vector matrix matrix_from_cols matrix_from_rows transpose diag get_diag trace extract assign_copy assign_inplace
    add_inplace sub_inplace""",
)
_in_lanes(
    "floats",
    """to_plain from_plain degrees radians lerp smoothstep copysign sqrt frac pow sin cos tan asin acos atan atan2
    sinh cosh tanh cbrt exp log log2 log10 erf erfc sign step nonzero round rint trunc floor ceil isfinite isnan isinf
    randf randn skew length normalize inverse determinant quaternion quat_inverse quat_rotate quat_rotate_inv
    quat_from_axis_angle quat_to_matrix quat_rpy transformation transform_get_translation transform_get_rotation
    transform_set_translation transform_set_rotation transform_set_translation_copy transform_set_rotation_copy
    transform_point transform_vector transform_multiply transform_inverse transform_add_inplace transform_sub_inplace
    spatial_vector spatial_adjoint spatial_top spatial_bottom spatial_dot spatial_cross spatial_cross_dual""",
)


def named(operation: str) -> Builtin:
    return TABLE.get(operation, _UNKNOWN)


def of(instruction: ir.Instruction) -> Builtin:
    return TABLE.get(instruction.operation, _UNKNOWN)


def _variables(operands: tuple[ir.Operand, ...]) -> tuple[ir.Variable, ...]:
    return tuple(operand for operand in operands if isinstance(operand, ir.Variable) and operand.constant is None)


def filled(instruction: ir.Instruction) -> tuple[ir.Variable, ...]:
    """The operands that stand for further results."""
    fills = of(instruction).fills
    return _variables(instruction.operands[fills]) if len(instruction.operands) >= fills.stop else ()


def changed(instruction: ir.Instruction) -> tuple[ir.Variable, ...]:
    """The operands that it may change, the filled ones among them."""
    changes = of(instruction).changes
    if changes != "last tile":
        return _variables(instruction.operands[changes]) + filled(instruction)
    tiles = tuple(operand for operand in instruction.inputs if operand.type.kind == "tile")
    return () if instruction.results else tiles[-1:]


def linear_group(instruction: ir.Instruction, positions: Collection[int]) -> range | None:
    """A group of operands in which it is linear, and which has all of `positions`."""
    if instruction.operation == "mul" and all(operand.type.kind == "transform" for operand in instruction.inputs):
        return None  # It composes them.
    if instruction.operation == "tile_matmul":
        positions = set(positions) - {len(instruction.operands) - 3}  # It adds the product to this one.
    groups = (range(len(instruction.operands))[group] for group in of(instruction).linear_in)
    return next((group for group in groups if all(position in group for position in positions)), None)
