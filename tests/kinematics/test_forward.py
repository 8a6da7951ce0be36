import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.cuda import compile_for_cuda
from tests.kinematics import reference
from warplayers.kinematics.chain import build_chain

ROBOT = reference.menagerie()
LINKS = ("tip", "fork", "upper", "mount", "fork")
Q = ROBOT.random_configuration(1)
ORIGINS = reference.nominal_origins(ROBOT) + np.random.default_rng(2).normal(0, 0.05, (len(ROBOT.joints), 7))
WEIGHTS = np.random.default_rng(3).normal(size=(len(LINKS), 3, 4))


def score(position, rotation):
    return (position * WEIGHTS[..., 3]).sum() + (rotation * WEIGHTS[..., :3]).sum()


def our_score(q, origins):
    poses = wl.forward_kinematics(ROBOT, q, LINKS, joint_origins=origins)
    return score(poses.position, poses.rotation)


def reference_score(q, origins):
    return score(*reference.poses(ROBOT, q, LINKS, origins))


@pytest.mark.slow
def test_a_batch_of_poses_and_gradients(lowering):
    qs = ROBOT.random_configuration(0, 3)
    poses = jax.vmap(lambda q: wl.forward_kinematics(ROBOT, q))(qs)
    by_q, by_origins = jax.jit(jax.grad(lambda *a: jax.vmap(our_score, (0, None))(*a).sum(), (0, 1)))(qs, ORIGINS)
    for i, q in enumerate(qs):
        position, rotation = reference.poses(ROBOT, q, ROBOT.link_names)
        np.testing.assert_allclose(poses.position[i], position, atol=2e-6)
        np.testing.assert_allclose(poses.rotation[i], rotation, atol=2e-6)
        np.testing.assert_allclose(by_q[i], reference.differences(lambda q: reference_score(q, ORIGINS), q), atol=5e-5)
    expected = reference.differences(lambda origins: sum(reference_score(q, origins) for q in qs), ORIGINS)
    np.testing.assert_allclose(by_origins, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [jax.jacrev, jax.jacfwd])
def test_derivatives_in_float64(x64, mode):
    q = Q * 1.3  # Its quaternions are no longer of unit length.
    np.testing.assert_allclose(our_score(q, ORIGINS), reference_score(q, ORIGINS), atol=1e-13)
    by_q, by_origins = jax.jit(mode(our_score, (0, 1)))(q, ORIGINS)
    np.testing.assert_allclose(by_q, reference.differences(lambda q: reference_score(q, ORIGINS), q), atol=1e-7)
    np.testing.assert_allclose(by_origins, reference.differences(lambda x: reference_score(q, x), ORIGINS), atol=1e-7)


@pytest.mark.parametrize("links", ["tip", ["hand"], ("fork", "trunk", "fork")])
def test_chosen_links(links):
    poses = wl.forward_kinematics(ROBOT, Q, links)
    position, rotation = reference.poses(ROBOT, Q, [links] if isinstance(links, str) else links)
    assert poses.position.shape == ((3,) if isinstance(links, str) else (len(links), 3))
    np.testing.assert_allclose(poses.position.reshape(-1, 3), position, atol=2e-6)
    np.testing.assert_allclose(poses.rotation.reshape(-1, 3, 3), rotation, atol=2e-6)


def test_one_link_needs_only_its_chain():
    q = Q.copy()
    q[ROBOT.q_slice("table")] = np.nan
    assert np.isfinite(jax.grad(lambda q: wl.forward_kinematics(ROBOT, q, "hand").position.sum())(q)).all()
    # A floating joint is four nodes, and fixed frames are folded into the next.
    assert len(build_chain(ROBOT, "hand", True).nodes.motion) == 4 + 4


def test_offsets_move_every_coordinate_but_quaternions():
    offsets = np.linspace(-0.2, 0.2, ROBOT.nq)
    moved = Q + offsets
    moved[3:11] = Q[3:11]
    poses = wl.forward_kinematics(ROBOT, Q, LINKS, joint_offsets=offsets)
    np.testing.assert_allclose(poses.position, reference.poses(ROBOT, moved, LINKS)[0], atol=2e-6)


def test_any_number_of_turns():
    wheel = wl.Robot([wl.Link("wheel")], [wl.Joint("axle", "continuous", None, "wheel")])
    angles = np.float32([*np.linspace(-40, 40, 4001), 1e3, -3e4, 1e6, 1e12, 3e38])
    turn = jax.vmap(lambda angle: wl.forward_kinematics(wheel, angle[None], "wheel").quaternion)
    half = angles.astype(float) / 2
    np.testing.assert_allclose(turn(angles)[:, [0, 3]], np.stack([np.sin(half), np.cos(half)], 1), rtol=0, atol=3e-7)
    assert np.isnan(turn(jnp.array([jnp.nan, jnp.inf]))[:, 3]).all()


def test_a_robot_without_joints():
    block = wl.Robot([wl.Link("block")])
    np.testing.assert_array_equal(wl.forward_kinematics(block, np.zeros(0)).quaternion, [[0, 0, 0, 1]])
    assert wl.link_jacobian(block, np.zeros(0)).shape == (1, 6, 0)


