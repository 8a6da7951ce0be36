"""What an adjoint is asked for, and how it declines."""

import dataclasses
from collections.abc import Collection

from warplayers.core.compiler import ir
from warplayers.core.compiler.access import Path


@dataclasses.dataclass(frozen=True)
class Request:
    name: str
    """The op's, for messages."""
    wanted: Collection[Path]
    """The inputs that get a gradient."""
    given: Collection[Path]
    """The results that have a cotangent."""
    inout: Collection[Path]
    """The adjoint sees these as they were before the launch, but for those in `final`."""
    outputs: Collection[Path]
    """They start at zero."""
    trusted: bool
    final: Collection[Path] = ()
    """The arrays that it sees as they are after the launch."""
    is_one_thread: bool = False
    """The launch has a single thread, so no element is shared."""

    def refuse(self, obstacle: "Obstacle") -> None:
        if self.trusted and obstacle.can_be_trusted:
            return
        ways = [
            *obstacle.ways_out,
            "Write the adjoint by hand, and pass it as backward=.",
            "Use forward mode (jax.jvp, jax.jacfwd)." * obstacle.has_forward_mode,
            "Pass trust_adjoint=True to go ahead, and test the result with check_gradients." * obstacle.can_be_trusted,
        ]
        raise NotImplementedError(
            f"{self.name}: reverse mode cannot differentiate {obstacle.construct}.\n  {obstacle.location}\n"
            f"{obstacle.reason}\nThe ways out:" + "".join(f"\n  - {way}" for way in ways if way)
        )


@dataclasses.dataclass(frozen=True)
class Obstacle:
    """Why a statement's gradient might come out wrong."""

    construct: str
    location: ir.Location
    reason: str
    ways_out: tuple[str, ...] = ()
    has_forward_mode: bool = True
    can_be_trusted: bool = True
    """False if going ahead would touch memory that is not the adjoint's."""
