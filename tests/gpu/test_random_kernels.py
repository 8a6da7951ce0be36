"""Random kernels under random transformations give on a GPU what they give on the CPU."""

import jax
import numpy as np
import pytest

from tests.reverse_mode.random_kernels import random_kernel
from tests.reverse_mode.test_random_kernels import DERIVATIVES, OTHERS, SEEDS, SIZE, compositions, on_vectors, op_of

BATCH = 11
"""So that a warp holds several examples, and an example straddles two warps."""


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_equals_the_cpu(seed, tmp_path, x64, on_cpu):
    # A GPU keeps no order among threads.
    kernel = random_kernel(seed, can_meet=False)
    op, z = op_of(kernel, seed, tmp_path), np.random.default_rng(seed).uniform(-1, 1.5, (BATCH, SIZE))
    for names in ([], *compositions(seed, bool(kernel.block_dim))):
        function = on_vectors(op, seed)
        for name in names:
            function = (DERIVATIVES | OTHERS)[name][0](function)
        found, expected = jax.jit(jax.vmap(function))(z), on_cpu(jax.vmap(function), z)
        is_rounded = kernel.has_float32 and not DERIVATIVES.keys().isdisjoint(names)
        tolerance = (1e-5 if is_rounded else 1e-9) * max(1, np.abs(expected).max())
        np.testing.assert_allclose(found, expected, 0, tolerance, equal_nan=False, err_msg=f"{names}\n{kernel.source}")
