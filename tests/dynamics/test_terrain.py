"""Bodies slide, roll and rest on triangles."""

import numpy as np
import pytest

import warplayers as wl
from tests.collision.contact_worlds import terrain, unwelded
from tests.dynamics.bodies import (
    ALONG_X,
    ALONG_Y,
    BALL,
    CAPSULE,
    CUBE,
    CUBE_HULL,
    CYLINDER,
    FIRM,
    GRAVITY,
    UPRIGHT,
    assert_still,
    dropped,
)

SHAPES = {  # A collider, the height of its centre, and how it is turned.
    "ball": (BALL, 0.05, UPRIGHT),
    "capsule": (CAPSULE, 0.03, ALONG_X),
    "cube": (CUBE, 0.05, UPRIGHT),
    "hull": (CUBE_HULL, 0.05, (0, 0, 0.5)),
    "cylinder": (CYLINDER, 0.05, UPRIGHT),
    "wheel": (CYLINDER, 0.05, ALONG_Y),
    "ellipsoid": (wl.Collider("ellipsoid", (0.16, 0.12, 0.06)), 0.03, UPRIGHT),
}
FLAT = terrain(lambda x, y: 0.0, cells=40)


def placed(name, x=0.0, y=0.0, lift=0.0):
    collider, height, turn = SHAPES[name]
    return [(collider, (x, y, height + lift), turn)]


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_a_body_slides_over_a_flat_mesh_as_over_the_ground(name):
    options = {"velocity": (1.0, 0.3, 0), "friction": 0.05}
    on_mesh = dropped(placed(name, -0.6), 1.0, scene=unwelded(FLAT), **options)
    on_ground = dropped(placed(name, -0.6), 1.0, **options)
    np.testing.assert_allclose(on_mesh.position, on_ground.position, atol=2e-5)
    np.testing.assert_allclose(on_mesh.velocity, on_ground.velocity, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("curvature", [0.1, -0.1])
def test_a_body_slides_over_a_gently_curved_mesh_without_catching(name, curvature):
    mesh = unwelded(terrain(lambda x, y: curvature * ((x + 0.6) ** 2 + y * y) / 2, cells=40))
    paths = dropped(placed(name, -0.6, lift=0.0), 0.7, velocity=(1.0, 0.3, 0), friction=0.0, scene=mesh)
    position, velocity = paths.position[50:, 0], paths.velocity[50:, 0]
    energy = GRAVITY * position[:, 2] + (velocity**2).sum(axis=1) / 2
    assert np.ptp(energy) < 0.005
    assert np.abs(np.diff(velocity[:, :2], axis=0)).max() < 0.003
    surface = curvature * ((position[:, 0] + 0.6) ** 2 + position[:, 1] ** 2) / 2
    depth = SHAPES[name][1] + surface - position[:, 2]
    assert depth.min() > 0 and depth.max() < 1.5e-3  # One point sinks by 1 mm under this weight.


@pytest.mark.slow
@pytest.mark.parametrize("slope", [0.05, 0.3, 1.5])
@pytest.mark.parametrize("shape", ["valley", "pit"])
def test_a_ball_rests_at_the_bottom(shape, slope):
    mesh = terrain(lambda x, y: slope * (np.abs(x) + (shape == "pit") * np.abs(y)), cells=8, spacing=0.1)
    height = 0.05 * np.sqrt(1 + slope**2 * (2 if shape == "pit" else 1))
    paths = dropped([(BALL, (0, 0, height + 0.01), UPRIGHT)], 2.0, scene=mesh, **FIRM)
    assert_still(paths)
    np.testing.assert_allclose(paths.position[-1, 0], (0, 0, height), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cube", "hull", "cylinder"])
@pytest.mark.parametrize("roughness", [0.0005, 0.005])
def test_bodies_come_to_rest_on_rough_ground_without_sinking(name, roughness):
    rng = np.random.default_rng(0)
    mesh = terrain(lambda x, y: roughness * rng.normal(size=x.shape), cells=40, spacing=0.04)
    bodies = [placed(name, x, y, 0.03)[0] for x in (-0.4, 0.01, 0.43) for y in (-0.3, 0.31)]
    drag = {f"free_body{index}": 0.01 for index in range(len(bodies))}  # Nothing else stops a rim from rolling.
    paths = dropped(bodies, 6.0, scene=mesh, max_contacts=200, damping=drag, **FIRM)
    assert_still(paths)
    np.testing.assert_allclose(paths.position[-1, :, 2], 0.05, atol=3 * roughness)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ball", "capsule", "cube"])
@pytest.mark.parametrize("mesh", [FLAT, wl.Mesh(wl.Mesh.box(2.0).vertices - (0, 0, 1), wl.Mesh.box().faces)])
def test_a_body_that_starts_inside_is_pushed_out(name, mesh):
    paths = dropped(placed(name, 0.01, 0.02, lift=-0.15), 2.0, scene=mesh)
    np.testing.assert_allclose(paths.position[-1, 0, 2], SHAPES[name][1], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ball", "capsule", "cube"])
@pytest.mark.parametrize("side", [1, -1])
def test_a_sheet_stops_a_body_from_either_side(name, side):
    collider, height, turn = SHAPES[name]
    sheet = wl.Mesh(FLAT.vertices, FLAT.faces, is_terrain=False)
    paths = dropped([(collider, (0.01, 0.02, side * 0.5), turn)], 1.5, scene=sheet, gravity=(0, 0, -side * GRAVITY))
    np.testing.assert_allclose(paths.position[-1, 0, 2], side * height, atol=1e-3)
