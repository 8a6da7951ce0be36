"""Reads a URDF's colliders and visuals. No fault in a mesh or in a link's looks keeps the robot from loading."""

from pathlib import Path
from typing import Any

import numpy as np

from warplayers._support import checks
from warplayers._support.checks import brief
from warplayers._support.transforms import Vector
from warplayers.robot.parts import Collider, Visual
from warplayers.robot.urdf_paths import MeshFinder
from warplayers.robot.urdf_values import first_child, read_number, read_numbers, read_origin, read_string
from warplayers.robot.xmlfile import Element, children
from warplayers.shapes.sources import MeshSource, affine


class ShapeReader:
    """Reads the shapes of one file's links, and notes in `faults` what it has to pass over."""

    def __init__(self, robot: Element, path: Path, package_dirs: list[Path]) -> None:
        self.faults: list[str] = []
        self.finder = MeshFinder(path, package_dirs, (mesh.get("filename", "") for mesh in robot.iter("mesh")))
        visuals = [visual for link in children(robot, "link") for visual in children(link, "visual")]
        # A material that one visual defines may be named by another.
        materials = [material for owner in (robot, *visuals) for material in children(owner, "material")]
        self.colors = {material: color for material in materials if (color := self._color(material))}
        # Of materials with one name, the first holds.
        self.named_colors = {
            name: color for material, color in reversed(self.colors.items()) if (name := material.get("name"))
        }

    def collider(self, collision: Element, friction: float | None) -> Collider:
        return Collider(**self._geometry(collision), **read_origin(collision), friction=friction)

    def visuals(self, link: Element) -> list[Visual]:
        visuals = []
        for visual in children(link, "visual"):
            material = first_child(visual, "material")
            color = self.colors.get(material) or self.named_colors.get(material.get("name", ""))
            try:
                visuals.append(Visual(**self._geometry(visual), **read_origin(visual), color=color))
            except ValueError as error:
                self.faults.append(f"line {visual.line}: a visual of {brief(link.get('name'))} is left out: {error}")
        return visuals

    def _color(self, material: Element) -> Vector | None:
        color = first_child(material, "color")
        if "rgba" not in color.attrib:
            return None
        try:
            count = 3 if len(color.attrib["rgba"].split()) == 3 else 4
            return checks.color(read_numbers(color, "rgba", count), "<color rgba>")
        except ValueError as error:
            self.faults.append(f"line {color.line}: a colour is left out: {error}")
            return None

    def _geometry(self, owner: Element) -> dict[str, Any]:
        geometry = next(iter(children(first_child(owner, "geometry"), "*")), Element("other"))
        shape = geometry.tag.removeprefix("drake:")
        if shape == "sphere":
            return {"shape": shape, "size": read_number(geometry, "radius")}
        if shape in ("capsule", "cylinder"):
            return {"shape": shape, "size": (read_number(geometry, "radius"), read_number(geometry, "length"))}
        if shape == "box":
            return {"shape": shape, "size": read_numbers(geometry, "size", 3)}
        if shape == "mesh":
            return {"shape": shape, "_source": self._source(geometry)}
        return {"shape": "other"}

    def _source(self, mesh: Element) -> MeshSource:
        try:
            name = read_string(mesh, "filename")
            scale: Vector
            if len(mesh.get("scale", "").split()) == 1:
                scale = (read_number(mesh, "scale"),) * 3
            else:
                scale = read_numbers(mesh, "scale", 3, (1.0, 1.0, 1.0))
        except ValueError as error:
            name = mesh.get("filename", "")
            fault = f"the mesh {name!r} on line {mesh.line} of its URDF cannot be used: {error}"
            return MeshSource(name, fault=fault, fault_type=ValueError)
        return self.finder.source(name, affine(np.diag(scale)))
