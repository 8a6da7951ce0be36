import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.spatial.transform import Rotation

import warplayers as wl
import warplayers.equinox
import warplayers.linen
import warplayers.nnx
from tests.kinematics import reference

ARM = wl.Robot.sample("arm")
Q = np.float32([0.3, 0.6, -0.4, 1.1, 0.5, 0.8, -0.2])
LEARN = ("joint_origins", "joint_offsets")
PARAMS = {
    "joint_origins": np.random.default_rng(0).normal(0, 0.02, (8, 6)).astype(np.float32),
    "joint_offsets": np.random.default_rng(1).normal(0, 0.02, 7).astype(np.float32),
}


def in_equinox(name, *arguments, **options):
    layer = getattr(wl.equinox, name)(*arguments, **options)
    assert len(jax.tree.leaves(layer)) == len(layer.params)

    def apply(params, *inputs, method="__call__"):
        return getattr(eqx.tree_at(lambda layer: layer.params, layer, params), method)(*inputs)

    return layer.params, apply


def in_linen(name, *arguments, **options):
    layer = getattr(wl.linen, name)(*arguments, **options)

    def apply(params, *inputs, method="__call__"):
        return layer.apply({"params": params}, *inputs, method=method)

    return layer.init(jax.random.key(0), method="physical").get("params", {}), apply


def in_nnx(name, *arguments, **options):
    graph, state = nnx.split(getattr(wl.nnx, name)(*arguments, **options))

    def apply(params, *inputs, method="__call__"):
        return getattr(nnx.merge(graph, {"params": params} if params else {}), method)(*inputs)

    return nnx.to_pure_dict(state).get("params", {}), apply


@pytest.fixture(params=[in_equinox, in_linen, in_nnx])
def build(request):
    return request.param


def corrected_origins(corrections):
    nominal = reference.nominal_origins(ARM)
    rotation = Rotation.from_quat(nominal[:, 3:]) * Rotation.from_rotvec(corrections[:, 3:])
    return np.concatenate([nominal[:, :3] + corrections[:, :3], rotation.as_quat()], axis=1)


def tool_position(q, corrections=PARAMS["joint_origins"], offsets=PARAMS["joint_offsets"]):
    return reference.poses(ARM, np.asarray(q, float) + offsets, ["tool"], corrected_origins(corrections))[0][0]


def test_only_what_is_learned_is_a_parameter(build):
    params, apply = build("ForwardKinematics", ARM)
    assert not params
    np.testing.assert_allclose(apply(params, Q).position, reference.poses(ARM, Q, ARM.link_names)[0], atol=1e-6)
    for name in ("ForwardKinematics", "InverseKinematics"):
        params, _ = build(name, ARM, "tool", learn=LEARN)
        assert {key: value.shape for key, value in params.items()} == {"joint_origins": (8, 6), "joint_offsets": (7,)}
        assert not any(value.any() for value in params.values())


@pytest.mark.slow
def test_learned_geometry(build):
    _, apply = build("ForwardKinematics", ARM, "tool", learn=LEARN)
    np.testing.assert_allclose(apply(PARAMS, Q).position, tool_position(Q), atol=1e-6)
    physical = apply(PARAMS, method="physical")
    np.testing.assert_allclose(physical["joint_origins"], corrected_origins(PARAMS["joint_origins"]), atol=1e-6)
    np.testing.assert_allclose(wl.forward_kinematics(ARM, Q, "tool", **physical).position, tool_position(Q), atol=1e-6)
    jacobian = reference.differences(tool_position, Q)
    np.testing.assert_allclose(apply(PARAMS, Q, method="jacobian")[:3], jacobian, atol=1e-6)
    np.testing.assert_allclose(apply(PARAMS, Q, Q, method="velocity").linear, jacobian @ Q, atol=1e-6)

    found = jax.jit(jax.jacrev(lambda params: apply(params, Q).position))(PARAMS)
    expected = reference.differences(lambda corrections: tool_position(Q, corrections), PARAMS["joint_origins"])
    np.testing.assert_allclose(found["joint_origins"], expected, atol=2e-6)
    np.testing.assert_allclose(found["joint_offsets"], jacobian, atol=2e-6)


def test_the_solver_uses_the_learned_geometry(build):
    _, apply = build("InverseKinematics", ARM, "tool", learn=LEARN, restarts=5)
    result = apply(PARAMS, tool_position(Q))
    assert result.converged
    np.testing.assert_allclose(tool_position(result.q), tool_position(Q), atol=1e-4)


@pytest.mark.slow
def test_hessians_in_the_parameters_at_zero():
    params, apply = in_equinox("ForwardKinematics", ARM, "tool", learn="joint_origins")
    hessian = jax.jit(jax.hessian(lambda x: jnp.sum(apply({"joint_origins": x}, Q).position ** 2)))
    loss = lambda x: np.sum(tool_position(Q, x, 0) ** 2)
    direction = PARAMS["joint_origins"].astype(float) * 20
    expected = reference.differences(lambda t: reference.differences(loss, t * direction, 1e-4), 0.0, 1e-4)
    np.testing.assert_allclose(np.tensordot(hessian(params["joint_origins"]), direction), expected, atol=2e-5)


def test_layers_chain_in_sequential():
    model = eqx.nn.Sequential([eqx.nn.Lambda(jnp.negative), wl.equinox.ForwardKinematics(ARM, ["tool"])])
    np.testing.assert_allclose(model(Q).position, reference.poses(ARM, -Q, ["tool"])[0], atol=1e-6)


def test_bad_config_is_refused_at_once(build):
    with pytest.raises(ValueError, match="Did you mean 'joint_offsets'"):
        build("ForwardKinematics", ARM, learn="joint_offset")
    with pytest.raises(ValueError, match="no link 'tol'"):
        build("InverseKinematics", ARM, "tol")
    with pytest.raises(ValueError, match="'max_iterations' must be an integer"):
        build("InverseKinematics", ARM, "tool", max_iterations=2.5)
