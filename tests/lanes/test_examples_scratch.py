"""The scratch of examples in lanes: elements that differ from lane to lane, and arrays that do not start at zero."""

import jax
import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.lanes.watch import assert_same_bits, launches
from warplayers.core.passes.lanes import Form


@wp.struct
class Work:
    sums: wp.array2d[wp.vec3]
    last: wp.array[wp.mat33]


@wp.kernel
def shuffle(index: wp.array[int], x: wp.array[wp.vec3], work: Work, out: wp.array[wp.vec3]):
    for i in range(x.shape[0]):
        work.last[i] = wp.diag(x[i])
    for i in range(x.shape[0]):
        j = index[i]
        if j != 2:
            work.sums[j, i % 2] += x[i]
            work.sums[index[j], 0] -= work.last[j] * x[j]
            work.last[j] = wp.outer(x[i], work.sums[j, 1])
    for i in range(x.shape[0]):
        out[i] = work.sums[index[i], 0] + work.last[i][1]


def op_with(**options):
    scratch = {"work": lambda x: x.shape, "work.sums": lambda x: (x.shape[0], 2)}
    return wl.kernel_op(shuffle, dim=1, outputs={"out": lambda x: x.shape}, scratch=scratch, **options)


GENERATOR = np.random.default_rng(0)
INDEX, X = GENERATOR.integers(-1, 5, (37, 5), np.int32), GENERATOR.normal(size=(37, 5, 3)).astype(np.float32)


def by_warp(index, x):
    work, out = Work(), wp.zeros(5, wp.vec3, "cpu")
    work.sums, work.last = wp.zeros((5, 2), wp.vec3, "cpu"), wp.zeros(5, wp.mat33, "cpu")
    wp.launch(shuffle, 1, [wp.array(index, device="cpu"), wp.array(x, wp.vec3, device="cpu"), work, out], device="cpu")
    return out.numpy()


@pytest.mark.slow
@pytest.mark.parametrize("uninitialized", [(), "work.last"])
def test_lanes_that_want_different_elements_take_turns(uninitialized):
    def run(op):
        return jax.jvp(lambda x: jax.vmap(op)(INDEX, x), (X,), (X[::-1],)), jax.vmap(op)(INDEX, X)

    with launches(forced=True) as seen:
        found = run(op_with(uninitialized=uninitialized))
    for launch, _ in seen:
        code = launch.program.vectorised
        assert Form.TURNS in map(code.forms.of, code.unit.kernel.instructions)
    assert_same_bits(found, run(op_with(vectorize=False)))
    np.testing.assert_allclose(found[1], list(map(by_warp, INDEX, X)), rtol=1e-5, atol=1e-5)


def test_only_what_is_named_is_left_as_it_is():
    with launches() as seen:
        op_with(uninitialized="work.last")(INDEX[0], X[0])
    ((launch, _),) = seen
    assert {buffer.slot.path for buffer in launch.buffers if launch.needs_zeroing(buffer)} == {
        ("work", "sums"),
        ("out",),
    }


@pytest.mark.parametrize(("name", "message"), [("out", "is for scratch arrays"), ("work.lost", "which is no field")])
def test_uninitialized_takes_scratch_arrays(name, message):
    with pytest.raises(ValueError, match=message):
        op_with(uninitialized=name)(INDEX[0], X[0])
