"""`Robot.collision_pairs`, against MuJoCo's contacts and by its definition."""

import dataclasses
import io
import itertools
import pickle

import numpy as np
import pytest

import warplayers as wl

BALL = wl.Collider("sphere", 0.1)
SCENES = ("allegro", "cassie", "g1", "go1", "go1_rough", "iiwa", "panda", "robotiq_2f85", "skydio_x2")
ROBOTS = ("ant", "half_cheetah", "hopper", "humanoid")


def link_pairs(robot):
    return {
        "-".join(sorted(robot.link_names[link] for link in pair))
        for pair in robot.collider_links[robot.collision_pairs]
    }


def chain(*kinds, **options):
    """Links "a", "b" and so on, with a joint of each kind between neighbours. A joint has its child's name."""
    names = "abcdefgh"[: len(kinds) + 1]
    joints = [
        wl.Joint(child, kind, parent, child) for kind, parent, child in zip(kinds, names, names[1:], strict=False)
    ]
    return wl.Robot([wl.Link(name, colliders=[BALL]) for name in names], joints, **options)


def test_colliders_and_pairs_are_ordered_and_read_only():
    box = wl.Collider("box", (1, 2, 3))
    links = [wl.Link("c", colliders=[box, BALL]), wl.Link("b"), wl.Link("a", colliders=[BALL, box])]
    robot = chain("revolute", "revolute").replace(links=links)
    assert robot.colliders == (box, BALL, BALL, box)
    assert robot.collider_links.tolist() == [0, 0, 2, 2]
    assert robot.collision_pairs.tolist() == [[0, 2], [0, 3], [1, 2], [1, 3]]
    for array in (robot.collider_links, robot.collision_pairs):
        assert array.dtype == np.int32 and not array.flags.writeable
    with pytest.raises(AttributeError, match="immutable"):
        robot.collision_pairs = None
    bare = wl.Robot([wl.Link("a")])
    assert (bare.colliders, bare.collider_links.shape, bare.collision_pairs.shape) == ((), (0,), (0, 2))


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (("revolute", "prismatic", "continuous"), {"a-c", "a-d", "b-d"}),
        (("planar", "spherical"), {"a-c"}),
        (("fixed", "revolute", "fixed", "revolute"), {"a-e", "b-e"}),
        (("fixed", "fixed"), set()),
        (("floating", "fixed", "revolute"), {"a-b", "a-c", "a-d"}),
    ],
)
def test_one_body_and_one_joint_make_no_pair(kinds, expected):
    assert link_pairs(chain(*kinds)) == expected


def test_joints_in_series_count_as_one():
    robot = chain("revolute", "revolute")
    assert link_pairs(robot.replace(joints=[*robot.joints, wl.Joint("more", "prismatic", "a", "b")])) == {"a-c"}


def test_excluded_pairs_are_part_of_the_robot():
    plain = chain(*["revolute"] * 4)
    robot = plain.replace(excluded_pairs=[("e", "b"), ["a", "c"], {"b", "e"}])
    assert robot.excluded_pairs == (("a", "c"), ("b", "e"))
    assert link_pairs(robot) == link_pairs(plain) - {"a-c", "b-e"} != link_pairs(plain)
    same = chain(*["revolute"] * 4, excluded_pairs=np.array([("c", "a"), ("b", "e")]))
    assert robot == same != plain and hash(robot) == hash(same)
    assert robot.replace(excluded_pairs=()) == plain
    for copy in (pickle.loads(pickle.dumps(robot)), robot.replace(name="x"), robot.reorder_joints(list("edcb"))):
        assert link_pairs(copy) == link_pairs(robot)
    assert link_pairs(robot.lock_joints("c")) == {"a-d", "a-e", "c-e"}


@pytest.mark.parametrize(
    ("pairs", "error", "message"),
    [
        (("a", "c"), TypeError, "pairs of link names.*holds 'a'"),
        (["ac"], TypeError, "holds 'ac'"),
        (None, TypeError, "but is None"),
        ([(0, 2)], TypeError, r"holds \(0, 2\)"),
        ([("a", "b", "c")], TypeError, "pairs of link names"),
        ([("a", "cc")], ValueError, "'cc', which does not exist. Did you mean 'c'"),
        ([("a", "a")], ValueError, "with itself"),
    ],
)
def test_bad_excluded_pairs(pairs, error, message):
    with pytest.raises(error, match=f"'excluded_pairs'.*{message}"):
        chain("revolute", "revolute", excluded_pairs=pairs)


