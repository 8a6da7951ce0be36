"""Has MuJoCo compile an MJCF file, whether or not its meshes and textures are there.

A small box, the *stand-in*, takes the place of each mesh file that is absent, or that MuJoCo has no need to read.
"""

import itertools
import math
import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from warplayers._support.checks import brief, unit
from warplayers._support.transforms import NO_ROTATION, Transform, Vector, from_wxyz
from warplayers.robot import xmlfile
from warplayers.robot.topology import MAX_LINKS, check_counts

_MAX_INCLUDE_DEPTH = 32
_NAN = re.compile(r"(?:^|\s)[+-]?nan(?:\s|$)", re.IGNORECASE)
# A box that lies on its principal axes in MuJoCo's order, so that its geoms stay exactly where the file puts them.
_STAND_IN = b"".join(
    b"v %f %f %f\n" % v for v in itertools.product((-1 / 64, 1 / 64), (-1 / 32, 1 / 32), (-1 / 16, 1 / 16))
)
_STAND_IN_SUFFIX = " (stand-in).obj"


class MeshAsset(NamedTuple):
    """A <mesh> that names a file."""

    file: str  # As written.
    scale: Vector
    reference: Transform  # The pose in the file of the frame that the scale applies in.
    path: Path = Path()  # Where MuJoCo looks for it.


class Compiled(NamedTuple):
    model: Any  # A mujoco.MjModel.
    name: str
    mesh_files: dict[int, MeshAsset]  # By the mesh's id.
    unshaped_geoms: dict[int, int]  # Those whose shape needs an absent mesh file, with the mesh's id.
    unweighed_bodies: set[int]  # Their inertia would have come from such geoms.
    unread_height_fields: set[int]  # Their files are absent or unreadable.


def compile_mjcf(mujoco: ModuleType, source: xmlfile.Source) -> Compiled:
    text = xmlfile.read_text(source)
    root = xmlfile.parse(text)
    if root.tag not in ("mujoco", "mujocoinclude"):
        hint = " This is URDF: use Robot.from_urdf." if root.tag == "robot" else ""
        raise ValueError(f"An MJCF file's top tag is <mujoco>, but this file's is {brief(root.tag)}.{hint}")
    path = xmlfile.location(source)
    _Survey(path.parent).size(root, path)
    # MuJoCo goes by the extension and reads only UTF-8, so it gets the decoded text under a name that it accepts.
    # It would serve that text for a namesake in any folder too, so no included file may have this name.
    name = f"{path} (decoded).xml"
    try:
        spec = mujoco.MjSpec.from_file(name, include={name: text.encode()})
        return _compile(mujoco, spec)
    except (ValueError, mujoco.FatalError) as error:
        raise ValueError(f"MuJoCo refuses the file. {' '.join(str(error).split())}") from None


class _Size(NamedTuple):
    parts: int  # Bodies, geoms and sites.
    attachments: int  # An <attach> copies at most the whole of a <model>.
    largest_model: int

    @property
    def total(self) -> int:
        return self.parts + self.attachments * self.largest_model


