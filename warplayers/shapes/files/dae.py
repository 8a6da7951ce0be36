"""COLLADA files, in metres and with their axes as written.

`pycollada` decodes the meshes' primitives. Its loader of whole documents is not used: that drops an object whose
material is broken, ignores how an accessor lays out its array, and turns NaN into 0.
"""

import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

import numpy as np

from warplayers._support.extras import require
from warplayers.shapes.files import polygons, text
from warplayers.shapes.files.surface import (
    Color,
    Surface,
    as_color,
    check_indices,
    in_single_precision,
    of_one_color,
    placed,
    welded,
)

_TRANSFORM_SIZES = {"matrix": 16, "translate": 3, "rotate": 4, "scale": 3, "lookat": 9, "skew": 7}
# Real files have "--" inside comments, a licence above the declaration, and names that are not escaped.
_WITHOUT_CONTENT = re.compile(r"<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)", re.DOTALL)
_UNESCAPED = re.compile(r"&(?!#?\w+;)|[\0-\x08\x0b\x0c\x0e-\x1f]")

# The name that a primitive gives its material, its vertices, and its faces.
_Primitive = tuple[str | None, np.ndarray, np.ndarray]


def read(path: Path) -> Surface:
    collada = require("collada", extra="mesh", needed_by="Mesh.load")
    root = _parsed(text.document(path.read_bytes()))
    if root.tag != "COLLADA":
        raise ValueError(f"Its outermost element is <{root.tag}>, not <COLLADA>.")
    return welded(_Document(root, collada).objects())


