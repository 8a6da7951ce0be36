"""Hands a layer's docstring, fields and methods to its class in each framework."""

import copy
import dataclasses
import inspect
from typing import TYPE_CHECKING, Any, dataclass_transform


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
class Declaration:
    """The base of the classes in layers.py. A framework's layer derives from one of those, and then from `SpecLayer`.

    Inheriting is not enough. Each framework makes a dataclass of its own kind from the fields that a class itself has,
    and Linen wraps only a class's own methods. So they are copied in before the framework looks.
    """

    if TYPE_CHECKING:

        def _run(self, *args: Any, **kwargs: Any) -> Any:
            """`SpecLayer` has it: the spec's result, with the layer's parameters."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        for base in cls.__bases__:
            if Declaration in base.__bases__:
                _copy_members(base, cls)
        super().__init_subclass__(**kwargs)


def _copy_members(declared: type, layer: type) -> None:
    layer.__doc__ = declared.__doc__
    layer.__annotations__ = fields = inspect.get_annotations(declared)
    for name, member in vars(declared).items():
        if name in fields:
            setattr(layer, name, copy.copy(member))  # A dataclass changes the `Field` that it is given.
        elif name in vars(layer) and inspect.isfunction(member):
            vars(layer)[name].__doc__ = member.__doc__
        elif inspect.isfunction(member):
            setattr(layer, name, member)
