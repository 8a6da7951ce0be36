"""Has Warp translate a kernel, and turns that translation into the IR.

By then overloads are resolved, `wp.static` is evaluated and short loops are unrolled, so the IR shows what a kernel
does and not how it was spelled. `listener` records what Warp emits, and `reader` makes instructions of it.
"""

from warplayers.core.frontend.translate import translate

__all__ = ["translate"]
