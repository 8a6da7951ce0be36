import dataclasses
import itertools

import numpy as np
import pytest

import warplayers as wl
from tests.robot.mjcf_texts import BALL, FLOOR, body, both, flags, mjcf, mujoco
from warplayers.robot.contact_laws import ground_laws, pair_laws, scenery_laws

CRATE = wl.Collider("box", (1, 1, 1))


def random_file(seed):
    """Geoms that all overlap, on the world and on static, mocap and moving bodies, with pairs and exclusions."""
    rng = np.random.default_rng(seed)
    words = lambda count: " ".join(map(str, rng.uniform(0.1, 2, count)))
    count = itertools.count()

    def geom(shape='size="9"'):
        contype, conaffinity, priority = rng.integers((4, 4, 2))
        return (
            f'<geom name="g{next(count)}" {shape} contype="{contype}" conaffinity="{conaffinity}" '
            f'priority="{priority}" '
            f'condim="{rng.choice([1, 3, 4, 6])}" friction="{words(3)}" margin="{words(1)}" gap="{words(1)}"/>'
        )

    def pair(first, second):
        sliding, torsional, rolling = words(3).split()
        own = f'condim="{rng.choice([1, 3, 4, 6])}" friction="{sliding} {sliding} {torsional} {rolling} {rolling}"'
        return f'<pair geom1="g{first}" geom2="g{second}" {own} margin="{words(1)}" gap="{words(1)}"/>'

    plane = 'type="plane" size="1 1 1"'
    world = geom(plane) + geom() + f'<body name="table">{geom(plane)}{geom()}{body("lid", geom())}</body>'
    world += (
        f'<body name="hand" mocap="true">{geom(plane)}{geom()}{body("finger", geom() + body("nail", geom()))}</body>'
    )
    world += body("a", geom() + geom() + body("b", geom() + f'<body name="tool">{geom()}</body>'), 'type="free"')
    pairs = {tuple(sorted((rng.integers(9), rng.integers(9, 13)))) for _ in range(4)}
    moving, anything = ["lid", "finger", "a", "tool"], ["world", "world", "table", "hand", "b"]
    excluded = {(rng.choice(anything), rng.choice(moving)) for _ in range(3)}
    contact = "".join([*itertools.starmap(pair, pairs), *(f'<exclude body1="{a}" body2="{b}"/>' for a, b in excluded)])
    option = f'<option fricmix="{("max", "geometric", "min")[seed % 3]}"/>' + (
        flags("filterparent") if seed % 4 else ""
    )
    return world, f"{option}<contact>{contact}</contact>"


def mujocos_laws(model, data):
    mujoco.mj_forward(model, data)
    laws = {}
    for contact in data.contact:
        if (model.body_treeid[model.geom_bodyid[contact.geom]] >= 0).any():
            frictions = contact.friction[[0, 2, 3]] * (contact.dim >= np.array([3, 4, 6]))
            laws[frozenset(contact.geom.tolist())] = [*frictions, contact.includemargin]
    return laws


def geom_of(collider):
    return collider._filter.geoms[0]


def coefficients(laws):
    return np.stack([laws.sliding, laws.torsional, laws.rolling, laws.margin], axis=-1)


@pytest.mark.parametrize("seed", range(24))
def test_laws_are_those_of_mujocos_contacts(seed):
    robot, model, data = both(*random_file(seed))
    geoms, scenery = np.array([geom_of(each) for each in robot.colliders]), [*map(geom_of, robot.scene.meshes)]
    within, against = pair_laws(robot), scenery_laws(robot, robot.scene)
    ours = {frozenset(pair): law for pair, law in zip(geoms[robot.collision_pairs], coefficients(within), strict=True)}
    for row, column in np.argwhere(against.touches):
        ours[frozenset((geoms[row], scenery[column]))] = coefficients(against)[row, column]
    theirs = mujocos_laws(model, data)
    assert ours.keys() == theirs.keys() and within.touches.all()
    np.testing.assert_allclose([ours[pair] for pair in theirs], list(theirs.values()))
    for laws in (within, against):
        assert laws.is_from_file.all()
        np.testing.assert_array_equal(np.maximum(laws.first_sliding, laws.second_sliding), laws.sliding)


def ball_on_floor(ball="", floor="", rest=""):
    floor = "" if floor is None else f'<geom name="floor" type="plane" size="1 1 1" {floor}/>'
    return mjcf(floor + body("a", f'<geom name="ball" size="0.1" {ball}/>', 'type="free"'), rest)


@pytest.mark.parametrize(
    ("ball", "rest", "offers"),
    [
        ("", "", (0.3, 0.5)),
        ('priority="1"', "", (0.3, 0)),
        ('priority="-1"', "", (0, 0.5)),
        ('priority="1" condim="1"', "", (0, 0)),
        ("", '<option fricmix="min"/>', (0.3, 0.3)),
        ("", '<contact><pair geom1="floor" geom2="ball" friction="2 2"/></contact>', (2, 2)),
    ],
)
def test_what_each_side_offers(ball, rest, offers):
    robot = ball_on_floor(f'friction="0.3" {ball}', 'friction="0.5"', rest)
    laws = scenery_laws(robot, robot.scene)
    assert (laws.first_sliding.item(), laws.second_sliding.item()) == offers


