"""Optional dependencies."""

import importlib
from types import ModuleType


def require(module: str, *, extra: str, needed_by: str) -> ModuleType:
    """Imports `module`, or raises an `ImportError` that gives the install command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ImportError(
            f"{needed_by} needs the package '{package}', which is not installed.\n"
            f'Install it with: pip install "warplayers[{extra}]"'
        ) from None
