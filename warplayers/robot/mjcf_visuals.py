"""Reads what an MJCF file's bodies and its world look like."""

import numpy as np

from warplayers._support.transforms import Vector
from warplayers.robot.mjcf_contacts import Contacts
from warplayers.robot.mjcf_file import GROUND_SHAPES, MjcfFile
from warplayers.robot.mjcf_scenery import ground_geometry, lacks_its_file
from warplayers.robot.parts import Visual

# MuJoCo's viewer shows this many groups of geoms at first.
_DRAWN_GROUPS = 3
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)
_WHITE = (1.0, 1.0, 1.0, 1.0)


def body_visuals(file: MjcfFile, contacts: Contacts, body: int) -> list[Visual]:
    """The geoms that MuJoCo draws; or if it draws none of this body's, those that are there only to be seen."""
    colors = {geom: _color(file, geom) for geom in file.geoms_of(body) if file.shape(geom) not in GROUND_SHAPES}
    visible = [geom for geom, color in colors.items() if color is None or color[3] > 0]
    shown = [geom for geom in visible if file.model.geom_group[geom] < _DRAWN_GROUPS]
    shown = shown or [geom for geom in visible if geom not in contacts.solid]
    return [Visual(**file.geometry(geom), color=colors[geom]) for geom in shown]


def scenery_visuals(file: MjcfFile, contacts: Contacts) -> list[Visual]:
    """The world's visuals, and every plane and height field that stands still, in the world's frame."""
    visuals = body_visuals(file, contacts, 0)
    ground_types = file.mujoco.mjtGeom.mjGEOM_PLANE.value, file.mujoco.mjtGeom.mjGEOM_HFIELD.value
    for geom in np.flatnonzero(np.isin(file.model.geom_type, ground_types)).tolist():
        if file.is_static(file.model.geom_bodyid[geom]) and not lacks_its_file(file, geom):
            color = _color(file, geom)
            # A white ground is there to carry a texture, which is not read.
            visuals.append(Visual(**ground_geometry(file, geom), color=None if color == _WHITE else color))
    return visuals


def _color(file: MjcfFile, geom: int) -> Vector | None:
    """A geom's own colour overrides its material's, unless it is the default."""
    rgba, material = file.model.geom_rgba[geom], file.model.geom_matid[geom]
    if tuple(rgba) == _DEFAULT_RGBA:
        if material < 0:
            return None
        rgba = file.model.mat_rgba[material]
    # Through text, a float32 gives back the decimal that was written.
    return tuple(float(str(x)) for x in np.clip(rgba, 0, 1))
