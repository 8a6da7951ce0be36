import pytest

from examples.data_parallel import run_on_loopback


@pytest.mark.slow
def test_values_and_gradients_under_pmap_shard_map_and_jit(capfd):
    run_on_loopback(["-m", "tests.layers.two_processes"], 2, timeout=600)
    printed = capfd.readouterr().out
    assert "process 0 agrees" in printed and "process 1 agrees" in printed
