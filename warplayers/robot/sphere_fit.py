"""Covers the convex solids of one link with spheres.

A sphere of radius r reaches `r + d` outside a convex solid, where d is the signed distance of its centre c. So to hold
a point p it must overshoot by `|p - c| + d`, which is the point's *need*. A point's *owner* is the sphere of which it
needs least, and the centres are placed to minimise

    max over points p of (min over spheres of (|p - c| + d)).

That is done on sample points, and proves nothing. The proof is in the radii. The spheres' power diagram splits space
into convex cells, one for each sphere, and a sphere that holds the corners of its cell's part of a solid holds all of
that part. Those corners are also where the samples were too sparse, so they join them for the next round.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial.distance import cdist

from warplayers.robot.convex import ROUNDING, Points, Polytope

_SAMPLES = 8000
_CORNERS_PER_CELL = 30
_STEPS = 40
_MOST_POLISHES = 5

Centers = Float[np.ndarray, "N 3"]


class _Schedule(NamedTuple):
    """Of one descent, in shares of the overshoot. The step shrinks to zero, and the smooth maximum gets sharper."""

    step: float
    first_width: float
    last_width: float


_ROUGH = _Schedule(0.4, 0.2, 0.05)
_FINE = _Schedule(0.08, 0.04, 0.015)
_FINEST = _Schedule(0.02, 0.015, 0.005)


class Cover(NamedTuple):
    centers: Centers
    radii: Float[np.ndarray, " N"]
    overshoots: Float[np.ndarray, " N"]  # Upper bounds, from the one solid in which each centre is deepest.
    holds: Bool[np.ndarray, "N solids"]  # Marks the solids that reach into a sphere's cell.


class Fit:
    """The spheres of one link, as they are added and improved.

    Attributes:
        estimate: Their overshoot, if the samples were all that they had to hold.
    """

    def __init__(self, solids: Sequence[Polytope]) -> None:
        self.solids = solids
        self.normals = np.concatenate([solid.normals for solid in solids])
        self.offsets = np.concatenate([solid.offsets - solid.slack for solid in solids])
        self.solid_of_face = np.repeat(np.arange(len(solids)), [len(solid.normals) for solid in solids])
        self.first_faces = np.searchsorted(self.solid_of_face, np.arange(len(solids)))
        self.rounding = ROUNDING * max(solid.size for solid in solids)
        self.samples = _samples(solids)
        self.corners = np.empty((0, 3))
        self.centers = self.samples.mean(axis=0, keepdims=True)
        self._settle()

    def add(self, count: int) -> None:
        """Puts each new sphere on the way from the worst sample to the sphere that holds it."""
        needs = self._needs(self.samples, self.centers)
        owners, least = needs.argmin(axis=1), needs.min(axis=1)
        for _ in range(count):
            worst = least.argmax()
            point, scale = self.samples[worst], max(least[worst], self.rounding) / 5
            candidates = point + np.linspace(0, 0.9, 7)[:, None] * (self.centers[owners[worst]] - point)
            after = np.minimum(self._needs(self.samples, candidates), least[:, None])
            best = np.exp((after - least[worst]) / scale).sum(axis=0).argmin()  # By a smooth maximum of the needs.
            owners = np.where(after[:, best] < least, len(self.centers), owners)
            least = after[:, best]
            self.centers = np.vstack([self.centers, candidates[best]])
        self._settle()

    def cover(self) -> Cover:
        """The least radii with which the spheres hold their cells."""
        distances = np.array([min(solid.signed_distance(center) for solid in self.solids) for center in self.centers])
        # Spheres that cover at all cover their own cells, so the diagram is that of about the radii to come.
        planned = np.maximum(self.estimate - distances, 0)
        radii = np.zeros(len(self.centers))
        holds = np.zeros((len(self.centers), len(self.solids)), bool)
        corners = []
        for index, center in enumerate(self.centers):
            if (cell := _power_cell(self.centers, planned, index)) is None:
                continue
            parts = [solid.clipped(*cell) for solid in self.solids]
            holds[index] = [len(part) > 0 for part in parts]
            points = np.concatenate(parts)
            reach = np.linalg.norm(points - center, axis=1)
            radii[index] = reach.max(initial=0)
            corners.append(points[np.argsort(-reach)[:_CORNERS_PER_CELL]])
        self.corners = np.concatenate([self.corners, *corners])
        radii = np.maximum(radii, -distances) + self.rounding
        return Cover(self.centers, radii, radii + distances, holds)

    def polish(self) -> None:
        """Moves the spheres to suit the corners that `cover` has found."""
        self.centers = self._descend(self.centers, _FINEST)
        self.estimate = self._overshoot(self.centers)

    def _settle(self) -> None:
        """Descends from where the spheres are, and from an even spread, which escapes many a local minimum."""
        starts = (self.centers, _spread(self._first_samples(), len(self.centers)))
        best = min((self._descend(start, _ROUGH) for start in starts), key=self._overshoot)
        self.centers = self._descend(min(best, self.centers, key=self._overshoot), _FINE)
        self.estimate = self._overshoot(self.centers)

    def _first_samples(self) -> Points:
        return self.samples[: 200 + 25 * len(self.centers)]

    def _hardest_samples(self, centers: Centers, width: float) -> Points:
        """Some of those that come within `width` of needing the most."""
        least = self._needs(self.samples, centers).min(axis=1)
        count = 50 + 8 * len(centers)
        return self.samples[least >= least.max() - width][-count:]

    def _overshoot(self, centers: Centers) -> float:
        return float(self._needs(np.concatenate([self.samples, self.corners]), centers).min(axis=1).max())

    def _needs(self, points: Float[np.ndarray, "P 3"], centers: Centers) -> Float[np.ndarray, "P N"]:
        """The overshoot with which each sphere would hold each point."""
        heights = centers @ self.normals.T - self.offsets
        return cdist(points, centers) + self._above_solids(heights).min(axis=1)

    def _above_solids(self, heights: Float[np.ndarray, "N faces"]) -> Float[np.ndarray, "N solids"]:
        """The greatest height above each solid's faces, which inside it is the signed distance."""
        return np.maximum.reduceat(heights, self.first_faces, axis=1)

    def _descend(self, centers: Centers, schedule: _Schedule) -> Centers:
        """Adam, which steps over the objective's many kinks where a line search stops at them."""
        points = np.concatenate([self._first_samples(), self.corners])
        unit = max(self._overshoot(centers), self.rounding)
        mean, square = np.zeros_like(centers), np.zeros((len(centers), 1))
        for step, width in enumerate(np.geomspace(schedule.first_width, schedule.last_width, _STEPS)):
            if step % 10 == 0:
                points = np.concatenate([points, self._hardest_samples(centers, 2 * unit * width)])
            gradient = self._gradient(points, centers, unit * width)
            mean = 0.7 * mean + 0.3 * gradient
            square = 0.9 * square + 0.1 * (gradient * gradient).sum(axis=1, keepdims=True)
            size = np.sqrt(square / (1 - 0.9 ** (step + 1))) + 0.02 / len(centers)
            centers = centers - unit * schedule.step * (1 - step / _STEPS) * mean / size
        return centers

    def _gradient(self, points: Points, centers: Centers, width: float) -> Float[np.ndarray, "N 3"]:
        """Of the overshoot, with its maxima over points and over faces smoothed by `width`."""
        heights = centers @ self.normals.T - self.offsets
        if len(self.solids) > 1:
            deepest = self._above_solids(heights).argmin(axis=1)
            heights[self.solid_of_face != deepest[:, None]] = -np.inf
        distances, face_weights = _soft_maximum(heights, width / 2)
        needs = cdist(points, centers) + distances
        owners = needs.argmin(axis=1)
        _, weights = _soft_maximum(needs[np.arange(len(points)), owners], width)
        away = centers[owners] - points
        lengths = np.maximum(np.sqrt(np.einsum("nx,nx->n", away, away)), 1e-300)
        away *= (weights / lengths)[:, None]
        # Each sphere sums over the points that it owns: first for the term |p - c|, and then for d.
        by_points = np.column_stack([np.bincount(owners, column, len(centers)) for column in away.T])
        by_faces = np.bincount(owners, weights, len(centers))[:, None] * (face_weights @ self.normals)
        return by_points + by_faces


