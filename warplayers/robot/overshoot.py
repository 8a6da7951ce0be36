"""How far spheres reach outside a union of convex solids.

A sphere's reach outside any one solid bounds this, but loosely where the others fill that space. A search over ever
smaller cubes tightens the bound: a distance grows by no more than the step that is taken.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from warplayers.robot.convex import Point, Polytope

_SAMPLES = 40_000
_TOLERANCE = 0.03
_MOST_CUBES = 5000
_OCTANTS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


class SolidUnion:
    def __init__(self, solids: Sequence[Polytope]) -> None:
        random, total = np.random.default_rng(0), sum(solid.size for solid in solids)
        points = []
        for solid in solids:
            count = int(_SAMPLES * solid.size / total)
            points += [solid.vertices, solid.sample_edges(count // 4, random), solid.sample_faces(count, random)]
        self.solids, self.surface = solids, KDTree(np.concatenate(points), leafsize=64, compact_nodes=False)
        self.slack = max(solid.slack for solid in solids)

    def overshoot(self, center: Point, radius: float, bound: float, enough: float) -> float:
        """An upper bound that is no worse than `bound`. The search does not try to go below `enough`."""
        cubes, half = center[None], radius  # Their middles, and half their edge.
        while 0 < len(cubes) <= _MOST_CUBES and enough < bound:
            half /= 2
            half_diagonal = half * np.sqrt(3)
            cubes = (cubes[:, None] + half * _OCTANTS).reshape(-1, 3)
            lengths = np.linalg.norm(cubes - center, axis=1)
            meets_sphere = lengths <= radius + half_diagonal
            cubes, lengths = cubes[meets_sphere], lengths[meets_sphere]
            # A cube's middle, moved into the sphere, comes no farther from any point that the two share.
            shrink = radius / np.maximum(lengths, radius)
            distances = self._distances(center + (cubes - center) * shrink[:, None])
            farthest = distances.max(initial=0)
            enough = max(enough, (1 + _TOLERANCE) * farthest)
            bound = min(bound, max(enough, farthest + half_diagonal))
            cubes = cubes[distances + half_diagonal > enough]
        return bound

    def _distances(self, points: Float[np.ndarray, "N 3"]) -> Float[np.ndarray, " N"]:
        """Upper bounds on the distances to the colliders."""
        is_outside = np.ones(len(points), bool)
        for solid in self.solids:
            is_outside[is_outside] = ~solid.contains(points[is_outside])
        distances = np.full(len(points), self.slack)
        distances[is_outside] += self.surface.query(points[is_outside])[0]
        return distances
