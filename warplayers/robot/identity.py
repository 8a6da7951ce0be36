"""The digest by which robots compare and hash. It reads no mesh file."""

import dataclasses
import hashlib
from typing import Any

from warplayers.robot.parts import Link


def digest(content: dict[str, Any]) -> bytes:
    """Of the repr of a robot's checked fields, and of what that repr leaves out."""
    unprinted = {
        "links": [_identity(link) for link in content["links"]],
        "joints from MJCF": [joint._is_from_mjcf for joint in content["joints"]],
        "scene": None if content["scene"] is None else content["scene"]._digest,
    }
    return hashlib.sha256(repr(content | unprinted).encode()).digest()


def _identity(link: Link) -> list[Any]:
    """The link's fields, with digests in place of its shapes, whose reprs do not tell one mesh from another."""
    values = {field.name: getattr(link, field.name) for field in dataclasses.fields(link)}
    digests = {name: [shape._digest for shape in values[name]] for name in ("colliders", "visuals")}
    return [*(values | digests).values(), [collider._overshoot for collider in link.colliders]]
