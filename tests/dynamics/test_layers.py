import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import warplayers as wl
from tests.dynamics.models import at_rest
from tests.dynamics.oracles import assert_close, check_first_derivatives
from warplayers.equinox import RigidBodyStep

HOPPER = wl.Robot.sample("hopper")
SHAPES = {
    "mass": (5,),
    "center_of_mass": (5, 3),
    "inertia": (5, 6),
    "armature": (6,),
    "damping": (6,),
    "friction": (4,),
    "contact_stiffness": (4,),
}
CONFIG = {"dt": 0.02, "substeps": 2, "kp": 30.0, "kd": {"knee": 2.0}, "friction": 0.3}
STATE = wl.RigidBodyState(np.array([-0.001, 0, 0.01, -0.1, 0.2, -0.11]), np.array([-0.3, 1.0, 0.2, 0.5, -0.4, 0.1]))
INPUTS = {"control": np.array([0.1, -0.2, 0.1]), "target": HOPPER.neutral, "external": {"torso": np.ones(3)}}


def corrections(size=0.05):
    generator = np.random.default_rng(0)
    return {name: size * generator.standard_normal(shape) for name, shape in SHAPES.items()}


def in_equinox(learn):
    layer = RigidBodyStep(HOPPER, learn=learn, **CONFIG)
    with_params = lambda params: eqx.tree_at(lambda layer: layer.params, layer, params)
    return layer.params, lambda params: (with_params(params)(STATE, **INPUTS), with_params(params).physical())


def in_linen(learn):
    layer = pytest.importorskip("warplayers.linen").RigidBodyStep(HOPPER, learn=learn, **CONFIG)
    first = layer.init(jax.random.key(0), method="physical").get("params", {})
    apply = lambda params, *args, **kwargs: layer.apply({"params": params}, *args, **kwargs)
    return first, lambda params: (apply(params, STATE, **INPUTS), apply(params, method="physical"))


def in_nnx(learn):
    nnx = pytest.importorskip("flax.nnx")
    graph, state = nnx.split(pytest.importorskip("warplayers.nnx").RigidBodyStep(HOPPER, learn=learn, **CONFIG))

    def run(params):
        layer = nnx.merge(graph, {"params": params})
        return layer(STATE, **INPUTS), layer.physical()

    return nnx.to_pure_dict(state).get("params", {}), run


@pytest.mark.slow
@pytest.mark.parametrize("build", [in_equinox, in_linen, in_nnx])
def test_a_layer_is_the_function_at_its_physical_values(x64, build):
    assert build(())[0] == {}
    first, run = build(tuple(SHAPES))
    assert {name: value.shape for name, value in first.items()} == SHAPES
    assert not any(value.any() for value in first.values())
    result, physical = run(corrections())
    expected = wl.rigid_body_step(HOPPER, STATE, **CONFIG | INPUTS | physical)
    assert_close(result.v, expected.v, 1e-12)
    assert np.abs(result.v - run(first)[0].v).max() > 0.01


@pytest.mark.slow
def test_gradients_reach_every_learned_quantity(x64):
    _, run = in_equinox(tuple(SHAPES))
    slopes = check_first_derivatives(lambda params: run(params)[0].v.sum(), {"sliding": (corrections(),)}, 1e-4, 1e-6)
    assert min(map(abs, slopes["sliding"].values())) > 1e-6


def test_the_forms_of_the_corrections(x64):
    params = corrections(1.5)
    nominal = RigidBodyStep(HOPPER, 0.01).physical()
    physical = RigidBodyStep(HOPPER, 0.01, learn=tuple(SHAPES), params=params).physical()
    for name in ("mass", "armature", "damping", "friction", "contact_stiffness"):
        assert_close(physical[name], nominal[name] * np.exp(params[name]), 1e-14)
    assert_close(physical["center_of_mass"], nominal["center_of_mass"] + params["center_of_mass"], 1e-14)
    for before, after, six in zip(nominal["inertia"][1:], physical["inertia"][1:], params["inertia"][1:], strict=True):
        deformation = np.diag(np.exp(six[:3]))
        deformation[np.triu_indices(3, 1)] = six[3:]
        spread = deformation @ (np.trace(before) / 2 * np.eye(3) - before) @ deformation.T
        assert_close(after, np.trace(spread) * np.eye(3) - spread, 1e-12)


