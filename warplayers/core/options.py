"""What `kernel_op` and `function_op` are told about their arguments, checked and normalised."""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from warplayers._support.arguments import suggestion
from warplayers.core.leaves import Leaf, Role, Shape, is_named_in

ShapeRule: TypeAlias = int | Sequence[int] | Callable[..., int | Sequence[int]]
Names: TypeAlias = str | Iterable[str]
Outputs: TypeAlias = Names | Mapping[str, ShapeRule | None]


@dataclasses.dataclass(frozen=True)
class Roles:
    """The part that each argument plays. It is part of a pickled op, so a new field needs a default."""

    name: str
    """The op's."""
    arguments: tuple[str, ...]
    outputs: tuple[str, ...]
    inout: tuple[str, ...]
    static: tuple[str, ...]
    nondiff: tuple[str, ...]
    scratch: tuple[str, ...]
    shapes: tuple[tuple[str, ShapeRule], ...]
    """Of the outputs and scratch arrays that were given one. A struct's field is named `argument.field`."""
    alias: tuple[tuple[str, str], ...] = ()
    """Each argument that is one array with another, and the name under which that array is returned."""
    uninitialized: tuple[str, ...] = ()
    """The scratch arrays, or structs of them, that need not start at zero."""

    def is_uninitialized(self, path: tuple[str, ...]) -> bool:
        return is_named_in(path, self.uninitialized)

    @functools.cached_property
    def passed_as(self) -> dict[str, str]:
        """For each array that is returned under an alias, the name under which it is passed in. That is an `inout`."""
        return {returned: passed for passed, returned in reversed(self.alias)}

    @functools.cached_property
    def same(self) -> dict[str, str]:
        """Each argument that only stands for another."""
        others = {name: self.passed_as[returned] for name, returned in self.alias if name != self.passed_as[returned]}
        return self.passed_as | others

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.arguments if name not in (*self.outputs, *self.scratch, *self.same))

    @property
    def results(self) -> tuple[str, ...]:
        return tuple(name for name in self.arguments if name in (*self.outputs, *self.inout, *self.passed_as))

    def of(self, name: str) -> Role:
        if name in self.outputs:
            return "output"
        if name in self.scratch:
            return "scratch"
        return "inout" if name in (*self.inout, *self.passed_as.values()) else "input"


def advice_to_return(roles: Roles, written: Collection[str]) -> str:
    """For inputs that are written. It names the outputs too, since `inout=` drops the default one."""
    inout = tuple(name for name in roles.arguments if name in (*roles.inout, *written))
    advice = f"Pass inout={inout} to get {'it' if len(inout) == 1 else 'them'} back"
    if roles.outputs and not roles.inout:
        advice += f", and list {', '.join(map(repr, roles.outputs))} in outputs="
    return f"{advice}."


def unknown_name(name: str, known: Collection[str]) -> str:
    return suggestion(name, known).lstrip() or f"Choose from: {', '.join(known) or '(none)'}."


def roles(
    name: str,
    arguments: Sequence[str],
    *,
    outputs: Outputs | None,
    inout: Names,
    static: Names,
    nondiff: Names,
    scratch: Outputs = (),
    alias: Mapping[str, str] | None = None,
    uninitialized: Names = (),
) -> Roles:
    def names(option: str, given: Any) -> tuple[str, ...]:
        listed = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
        for item in listed:
            if not isinstance(item, str):
                raise TypeError(f"{name}: {option}= takes names of arguments, but got {item!r}.")
            if (item if option in ("inout", "alias") else item.partition(".")[0]) not in arguments:
                raise ValueError(
                    f"{name}: {option}= names {item!r}, which is no argument. {unknown_name(item, arguments)}"
                )
        return tuple(dict.fromkeys(listed))

    def wholes(option: str, given: Any) -> tuple[str, ...]:
        """To name one field of a struct gives the role to all of it."""
        return tuple(dict.fromkeys(item.partition(".")[0] for item in names(option, given)))

    given = {"inout": names("inout", inout), "static": names("static", static), "scratch": wholes("scratch", scratch)}
    # A Warp object in a struct is known by its type, so there is nothing to keep of its name.
    given["static"] = tuple(item for item in given["static"] if "." not in item)
    if alias is not None and not isinstance(alias, Mapping):
        raise TypeError(f"{name}: alias= maps names to names, as in {{'v_in': 'v_out'}}, but got {alias!r}.")
    pairs = tuple((alias or {}).items())
    passed, returned = names("alias", [key for key, _ in pairs]), names("alias", [value for _, value in pairs])
    if both := set(passed) & set(returned):
        raise ValueError(
            f"{name}: {both.pop()!r} is on both sides of alias=. Map each other name to the one to return."
        )
    if outputs is None:
        is_told = given["inout"] or pairs
        outputs = () if is_told else [argument for argument in arguments if argument not in given["scratch"]][-1:]
    given["outputs"] = tuple(item for item in wholes("outputs", outputs) if item not in returned)
    # An alias makes its array an `inout`, so saying that too changes nothing.
    given["inout"] = tuple(item for item in given["inout"] if item not in passed)
    given["alias"] = passed + returned
    for argument in arguments:
        options = [option for option, listed in given.items() if argument in listed]
        if len(options) > 1:
            raise ValueError(
                f"{name}: {argument!r} is in both {options[0]}= and {options[1]}=, but can be only one of them. "
                "Without outputs= or inout=, the last argument is the output."
            )
    del given["alias"]
    if not (given["outputs"] or given["inout"] or pairs):
        raise ValueError(f"{name}: nothing is returned. Name the arrays that it writes in outputs= or inout=.")
    result = Roles(name, tuple(arguments), nondiff=names("nondiff", nondiff), shapes=(), alias=pairs, **given)
    if stray := [item for item in result.nondiff if item.partition(".")[0] not in result.inputs]:
        raise ValueError(
            f"{name}: nondiff= is for inputs, but names {stray[0]!r}. Use jax.lax.stop_gradient on a result."
        )
    uninitialized = names("uninitialized", uninitialized)
    if stray := [item for item in uninitialized if item.partition(".")[0] not in result.scratch]:
        raise ValueError(f"{name}: uninitialized= is for scratch arrays, but names {stray[0]!r}. List it in scratch=.")
    rules = [*_shapes_in(name, "outputs", outputs), *_shapes_in(name, "scratch", scratch)]
    shapes = tuple((key, shape_rule(result, repr(key), rule)) for key, rule in rules if rule is not None)
    return dataclasses.replace(result, shapes=shapes, uninitialized=uninitialized)


