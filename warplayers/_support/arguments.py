"""Checks and stores what a user has passed, and says what is amiss with it."""

import difflib
import inspect
import math
import numbers
import warnings
from collections.abc import Iterable
from typing import Any

import jax


def suggestion(name: object, choices: Iterable[str]) -> str:
    """A question that offers the choice nearest to a misspelt `name`, with a leading space; or nothing."""
    nearest = difflib.get_close_matches(str(name), list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def warn(message: str) -> None:
    """Warns at the user's own line, however many frames of ours and of a framework lie below it."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("warplayers", "equinox", "flax"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def normalise_timing(owner: str, dt: Any, substeps: Any) -> tuple[Any, int]:
    """Checks a step's duration and its number of substeps. A traced `dt` is passed through."""
    if not isinstance(substeps, numbers.Integral) or int(substeps) < 1:
        raise ValueError(
            f"{owner}: 'substeps' must be a Python integer of at least 1, but got {substeps!r}.\n"
            "Under jax.jit, make it static."
        )
    if isinstance(dt, jax.core.Tracer) and dt.shape == ():
        return dt, int(substeps)
    is_number = isinstance(dt, numbers.Real) or getattr(dt, "shape", None) == ()
    if not is_number or not 0.0 < float(dt) < math.inf:
        raise ValueError(f"{owner}: 'dt' must be one positive number of seconds, but got {dt!r}.")
    return float(dt), int(substeps)


def set_fields(frozen: object, /, **values: object) -> None:
    """Stores normalised values in a frozen dataclass, from its `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
