"""The kernels of Newton and of mujoco_warp, replayed as ops.

By default a few of them run. With WARPLAYERS_ALL_KERNELS=1 all do, and with `-s` the counts are printed.
"""

import collections
import functools
import os
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import warp as wp

from tests.forward_mode.checks import assert_close, loss
from tests.other_libraries import recording
from tests.other_libraries.scenes import SCENES

pytest.importorskip("newton")
pytest.importorskip("mujoco_warp")
pytestmark = [
    pytest.mark.usefixtures("x64"),
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="the launches are recorded on the CPU"),
]

QUICK = {
    "kinematics": ["eval_articulation_fk", "eval_articulation_subtree_sum", "eval_articulation_mass_matrix_crba"],
    "featherstone": ["eval_rigid_tau", "eval_dense_gemm_batched", "eval_spring", "integrate_generalized_joints"],
    "mujoco_warp": ["_kinematics_branch", "_efc_contact_init", "_update_gradient_JTDAJ", "_update_gradient_cholesky"],
}
WHOLLY_DIFFERENTIABLE = ("kinematics", "semi-implicit", "featherstone")
# Newton's rules leave the gradient of the first to the second, so it is right only for the two together.
IN_A_PAIR = ("eval_dense_cholesky_batched", "eval_dense_solve_batched")


@functools.cache
def launches_of(scene):
    # Rows that a library never fills would hold whatever was in memory, and a step of that size can overflow.
    with mock.patch.object(wp, "empty", wp.zeros), mock.patch.object(wp, "empty_like", wp.zeros_like):
        return list(SCENES[scene]().values())


def named(scene, name):
    return next(launch for launch in launches_of(scene) if launch.kernel.key.startswith(name))


@pytest.mark.slow
@pytest.mark.parametrize(("scene", "name"), [(scene, name) for scene, names in QUICK.items() for name in names])
def test_values_equal_warps_and_both_modes_agree(scene, name):
    launch = named(scene, name)
    assert launch.changes > 0
    recording.check_values(launch)
    assert recording.check_derivatives(launch)


@pytest.mark.slow
def test_newtons_factorisation_and_solve_together():
    (factorise, first), (solve, second) = (recording.as_function(named("featherstone", name)) for name in IN_A_PAIR)
    size = len(second["b"])

    def ours(matrix, armature, b):
        factor = factorise(first | {"A": matrix, "R": armature})["L"]
        return solve(second | {"A": matrix, "R": armature, "L": factor, "b": b, "tmp": jnp.zeros_like(b)})["x"]

    def twin(matrix, armature, b):
        lower = jnp.tril(matrix.reshape(size, size))
        return jnp.linalg.solve(lower + jnp.tril(lower, -1).T + jnp.diag(armature), b)

    args = first["A"], first["R"] + np.float32(5), second["b"] / np.abs(second["b"]).max()
    assert_close(*(jax.value_and_grad(loss(f), (0, 1, 2))(*args) for f in (ours, twin)))


@pytest.mark.skipif(not os.environ.get("WARPLAYERS_ALL_KERNELS"), reason="it takes half an hour")
def test_every_kernel():
    counts = collections.defaultdict(collections.Counter)
    for scene in SCENES:
        for launch in launches_of(scene):
            recording.check_values(launch)
            try:
                has_floats = launch.kernel.key in IN_A_PAIR or recording.check_derivatives(launch)
                counts[scene]["differentiated" if has_floats else "without floats"] += 1
            except NotImplementedError:
                counts[scene]["refused"] += 1
        print(scene, dict(counts[scene]))
    assert not any(counts[scene]["refused"] for scene in WHOLLY_DIFFERENTIABLE)
    others = sum((counts[scene] for scene in SCENES if scene not in WHOLLY_DIFFERENTIABLE), collections.Counter())
    assert others["refused"] <= 0.05 * (others["refused"] + others["differentiated"])
