# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, attr-defined, operator, assignment"
# mypy: disable-error-code="return-value, type-var, call-arg"
"""The structs in which the contact kernels take the shapes, and the functions that place those in the world.

A shape's *number* is its index among the C colliders, or C plus its index in the scene. The ground is the scene's last.
"""

import functools
from typing import NamedTuple

import warp as wp

from warplayers.collision.convex_kernels import Hulls, Shape, hull, primitive
from warplayers.shapes.kernel_types import MESH


class ShapeFunctions(NamedTuple):
    Shapes: type
    Nodes: type
    Velocities: type
    numbers_in: wp.Function
    placed_shape: wp.Function


@functools.cache
def shape_functions(real: type) -> ShapeFunctions:
    vec3, mat33 = wp.types.vector(3, real), wp.types.matrix((3, 3), real)

    @wp.struct
    class Group:
        kinds: wp.array[int]
        positions: wp.array[vec3]
        rotations: wp.array[mat33]
        sizes: wp.array[vec3]

    @wp.struct
    class Shapes:
        colliders: Group  # Their poses are on their nodes.
        nodes: wp.array[int]
        hull_indices: wp.array[int]
        hulls: Hulls
        pairs: wp.array[wp.vec2i]
        margins: wp.array[real]  # One for each row.
        scene: Group

    @wp.struct
    class Nodes:
        position: wp.array[vec3]
        axes: wp.array[mat33]  # As rows.

    @wp.struct
    class Velocities:
        linear: wp.array[vec3]  # Of each node's origin.
        angular: wp.array[vec3]

    @wp.func
    def numbers_in(shapes: Shapes, row: int) -> wp.vec2i:
        """The row's two shapes. After the pairs of colliders, each collider has a row for each shape of the scene."""
        if row < shapes.pairs.shape[0]:
            return shapes.pairs[row]
        rest, width = row - shapes.pairs.shape[0], shapes.scene.kinds.shape[0]
        return wp.vec2i(rest // width, shapes.nodes.shape[0] + rest % width)

    @wp.func(inline=True)
    def placed_shape(shapes: Shapes, nodes: Nodes, number: int) -> Shape:
        """A collider's mesh gives a HULL, and a scene's a MESH, whose `index` counts within the scene."""
        index = number - shapes.nodes.shape[0]
        if index >= 0:
            kind, size = shapes.scene.kinds[index], shapes.scene.sizes[index]
            position, rotation = wp.vec3d(shapes.scene.positions[index]), wp.mat33d(shapes.scene.rotations[index])
        else:
            kind, size = shapes.colliders.kinds[number], shapes.colliders.sizes[number]
            node = shapes.nodes[number]
            axes = wp.mat33d(nodes.axes[node])
            position = wp.vec3d(nodes.position[node]) + wp.vec3d(shapes.colliders.positions[number]) * axes
            rotation = wp.transpose(axes) * wp.mat33d(shapes.colliders.rotations[number])
            if kind == MESH:
                return hull(shapes.hulls, shapes.hull_indices[number], position, rotation)
        shape = primitive(kind, wp.vec3d(size), position, rotation)
        shape.index = index
        return shape

    return ShapeFunctions(Shapes, Nodes, Velocities, numbers_in, placed_shape)