def _soft_maximum(
    values: Float[np.ndarray, "*batch n"], width: float
) -> tuple[Float[np.ndarray, "*batch"], Float[np.ndarray, "*batch n"]]:
    """Along the last axis, with its derivative."""
    largest = values.max(axis=-1, keepdims=True)
    weights = np.exp(np.maximum((values - largest) / width, -60))
    total = weights.sum(axis=-1, keepdims=True)
    return (largest + width * np.log(total))[..., 0], weights / total


def _power_cell(
    centers: Centers, radii: Float[np.ndarray, " N"], index: int
) -> tuple[Float[np.ndarray, "planes 3"], Float[np.ndarray, " planes"]] | None:
    """The normals and offsets of the planes within which `|x - centre|^2 - radius^2` is least for this sphere.

    Of spheres with one centre the first has the cell, and the others get None.
    """
    to_centers = centers - centers[index]
    lengths = np.linalg.norm(to_centers, axis=1)
    if not lengths[:index].all():
        return None
    others = lengths > 0
    normals = to_centers[others] / lengths[others, None]
    reach = (lengths[others] ** 2 + (radii[index] ** 2 - radii[others] ** 2)) / (2 * lengths[others])
    return normals, normals @ centers[index] + reach


def _spread(points: Points, count: int) -> Float[np.ndarray, "count 3"]:
    """The means of `count` clusters: a few rounds of k-means, from points that lie far apart."""
    centers, nearest = np.empty((count, 3)), np.full(len(points), np.inf)
    for index in range(count):
        centers[index] = points[nearest.argmax()]
        nearest = np.minimum(nearest, cdist(centers[index, None], points)[0])
    for _ in range(8):
        owners = cdist(points, centers).argmin(axis=1)
        for index in np.unique(owners):
            centers[index] = points[owners == index].mean(axis=0)
    return centers


