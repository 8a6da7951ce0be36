"""Any Warp kernel as a JAX function. This package knows nothing of robots or frameworks."""

from warplayers.core.function import function_op
from warplayers.core.op import Op, kernel_op

__all__ = ["Op", "function_op", "kernel_op"]