def test_an_excluded_pair_goes_with_its_link():
    robot = chain(*["revolute"] * 4, excluded_pairs=[("a", "c"), ("b", "e")])
    shorter = {"links": robot.links[:-1], "joints": robot.joints[:-1]}
    assert robot.replace(**shorter) == chain(*["revolute"] * 3, excluded_pairs=[("a", "c")])
    with pytest.raises(ValueError, match="'excluded_pairs' names the link 'e'"):
        robot.replace(**shorter, excluded_pairs=robot.excluded_pairs)

    link, joint = dataclasses.replace(robot.links[-1], name="tip"), dataclasses.replace(robot.joints[-1], child="tip")
    renamed = robot.replace(links=[*shorter["links"], link], joints=[*shorter["joints"], joint])
    assert renamed.excluded_pairs == (("a", "c"),)
    assert renamed.unsupported == ("excluded pairs of links that an edit removed ('e')",)


def test_attached_robots_pair_except_across_the_mount():
    arm = chain("revolute", "revolute", excluded_pairs=[("a", "c")])
    between = {f"{own}-x{other}" for own, other in itertools.product("abc", repeat=2)}
    assert link_pairs(arm.attach(arm, prefix="x")) == between - {"a-xa"}
    assert link_pairs(arm.attach(arm, "c", prefix="x")) == between - {"c-xa", "c-xb", "b-xa"}


def mjcf(text):
    pytest.importorskip("mujoco")
    return wl.Robot.from_mjcf(io.StringIO(text))


def mujoco_pairs(spec):
    """The geoms that MuJoCo finds a contact between, when all are spheres that hold the whole robot."""
    import mujoco

    grounds = [geom.type in (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD) for geom in spec.geoms]
    for geom in spec.geoms:
        geom.type, geom.size, geom.meshname, geom.hfieldname = mujoco.mjtGeom.mjGEOM_SPHERE, (100, 0, 0), "", ""
        geom.fromto = [np.nan] * 6
    spec.memory = 2**27
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    assert not any(warning.number for warning in data.warning)
    is_on_link = (model.geom_bodyid > 0) & ~np.isin(
        np.arange(model.ngeom), [g.id for g in itertools.compress(spec.geoms, grounds)]
    )
    pairs = [pair for pair in data.contact.geom.tolist() if is_on_link[pair].all()]
    # An explicit pair within a rigid body has a contact that never changes.
    return {frozenset(pair) for pair in pairs if len(set(model.body_weldid[model.geom_bodyid[pair]])) == 2}


def geom_pairs(robot):
    geoms = np.array([collider._filter.geoms[0] for collider in robot.colliders], int)
    return set(map(frozenset, geoms[robot.collision_pairs].tolist()))


@pytest.mark.parametrize(
    "file", [*(f"scenes/{name}/scene.xml" for name in SCENES), *(f"robots/{n}.xml" for n in ROBOTS)]
)
def test_real_files_pair_as_in_mujoco(shared, file):
    mujoco = pytest.importorskip("mujoco")
    assert geom_pairs(wl.Robot.from_mjcf(shared / file)) == mujoco_pairs(mujoco.MjSpec.from_file(str(shared / file)))


