"""Holds what the adjoint assumes about Warp's built-ins against Warp's headers, so that a new release is noticed."""

import re
from pathlib import Path

import warp as wp

from warplayers.core import builtins

PACKAGE = Path(wp.__file__).parent
NAMES = set(re.findall(r"^def (\w+)\(", (PACKAGE / "__init__.pyi").read_text(encoding="utf-8"), re.MULTILINE))


def definitions():
    """The name and parameters of each C++ function, and the text that follows its opening brace."""
    for path in sorted((PACKAGE / "native").glob("*.h")):
        text = path.read_text(encoding="utf-8")
        for match in re.finditer(r"\b(\w+)\(([^(){};]*)\)\s*\{", text) if path.name != "exports.h" else ():
            yield match[1], re.sub(r"<[^<>]*>", "", match[2]).split(","), text[match.end() : match.end() + 400]


def test_every_builtin_that_can_change_an_argument_is_known():
    def is_known(name):
        row = builtins.named(name)
        return row.changes != builtins.NONE or row.fills != builtins.NONE or row.memory in ("store", "add", "update")

    by_reference = {
        name
        for name, parameters, _ in definitions()
        if name in NAMES and any("&" in p and "const" not in p for p in parameters) and not name.startswith("tile")
    }
    assert {"randf", "svd3", "bvh_query_next"} <= by_reference
    only_read = {"tid", "add", "hash_grid_point_id", "intersect_tri_tri", "volume_sample", "untile"}
    assert not {name for name in by_reference - only_read if not is_known(name)}


def test_every_adjoint_that_warp_marks_as_missing_is_known():
    """Most are not called, so they are refused. One that Warp does call needs a rule of ours."""
    missing = {name[4:] for name, _, body in definitions() if re.match(r"[^}]*MISSINGADJOINT", body)} & NAMES
    with_our_rule = {name for name, row in builtins.TABLE.items() if row.adjoint}
    never_called = {"mesh_eval_face_normal", "mesh_get_point", "mesh_get_velocity", "tile_arange", "tile_diag_add"}
    never_called |= {"tile_max", "tile_min", "tile_reduce", "tile_sort", "tile_upper_solve"}
    patterns = r"tile_scan_\w+|tile_\w+_inplace|tile_cholesky_solve"
    assert "mod" in missing
    assert not {
        name
        for name in missing - with_our_rule - never_called
        if not builtins.named(name).is_flat and not re.fullmatch(patterns, name)
    }
