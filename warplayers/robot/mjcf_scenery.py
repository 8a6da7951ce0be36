"""Reads an MJCF file's floor and scenery."""

from typing import Any

import numpy as np

from warplayers._support.transforms import compose
from warplayers.robot.hull_source import convex_hull
from warplayers.robot.mjcf_contacts import Contacts
from warplayers.robot.mjcf_file import GROUND_SHAPES, MjcfFile
from warplayers.shapes import simple_meshes
from warplayers.shapes.collider import Collider
from warplayers.shapes.mesh import Mesh
from warplayers.shapes.scene import Scene


def read_scene(file: MjcfFile, contacts: Contacts) -> Scene | None:
    geoms = [geom for geom in contacts.scenery if contacts.touches_a_link(geom)]
    readable = [geom for geom in geoms if file.shape(geom) != "sdf" and not lacks_its_file(file, geom)]
    shapes = [Collider(**_geometry(file, geom), **contacts.collider_arguments(geom)) for geom in readable]
    return Scene(shapes) if shapes else None


def lacks_its_file(file: MjcfFile, geom: int) -> bool:
    if file.shape(geom) == "hfield":
        return file.model.geom_dataid[geom] in file.compiled.unread_height_fields
    return file.shape(geom) == "mesh" and Collider(**file.geometry(geom))._missing_file is not None


def _geometry(file: MjcfFile, geom: int) -> dict[str, Any]:
    shape = file.shape(geom)
    if shape not in GROUND_SHAPES:
        geometry = file.geometry(geom)
        return geometry | {"_source": convex_hull(geometry["_source"])} if shape == "mesh" else geometry
    position, quaternion = compose(file.static_pose(file.model.geom_bodyid[geom]), file.geom_pose(geom))
    pose = {"position": position, "quaternion": quaternion}
    if shape == "plane":
        return {"shape": "plane", **pose}
    return {"shape": "mesh", "mesh": _height_field(file.model, file.model.geom_dataid[geom]), **pose}


def _height_field(model: Any, field: int) -> Mesh:
    """MuJoCo's rows run along x, and it splits each cell along the same diagonal as `Mesh.terrain`."""
    rows, columns = model.hfield_nrow[field], model.hfield_ncol[field]
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns)
    vertices, faces = simple_meshes.terrain(heights.T, 1.0)
    half_x, half_y, top, _ = model.hfield_size[field]
    return Mesh(vertices * np.array([2 * half_x / (columns - 1), 2 * half_y / (rows - 1), top]), faces, is_terrain=True)
