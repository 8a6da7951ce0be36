"""What an instruction can read or write: variables, and the elements of arrays."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from warplayers.core import ir


class Memory(NamedTuple):
    """The elements of an array: a parameter, one in a struct that is a parameter, or a local array."""

    root: ir.Variable | None
    fields: tuple[str, ...] = ()
    is_gradient: bool = False
    """It is that array's gradient, which a hand-written rule sees as an array."""

    @property
    def path(self) -> ir.Path:
        return ("" if self.root is None else self.root.name, *self.fields)

    @property
    def holds_floats(self) -> bool:
        return self.root is not None and ir.Place(self.root).fields(self.fields).type.holds_floats


FOREIGN = Memory(None)
"""Any array from elsewhere, such as the points of a `wp.Mesh`."""

Storage: TypeAlias = ir.Variable | Memory
"""Whatever an instruction can read or write. An array variable is apart from the memory that it refers to."""
Storages: TypeAlias = frozenset[Storage]
NOTHING: frozenset = frozenset()


def union(groups: Iterable[Iterable[Storage]]) -> Storages:
    return NOTHING.union(*groups)


def memories(storages: Iterable[Storage]) -> frozenset[Memory]:
    return frozenset(storage for storage in storages if isinstance(storage, Memory))


def in_order(storages: Iterable[Storage]) -> list:
    def key(storage: Storage) -> tuple:
        if isinstance(storage, ir.Variable):
            return storage.serial, False, ()
        return -1 if storage.root is None else storage.root.serial, True, storage.fields, storage.is_gradient

    return sorted(storages, key=key)


@dataclasses.dataclass(frozen=True, slots=True)
class Effect:
    reads: Storages = NOTHING
    kills: Storages = NOTHING
    """What it overwrites in full."""
    changes: Storages = NOTHING
    """What it writes a part of, or may write."""
    adds: Storages = NOTHING
    """The memory in `changes` that it only adds into."""

    @property
    def writes(self) -> Storages:
        return self.kills | self.changes
