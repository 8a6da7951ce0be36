"""The meshes and height fields of a compiled MJCF file.

MuJoCo moves each mesh to its centre of mass and principal axes, and moves its geoms to make up for that. Finding those
takes the triangles, which are not read yet. So the move is undone: a mesh stays in the frame that its author gave it.
"""

import contextlib
import os
from typing import Any

import numpy as np

from warplayers._support.extras import require
from warplayers._support.transforms import Transform, from_wxyz, rotation_matrix
from warplayers.robot.mjcf_compile import Compiled
from warplayers.shapes import simple_meshes
from warplayers.shapes.files import Part
from warplayers.shapes.files.surface import NO_TRIANGLES
from warplayers.shapes.mesh import Mesh
from warplayers.shapes.sources import MeshFile, MeshSource, affine

_COMMON_FORMATS = (".obj", ".stl")


def centring(model: Any, mesh: int) -> Transform:
    """The pose of the frame that MuJoCo has moved a mesh to, in the mesh's own."""
    return tuple(model.mesh_pos[mesh].tolist()), from_wxyz(model.mesh_quat[mesh])


def mesh_source(compiled: Compiled, mesh: int) -> Mesh | MeshSource:
    asset = compiled.mesh_files.get(mesh)
    if asset is None:
        return _compiled_mesh(compiled.model, mesh)
    if not os.path.isfile(asset.path):
        fault = (
            f"the mesh {asset.file!r} was not found at '{asset.path}'.\n"
            "Put it there, or name its folder in the MJCF file's <compiler meshdir=...>."
        )
        return MeshSource(asset.file, fault=fault)
    position, quaternion = asset.reference
    matrix = np.diag(asset.scale) @ rotation_matrix(quaternion).T
    file = MjcfMeshFile.at(asset.path)
    return MeshSource(asset.file, file, affine(matrix, -matrix @ position))


def height_field(model: Any, field: int) -> Mesh:
    """MuJoCo's rows run along x, and it splits each cell along the same diagonal as `Mesh.terrain`."""
    rows, columns = model.hfield_nrow[field], model.hfield_ncol[field]
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns)
    vertices, faces = simple_meshes.terrain(heights.T, 1.0)
    half_x, half_y, top, _ = model.hfield_size[field]
    return Mesh(vertices * np.array([2 * half_x / (columns - 1), 2 * half_y / (rows - 1), top]), faces, is_terrain=True)


class MjcfMeshFile(MeshFile):
    """MuJoCo reads what only it has a meaning for: its own formats, such as MSH, and bare vertices."""

    @property
    def _is_common(self) -> bool:
        return self.path.suffix.lower() in _COMMON_FORMATS

    def read_mesh(self) -> Mesh:
        if not self._is_common:
            return self._read_with_mujoco()
        try:
            return super().read_mesh()
        except ValueError as error:
            # A file of vertices with no faces stands for their convex hull. MuJoCo would misread other faults.
            if NO_TRIANGLES in str(error):
                with contextlib.suppress(ValueError):
                    return self._read_with_mujoco()
            raise

    def read_parts(self) -> list[Part]:
        with contextlib.suppress(ValueError):
            return super().read_parts() if self._is_common else []
        return []

    def _read_with_mujoco(self) -> Mesh:
        mujoco = require("mujoco", extra="mjcf", needed_by=f"The mesh '{self.path}'")
        spec = mujoco.MjSpec()
        spec.assets = {self.path.name: self.path.read_bytes()}
        # As a shell, a flat mesh has an inertia too.
        shell = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
        spec.add_mesh(name="mesh", file=self.path.name, inertia=shell)
        try:
            return _compiled_mesh(spec.compile(), 0)
        except (ValueError, mujoco.FatalError) as error:
            raise ValueError(f"MuJoCo refuses '{self.path}'. {' '.join(str(error).split())}") from None


def _compiled_mesh(model: Any, mesh: int) -> Mesh:
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    position, quaternion = centring(model, mesh)
    return Mesh(vertices @ rotation_matrix(quaternion).T + position, faces)