def test_a_chain_of_5000_links(x64):
    count, angle = 5000, 1e-3
    links = [wl.Link(str(i)) for i in range(count)]
    joints = [
        wl.Joint(f"j{i}", "revolute", str(i - 1), str(i), position=(1e-3, 0, 0), axis=(0, 0, 1))
        for i in range(1, count)
    ]
    robot, q = wl.Robot(links, joints), np.full(count - 1, angle)
    points = np.cumsum(1e-3 * np.exp(1j * angle * np.arange(count - 1)))
    for dtype, tolerance in ((np.float64, 1e-10), (np.float32, 1e-3)):
        y, gradient = jax.value_and_grad(lambda q: wl.forward_kinematics(robot, q).position[-1, 1])(q.astype(dtype))
        np.testing.assert_allclose(y, points[-1].imag, atol=tolerance)
        np.testing.assert_allclose(gradient, (points[-1] - points).real, atol=tolerance)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((ROBOT, np.zeros(3)), ValueError, r"'q' has shape \(3,\), but must have shape \(17,\)"),
        ((ROBOT, Q[None]), ValueError, "use jax.vmap"),
        ((ROBOT, {"elbow": 0.1}), TypeError, "robot.configuration"),
        ((ROBOT, Q + 1j), TypeError, "real numbers"),
        ((ROBOT, np.zeros(ROBOT.nq)), ValueError, r"q\[\d+:\d+\] is a quaternion, but is zero"),
        ((ROBOT, [0] * ROBOT.nq), ValueError, "is a quaternion, but is zero"),
        ((ROBOT, Q, "fingre"), ValueError, "'finger'"),
        ((ROBOT, Q, []), ValueError, "'links' is empty"),
        ((ROBOT, Q, {"hand"}), TypeError, "ordered sequence"),
        (("arm.urdf", Q), TypeError, "from_urdf"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        wl.forward_kinematics(*arguments)


def test_cuda():
    compile_for_cuda(jax.vmap(jax.value_and_grad(our_score, (0, 1)), (0, None)), jnp.stack([Q, Q]), ORIGINS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outer", "inner"),
    [(jax.jacfwd, jax.jacrev), (jax.jacrev, jax.jacrev), (jax.jacrev, jax.jacfwd), (jax.jacfwd, jax.jacfwd)],
)
def test_hessians(x64, outer, inner):
    def of_both(x):
        return our_score(x[: ROBOT.nq], x[ROBOT.nq :].reshape(-1, 7))

    x = np.concatenate([Q * 1.3, ORIGINS.ravel()])
    expected = reference.differences(jax.jit(jax.grad(of_both)), x)
    np.testing.assert_allclose(jax.jit(outer(inner(of_both)))(x), expected, atol=1e-6)


@pytest.mark.slow
def test_forward_mode_and_hessians_in_float32(lowering):
    arm = wl.Robot.sample("arm")
    q = np.float32([0.0, 0.3, -3.5, 0.0, 1.0, 2.0, 7.0])
    tool = lambda q: wl.forward_kinematics(arm, q, "tool").position
    expected = lambda q: reference.poses(arm, q, ["tool"])[0][0]
    np.testing.assert_allclose(jax.jacfwd(tool)(q), reference.differences(expected, q), atol=2e-6)
    second = reference.differences(lambda q: reference.differences(expected, q, 1e-4), q, 1e-4)
    np.testing.assert_allclose(jax.jit(jax.hessian(tool))(q), second, atol=2e-6)


def test_precision_follows_the_arguments(x64):
    arm = wl.Robot.sample("arm")
    for given, expected in ((int, np.float64), (np.float16, np.float32), (np.float32, np.float32)):
        assert wl.forward_kinematics(arm, np.ones(7, given)).position.dtype == expected


def test_an_array_that_was_used_without_x64_keeps_its_precision():
    arm = wl.Robot.sample("arm")
    q = arm.random_configuration(0)
    tool = jax.jit(lambda: wl.forward_kinematics(arm, q, "tool").position)
    assert tool().dtype == np.float32
    with jax.enable_x64(True):
        np.testing.assert_allclose(tool(), reference.poses(arm, q, ["tool"])[0][0], rtol=0, atol=1e-14)


def test_a_batch_split_over_devices():
    if jax.device_count() < 2:
        pytest.skip("needs two devices")
    mesh, spec = jax.make_mesh((2,), ("batch",)), jax.P("batch")
    qs, gradient = jnp.asarray(ROBOT.random_configuration(0, 4)), jax.vmap(jax.grad(our_score), (0, None))
    split = jax.shard_map(gradient, mesh=mesh, in_specs=(spec, jax.P()), out_specs=spec)
    found = jax.jit(split)(jax.device_put(qs, jax.NamedSharding(mesh, spec)), ORIGINS)
    np.testing.assert_allclose(found, jax.jit(gradient)(qs, ORIGINS), atol=1e-5)
