"""What an adjoint is asked for, and how it declines."""

import dataclasses
from collections.abc import Collection

from warplayers.core import ir
from warplayers.core.analysis.aliases import Memory


@dataclasses.dataclass(frozen=True)
class Request:
    name: str
    """The op's, for messages."""
    wanted: Collection[ir.Path] = ()
    """The inputs that get a gradient."""
    given: Collection[ir.Path] = ()
    """The results that have a cotangent."""
    inputs: Collection[ir.Path] = ()
    """The arrays that the kernel does not write."""
    blank: Collection[ir.Path] = ()
    """The arrays that start at zero: outputs and scratch."""
    final: Collection[ir.Path] = ()
    """The arrays that the adjoint can see as they are after the launch. It sees the others as they were before."""
    trusted: bool = True
    threads_are_apart: bool = False
    """No two threads meet at an element: there is only one, or the user has said so."""
    blocks_share_indices: bool = False
    """The kernel uses tiles, and `wp.tid()` gives all threads of a block the same."""
    logs_local_arrays: bool = False
    """Large local arrays go into the undo log, in place of being copied whole."""

    def refuse(self, obstacle: "Obstacle") -> None:
        if self.trusted and obstacle.can_be_trusted:
            return
        ways = [*obstacle.ways_out, "Write the adjoint by hand, and pass it as backward=."]
        if obstacle.has_forward_mode:
            ways.append("Use forward mode (jax.jvp, jax.jacfwd).")
        if obstacle.can_be_trusted:
            ways.append("Pass trust_adjoint=True to go ahead, and test the result with check_gradients.")
        raise NotImplementedError(
            f"{self.name}: reverse mode cannot differentiate {obstacle.construct}.\n  {obstacle.location}\n"
            f"{obstacle.reason}\nThe ways out:" + "".join(f"\n  - {way}" for way in ways)
        )


@dataclasses.dataclass(frozen=True)
class Obstacle:
    """Why an instruction's gradient might come out wrong. It counts only if the adjoint turns out to need that part."""

    construct: str
    location: ir.Location
    reason: str
    ways_out: tuple[str, ...] = ()
    has_forward_mode: bool = True
    can_be_trusted: bool = True
    """False if going ahead would touch memory that is not the adjoint's."""


@dataclasses.dataclass(frozen=True)
class Lost:
    """An instruction read values that have been overwritten since. The undo log can bring them back."""

    memories: frozenset[Memory]
    location: ir.Location