@pytest.mark.slow
def test_one_robot_serves_with_x64_off_and_then_on():
    def run(layer, state):
        stepped = wl.rigid_body_step(HOPPER, layer(state), dt=0.01, kp=1.0, target=HOPPER.neutral)
        return wl.forward_dynamics(HOPPER, *stepped, state.v, armature=True), layer.physical()

    traces = []  # JAX remembers an array's precision for as long as a trace holds it.
    for dtype in (np.float32, np.float64):
        with jax.enable_x64(dtype == np.float64):
            state = jax.tree.map(dtype, STATE)
            traces.append(jax.jit(run).trace(RigidBodyStep(HOPPER, 0.01, learn=("mass", "inertia")), state))
            assert {leaf.dtype for leaf in jax.tree.leaves(traces[-1].lower().out_info)} == {np.dtype(dtype)}


@pytest.mark.slow
def test_a_linen_layer_may_first_be_called_inside_a_rollout():
    layer = pytest.importorskip("warplayers.linen").RigidBodyStep(HOPPER, 0.01, learn="mass")
    trace = lambda layer: jax.eval_shape(lambda: wl.rollout(layer, STATE, length=2))
    np.testing.assert_array_equal(layer.init(jax.random.key(0), method=trace)["params"]["mass"], np.zeros(5))


def test_config_is_copied_and_compares_by_value():
    gains = [0.0, 0.0, 0.0, 1.0, 2.0, 3.0]
    layer = RigidBodyStep(HOPPER, 0.01, learn=["damping", "mass"], kd=gains)
    same = RigidBodyStep(HOPPER, 0.01, learn=("mass", "damping"), kd={"hip": 1, "knee": 2, "ankle": 3})
    gains[3] = 9.0
    for other in (same, pickle.loads(pickle.dumps(layer))):
        assert jax.tree.structure(layer) == jax.tree.structure(other)


def test_unphysical_inertias_get_a_warning_when_they_are_learned(shared):
    robot = wl.Robot.from_urdf(shared / "robots" / "allegro_right.urdf")
    with pytest.warns(UserWarning, match="does not simulate") as caught:
        RigidBodyStep(robot, 0.002, learn="mass")
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match="no real body has the inertia of link 'link_"):
        RigidBodyStep(robot, 0.002, learn="inertia")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "phrases"),
    [
        ("panda.urdf", ["meshes whose files were not found"]),
        ("../scenes/skydio_x2/scene.xml", ["fluid forces"]),
    ],
)
def test_what_is_not_simulated_gets_one_warning(shared, file, phrases):
    if file.endswith("xml"):
        pytest.importorskip("mujoco")
    robot = (wl.Robot.from_mjcf if file.endswith("xml") else wl.Robot.from_urdf)(shared / "robots" / file)
    with pytest.warns(UserWarning) as caught:
        jax.eval_shape(lambda: wl.rigid_body_step(robot, at_rest(robot), dt=0.01))
        jax.eval_shape(RigidBodyStep(robot, 0.002), at_rest(robot))
    assert [warning.filename for warning in caught] == [__file__]
    assert all(phrase in str(caught[0].message) for phrase in phrases)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["arm", "cartpole", "hopper"])
def test_the_samples_get_no_warning(name):
    assert RigidBodyStep(wl.Robot.sample(name), 0.01).params == {}


def chain(*masses, armature=0.0):
    """Hinges about x, y and so on, at one point."""
    links = [wl.Link(f"link{i}", mass=mass, inertia=(0.1 * mass,) * 3) for i, mass in enumerate(masses)]
    parents = [None, *(link.name for link in links)]
    hinge = lambda i: wl.Joint(f"joint{i}", "continuous", parents[i], f"link{i}", axis=np.eye(3)[i], armature=armature)
    return wl.Robot(links, [hinge(i) for i in range(len(links))])


