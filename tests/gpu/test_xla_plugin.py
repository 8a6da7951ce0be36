"""XLA's own compiler for CUDA takes the handler. It needs no GPU, and runs nothing."""

import json
import os
import subprocess
import sys

import pytest

from tests.project.test_docs import ROOT


@pytest.mark.slow
def test_it_finds_the_handler_and_puts_every_launch_in_a_command_buffer(tmp_path):
    if not (plugin := os.environ.get("WARPLAYERS_TEST_CUDA_PLUGIN")):
        pytest.skip("needs JAX's CUDA plugin in WARPLAYERS_TEST_CUDA_PLUGIN, as .ci/run installs it")
    command = [sys.executable, "-m", "tests.gpu.absent_h100", plugin, tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout.splitlines()[-1])
    assert "No FFI handler registered" in found.pop("unregistered")
    assert found["self-test"] == [8, 8, 0]
    for name, (launches, captured, uncaptured) in found.items():
        assert launches == captured > 1 and uncaptured == 0, name
