"""No import points up or in a circle, whether it stands at the top of a file or in a function.

One under `if TYPE_CHECKING:` never runs. It may close a circle within its own part, but it must not point up.
"""

import ast
import graphlib
import re
import sys
import tomllib
from pathlib import Path

import pytest

import warplayers

PACKAGE = Path(warplayers.__file__).parent
FRAMEWORKS = {"equinox", "linen", "nnx"}
DOMAINS = {"kinematics", "dynamics", "particles", "raycast", "collision"}
HELPERS = {"_support", "geometry"}
# From the lowest up, as in docs/architecture.md. "" is the package's own `__init__.py`.
FLOORS = [
    HELPERS,
    {"core"},
    {"shapes"},
    {"robot"},
    {"_layers"},
    DOMAINS,
    {"viewer"},
    {"_declarations"},
    FRAMEWORKS,
    {""},
]
CORE_STAGES = ["ir", "analysis", "passes", "emit", "lowering"]


def files_by_module(package):
    names = {file: ".".join(file.relative_to(package.parent).with_suffix("").parts) for file in package.rglob("*.py")}
    return {name.removesuffix(".__init__"): file for file, name in names.items()}


def imported_names(file, *, only_running=False):
    pending = [ast.parse(file.read_text(encoding="utf-8"))]
    while pending:
        match node := pending.pop():
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                assert not node.level, f"{file} has a relative import"
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            case ast.Call(args=[ast.Constant(value=name)]) if ast.unparse(node.func).endswith("import_module"):
                yield name
            case ast.If(test=ast.Name(id="TYPE_CHECKING")) if only_running:
                pending += node.orelse
            case _:
                pending += ast.iter_child_nodes(node)


def prefixes(name):
    words = name.split(".")
    return [".".join(words[:count]) for count in range(1, len(words) + 1)]


def import_graph(package, *, only_running=False):
    """Each module, with the package's modules that it needs.

    Those are the ones that it names, and the `__init__.py` files on the way to them that have not yet started to run.
    """
    files = files_by_module(package)
    graph = {module: set() for module in files}
    for module, file in files.items():
        for name in imported_names(file, only_running=only_running):
            if found := [prefix for prefix in prefixes(name) if prefix in files]:
                *on_the_way, named = found
                graph[module] |= {named, *(parent for parent in on_the_way if parent not in prefixes(module))}
    return graph


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def part_of(module):
    return module.partition(".")[2].partition(".")[0]


def upward_imports(graph):
    floor = {part: number for number, parts in enumerate(FLOORS) for part in parts}
    edges = ((module, needed) for module in graph for needed in graph[module])
    return [(module, needed) for module, needed in edges if floor[part_of(needed)] > floor[part_of(module)]]


FILES = files_by_module(PACKAGE)
GRAPH = import_graph(PACKAGE)
NAMES = [(part_of(module), name) for module, file in FILES.items() for name in imported_names(file)]


def parts_needed_by(part):
    return {part_of(needed) for module in GRAPH if part_of(module) == part for needed in GRAPH[module]} - {part}


def test_every_part_has_a_floor():
    assert set(map(part_of, FILES)) == set().union(*FLOORS)


def test_no_import_points_up():
    assert upward_imports(GRAPH) == []


def test_no_modules_import_each_other_in_a_circle():
    assert circle_in(import_graph(PACKAGE, only_running=True)) is None


def test_no_domains_import_each_other_in_a_circle():
    assert circle_in({part: parts_needed_by(part) for part in DOMAINS}) is None


def test_no_stage_of_the_compiler_imports_a_later_one():
    for number, stage in enumerate(CORE_STAGES):
        own = [module for module in GRAPH if f"warplayers.core.{stage}" in prefixes(module)]
        needed = set().union(*(GRAPH[module] for module in own))
        assert own and needed.isdisjoint(f"warplayers.core.{later}" for later in CORE_STAGES[number + 1 :]), stage


@pytest.mark.parametrize("framework", sorted(FRAMEWORKS))
def test_the_frameworks_stand_apart(framework):
    assert parts_needed_by(framework).isdisjoint(FRAMEWORKS)


def test_only_the_frameworks_import_equinox_or_flax():
    assert {part for part, name in NAMES if name.partition(".")[0] in ("flax", "equinox")} == FRAMEWORKS


def test_what_is_always_imported_is_a_declared_dependency():
    """One that only comes with another may go: JAX 0.12 does not install SciPy."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {re.match(r"[a-z]+", requirement)[0] for requirement in project["dependencies"]}
    always_loaded = HELPERS | DOMAINS | {"core", "shapes", "robot", "_layers"}
    files = [file for module, file in FILES.items() if part_of(module) in always_loaded]
    at_top = [node for file in files for node in ast.parse(file.read_text(encoding="utf-8")).body]
    names = [alias.name for node in at_top if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in at_top if isinstance(node, ast.ImportFrom)]
    packages = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"warplayers"}
    assert "scipy" in packages and packages - declared == set()


def test_the_rest_uses_only_the_cores_public_names():
    used = {name for part, name in NAMES if part != "core" and "warplayers.core" in prefixes(name)}
    assert "warplayers.core.kernel_op" in used
    assert used <= {f"warplayers.core.{name}" for name in warplayers.core.__all__}


def test_private_code_of_warp_is_used_in_one_file_and_that_of_jax_in_none():
    users = [module for module, file in FILES.items() if "._src" in file.read_text(encoding="utf-8")]
    assert users == ["warplayers.core.warp_internals"]
    assert [name for _, name in NAMES if name.startswith("jax._src")] == []


@pytest.mark.parametrize(
    ("line", "points_up", "is_circle"),
    [
        ("import numpy", False, False),
        ("import warplayers.robot.model", True, True),
        ("import warplayers", True, True),
        ("from warplayers import Robot", True, True),
        ("from warplayers import robot", True, True),
        ("importlib.import_module('warplayers.robot')", True, True),
        ("def late():\n    from warplayers.robot.model import Robot", True, True),
        ("if TYPE_CHECKING:\n    from warplayers.robot import Robot", True, False),
        ("from warplayers.shapes import Mesh", False, True),
        ("def late():\n    from warplayers.shapes import mesh", False, True),
    ],
)
def test_a_planted_import_is_found(tmp_path, line, points_up, is_circle):
    sources = {
        "__init__.py": "from warplayers.robot import Robot",
        "robot/__init__.py": "from warplayers.robot.model import Robot",
        "robot/model.py": "from warplayers.shapes import Mesh",
        "shapes/__init__.py": "from warplayers.shapes.mesh import Mesh",
        "shapes/mesh.py": "from warplayers.shapes import tree",
        "shapes/tree.py": line,
    }
    package = tmp_path / "warplayers"
    for name, source in sources.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(source)
    assert bool(upward_imports(import_graph(package))) == points_up
    assert bool(circle_in(import_graph(package, only_running=True))) == is_circle
