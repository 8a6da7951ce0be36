"""Checks that turn users' values into immutable ones, and the wording of their errors."""

import difflib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from warplayers._support.arguments import set_fields
from warplayers._support.transforms import Vector

# Any sequence or array is accepted, and a tuple of floats is stored.
Numbers = Any


def numbers(value: Any, count: int, what: str, *, infinite: bool = False) -> Vector:
    """`value` as a tuple of `count` floats."""
    try:
        array = np.asarray(value)
        valid = array.dtype.kind in "fiu" and array.ndim <= 1 and array.size == count
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise ValueError(f"{what} must be {amount(count)}, but is {brief(value)}.")
    # Adding zero turns -0.0 into 0.0, so that equal values have equal digests.
    result = tuple(x + 0.0 for x in array.reshape(-1).tolist())
    if any(math.isnan(x) or (math.isinf(x) and not infinite) for x in result):
        raise ValueError(f"{what} must {'not be NaN' if infinite else 'be finite'}, but is {brief(value)}.")
    return result


def number(value: Any, what: str) -> float:
    return value + 0.0 if type(value) is float and math.isfinite(value) else numbers(value, 1, what)[0]


def non_negative(value: Any, what: str, *, infinite: bool = False) -> float:
    result = numbers(value, 1, what, infinite=True)[0] if infinite else number(value, what)
    if result < 0:
        raise ValueError(f"{what} must not be negative, but is {result}.")
    return result


def interval(value: Any, what: str) -> Vector:
    lower, upper = numbers(value, 2, what, infinite=True)
    if lower > upper or lower == math.inf or upper == -math.inf:
        raise ValueError(f"{what} must be (lower, upper) with a value between them, but is ({lower}, {upper}).")
    return lower, upper


def unit(value: Any, count: int, what: str) -> Vector:
    """`value` scaled to unit length. Doing so twice changes no bit, so copies of a robot stay equal to it."""
    vector = numbers(value, count, what)
    largest = max(map(abs, vector))
    if largest == 0:
        raise ValueError(f"{what} is zero, so it has no direction.")
    if abs(math.hypot(*vector) - 1) < 1e-14:
        return vector
    vector = tuple(x / largest for x in vector)
    length = math.hypot(*vector)
    return tuple(x / length + 0.0 for x in vector)


def color(value: Any, what: str) -> Vector:
    """Red, green, blue and opacity. Three numbers give an opaque colour."""
    is_opaque = np.asarray(value, object).shape == (3,)
    rgba = (*numbers(value, 3, what), 1.0) if is_opaque else numbers(value, 4, what)
    if not all(0 <= x <= 1 for x in rgba):
        raise ValueError(f"{what} must lie between 0 and 1, but is {brief(value)}. Divide 8-bit values by 255.")
    return rgba


def store_pose(part: Any, owner: str) -> None:
    """Checks the `position` and the `quaternion` of a frozen dataclass, from its `__post_init__`."""
    position = numbers(part.position, 3, f"{owner}: 'position'")
    set_fields(part, position=position, quaternion=unit(part.quaternion, 4, f"{owner}: 'quaternion'"))


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{what} must be True or False, and not traced, but is {brief(value)}.")
    return bool(value)


def name(value: Any, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError(f"{what} must be a non-empty string, but is {brief(value)}.")
    return str(value)


def instances(values: Any, kind: type, what: str) -> tuple:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a sequence of {kind.__name__}, but is {brief(values)}.")
    values = tuple(values)
    for value in values:
        if not isinstance(value, kind):
            raise TypeError(f"{what} must hold only {kind.__name__} objects, but holds {brief(value)}.")
    return values


def amount(count: int) -> str:
    return "a number" if count == 1 else f"{count} numbers"


def brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 100 else f"{text[:100]}..."


def listed(names: Iterable[str], most: int = 12) -> str:
    """Quotes the first few names, and counts the others."""
    names = list(names)
    text = ", ".join(brief(name) for name in names[:most])
    return f"{text} and {len(names) - most} more" if len(names) > most else text


def suggestion(unknown: Any, known: Sequence[str]) -> str:
    """A sentence that offers the names nearest to `unknown`, or else lists those that there are."""
    wanted = str(unknown).lower()[:100]
    by_lower = {name.lower()[:100]: name for name in known}
    near = difflib.get_close_matches(wanted, by_lower, n=3)
    near += [name for name in by_lower if wanted and wanted in name and name not in near]
    if near:
        return f"Did you mean {' or '.join(brief(by_lower[name]) for name in near[:3])}?"
    return f"The choices are {listed(known)}." if known else "There are none."