def _samples(solids: Sequence[Polytope]) -> Points:
    """Points of the solids, in an order in which any first few are spread over all."""
    random = np.random.default_rng(0)
    sizes = np.array([solid.size for solid in solids])
    vertices, others = [], []
    for solid, count in zip(solids, np.ceil(_SAMPLES / 8 * sizes / sizes.sum()).astype(int), strict=True):
        vertices.append(random.permutation(solid.vertices)[: max(count, 8)])
        others += [
            solid.sample_edges(2 * count, random),
            solid.sample_faces(2 * count, random),
            solid.sample_inside(3 * count, random),
        ]
    shuffled = random.permutation(np.concatenate(vertices))
    return np.concatenate([shuffled[:100], random.permutation(np.concatenate([shuffled[100:], *others]))])


def share_spheres(fits: Sequence[Fit], count: int) -> list[Cover]:
    """Covers with `count` spheres in all, of which each further one goes to the link that overshoots most."""
    while (left := count - sum(len(fit.centers) for fit in fits)) > 0:
        neediest = max(fits, key=lambda fit: fit.estimate)
        # A link that has many takes several at once, which saves time, but not so many that others go without.
        neediest.add(max(1, min(len(neediest.centers) // 4, left, 2 * left // len(fits))))
    covers = [fit.cover() for fit in fits]
    polishes = [0] * len(fits)
    while True:
        worst = int(np.argmax([cover.overshoots.max() for cover in covers]))
        if polishes[worst] == _MOST_POLISHES:
            return covers
        polishes[worst] += 1
        fits[worst].polish()
        covers[worst] = min(covers[worst], fits[worst].cover(), key=lambda cover: cover.overshoots.max())
