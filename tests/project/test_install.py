"""The wheel, built from the sdist and installed outside the checkout, with no compiler and an empty kernel cache."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.project.test_docs import ROOT, code_of

OPTIONAL = ("flax", "mujoco", "trimesh", "collada", "matplotlib", "tqdm", "optax", "optimistix", "viser")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    (wheel,) = folder.glob("*-py3-none-any.whl")
    return wheel


@pytest.fixture(scope="module")
def run(wheel, tmp_path_factory):
    """Runs a program on the installed wheel. Dependencies come from this environment, but for the optional ones."""
    folder = tmp_path_factory.mktemp("user")
    install = ["install", "--quiet", "--no-deps", "--no-index", "--target", folder / "site", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)

    def run(program):
        hide = f"import sys\nsys.modules.update(dict.fromkeys({OPTIONAL}))\n"
        check = f"\nimport warplayers\nassert warplayers.__file__.startswith({str(folder)!r})\n"
        (folder / "program.py").write_text(hide + program + check)
        changes = {"PYTHONPATH": str(folder / "site"), "PATH": "", "WARP_CACHE_PATH": str(folder / "kernels")}
        subprocess.run([sys.executable, "program.py"], cwd=folder, env=os.environ | changes, check=True)

    return run


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = (file for file in (ROOT / "warplayers").rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == {file.relative_to(ROOT).as_posix() for file in files}


def test_the_readmes_example_runs(run):
    run(code_of(ROOT / "README.md"))


def test_a_missing_extra_gives_the_install_command(run):
    run("""
import pathlib, pytest, warplayers as wl
pathlib.Path("model.xml").write_text("<mujoco/>")
pathlib.Path("mesh.dae").write_text("v 0 0 0")
for extra, use in [
    ("flax", lambda: __import__("warplayers.linen")),
    ("flax", lambda: wl.nnx),
    ("mjcf", lambda: wl.Robot.from_mjcf("model.xml")),
    ("mesh", lambda: wl.Mesh.load("mesh.dae")),
    ("viewer", lambda: wl.view(wl.Robot.sample("arm"))),
    ("examples", lambda: wl.plot_robot(wl.Robot.sample("arm"))),
]:
    with pytest.raises(ImportError) as error:
        use()
    assert f'pip install "warplayers[{extra}]"' in str(error.value)
""")
