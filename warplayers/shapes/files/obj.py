"""Wavefront OBJ files, with the colours of their MTL files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from warplayers._support.arguments import warn
from warplayers.shapes.files import polygons, text
from warplayers.shapes.files.surface import NO_TRIANGLES, Color, Surface, as_color

_FACES = (b"f", b"fo")
_REFUSED = {
    b"call": "includes another file, which is not supported. Export the model as one file",
    **dict.fromkeys(
        (b"surf", b"bsp", b"bzp", b"cdp"), "is a free-form surface, which is not supported. Export it as polygons"
    ),
}
# The format's other statements: they describe appearance, groups, points, lines and curves.
_WITHOUT_TRIANGLES = {
    b"vt", b"vn", b"vp", b"p", b"l", b"g", b"o", b"s", b"mg", b"bevel", b"c_interp", b"d_interp", b"lod", b"maplib",
    b"usemap", b"shadow_obj", b"trace_obj", b"csh", b"cstype", b"deg", b"bmat", b"step", b"curv", b"curv2", b"parm",
    b"trim", b"hole", b"scrv", b"sp", b"end", b"con", b"ctech", b"stech", b"cdc", b"res",
}  # fmt: skip
# A vertex or face in capitals, or with something unseen beside its letter. To skip a vertex would renumber the rest.
_MISSPELT = re.compile(rb"[^ -~]*[vf](?![a-z])", re.IGNORECASE)


def read(path: Path) -> Surface:
    vertices: list[tuple[float, float, float]] = []
    corners: list[int] = []
    sizes: list[int] = []
    libraries: list[list[bytes]] = []
    # Each material in turn, and the number of triangles before it.
    materials: list[bytes | None] = [None]
    starts = [0]
    ahead = []  # The faces that name a vertex which is yet to come.
    unknown = []
    for number, words in _statements(path):
        keyword = words[0]
        if keyword == b"v":
            vertices.append(text.vertex(number, words))
        elif keyword in _FACES:
            polygon = _corners(number, words, len(vertices))
            corners += polygon
            sizes.append(len(polygon))
            if max(polygon) > len(vertices):
                ahead.append((max(polygon), number, words))
        elif keyword in _WITHOUT_TRIANGLES:
            continue
        elif keyword == b"usemtl":
            materials.append(b" ".join(words[1:]))
            starts.append(len(corners) - 2 * len(sizes))
        elif keyword == b"mtllib":
            libraries.append(words[1:])
        elif keyword in _REFUSED:
            raise text.bad_line(number, words, _REFUSED[keyword])
        elif _MISSPELT.match(keyword) and len(re.findall(rb"\d+", b" ".join(words))) >= 3:
            raise text.bad_line(number, words, "must start with 'v' or 'f' in lower case, and a plain space")
        else:
            unknown.append((number, words))

    if not sizes:
        raise ValueError(NO_TRIANGLES)
    for highest, number, words in ahead:
        if highest > len(vertices):
            raise text.bad_line(number, words, f"has an index out of range for {len(vertices)} vertices")
    if unknown:
        warn(
            f"Mesh.load: '{path}' has lines that are not OBJ statements, and they are left out ({len(unknown)} in all)."
            f"\n{text.quoted_line(*unknown[0])} is the first. A comment starts with '#'."
        )
    points = np.array(vertices)
    faces = polygons.split(points, np.array(corners) - 1, np.array(sizes))
    colors = _colors(path.parent, libraries)
    lengths = np.diff([*starts, len(faces)]).tolist()
    runs = [(_named(colors, name), length) for name, length in zip(materials, lengths, strict=True) if length]
    return Surface(points, faces, runs)


def _statements(path: Path) -> Iterator[tuple[int, list[bytes]]]:
    """The words of each statement, after the number of its last line."""
    lines = text.as_utf8(path.read_bytes()).rstrip(b"\0\x1a").splitlines()
    carried = b""
    for number, line in enumerate([*lines, b""], 1):
        line = (_without_comment(line) if b"#" in line else line).rstrip()
        if carried:
            # A name may end in a backslash, as a folder's does on Windows. A vertex or face after it stands alone.
            if line.split()[:1] in ([b"v"], [b"f"], [b"fo"]) and carried.split():
                yield number - 1, carried.split()
            else:
                line = carried + line
            carried = b""
        if line.endswith(b"\\"):
            carried = line[:-1] + b" "
        elif words := line.split():
            yield number, words


def _without_comment(line: bytes) -> bytes:
    """Exporters give names such as "Material #25" and "#ff0000", so there a comment's mark has to stand alone."""
    if line.split()[0] in (b"usemtl", b"newmtl", b"mtllib"):
        return re.split(rb"\s#(?:\s|$)", line)[0]
    return line.partition(b"#")[0]


def _corners(number: int, words: list[bytes], vertices_so_far: int) -> list[int]:
    """A face's vertices, counted from 1."""
    try:
        corners = [int(word.partition(b"/")[0]) for word in words[1:]]
    except ValueError:
        raise text.bad_line(number, words, "needs whole numbers") from None
    if len(corners) < 3:
        raise text.bad_line(number, words, "needs at least three corners")
    if min(corners) < 1:
        corners = [index + vertices_so_far + 1 if index < 0 else index for index in corners]
        if min(corners) < 1:
            raise text.bad_line(number, words, "has an index out of range: the vertices of an OBJ file count from 1")
    return corners


def _colors(folder: Path, libraries: list[list[bytes]]) -> dict[bytes | None, Color | None]:
    """The diffuse colour of each material. The first library that has a material decides, and one may be missing."""
    colors: dict[bytes | None, Color | None] = {}
    for words in libraries:
        # The words are several names by the specification, but exporters also write one name with spaces.
        for name in dict.fromkeys([b" ".join(words), *words]):
            library = folder / os.fsdecode(name.replace(b"\\", b"/"))
            if os.path.isfile(library) and os.access(library, os.R_OK):
                colors = {key: _color(material) for key, material in _materials(library).items()} | colors
    return colors


def _named(colors: dict[bytes | None, Color | None], name: bytes | None) -> Color | None:
    """The colour of a material, whose name may have a comment run into it."""
    return colors.get(name if name is None or name in colors else name.partition(b"#")[0].rstrip())


def _materials(path: Path) -> dict[bytes | None, dict[bytes, list[bytes]]]:
    materials: dict[bytes | None, dict[bytes, list[bytes]]] = {}
    material: dict[bytes, list[bytes]] = {}
    for _, (keyword, *values) in _statements(path):
        if keyword == b"newmtl":
            material = materials[b" ".join(values)] = {}
        material[keyword.lower()] = values
    return materials


def _color(material: dict[bytes, list[bytes]]) -> Color | None:
    diffuse = material.get(b"kd", [])
    if len(diffuse) == 1:
        diffuse = diffuse * 3
    return as_color([*diffuse[:3], *material.get(b"d", [])[-1:]]) if len(diffuse) >= 3 else None
