# mypy: disable-error-code="index, arg-type, no-untyped-def, valid-type, attr-defined, name-defined, operator"
"""The small ops round the solver: the nodes' motion, the check of the contacts' room, and their sums on the links."""

import functools

import numpy as np
import warp as wp

from warplayers.core import Op, kernel_op
from warplayers.dynamics.structs import types_in
from warplayers.dynamics.tree_kernels import pose_adjoint, pose_nodes, spread


@functools.cache
def node_motion_op(dtype: np.dtype) -> Op:
    """Its `linear` and `angular` must not be differentiated.

    It works in float64, since rounding along a chain would make a stiff contact at its end tremble.
    """
    types, wide = types_in(dtype), types_in(np.dtype(np.float64))
    real, vec3, Node, Posed = types.real, types.vec3, types.Node, types.Posed

    @wp.struct
    class Motion:
        position: wp.array[vec3]
        axes: wp.array[wp.types.matrix((3, 3), real)]
        linear: wp.array[vec3]
        angular: wp.array[vec3]

    @wp.kernel(enable_backward=False, module="unique")
    def node_motion(
        tree: wp.array[Node],
        q: wp.array[real],
        v: wp.array[real],
        exact: wide.Posed,
        twists: wide.Spatial,
        motion: Motion,
    ):
        pose_nodes(tree, q, exact)
        spread(tree, exact, v, twists)
        for i in range(tree.shape[0]):
            motion.position[i] = vec3(exact.position[i])
            motion.axes[i] = motion.axes.dtype(exact.axes[i])
            motion.linear[i] = vec3(twists.linear[i])
            motion.angular[i] = vec3(twists.angular[i])

    @wp.kernel(enable_backward=False, module="unique")
    def node_motion_backward(
        tree: wp.array[Node],
        q: wp.array[real],
        posed: Posed,
        back: types.Adjoints,
        adj_motion: Motion,
        adj_q: wp.array[real],
    ):
        pose_nodes(tree, q, posed)
        for i in range(tree.shape[0]):
            axes, by_axes = posed.axes[i], adj_motion.axes[i]
            back.position[i] = adj_motion.position[i]
            back.turn[i] = wp.cross(axes[0], by_axes[0]) + wp.cross(axes[1], by_axes[1]) + wp.cross(axes[2], by_axes[2])
        pose_adjoint(tree, q, posed, back, adj_q)

    return kernel_op(
        node_motion,
        outputs={"motion": lambda tree: tree.shape},
        dim=1,
        nondiff=("tree", "v"),
        backward=node_motion_backward,
        scratch=dict.fromkeys(("exact", "twists", "posed", "back"), lambda tree: tree.shape),
        uninitialized=("exact.axes", "exact.offset", "exact.moment", "exact.inertia"),
        check_bounds=False,
    )


@kernel_op(dim=1)
@wp.kernel(enable_backward=False, module="unique")
def check_room(count: wp.array[int], capacity: int, has_room: wp.array[bool]):
    """An error would make every step on a GPU wait. An example says this once, as a state of NaN touches nothing."""
    has_room[0] = count[0] <= capacity
    if count[0] > capacity:
        wp.printf(
            "rigid_body_step: %d contact points do not fit in max_contacts=%d, so the result is NaN. Raise it.\n",
            count[0],
            capacity,
        )


@functools.cache
def link_wrenches_op(dtype: np.dtype) -> Op:
    """Sums the contacts' forces and torques on each link, about its origin. A second link of -1 is scenery."""
    vec3 = types_in(dtype).vec3

    @wp.kernel(module="unique")
    def link_wrenches(
        rows: wp.array[int],
        links: wp.array2d[int],
        points: wp.array[vec3],
        forces: wp.array[vec3],
        torques: wp.array[vec3],
        origins: wp.array[vec3],
        force: wp.array[vec3],
        torque: wp.array[vec3],
    ):
        for c in range(rows.shape[0]):
            first, second = links[rows[c], 0], links[rows[c], 1]
            force[first] += forces[c]
            torque[first] += torques[c] + wp.cross(points[c] - origins[first], forces[c])
            if second >= 0:
                force[second] -= forces[c]
                torque[second] -= torques[c] + wp.cross(points[c] - origins[second], forces[c])

    outputs = dict.fromkeys(("force", "torque"), lambda origins: origins.shape)
    return kernel_op(link_wrenches, outputs=outputs, dim=1, check_bounds=False)