def _parsed(document: str) -> Element:
    """The root element. Namespaces are dropped: each version has its own, and extensions leave theirs undeclared."""
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, attributes: builder.start(tag.rpartition(":")[2], attributes)
    parser.EndElementHandler = lambda tag: builder.end(tag.rpartition(":")[2])
    parser.CharacterDataHandler = builder.data
    document = _WITHOUT_CONTENT.sub(lambda match: "\n" * match[0].count("\n"), document)
    try:
        parser.Parse(_UNESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", document), True)
    except expat.ExpatError as error:
        raise ValueError(f"It is not well-formed XML ({error}). Export it anew.") from None
    return builder.close()


class _Document:
    def __init__(self, root: Element, collada: ModuleType) -> None:
        self._root, self._collada = root, collada
        self._by_url = {(each.tag, unquote(f"#{each.get('id')}")): each for each in root.iterfind(".//*[@id]")}
        self._meshes: dict[Element, list[_Primitive]] = {}
        self._local_transforms: dict[Element, np.ndarray] = {}
        self._unit = _unit(root, 1.0)

    def objects(self) -> Iterator[Surface]:
        chosen = self._root.find("scene/instance_visual_scene")
        if chosen is not None:
            scene: Element | None = self._find("visual_scene", chosen.get("url"))
        else:
            scene = self._root.find("library_visual_scenes/visual_scene")
        if scene is None:
            raise ValueError("It has no <visual_scene> to place its meshes.")
        for library in ("library_visual_scenes", "library_nodes", "library_geometries"):
            for element in self._root.iterfind(library):
                self._check_unit(element)
        return self._objects_under([scene])

    def _objects_under(self, lineage: list[Element]) -> Iterator[Surface]:
        """The objects in the last node of `lineage`, which starts at the scene."""
        for child in lineage[-1]:
            if child.tag in ("node", "instance_node"):
                node = child if child.tag == "node" else self._find("node", child.get("url"))
                if node in lineage:
                    raise ValueError(f"The node '{node.get('id')}' holds an instance of itself.")
                yield from self._objects_under([*lineage, node])
            elif child.tag == "instance_geometry":
                yield from self._instance(child, lineage)
            elif child.tag == "instance_controller":
                raise ValueError(
                    "Skins and morphs (<instance_controller>) are not supported. Export it without them, or as glTF."
                )

    def _instance(self, instance: Element, lineage: list[Element]) -> Iterator[Surface]:
        geometry = self._find("geometry", instance.get("url"))
        world = np.diag([self._unit, self._unit, self._unit, 1.0])
        for element in (*lineage, geometry):
            world = world @ self._local_transform(element)
        if geometry not in self._meshes:
            self._meshes[geometry] = list(self._primitives(geometry))
        materials = {bound.get("symbol"): bound.get("target") for bound in instance.iter("instance_material")}
        for symbol, vertices, faces in self._meshes[geometry]:
            yield placed(of_one_color(vertices, faces, self._color(materials.get(symbol))), world)

    def _local_transform(self, element: Element) -> np.ndarray:
        """Read only on the way to a mesh, so that what is unsupported in a camera's or a light's does no harm."""
        if element not in self._local_transforms:
            self._check_unit(element)
            steps = [_transform(step) for step in element if step.tag in _TRANSFORM_SIZES]
            self._local_transforms[element] = functools.reduce(np.matmul, steps, np.eye(4))
        return self._local_transforms[element]

    def _primitives(self, geometry: Element) -> Iterator[_Primitive]:
        for kind in ("convex_mesh", "brep"):
            if geometry.find(kind) is not None:
                raise ValueError(f"The geometry '{geometry.get('id')}' is a <{kind}>. Export it as a <mesh>.")
        if geometry.find("mesh/polygons/ph") is not None:
            raise ValueError("Polygons with holes (<ph>) are not supported. Export it with its faces triangulated.")
        vertices = None
        for element in geometry.iterfind("mesh/*"):
            is_surface = element.tag in ("triangles", "tristrips", "trifans", "polylist", "polygons")
            if is_surface and _index_lists(element):
                if vertices is None:
                    vertices = self._positions(geometry)
                # Vertices take the order in which the faces first use them.
                faces = _faces(self._collada, element, vertices)
                used, first = np.unique(faces, return_index=True)
                used = used[np.argsort(first)]
                renumbered = np.zeros(len(vertices), np.int64)
                renumbered[used] = np.arange(len(used))
                yield element.get("material"), vertices[used], renumbered[faces]

    def _positions(self, geometry: Element) -> np.ndarray:
        url = _child(geometry, "mesh/vertices/input[@semantic='POSITION']").get("source")
        # Exporters repeat ids from mesh to mesh, so a mesh's own source comes first.
        own = [source for source in geometry.iterfind("mesh/source") if f"#{source.get('id')}" == url]
        source = own[0] if own else self._find("source", url)
        accessor, array = _child(source, "technique_common/accessor"), source.find("float_array")
        numbers = _numbers(self._find("float_array", accessor.get("source")) if array is None else array)
        params = accessor.findall("param")
        # A parameter without a name is skipped.
        columns = [column for column, param in enumerate(params) if param.get("name")]
        if len(columns) != 3:
            raise ValueError(f"The positions '{url}' have {len(columns)} named coordinates, but need 3.")
        offset, stride = int(accessor.get("offset", 0)), int(accessor.get("stride", len(params)))
        if offset < 0 or stride < len(params):
            raise ValueError(f"The accessor of '{url}' has the offset {offset} and the stride {stride}.")
        starts = np.arange(offset, len(numbers) - columns[-1], stride)
        if len(starts) < int(accessor.get("count", 0)):
            raise ValueError(f"The source '{url}' promises {accessor.get('count')} positions, but has {len(starts)}.")
        return in_single_precision(numbers[starts[:, None] + columns])

    def _color(self, material_url: str | None) -> Color | None:
        material = self._get("material", material_url)
        instance = None if material is None else material.find("instance_effect")
        effect = None if instance is None else self._get("effect", instance.get("url"))
        diffuse = None if effect is None else effect.find("profile_COMMON/technique/*/diffuse/*")
        if effect is None or diffuse is None:
            return None
        if diffuse.tag == "param":
            named = {param.get("sid"): param.findtext("float4", "") for param in effect.iter("newparam")}
            return as_color(named.get(diffuse.get("ref"), "").split())
        return as_color((diffuse.text or "").split())

    def _get(self, tag: str, url: str | None) -> Element | None:
        return self._by_url.get((tag, unquote(url or "")))

    def _find(self, tag: str, url: str | None) -> Element:
        if (element := self._get(tag, url)) is None:
            raise ValueError(f"It refers to the <{tag}> '{url}', which is not in this file. Export it as one file.")
        return element

    def _check_unit(self, element: Element) -> None:
        if _unit(element, self._unit) != self._unit:
            raise ValueError(f"A <{element.tag}> has a <unit> of its own, which is not supported. Export it in one.")


def _index_lists(element: Element) -> list[Element]:
    return [each for each in element.iterfind("p") if each.text and not each.text.isspace()]


def _faces(collada: ModuleType, element: Element, vertices: np.ndarray) -> np.ndarray:
    # Each corner has an index for every input. The last input tells how many; no other matters but the vertex.
    corner = _child(element, "input[@semantic='VERTEX']")
    last = max(int(each.get("offset", 0)) for each in element.iterfind("input"))
    plain = Element(element.tag)
    for offset in (corner.get("offset", "0"), str(last)):
        ElementTree.SubElement(plain, "input", semantic="VERTEX", source="#vertices", offset=offset)
    lists = _index_lists(element)
    if element.tag in ("triangles", "polylist") and len(lists) > 1:
        raise ValueError(f"A <{element.tag}> has {len(lists)} <p> elements, but may have only one.")
    plain.extend([*element.iterfind("vcount"), *lists])

    library = collada.Collada()
    library.tag = str  # our tags have no namespace
    source = collada.source.FloatSource("positions", vertices.ravel(), ("X", "Y", "Z"), xmlnode=plain)
    kinds = {"polylist": collada.polylist.Polylist, "polygons": collada.polygons.Polygons}
    kind = kinds.get(element.tag, collada.triangleset.TriangleSet)
    try:
        primitive = kind.load(library, {"vertices": {"POSITION": source}}, plain)
    except collada.DaeError as error:
        raise ValueError(f"A <{element.tag}> has bad indices. {error.msg}.") from None
    except ValueError:
        raise ValueError(f"The indices of a <{element.tag}> do not make whole faces. Export it anew.") from None
    if primitive.vertex_index is None:
        return np.zeros((0, 3), np.int64)
    corners = primitive.vertex_index.astype(np.int64)
    check_indices(corners, len(vertices))
    if element.tag not in kinds:
        return corners
    sizes = primitive.vcounts.astype(np.int64)
    if sizes.sum() != len(corners):
        raise ValueError(f"A <{element.tag}> promises {sizes.sum()} corners, but has {len(corners)}.")
    return polygons.split(vertices, *polygons.without_points_and_lines(corners, sizes))


def _transform(step: Element) -> np.ndarray:
    values, size = _numbers(step), _TRANSFORM_SIZES[step.tag]
    if len(values) != size:
        raise ValueError(f"A <{step.tag}> has {len(values)} numbers, but needs {size}.")
    matrix = np.eye(4)
    if step.tag == "matrix":
        matrix[:3] = values.reshape(4, 4)[:3]
    elif step.tag == "translate":
        matrix[:3, 3] = values
    elif step.tag == "scale":
        matrix[:3, :3] = np.diag(values)
    elif step.tag == "rotate":
        cross, angle = np.cross(np.eye(3), _direction(values[:3])), math.radians(values[3])
        matrix[:3, :3] += math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
    elif step.tag == "lookat":
        eye, target, up = values.reshape(3, 3)
        back = _direction(eye - target)
        right = _direction(np.cross(up, back))
        matrix[:3] = np.stack([right, np.cross(back, right), back, eye], axis=1)
    elif values[0]:
        raise ValueError("The transform <skew> is not supported. Export it with its transforms as matrices.")
    return matrix


def _direction(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1.0)


def _unit(element: Element, default: float) -> float:
    """The metres in a unit of length."""
    unit = element.find("asset/unit")
    if unit is None:
        return default
    try:
        metres = float(unit.get("meter", 1))
    except ValueError:
        metres = math.nan
    if not 0 < metres < math.inf:
        raise ValueError(
            f"Its <unit meter=\"{unit.get('meter')}\"> needs a positive number, with '.' as the decimal mark."
        )
    return metres


def _numbers(element: Element) -> np.ndarray:
    try:
        return np.array((element.text or "").split(), float)
    except ValueError as error:
        raise ValueError(f"A <{element.tag}> needs numbers, with '.' as the decimal mark ({error}).") from None


def _child(element: Element, path: str) -> Element:
    if (child := element.find(path)) is None:
        raise ValueError(f"A <{element.tag}> lacks its {path}.")
    return child
