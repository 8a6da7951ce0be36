"""A collider as a convex polytope in its link's frame, on the host."""

import functools
import itertools

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import nnls
from scipy.spatial import ConvexHull

from warplayers._support.transforms import rotation_matrix
from warplayers.shapes.collider import Collider

# As a share of a shape's size: a flat one is made this thick, and radii grow by as much to outweigh rounding.
ROUNDING = 1e-6
_SMALLEST_SIZE = 1e-6
_CYLINDER_SIDES = 96
_BALL_CORNERS = 800
_MOST_HEIGHTS = 2**20  # Of points above faces, that are held in memory at once.

Point = Float[np.ndarray, "3"]
Points = Float[np.ndarray, "_ 3"]


class Polytope:
    """The convex hull of `points`. It holds a collider, and reaches at most `slack` outside it.

    The inside is where `normals @ x <= offsets`, and `size` is the greatest extent along a principal axis.
    """

    vertices: Float[np.ndarray, "V 3"]
    triangles: Int[np.ndarray, "T 3"]
    edges: Int[np.ndarray, "E 2"]
    normals: Float[np.ndarray, "F 3"]
    offsets: Float[np.ndarray, " F"]

    def __init__(self, points: Points, slack: float = 0.0) -> None:
        center = points.mean(axis=0)
        axes = np.linalg.eigh((points - center).T @ (points - center))[1].T
        self.size = max(float(np.ptp(points @ axes.T, axis=0).max()), _SMALLEST_SIZE)
        thickness = ROUNDING * self.size
        for axis in axes:
            if np.ptp(points @ axis) < thickness:
                points = np.concatenate([points - thickness * axis, points + thickness * axis])
                slack += thickness
        # Qhull sees the points stretched to a round shape, so that a thin one is no harder than any other.
        stretch = axes / np.ptp(points @ axes.T, axis=0)[:, None]
        hull = ConvexHull((points - center) @ stretch.T, qhull_options="Q12")
        planes = np.unique(hull.equations, axis=0)
        normals = planes[:, :3] @ stretch
        lengths = np.linalg.norm(normals, axis=1)
        self.normals = normals / lengths[:, None]
        self.offsets = self.normals @ center - planes[:, 3] / lengths
        self.vertices = points[hull.vertices]
        self.triangles = np.searchsorted(hull.vertices, hull.simplices)
        self.edges = _edges_of(self.triangles)
        self.slack = slack

    def signed_distance(self, point: Point) -> float:
        """An upper bound on the signed distance from the point to the collider, which is off by at most `slack`."""
        height = float((self.normals @ point - self.offsets).max())
        if height <= 0:
            return height + self.slack
        # Scaled to sum to one, these weights give the nearest point of the hull.
        to_vertices = self.vertices - point
        matrix = np.vstack([to_vertices.T / self.size, np.ones(len(to_vertices))])
        weights, _ = nnls(matrix, np.array([0.0, 0.0, 0.0, 1.0]))
        return float(np.linalg.norm(weights @ to_vertices) / weights.sum()) + self.slack

    def touches(self, other: Points) -> bool:
        """Whether it meets the convex hull of these points: whether some mean of each's points is the same."""
        center = self.vertices.mean(axis=0)
        is_own = np.arange(len(self.vertices) + len(other)) < len(self.vertices)
        signed_points = np.concatenate([self.vertices - center, center - other]) / self.size
        # The two weighted sums cancel, and each one's weights sum to one.
        _, residual = nnls(np.vstack([signed_points.T, is_own, ~is_own]), np.array([0.0, 0.0, 0.0, 1.0, 1.0]))
        return residual < ROUNDING

    def contains(self, points: Float[np.ndarray, "N 3"]) -> Bool[np.ndarray, " N"]:
        is_inside = ((points >= self.vertices.min(axis=0)) & (points <= self.vertices.max(axis=0))).all(axis=1)
        in_box = np.flatnonzero(is_inside)
        for block in np.array_split(in_box, 1 + len(in_box) * len(self.normals) // _MOST_HEIGHTS):
            is_inside[block] = (points[block] @ self.normals.T <= self.offsets).all(axis=1)
        return is_inside

    @functools.cached_property
    def areas(self) -> Float[np.ndarray, " T"]:
        a, b, c = self.vertices[self.triangles.T]
        return np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2

    def sample_faces(self, count: int, random: np.random.Generator) -> Float[np.ndarray, "count 3"]:
        corners = self.vertices[random.choice(self.triangles, count, p=self.areas / self.areas.sum())]
        return np.einsum("nc,ncx->nx", random.dirichlet(np.ones(3), count), corners)

    def sample_edges(self, count: int, random: np.random.Generator) -> Float[np.ndarray, "count 3"]:
        starts, ends = self.vertices[self.edges.T]
        lengths = np.linalg.norm(ends - starts, axis=1)
        chosen = random.choice(len(lengths), count, p=lengths / lengths.sum())
        return starts[chosen] + random.random((count, 1)) * (ends - starts)[chosen]

    def sample_inside(self, count: int, random: np.random.Generator) -> Float[np.ndarray, "count 3"]:
        center = self.vertices.mean(axis=0)
        return center + np.cbrt(random.random((count, 1))) * (self.sample_faces(count, random) - center)

    def clipped(self, normals: Float[np.ndarray, "planes 3"], offsets: Float[np.ndarray, " planes"]) -> Points:
        """Points whose convex hull is the part where `normals @ x <= offsets`. The normals have unit length."""
        points = self.vertices
        while len(points) and len(normals):
            heights = points @ normals.T - offsets
            highest = heights.max(axis=0)
            if highest.max() <= 0:
                break
            if heights.min(axis=0).max() > 0:
                return points[:0]
            deepest = highest.argmax()
            edges = self.edges if points is self.vertices else _hull_edges(points)
            points = _cut(points, edges, heights[:, deepest])
            is_left = (highest > 0) & (np.arange(len(normals)) != deepest)
            normals, offsets = normals[is_left], offsets[is_left]
        return points


def enclosing_polytope(collider: Collider, owner: str) -> Polytope:
    """For any shape that has a size or a mesh."""
    size, slack = np.array(collider.size), 0.0
    if collider.shape == "mesh":
        mesh = collider._required_mesh(owner)
        points = np.asarray(mesh.vertices, np.float64)
    elif collider.shape == "box":
        points = np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * size
    elif collider.shape == "cylinder":
        angles = np.linspace(0, 2 * np.pi, _CYLINDER_SIDES, endpoint=False)
        reach = size[0] / np.cos(np.pi / _CYLINDER_SIDES)
        points = np.array([(reach * np.cos(a), reach * np.sin(a), z * size[1]) for a in angles for z in (-0.5, 0.5)])
        slack = reach - size[0]
    else:
        radii = size / 2 if collider.shape == "ellipsoid" else size[:1]
        points = _ball_vertices() * radii
        slack = (np.linalg.norm(_ball_vertices()[0]) - 1) * radii.max()
        if collider.shape == "capsule":
            end = np.array([0, 0, size[1] / 2])
            points = np.concatenate([points - end, points + end])
    return Polytope(points @ rotation_matrix(collider.quaternion).T + collider.position, float(slack))


@functools.cache
def _ball_vertices() -> Points:
    """A Fibonacci lattice, grown until its hull holds the unit ball."""
    steps = np.arange(_BALL_CORNERS) + 0.5
    z, angle = 1 - 2 * steps / _BALL_CORNERS, np.pi * (1 + np.sqrt(5)) * steps
    points = np.column_stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])
    inradius = -ConvexHull(points).equations[:, 3].max()
    return points / inradius


