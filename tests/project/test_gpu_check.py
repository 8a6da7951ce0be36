"""`make gpu-check`, as far as a machine without a GPU can take it."""

import os
import shutil
import subprocess
import sys
import warnings

import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.gpu import report, suite
from benchmarks.gpu.comparison import Bench, Peer
from benchmarks.gpu.findings import Findings, Kind
from benchmarks.gpu.sizes import TINY
from benchmarks.gpu.worker import record_warnings
from benchmarks.harness import Row
from tests.project.test_docs import ROOT


@pytest.fixture
def findings(tmp_path):
    return Findings(tmp_path / "findings")


def make_gpu_check(folder, nvidia_smi, *options):
    """Runs the target in `folder`, with a shell script for `nvidia-smi`, or with none."""
    (folder / "bin").mkdir()
    (folder / "bin" / "awk").symlink_to(shutil.which("awk"))
    if nvidia_smi:
        (folder / "bin" / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
        (folder / "bin" / "nvidia-smi").chmod(0o755)
    command = [shutil.which("make"), "--file", ROOT / "Makefile", *options, "gpu-check"]
    return subprocess.run(command, cwd=folder, env={"PATH": str(folder / "bin")}, capture_output=True, text=True)


def run_check(*arguments, **environment):
    command = [sys.executable, "-m", "benchmarks.gpu", *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("nvidia_smi", [None, "echo No devices were found; exit 6"])
def test_with_no_gpu_make_says_so_in_one_line_and_runs_nothing(tmp_path, nvidia_smi):
    result = make_gpu_check(tmp_path, nvidia_smi)
    (line,) = result.stderr.splitlines()
    assert result.returncode and "No NVIDIA GPU" in line and result.stdout == ""


@pytest.mark.parametrize(
    ("gpu", "extra"),
    [("580.65.06, 7.5", "cuda13"), ("595.45, 12.0", "cuda13"), ("575.57.08, 9.0", "cuda12"), ("580.82, 7.0", "cuda12")],
)
def test_make_installs_the_plugin_that_suits_the_gpu_in_an_environment_of_its_own(tmp_path, gpu, extra):
    result = make_gpu_check(tmp_path, f"echo '{gpu}'; echo '{gpu}'", "--dry-run")
    (install,) = [line for line in result.stdout.splitlines() if "pip install" in line]
    assert install.startswith(".venv-gpu/") and f'"jax[{extra}]"' in install


@pytest.mark.slow
def test_nothing_runs_and_no_old_report_stays_if_jax_sees_no_gpu(tmp_path):
    path = tmp_path / "report.md"
    path.write_text("An earlier run.")
    result = run_check("--report", path, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1 and "JAX sees no NVIDIA GPU" in result.stderr
    assert "Running" not in result.stderr and not path.exists()


def test_the_report_judges_each_aim_unless_it_is_a_rehearsal(findings):
    findings.add_row(Row("steps", "MJX", 1e-3, 4e-3, 3))
    findings.add_row(Row("rays", "Warp", 2e-3, 1e-3, 1))
    findings.add_row(Row("gelu", "jax.numpy", 1e-3, 1e-3))
    real, rehearsal = report.markdown(findings, False), report.markdown(findings, True)
    assert "| steps | 1 ms | MJX | 4 ms | 4 | 3, met |" in real and "| 0.5 | 1, **missed** |" in real
    assert "**Passed.** Of 2 aims measured, 1 met." in real and "No figure is from a GPU" not in real
    assert "No figure is from a GPU" in rehearsal and " met" not in rehearsal and "missed" not in rehearsal


def test_an_interrupted_run_does_not_claim_to_have_passed(findings):
    text = report.markdown(findings, False, unfinished=["steps", "rays"])
    assert "Still to run: steps, rays." in text and "Passed" not in text


@pytest.mark.slow
def test_the_report_counts_the_tests_and_names_the_first_failures(findings, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_XDIST_AUTO_NUM_WORKERS", "1")
    (tmp_path / "test_some.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('n', range(14))\n"
        "def test_small(n): assert n < 2\n"
        "def test_skipped(): pytest.skip()\n"
        "def test_broken(missing_fixture): pass\n"
    )
    suite.run(tmp_path / "test_some.py", findings)
    text = report.markdown(findings, False)
    assert findings.has_failed() and "**Failed.**" in text and "2 passed, 13 failed, 1 skipped." in text
    assert "test_small[2]" in text and "test_broken" not in text and "and 3 more" in text


@pytest.mark.slow
def test_a_suite_that_runs_no_test_fails(findings, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_XDIST_AUTO_NUM_WORKERS", "1")
    suite.run(tmp_path, findings)
    assert findings.has_failed() and "pytest ended with status 5" in report.markdown(findings, False)


def ones():
    return jnp.ones(3)


def out_of_memory():
    raise RuntimeError("out of\nmemory")


def compare(findings, ours, **peers):
    peers = [Peer(name, {"": lambda call=call: call}, 3) for name, call in peers.items()]
    Bench(findings, TINY).compare("work", ours, peers, np.testing.assert_array_equal)
    return [row.peer for row in findings.rows()]


def test_a_peer_that_fails_is_one_line_and_the_others_are_timed(findings):
    assert compare(findings, ones, broken=out_of_memory, sound=ones) == ["sound"]
    assert "- work, broken: RuntimeError: out of memory\n" in report.markdown(findings, False)
    assert not findings.has_failed()


def test_results_that_differ_fail_the_run_and_get_no_ratio(findings):
    assert compare(findings, ones, other=lambda: 2 * ones(), sound=ones) == ["sound"]
    assert findings.has_failed() and "## Results that differ\n\n- work, other:" in report.markdown(findings, False)


def test_our_own_failure_fails_the_run(findings):
    assert compare(findings, out_of_memory, sound=ones) == []
    assert findings.has_failed() and "## Failures\n\n- work: RuntimeError" in report.markdown(findings, False)


def test_a_warning_is_in_the_report_once(findings):
    with warnings.catch_warnings():
        record_warnings(findings)
        warnings.warn("using a callback", stacklevel=1)
        warnings.warn("using a callback", stacklevel=1)
    assert findings.remarks(Kind.WARNING) == ["UserWarning: using a callback"]
    assert "- UserWarning: using a callback" in report.markdown(findings, False)


@pytest.mark.slow
def test_a_rehearsal_with_no_data_measures_the_stand_ins(tmp_path):
    path = tmp_path / "report.md"
    result = run_check("--rehearse", "--report", path, "kinematics", "rays", WARPLAYERS_TEST_DATA=str(tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr
    text = path.read_text(encoding="utf-8")
    assert "No figure is from a GPU" in text and "Peers that failed" not in text
    assert text.count("| kinematics, 7-joint arm") == 2 and "The sample arm stands in" in text
    assert text.count("rays at a lumpy sphere") == 2 and "A generated mesh stands in" in text
