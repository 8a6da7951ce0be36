"""Finds the mesh files that a URDF names. It looks only on this machine, and opens none of them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from urllib.request import url2pathname

from warplayers._support.arguments import warn
from warplayers._support.checks import brief
from warplayers.shapes.sources import Affine, MeshFile, MeshSource

# model:// is Gazebo's word for package://.
_IN_PACKAGE = re.compile(r"(?:package|model)://+([^/]+)/+(.+)", re.IGNORECASE | re.DOTALL)
# file: is also written without its slashes.
_URL = re.compile(r"(?:(?P<scheme>[a-z][a-z0-9+.-]+)://|file:)(?P<path>.*)", re.IGNORECASE | re.DOTALL)


def checked_package_dirs(value: Any) -> list[Path]:
    entries = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if isinstance(value, dict) or not all(isinstance(entry, str | os.PathLike) for entry in entries):
        raise TypeError(f"'package_dirs' must be a folder or a sequence of folders, but is {brief(value)}.")
    folders = [Path(entry).expanduser().absolute() for entry in entries]
    for folder in folders:
        if not os.path.isdir(folder):
            warn(f"'package_dirs' holds '{folder}', which is not a folder.")
    return folders


class MeshFinder:
    """Looks for the meshes of the URDF at the absolute `path`. `names` are all that it mentions."""

    def __init__(self, path: Path, package_dirs: list[Path], names: Iterable[str]) -> None:
        self.package_dirs = package_dirs
        # A workspace often holds links to the files of its packages, so both ends of a link count.
        self.own_folders = list(
            dict.fromkeys([Path(os.path.abspath(path)).parent, Path(os.path.realpath(path)).parent])
        )
        ancestors = [folder for own in self.own_folders for folder in (own, *own.parents)]
        self.roots = list(dict.fromkeys([*package_dirs, *ancestors]))
        self.packages = {match[1] for name in names if (match := _IN_PACKAGE.fullmatch(_tidied(name)))}
        self.files: dict[str, MeshFile | None] = {}

    def source(self, name: str, transform: Affine) -> MeshSource:
        if name not in self.files:
            path = next(filter(os.path.isfile, self._candidates(_tidied(name))), None)
            self.files[name] = MeshFile.at(path) if path else None
        if file := self.files[name]:
            return MeshSource(name, file, transform)
        return MeshSource(name, fault=f"the mesh {name!r} {self._absence(_tidied(name))}")

    def _candidates(self, name: str) -> Iterator[Path]:
        if match := _IN_PACKAGE.fullmatch(name):
            for folder in self._package_folders(match[1]):
                yield from (folder / match[2], folder / unquote(match[2]))
        else:
            yield from (folder / path for path in _local_paths(name) for folder in self._relative_folders())

    def _package_folders(self, package: str) -> Iterator[Path]:
        for root in self.roots:
            yield root / package
            if root.name == package:
                yield root
        # A package's folder is often renamed, as in a download. Where there are several packages, one's
        # meshes/base.stl must not pass for another's, so the folder has to say which it is.
        yield from (root for root in self.roots if len(self.packages) == 1 or _declares(root, package))

    def _relative_folders(self) -> list[Path]:
        # Many files in a folder urdf/ count from the package that holds it.
        parents = [folder.parent for folder in self.own_folders]
        return list(dict.fromkeys([*self.own_folders, *self.package_dirs, *parents]))

    def _absence(self, name: str) -> str:
        """The end of a sentence that says why the mesh was not found, and the fix."""
        if match := _IN_PACKAGE.fullmatch(name):
            given = "".join(f"in '{folder}', " for folder in self.package_dirs)
            return (
                f"was not found. '{match[1]}/{match[2]}' was looked for {given}in '{self.own_folders[0]}' and in its "
                f"ancestors.\nPass the folder that holds '{match[1]}': wl.Robot.from_urdf(path, package_dirs=[folder])."
            )
        if not (paths := _local_paths(name)):
            return (
                "is a URL, and nothing is fetched.\nDownload it, and name it by a path from the URDF's folder or "
                "from one of package_dirs=."
            )
        if paths[0].is_absolute():
            return (
                f"was not found at '{paths[0]}'.\nCorrect the path, or make it start from the URDF's folder or from "
                "one of package_dirs=."
            )
        folders = ", ".join(f"'{folder}'" for folder in self._relative_folders())
        return (
            f"was not found. It was looked for in {folders}.\n"
            "Pass the folder that it starts from: wl.Robot.from_urdf(path, package_dirs=[folder])."
        )


def _tidied(name: str) -> str:
    return name.strip().replace("\\", "/")


def _local_paths(name: str) -> list[Path]:
    """What a plain path or a file:// URL may mean. The latter is often written unescaped, or with a relative path."""
    url = _URL.fullmatch(name)
    if url is None:
        return [Path(name)]
    scheme, path = (url["scheme"] or "file").lower(), url["path"]
    if scheme in ("package", "model"):  # with no package's name, as in package:///a.stl
        return [Path(unquote(path.lstrip("/"))), Path(path.lstrip("/"))]
    if scheme != "file":
        return []
    path = re.sub("^localhost(?=/)", "", path)
    return [Path(url2pathname(path)), Path(path)]


def _declares(folder: Path, package: str) -> bool:
    """Whether the folder's ROS manifest gives it this name."""
    manifest = folder / "package.xml"
    if not (os.path.isfile(manifest) and os.access(manifest, os.R_OK)):
        return False
    return re.search(rf"<name>\s*{re.escape(package)}\s*</name>", manifest.read_text(errors="replace")) is not None
