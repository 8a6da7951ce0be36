"""Makes a Flax Linen module of a spec."""

from typing import Any, Generic

import flax.linen as nn
import jax

from warplayers._layers.spec import SpecT, configure
from warplayers._support.arguments import set_fields


class SpecLayer(nn.Module, Generic[SpecT]):
    """The base of the built-in layers. A subclass has its spec's fields and its `__call__` from a `Declaration`."""

    def __post_init__(self) -> None:
        set_fields(self, spec=configure(self))
        super().__post_init__()

    def setup(self) -> None:
        # Linen runs this at the first call, which may be inside a rollout, where traced zeros would leak out.
        with jax.ensure_compile_time_eval():
            zeros = self.spec.initial_params()
        self.params = {name: self.param(name, lambda _, value=value: value) for name, value in zeros.items()}

    def physical(self) -> dict[str, jax.Array]:
        """The current physical values. Call it as `layer.apply(variables, method="physical")`."""
        return self.spec.physical(dict(self.params))

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        return self.spec.apply(dict(self.params), *args, **kwargs)