def random_file(random):
    """A forest with random joints, masks, exclusions and pairs. Each geom's radius tells its number."""
    bodies, geoms = [], []

    def body(depth):
        name = f"b{len(bodies)}"
        bodies.append(name)
        joints = ["", "", "<joint/>", '<joint type="ball"/>', '<joint type="slide"/><joint/>']
        text = f'<body name="{name}" pos="0.1 0 0"><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>'
        text += random.choice(joints + ["<freejoint/>"] * (depth == 0))
        for _ in range(random.integers(3)):
            contype, conaffinity = random.choice([0, 1, 1, 2, 3, 4], 2)
            text += (
                f'<geom name="g{len(geoms)}" size="{len(geoms) + 1}" contype="{contype}" conaffinity="{conaffinity}"/>'
            )
            geoms.append(f"g{len(geoms)}")
        return text + "".join(body(depth + 1) for _ in range(random.integers(1, 3) * (depth < 2))) + "</body>"

    world = body(0) + body(0) + body(0)
    excludes = {tuple(sorted(random.choice(bodies, 2, replace=False))) for _ in range(15)}
    pairs = {tuple(sorted(random.choice(geoms, 2, replace=False))) for _ in range(8)}
    contact = "".join(f'<exclude body1="{a}" body2="{b}"/>' for a, b in sorted(excludes))
    contact += "".join(f'<pair geom1="{a}" geom2="{b}"/>' for a, b in sorted(pairs))
    flag = random.choice(["enable", "enable", "disable"])
    return f"""<mujoco><option><flag filterparent="{flag}"/></option>
      <worldbody><geom type="plane" size="1 1 1"/>{world}</worldbody><contact>{contact}</contact></mujoco>"""


def radius_pairs(robot):
    return {frozenset(round(robot.colliders[index].size[0]) for index in pair) for pair in robot.collision_pairs}


@pytest.mark.parametrize("seed", range(30))
def test_random_files_pair_as_in_mujoco_and_keep_their_pairs(seed):
    mujoco = pytest.importorskip("mujoco")
    random = np.random.default_rng(seed)
    text = random_file(random)
    robot, expected = mjcf(text), mujoco_pairs(mujoco.MjSpec.from_string(text))
    assert radius_pairs(robot) == expected != set()

    copy = pickle.loads(pickle.dumps(robot))
    assert copy == robot and radius_pairs(copy) == expected
    slippery = [
        dataclasses.replace(link, colliders=[dataclasses.replace(c, friction=0) for c in link.colliders[::-1]])
        for link in robot.links
    ]
    assert radius_pairs(robot.replace(links=slippery)) == expected
    for joint in robot.joint_names:
        assert radius_pairs(robot.lock_joints(joint)) <= expected

    count, both = len(robot.colliders), robot.attach(robot, prefix="x").collision_pairs
    np.testing.assert_array_equal(both[(both < count).all(axis=1)], robot.collision_pairs)
    np.testing.assert_array_equal(both[(both >= count).all(axis=1)] - count, robot.collision_pairs)


ARM = """<mujoco><default><geom size="0.1" {}/></default><worldbody>
  <body name="a">{}<geom name="a"/><body name="b"><joint name="b"/><geom name="b"/>
    <body name="c"><joint name="c"/><geom name="c"/></body></body></body>
</worldbody><contact>{}</contact></mujoco>"""


def test_locking_a_free_base_does_not_pair_it_with_its_child():
    assert link_pairs(mjcf(ARM.format("", "", ""))) == {"a-b", "a-c"}
    assert link_pairs(mjcf(ARM.format("", '<freejoint name="a"/>', "")).lock_joints("a")) == {"a-c"}


def test_masks_count_in_equality_and_not_between_files():
    plain, masked = (mjcf(ARM.format(masks, "<freejoint/>", "")) for masks in ("", 'conaffinity="0"'))
    assert masked != plain.replace(unsupported=masked.unsupported) and link_pairs(masked) == set()
    three = masked.attach(masked.attach(masked, prefix="y"), prefix="x")
    assert len(three.collision_pairs) == 3 * 9


def test_a_pair_overrides_the_file_and_excluded_pairs_override_it():
    robot = mjcf(
        ARM.format("", "", '<exclude body1="a" body2="b"/><exclude body1="b" body2="c"/><pair geom1="b" geom2="c"/>')
    )
    assert robot.excluded_pairs == (("a", "b"),) and link_pairs(robot) == {"a-c", "b-c"}
    assert link_pairs(robot.replace(excluded_pairs=[("b", "c")])) == {"a-b", "a-c"}


def test_mocap_bodies_pair_as_in_mujoco():
    mujoco = pytest.importorskip("mujoco")
    text = """<mujoco><worldbody><body><geom size="1"/></body><body mocap="true"><geom size="2"/>
      <body><joint/><geom size="3"/></body></body></worldbody></mujoco>"""
    static = {frozenset((0, 1))}
    assert geom_pairs(mjcf(text)) == mujoco_pairs(mujoco.MjSpec.from_string(text)) - static
