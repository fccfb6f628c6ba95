"""Save and load pytrees of arrays, numbers and Variables as safetensors files.

`saving` holds the public functions, `trees` turns a pytree into named arrays and back, `reader` and
`header` read a file, `files` opens and replaces one, and `ties` finds targets that share memory.
docs/checkpoints.md gives the format.
"""

from autodiff.checkpoint.reader import CheckpointReader
from autodiff.checkpoint.saving import load, restore, save

__all__ = ["CheckpointReader", "load", "restore", "save"]
