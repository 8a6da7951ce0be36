"""Robots, scenes and their motion in a browser. viser is imported only when something is shown."""

from warplayers.viewer.show import Viewer, view

__all__ = ["Viewer", "view"]
