"""A mesh's convex hull as a mesh. That of a file is found when it is first used."""

import functools
import hashlib

import numpy as np

from warplayers.shapes.mesh import Mesh
from warplayers.shapes.sources import MeshSource


def convex_hull(source: Mesh | MeshSource) -> Mesh | MeshSource:
    if isinstance(source, Mesh):
        return _hull(source)
    return HullSource(source.name, source.file, source.transform, source.fault, source.fault_type)


class HullSource(MeshSource):
    """Pickles name this class."""

    @property
    def _digest(self) -> bytes:
        return hashlib.sha256(b"hull" + super()._digest).digest()

    def required_mesh(self, owner: str) -> Mesh:
        return _hull(super().required_mesh(owner))


@functools.lru_cache(maxsize=256)
def _hull(mesh: Mesh) -> Mesh:
    from warplayers.robot.convex import Polytope  # SciPy is slow to import.

    solid = Polytope(mesh.vertices)
    a, b, c = (solid.vertices - solid.vertices.mean(axis=0))[solid.triangles.T]
    faces_outwards = (np.cross(b - a, c - a) * a).sum(axis=1, keepdims=True) > 0  # Qhull winds them either way.
    return Mesh(solid.vertices, np.where(faces_outwards, solid.triangles, solid.triangles[:, ::-1]))
