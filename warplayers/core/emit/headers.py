"""The C++ headers in `core/include`, as text, so that they count towards a kernel's content hash."""

import functools
import re
from importlib import resources


@functools.cache
def header(*names: str) -> str:
    """The headers with those of ours that they include, each once."""
    seen: set[str] = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (resources.files("warplayers.core") / "include" / name).read_text(encoding="utf-8")
        return re.sub(r'#include "(.+)"\n', lambda match: expand(match[1]), text.replace("#pragma once\n", ""))

    return "".join(map(expand, names))
