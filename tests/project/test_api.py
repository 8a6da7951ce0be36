import inspect

import pytest

import warplayers
from docs import write_api
from warplayers import equinox, linen, nnx


def test_the_reference_is_current_and_whole():
    page = write_api.PAGE.read_text(encoding="utf-8")
    assert page == write_api.text(), "run make api"
    assert [name for name in warplayers.__all__ if f"### `wl.{name}`" not in page] == []


@pytest.mark.parametrize("module", [warplayers, equinox, linen, nnx], ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring(module):
    missing = []
    for name in module.__all__:
        value = getattr(module, name)
        # A dataclass or a named tuple makes up a docstring from its fields.
        if not value.__doc__ or value.__doc__.startswith(f"{name}("):
            missing.append(name)
        if inspect.isclass(value) and module in (warplayers, equinox):
            missing += [f"{name}.{key}" for key, member in write_api.members(value) if not inspect.getdoc(member)]
    assert missing == []


def test_the_package_exports_what_its_parts_do():
    parts = ("collision", "core", "dynamics", "kinematics", "particles", "raycast", "robot", "shapes", "viewer")
    assert set(warplayers.__all__) == {name for part in parts for name in getattr(warplayers, part).__all__}
