"""Reads what a saved page draws, from the messages in it. Those that need a browser are in `test_browser.py`."""

import base64
import re
from pathlib import Path

import msgspec
import numpy as np
import zstandard
from scipy.spatial.transform import Rotation


class Recording:
    """The nodes of the page's scene, by their paths, at any time."""

    def __init__(self, path: Path) -> None:
        packed = base64.b64decode(re.search(r'__VISER_EMBED_DATA__="([^"]+)"', path.read_text(encoding="utf-8"))[1])
        data = zstandard.decompress(packed[8:])
        end = 8 + int.from_bytes(data[:8], "little")
        content, self._buffers = msgspec.msgpack.decode(data[8:end]), []
        for length in content["binaryBufferLengths"]:
            start = end + -end % 8
            end = start + length
            self._buffers.append(data[start:end])
        self.duration, self._messages = content["durationSeconds"], content["messages"]
        self.times = sorted({time for time, _ in self._messages})

    def nodes(self, prefix: str, time: float = 0.0) -> list[dict]:
        """The properties of each node whose path starts with `/world` and then `prefix`."""
        nodes = {}
        for sent, message in self._messages:
            name = message.get("name", "")
            if sent <= time + 1e-9 and name.startswith(f"/world{prefix}"):
                pose = {key: message[key] for key in ("position", "wxyz") if key in message}
                changes = message.get("props", {}) | message.get("updates", {}) | pose
                node = nodes.setdefault(name, {"name": name, "position": (0, 0, 0)})
                node.update({key: self._decoded(value) for key, value in changes.items()})
        return list(nodes.values())

    def vertices(self, prefix: str, time: float = 0.0) -> np.ndarray:
        """`(copies, V, 3)`: where the vertices of those rigid bodies are."""
        placed = []
        for node in self.nodes(prefix, time):
            turns = Rotation.from_quat(node["batched_wxyzs"].reshape(-1, 4), scalar_first=True).as_matrix()
            scales = 1 if node["batched_scales"] is None else node["batched_scales"].reshape(-1, 1, 3)
            vertices = (scales * node["vertices"].reshape(1, -1, 3)) @ turns.mT
            placed.append(vertices + node["batched_positions"].reshape(-1, 1, 3))
        return np.concatenate(placed, axis=1)

    @property
    def camera(self) -> np.ndarray:
        """Where it starts."""
        return np.array(
            next(each["position"] for _, each in self._messages if each["type"] == "SetCameraPositionMessage")
        )

    @property
    def groups(self) -> set[str]:
        """The kinds of things that are drawn, such as "robot" and "points"."""
        return {node["name"].split("/")[2] for node in self.nodes("/")}

    def _decoded(self, value):
        if isinstance(value, dict) and "__binary_index" in value:
            return np.frombuffer(self._buffers[value["__binary_index"]], value["dtype"])
        return value


def box(points: np.ndarray) -> np.ndarray:
    """The lower and the upper corner."""
    return np.array([points.reshape(-1, 3).min(axis=0), points.reshape(-1, 3).max(axis=0)])
