"""Reads an MJCF file's floor and scenery."""

from typing import Any

from warplayers._support.transforms import compose
from warplayers.robot.hull_source import convex_hull
from warplayers.robot.mjcf_contacts import Contacts
from warplayers.robot.mjcf_file import GROUND_SHAPES, MjcfFile
from warplayers.shapes.collider import Collider
from warplayers.shapes.scene import Scene


def read_scene(file: MjcfFile, contacts: Contacts) -> Scene | None:
    geoms = contacts.touched_scenery()
    readable = [geom for geom in geoms if file.shape(geom) != "sdf" and not lacks_its_file(file, geom)]
    shapes = [Collider(**_geometry(file, geom), **contacts.collider_arguments(geom)) for geom in readable]
    return Scene(shapes) if shapes else None


def lacks_its_file(file: MjcfFile, geom: int) -> bool:
    if file.shape(geom) == "hfield":
        return file.model.geom_dataid[geom] in file.compiled.unread_height_fields
    return file.shape(geom) == "mesh" and Collider(**file.geometry(geom))._missing_file is not None


def _geometry(file: MjcfFile, geom: int) -> dict[str, Any]:
    shape = file.shape(geom)
    if shape in GROUND_SHAPES:
        return ground_geometry(file, geom)
    geometry = file.geometry(geom)
    return geometry | {"_source": convex_hull(geometry["_source"])} if shape == "mesh" else geometry


def ground_geometry(file: MjcfFile, geom: int) -> dict[str, Any]:
    """The arguments of a `Collider` or a `Visual`, for a plane or a height field on a body that stands still."""
    position, quaternion = compose(file.static_pose(file.model.geom_bodyid[geom]), file.geom_pose(geom))
    pose = {"position": position, "quaternion": quaternion}
    if file.shape(geom) == "plane":
        return {"shape": "plane", **pose}
    return {"shape": "mesh", "mesh": file.height_field(int(file.model.geom_dataid[geom])), **pose}
