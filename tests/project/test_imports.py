"""Imports point one way: frameworks, then domains, then `robot`, `shapes` and `core`."""

import ast
from pathlib import Path

import warplayers

PACKAGE = Path(warplayers.__file__).parent
FRAMEWORKS = {"equinox", "linen", "nnx"}
DOMAINS = {"kinematics", "dynamics", "particles", "raycast", "collision", "_layers"}
FLOORS = [{"core"}, {"shapes"}, {"robot"}, DOMAINS, {"viewer"}, FRAMEWORKS | {"__init__"}]


def imports():
    """Each source file, its part of the package, and a dotted name that it imports."""
    for file in PACKAGE.rglob("*.py"):
        path = file.relative_to(PACKAGE)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield path.as_posix(), path.parts[0].removesuffix(".py"), prefix + alias.name


IMPORTS = list(imports())
OWN = [(file, part, name.split(".")[1:]) for file, part, name in IMPORTS if name.startswith("warplayers.")]


def height(part):
    """What is in none of the groups is a helper that anyone may use."""
    return next((number for number, floor in enumerate(FLOORS, 1) if part in floor), 0)


def test_no_part_imports_one_above_it():
    assert [(file, name) for file, part, name in OWN if height(name[0]) > height(part)] == []


def test_the_frameworks_stand_apart():
    assert [(file, name) for file, part, name in OWN if part in FRAMEWORKS and name[0] in FRAMEWORKS - {part}] == []


def test_the_rest_uses_only_the_cores_public_names():
    used = {".".join(name[1:]) for _, part, name in OWN if name[0] == "core" and part != "core"}
    assert "kernel_op" in used and used <= set(warplayers.core.__all__)


def test_only_the_layers_import_a_framework():
    parts = {part for _, part, name in IMPORTS if name.split(".")[0] in ("flax", "equinox")}
    assert parts == FRAMEWORKS


def test_private_code_of_warp_is_used_in_one_file_and_that_of_jax_in_none():
    texts = {file.relative_to(PACKAGE).as_posix(): file.read_text() for file in PACKAGE.rglob("*.py")}
    assert [file for file, text in texts.items() if "._src" in text] == ["core/warp_internals.py"]
    assert [name for _, _, name in IMPORTS if name.startswith("jax._src")] == []
