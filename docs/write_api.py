"""Writes api.md from the docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import warplayers
from warplayers import equinox

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "Kernels": ("core",),
    "Shapes": ("shapes",),
    "Robots": ("robot",),
    "Kinematics": ("kinematics", "geometry"),
    "Rigid bodies": ("dynamics",),
    "Particles and rollouts": ("particles", "_support"),
    "Ray casting": ("raycast",),
    "Distances": ("collision",),
    "Viewer": ("viewer",),
}


def is_ours(value):
    return getattr(value, "__module__", "").startswith("warplayers")


def signature(function):
    """Without annotations, which each version of Python and JAX prints in its own way."""
    parameters = inspect.signature(function).parameters.values()
    plain = [
        p.replace(annotation=p.empty)
        for p in parameters
        if p.name not in ("self", "cls") and not p.name.startswith("_")
    ]
    return str(inspect.Signature(plain)).replace("<factory>", "...")


def markdown(docstring):
    """Turns the sections of a docstring into lists."""

    def section(match):
        body = textwrap.dedent(match[2])
        if re.match(r"[\w*, ]+:\s", body) and match[1] != "Returns":
            body = re.sub(r"^([\w*][\w*, ]*):(?=\s)", r"- `\1`:", body, flags=re.MULTILINE).replace("\n    ", "\n  ")
        return f"**{match[1]}**\n\n{body}"

    return re.sub(r"^(Args|Attributes|Returns|Raises):\n((?: .*\n?)+)", section, docstring, flags=re.MULTILINE)


def members(cls) -> Iterator[tuple[str, object]]:
    """The methods and properties that users call, inherited ones included."""
    found = {name: value for base in reversed(cls.__mro__) if is_ours(base) for name, value in vars(base).items()}
    for name, value in found.items():
        if name == "__call__" or not name.startswith("_"):
            function = getattr(value, "fget", None) or getattr(value, "func", None) or getattr(value, "__func__", value)
            if inspect.isfunction(function) and is_ours(function):
                yield name, function


def entry(name, value) -> Iterator[str]:
    yield f"### `{name}`"
    if value is not warplayers.Op:
        yield "```py\n" + textwrap.fill(name + signature(value), 110, subsequent_indent="    ") + "\n```"
    yield markdown(inspect.getdoc(value))
    for key, member in members(value) if inspect.isclass(value) else ():
        is_call = callable(getattr(value, key))
        yield f"#### `{name}.{key}{signature(member) if is_call else ''}`"
        yield markdown(inspect.getdoc(member) or "")


def text():
    parts = ["# API reference", "`make api` writes this page from the docstrings. `wl` is `warplayers`."]
    public = {name: getattr(warplayers, name) for name in warplayers.__all__}
    for title, packages in SECTIONS.items():
        parts.append(f"## {title}")
        for name in sorted(public, key=lambda name: (name[0].isupper(), name)):
            if public[name].__module__.split(".")[1] in packages:
                parts += entry(f"wl.{name}", public[name])
    parts += ["## Layers", "`warplayers.equinox`, `warplayers.linen` and `warplayers.nnx` each offer these classes."]
    for name in equinox.__all__:
        parts += entry(name, getattr(equinox, name))
    return "\n\n".join(filter(None, (part.strip() for part in parts))) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
