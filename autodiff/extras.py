"""Optional packages, imported when first needed."""

import importlib
from types import ModuleType

from gradients.errors import refusal


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or refuse with the command that installs the extra that holds it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise refusal(
            f"This needs the package {module.partition('.')[0]}, which cannot be imported.",
            f'Install it with: pip install "autodiff-tape[{extra}]"',
        ) from error