def test_a_moving_link_without_inertia_is_named():
    robot, zero = chain(1.0, 0.0), np.zeros(2)
    for call in (
        lambda: RigidBodyStep(robot, 0.01),
        lambda: wl.rigid_body_step(robot, at_rest(robot), dt=0.01),
        lambda: wl.forward_dynamics(robot, zero, zero, zero),
        lambda: jax.jit(lambda mass: wl.forward_dynamics(robot, zero, zero, zero, mass=mass))(np.ones(2)),
        lambda: wl.forward_dynamics(chain(1.0, 1.0), zero, zero, zero, inertia=[np.eye(3), np.zeros((3, 3))]),
    ):
        with pytest.raises(ValueError, match="moving link 'link1' has no inertia against its joint 'joint1'"):
            call()


def test_a_massless_link_is_fine_if_something_resists_its_joint():
    zero, one = np.zeros(2), np.ones(2)
    np.testing.assert_allclose(wl.forward_dynamics(chain(0.0, 1.0), zero, zero, one), [10, 10], rtol=1e-5)
    geared = chain(1.0, 0.0, armature=0.4)
    np.testing.assert_allclose(wl.forward_dynamics(geared, zero, zero, one, armature=True), [2, 2.5], rtol=1e-5)


def step(state=STATE, **options):
    return wl.rigid_body_step(HOPPER, state, **{"dt": 0.01} | options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: step(tuple(STATE)), TypeError, "must be a wl.RigidBodyState"),
        (lambda: step(STATE._replace(q=np.zeros((4, 6)))), ValueError, r"(?s)'state.q' has shape \(4, 6\).*jax.vmap"),
        (lambda: step(torque=np.zeros(3)), ValueError, "pass it as control="),
        (lambda: step(torque="strong"), TypeError, "'torque' must be an array of real numbers"),
        (lambda: step(control=np.zeros(6)), ValueError, "one for each motor"),
        (lambda: step(target=HOPPER.neutral), ValueError, "needs both the gain 'kp' and a 'target'"),
        (lambda: step(target_velocity=np.zeros(6)), ValueError, "no effect without the gain 'kd'"),
        (lambda: step(kd={"kne": 1.0}), ValueError, "Did you mean 'knee'"),
        (lambda: step(damping=-1.0), ValueError, "'damping' must be finite and not negative"),
        (lambda: step(friction=[1.0]), ValueError, "one entry for each collider"),
        (lambda: step(mass=np.ones(4)), ValueError, "one row for each of robot.link_names"),
        (lambda: step(external={"fot": np.ones(3)}), ValueError, "Did you mean 'foot'"),
        (lambda: step(external={"foot": np.ones(4)}), ValueError, "a force, and optionally a torque"),
        (lambda: step(external=np.ones(3)), TypeError, "must map link names to forces"),
        (lambda: step(ground=0.0), TypeError, "'ground' must be a wl.Ground"),
        (lambda: step(dt=0.0), ValueError, "'dt' must be one positive number"),
        (lambda: wl.Ground(slip=0.0), ValueError, "'slip' must be at least"),
        (lambda: wl.mass_matrix("arm.urdf", []), TypeError, "must be a wl.Robot"),
        (lambda: RigidBodyStep(wl.Robot([wl.Link("rock")]), 0.01), ValueError, "has no joint that moves"),
        (lambda: RigidBodyStep(HOPPER, 0.01, learn="masses"), ValueError, "Did you mean 'mass'"),
        (lambda: RigidBodyStep(HOPPER, 0.01, learn="friction", ground=False), ValueError, "nothing can touch"),
        (lambda: RigidBodyStep(HOPPER, 0.01, learn="damping", damping=0.0), ValueError, "Give a first guess"),
        (lambda: jax.jit(lambda dt: RigidBodyStep(HOPPER, dt))(0.01), TypeError, "'dt' is traced"),
        (lambda: jax.jit(lambda kd: RigidBodyStep(HOPPER, 0.01, kd=kd))(jnp.ones(6)), TypeError, "'kd' is traced"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
