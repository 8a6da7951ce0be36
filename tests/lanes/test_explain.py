import numpy as np
import pytest
import warp as wp

import warplayers as wl
from tests.lanes.kernels import CASES
from tests.lanes.test_order import gather, running_sum, stencil
from tests.lanes.watch import launches
from warplayers.core.lowering import schedule

Floats = wp.array[float]


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(schedule, "_cores", lambda: 2)


def test_a_stencil_is_vectorised_and_threaded_both_ways_and_nothing_is_launched():
    with launches() as seen:
        text = stencil.explain(np.ones((512, 64)))
    assert not seen
    for subject in ("The call", "Its gradient"):
        assert f"{subject} is vectorised: it runs 16 threads at once, along axis 1." in text
        assert f"{subject} is threaded" in text
    assert " not " not in text
    assert repr(text) == str(text)


def test_copies_are_named():
    text = gather.explain(np.zeros(10**6, np.int32), x=np.ones(100))
    assert "Each adds into a copy of the gradient of 'x'" in text


def test_the_line_at_which_threads_meet_is_named():
    alone, batched = wl.kernel_op(running_sum).explain(np.ones(10**5)).split("Under a jax.vmap")
    assert "The call is not vectorised: a thread may touch an element of 'out' that another one writes" in alone
    assert "The call is not threaded: threads that differ in their first index may meet at an element of 'out'" in alone
    assert f'File "{running_sum.func.__code__.co_filename}", line' in alone
    assert "out[i] = x[i] + 0.5 * out[i - 1]" in alone
    assert "The call is vectorised: it runs 16 examples at once." in batched


def test_lines_without_a_vector_form_are_named():
    case = CASES["without a vector form"]
    text = case.op(40).explain(**case.inputs(40))
    assert "The call is vectorised" in text
    assert "run lane by lane" in text
    assert "y = cubed(y)" in text
    assert "wp.exp" not in text


def test_uneven_loops_are_named():
    case = CASES["uneven loops"]
    assert "while True:" in case.op(40).explain(**case.inputs(40))


@wp.kernel
def printing(x: Floats, out: Floats):
    wp.printf("%f", x[wp.tid()])
    out[wp.tid()] = 1.0


@wp.kernel
def tiled(x: wp.array2d[float], out: wp.array2d[float]):
    wp.tile_store(out[wp.tid()], wp.tile_load(x[wp.tid()], shape=8))


@pytest.mark.parametrize(
    ("op", "x", "phrases"),
    [
        (wl.kernel_op(printing), np.ones(40), ["not vectorised: it prints", "wp.printf("]),
        (wl.kernel_op(tiled, outputs={"out": (40, 8)}, dim=40), np.ones((40, 8)), ["it uses tiles", "wp.tile_load"]),
        (stencil, np.ones((3, 3)), ["no axis of its launch has 8 threads", "too little work"]),
        (stencil, np.ones((0, 3)), ["nothing runs"]),
        (wl.kernel_op(running_sum, vectorize=False), np.ones(40), ["vectorize=False"]),
    ],
)
def test_other_reasons(op, x, phrases):
    text = op.explain(x)
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_bad_arguments_get_the_error_of_a_call():
    with pytest.raises(ValueError, match=r"stencil: 'u' has shape \(4,\)"):
        stencil.explain(np.ones(4))


def test_a_function_op():
    @wl.function_op
    def twice(x: Floats, out: Floats):
        wp.copy(out, x)

    assert "make each a kernel_op" in twice.explain(np.ones(4))