def _shapes_in(op_name: str, option: str, given: Outputs) -> list[tuple[str, ShapeRule | None]]:
    if isinstance(given, Mapping):
        rules = list(given.items())
    else:
        rules = [(name, None) for name in ((given,) if isinstance(given, str) else given)]
    for name, rule in rules:
        if "." in name and rule is None:
            raise ValueError(
                f"{op_name}: {option}= names the field {name!r} without a shape, but a struct has one role for all its "
                f"fields. Name {name.partition('.')[0]!r}, or give the field's shape as {option}={{{name!r}: ...}}."
            )
    return rules


def shape_rules(roles: Roles, leaves: Sequence[Leaf]) -> dict[Leaf, tuple[str, ShapeRule]]:
    """For each leaf that was given a shape, the name under which it was, and the rule. A field's own comes first."""
    found: dict[Leaf, tuple[str, ShapeRule]] = {}
    for name, rule in sorted(roles.shapes, key=lambda item: item[0].count(".")):
        argument, *fields = name.split(".")
        path = (roles.passed_as.get(argument, argument), *fields)
        named = [leaf for leaf in leaves if leaf.whole[: len(path)] == path]
        if fields and not named:
            known = dict.fromkeys(".".join(leaf.whole) for leaf in leaves if leaf.path[0] == path[0])
            raise ValueError(
                f"{roles.name}: {name!r} is given a shape, but is no array in a struct. {unknown_name(name, known)}"
            )
        found |= dict.fromkeys(named, (name, rule))
    return found


def check_backward(roles: Roles, taken: Iterable[str], kind: str) -> None:
    """`taken` has the parameters of a hand-written `backward`, which is a kernel or a function."""
    names = [name for name in roles.arguments if name not in roles.same]
    known = [*names, *(f"adj_{name}" for name in names if name not in roles.static + roles.scratch)]
    stray = next((name for name in taken if name not in known), None)
    if stray is None:
        return
    if kept := roles.same.get(stray.removeprefix("adj_")):
        raise ValueError(
            f"{roles.name}: the backward {kind} takes {stray!r}, but by alias= there is only the one array "
            f"{kept!r}. Treat it as an inout: take {kept!r} and 'adj_{kept}'."
        )
    raise ValueError(
        f"{roles.name}: the backward {kind} takes {stray!r}, which is neither an argument of the {kind} nor the "
        f"adjoint of one. {unknown_name(stray, known)}"
    )


def shape_rule(roles: Roles, subject: str, rule: ShapeRule) -> ShapeRule:
    """A hashable form of `rule`."""
    if not callable(rule):
        return _as_shape(roles.name, subject, rule)
    for name, parameter in inspect.signature(rule).parameters.items():
        if name not in roles.inputs and parameter.default is parameter.empty:
            raise ValueError(
                f"{roles.name}: the function for the shape of {subject} takes {name!r}, but its parameters must be "
                f"named after inputs. {unknown_name(name, roles.inputs)}"
            )
    return rule


def evaluate_shape(op_name: str, subject: str, rule: ShapeRule, inputs: Mapping[str, Any]) -> Shape:
    if callable(rule):
        rule = rule(**{name: inputs[name] for name in inspect.signature(rule).parameters if name in inputs})
    return _as_shape(op_name, subject, rule)


def _as_shape(op_name: str, subject: str, value: Any) -> Shape:
    try:
        shape = tuple(map(operator.index, value if isinstance(value, tuple | list) else (value,)))
    except TypeError:
        raise TypeError(
            f"{op_name}: the shape of {subject} must be an int or a tuple of ints, but is {value!r}. "
            "It may depend on the inputs' shapes and on static arguments, but not on traced values."
        ) from None
    if len(shape) > 4 or min(shape, default=0) < 0:
        raise ValueError(
            f"{op_name}: the shape of {subject} is {shape}, but Warp takes up to 4 lengths, none negative."
        )
    return shape