OWN = 'condim="6" friction="0.3 0.02 0.01" margin="0.25"'
PAIRED = '<contact><pair geom1="floor" geom2="ball" friction="2 2 3" condim="4" margin="0.125"/></contact>'
EXCLUDED = '<contact><exclude body1="world" body2="a"/></contact>'


@pytest.mark.parametrize(
    ("ball", "floor", "rest", "law"),
    [
        (OWN, None, "", (0.3, 0.02, 0.01, 0.25)),
        (OWN, 'friction="0.5 0.01 0.04" margin="0.5"', "", (0.5, 0.02, 0.04, 0.75)),
        (f'{OWN} contype="0" conaffinity="0"', "", PAIRED, (2, 3, 0, 0.125)),
        (OWN, "", PAIRED + EXCLUDED, (2, 3, 0, 0.125)),
        (OWN, "", EXCLUDED, None),
        (OWN, None, EXCLUDED, None),
        (OWN, "", flags("constraint"), None),
    ],
)
def test_a_ground_and_a_users_shapes_take_the_place_of_the_floor(ball, floor, rest, law):
    robot = ball_on_floor(ball, floor, rest)
    for laws in (
        ground_laws(robot),
        scenery_laws(robot, wl.Scene([CRATE])),
        scenery_laws(robot, wl.Scene([wl.Mesh.box()])),
    ):
        assert laws.touches.item() == (law is not None) and not laws.is_from_file.item()
        if law is not None:
            assert tuple(coefficients(laws).ravel()) == law
            assert (laws.first_sliding.item(), laws.second_sliding.item()) == (law[0], np.inf)


def test_static_links_and_geoms_that_pass_through_the_floor_touch_no_ground():
    ghost = '<geom size="0.1" contype="2" conaffinity="2"/>'
    robot = mjcf(f"{FLOOR}<body>{BALL}</body>{body('a', BALL + ghost)}{body('b', ghost)}")
    assert ground_laws(robot).touches.tolist() == [False, True, False, False]
    assert ground_laws(robot.lock_joints("a")).touches.tolist() == [False] * 4


def test_shapes_of_the_file_of_another_file_and_of_the_user_in_one_scene():
    robot, other = ball_on_floor('friction="0.5"', 'friction="0.8"'), ball_on_floor("", 'friction="0.6" contype="4"')
    scene = wl.Scene([dataclasses.replace(CRATE, friction=0.1), *other.scene.meshes, *robot.scene.meshes])
    laws = scenery_laws(robot, scene)
    assert laws.touches.all() and laws.is_from_file.tolist() == [[False, False, True]]
    assert laws.sliding.tolist() == [[0.1, 0.6, 0.8]]


def test_robots_that_no_file_describes():
    links = [wl.Link("a", colliders=[CRATE]), wl.Link("b", colliders=[dataclasses.replace(CRATE, friction=2)])]
    robot = wl.Robot(links, [wl.Joint(name, "floating", None, name) for name in "ab"])
    assert coefficients(pair_laws(robot)).tolist() == [[1, 0, 0, 0]] and not pair_laws(robot).is_from_file.any()
    assert coefficients(ground_laws(robot)).tolist() == [[1, 0, 0, 0], [2, 0, 0, 0]]
    assert scenery_laws(robot, ball_on_floor("", 'friction="1.5"').scene).sliding.tolist() == [[1], [1.5]]
    bare = wl.Robot([wl.Link("a")])
    assert [field.shape for field in scenery_laws(bare, wl.Scene([CRATE]))] == [(0, 1)] * 8
    assert [field.shape for field in (*pair_laws(bare), *ground_laws(bare))] == [(0,)] * 16


def test_attached_robots_keep_their_floor_and_meet_each_other_as_strangers():
    first = ball_on_floor(OWN, 'friction="0.1"')
    twins = first.attach(first, prefix="x", position=(1, 0, 0))
    assert coefficients(scenery_laws(twins, twins.scene)).tolist() == [[[0.3, 0.02, 0.01, 0.25]]] * 2
    assert coefficients(pair_laws(twins)).tolist() == [[0.3, 0.02, 0.01, 0.25]]
    mixed = first.attach(ball_on_floor('condim="4" friction="0.2 0.5 9" margin="0.1"', None), prefix="x")
    assert coefficients(pair_laws(mixed)).tolist() == [[0.2, 0.5, 0.01, 0.25]]


def test_a_friction_that_is_set_after_loading_overrules_the_file():
    robot = ball_on_floor('friction="0.5"', 'friction="0.8" priority="1"')
    (link,), (floor,) = robot.links, robot.scene.meshes
    slick = robot.replace(
        links=[dataclasses.replace(link, colliders=[dataclasses.replace(link.colliders[0], friction=0.1)])]
    )
    assert scenery_laws(slick, slick.scene).sliding.item() == ground_laws(slick).sliding.item() == 0.1
    assert scenery_laws(robot, wl.Scene([dataclasses.replace(floor, friction=0.2)])).sliding.item() == 0.2


def test_covering_spheres_keep_their_geoms_laws():
    box = '<geom name="ball" type="box" size="0.1 0.1 0.2" contype="0" conaffinity="0"/>'
    robot = mjcf(f'<geom name="floor" type="plane" size="1 1 1"/>{body("a", box)}', PAIRED)
    covered = robot.with_spheres(2)
    laws = scenery_laws(covered, covered.scene)
    assert laws.touches.all() and coefficients(laws).tolist() == [[[2, 3, 0, 0.125]]] * 2