def _edges_of(triangles: Int[np.ndarray, "T 3"]) -> Int[np.ndarray, "E 2"]:
    """Each edge once, in sorted order."""
    ends = np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)).astype(np.int64)
    count = triangles.max() + 1
    keys = np.sort(ends[:, 0] * count + ends[:, 1])
    is_first = np.diff(keys, prepend=-1) > 0
    return np.column_stack(np.divmod(keys[is_first], count))


def _hull_edges(points: Points) -> Int[np.ndarray, "E 2"]:
    """Segments among which are the edges of the points' hull, however flat that is."""
    if len(points) < 8:
        return np.column_stack(np.triu_indices(len(points)))
    centered = points - points.mean(axis=0)
    # Qhull's joggle copes with any degeneracy. It is seeded, and far smaller than ROUNDING.
    return _edges_of(ConvexHull(centered / (np.abs(centered).max() or 1.0), qhull_options="QJ").simplices)


def _cut(points: Float[np.ndarray, "V 3"], edges: Int[np.ndarray, "E 2"], heights: Float[np.ndarray, " V"]) -> Points:
    """The edges' ends that are not above a plane, and where the edges cross it."""
    ends, is_above = np.flatnonzero(np.bincount(edges.ravel())), heights > 0
    a, b = edges[is_above[edges[:, 0]] != is_above[edges[:, 1]]].T
    share = heights[a] / (heights[a] - heights[b])
    return np.concatenate([points[ends[~is_above[ends]]], points[a] + share[:, None] * (points[b] - points[a])])
