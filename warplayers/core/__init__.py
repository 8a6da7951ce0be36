"""Any Warp kernel as a JAX function. This package knows nothing of robots or frameworks."""

from warplayers.core.function import function_op
from warplayers.core.gradient_check import check_gradients
from warplayers.core.op import Op, kernel_op

__all__ = ["Op", "check_gradients", "function_op", "kernel_op"]