class _Survey:
    """Goes through a file and those that it includes, before MuJoCo can spend unbounded time or memory on them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.open: list[str] = []
        self.sizes: dict[str, _Size] = {}

    def size(self, root: xmlfile.Element, path: Path) -> _Size:
        """An upper bound on the bodies and geoms that the file makes."""
        self.open.append(os.path.realpath(path))
        parts = attachments = largest_model = 0
        stack = [(root, 1)]
        while stack:
            element, copies = stack.pop()
            for key, value in element.items():
                if key != "name" and _NAN.search(value):
                    raise ValueError(f"line {element.line}: <{element.tag} {key}={brief(value)}> holds a NaN.")
            if element.tag in ("replicate", "composite", "flexcomp"):
                counts = re.findall(r"[0-9]{1,12}", element.get("count", ""))[:3]
                copies *= math.prod(max(int(count), 1) for count in counts)
                check_counts(copies=copies)
            if element.tag in ("include", "model") and (inner := self._included(element, path)):
                if element.tag == "include":
                    parts += copies * inner.parts
                    attachments += copies * inner.attachments
                    largest_model = max(largest_model, inner.largest_model)
                else:
                    largest_model = max(largest_model, inner.total)
            elif element.tag in ("body", "geom", "site", "composite", "flexcomp"):
                parts += copies
            elif element.tag == "attach":
                attachments += copies
            stack += [(child, copies) for child in xmlfile.children(element, "*")]
        self.open.pop()
        size = _Size(parts, attachments, largest_model)
        if size.total > MAX_LINKS:
            raise ValueError(f"The file makes {size.total:,} bodies, geoms and sites, and the limit is {MAX_LINKS:,}.")
        return size

    def _included(self, element: xmlfile.Element, including: Path) -> _Size | None:
        name = element.get("file", "")
        found = [path for path in (self.folder / name, including.parent / name) if os.path.isfile(path)]
        if not found:
            return None  # MuJoCo reports it.
        path, key = found[0], os.path.realpath(found[0])
        if key in self.open or len(self.open) > _MAX_INCLUDE_DEPTH:
            fault = "includes itself" if key in self.open else f"is more than {_MAX_INCLUDE_DEPTH} includes deep"
            raise ValueError(f"line {element.line}: {brief(name)} {fault}.")
        if key not in self.sizes and (element.tag == "include" or path.suffix == ".xml"):
            folder = self.folder
            if element.tag == "model":  # Its own includes count from its folder.
                self.folder = path.parent
            with xmlfile.prefixed(name):
                self.sizes[key] = self.size(xmlfile.parse(xmlfile.read_text(path)), path)
            self.folder = folder
        return self.sizes.get(key)


def _compile(mujoco: ModuleType, spec: Any) -> Compiled:
    _drop_appearance(spec)
    # These would remove bodies, and geoms whose absent meshes must be traced to their bodies.
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    # Muscles are not read, and finding their ranges takes a simulation that stand-in meshes can upset.
    spec.compiler.LRopt.mode = mujoco.mjtLRMode.mjLRMODE_NONE
    # Most files state their inertias, and then no mesh needs to be read.
    geoms = spec.geoms if spec.meshes else []  # MuJoCo takes quadratic time to list them.
    needed = {geom.meshname for geom in geoms if _gives_inertia(mujoco, geom) or _is_fitted(mujoco, geom)}
    assets = {mesh.name: _asset(mesh) for mesh in spec.meshes if mesh.file}
    _stand_in_for([mesh for mesh in spec.meshes if mesh.file and mesh.name not in needed], spec)

    absent, unread = set(), set()
    while True:
        attempt = spec.copy()
        try:
            model = attempt.compile()
            break
        except ValueError as error:
            meshes, fields = _assets_at_fault(str(error), spec)
            if not meshes and not fields:
                raise
            unread |= {field.name for field in fields}
            for field in fields:
                field.file, field.nrow, field.ncol, field.userdata = "", 2, 2, [0.0] * 4
            absent |= {mesh.name for mesh in meshes}
            _stand_in_for(meshes, spec)

    unshaped = [geom for geom in attempt.geoms if geom.meshname in absent] if absent else []
    unweighed = {geom.parent.id for geom in unshaped if _gives_inertia(mujoco, geom)}
    if unweighed and spec.compiler.settotalmass > 0:
        unweighed = set(range(1, model.nbody))
    files = {model.mesh(name).id: asset._replace(path=_path_of(model, name)) for name, asset in assets.items()}
    meshes_of = {geom.id: model.mesh(geom.meshname).id for geom in unshaped}
    return Compiled(model, spec.modelname, files, meshes_of, unweighed, {model.hfield(name).id for name in unread})


def _asset(mesh: Any) -> MeshAsset:
    with xmlfile.prefixed(f"mesh {brief(mesh.name)}"):
        quaternion = unit(from_wxyz(mesh.refquat), 4, "'refquat'") if mesh.refquat.any() else NO_ROTATION
    return MeshAsset(mesh.file, tuple(mesh.scale), (tuple(mesh.refpos), quaternion))


def _path_of(model: Any, mesh: str) -> Path:
    start = model.mesh_pathadr[model.mesh(mesh).id]
    path = os.fsdecode(model.paths[start:].partition(b"\0")[0])
    return Path(path.removesuffix(_STAND_IN_SUFFIX)).absolute()


def _readers_of(file: str, assets: list[Any]) -> list[Any]:
    """The assets that read `file`, a path to which MuJoCo may have added folders, or from which it stripped them."""
    path = Path(file).parts
    namesakes = [asset for asset in assets if Path(asset.file).name == path[-1]]
    own = [tuple(part for part in Path(os.path.normpath(asset.file)).parts if part != "..") for asset in namesakes]
    endings = [parts for parts in own if path[-len(parts) :] == parts]
    if not endings:
        return namesakes
    longest = max(endings, key=len)
    return [asset for asset, parts in zip(namesakes, own, strict=True) if parts == longest]


def _assets_at_fault(error: str, spec: Any) -> tuple[list[Any], list[Any]]:
    """The meshes whose file is absent by MuJoCo's error, and the height fields whose file is absent or unreadable."""
    fields = [field for field in spec.hfields if field.file]
    if unopened := re.search(r"Error opening file '(.+)'", error):
        meshes = [mesh for mesh in spec.meshes if mesh.file and not mesh.file.endswith(_STAND_IN_SUFFIX)]
        return _readers_of(unopened[1], meshes), _readers_of(unopened[1], fields)
    return [], [field for field in fields if f"Element name '{field.name}'" in error]


def _drop_appearance(spec: Any) -> None:
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for light in spec.lights:
        light.texture = ""
    for element in (*spec.textures, *spec.skins):
        spec.delete(element)


def _stand_in_for(meshes: list[Any], spec: Any) -> None:
    """Deleting a mesh would break the geoms, contact pairs and sensors that name it.

    The stand-in is a file in memory that is named after the real one, so MuJoCo still works out the path.
    """
    for mesh in meshes:
        mesh.file, mesh.content_type = mesh.file + _STAND_IN_SUFFIX, ""
        mesh.scale, mesh.refpos, mesh.refquat = [1.0] * 3, [0.0] * 3, [1.0, 0.0, 0.0, 0.0]
    # MuJoCo looks the name up with only its ASCII letters in lower case.
    names = [Path(mesh.file).name.encode().lower().decode() for mesh in meshes]
    spec.assets = dict(spec.assets) | dict.fromkeys(names, _STAND_IN)


def _is_fitted(mujoco: ModuleType, geom: Any) -> bool:
    """Whether it is a primitive that takes its size from a mesh."""
    return bool(geom.meshname) and geom.type not in (mujoco.mjtGeom.mjGEOM_MESH, mujoco.mjtGeom.mjGEOM_SDF)


def _gives_inertia(mujoco: ModuleType, geom: Any) -> bool:
    body = geom.parent
    rule, (first_group, last_group) = body.compiler.inertiafromgeom, body.compiler.inertiagrouprange
    rules = mujoco.mjtInertiaFromGeom
    from_geoms = rule == rules.mjINERTIAFROMGEOM_TRUE or (
        rule == rules.mjINERTIAFROMGEOM_AUTO and not body.explicitinertial
    )
    has_mass = (geom.density if math.isnan(geom.mass) else geom.mass) > 0
    return from_geoms and has_mass and first_group <= geom.group <= last_group and body.name != "world"
